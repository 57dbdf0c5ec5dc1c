"""The daemon's checks, on stores that are mounted by hand."""

import json
import shutil
import sqlite3

from memory.by_hand import Wire, append, frozen, make_store, sha256
from sidewatch.content import Scanner
from tracing.made_up import PLANTED, token

NOTE = {"/a.md": "start\n"}


def mount(daemon, hook, number=1, memories=NOTE, name="notes"):
    return hook.mount(
        daemon, name, memories, access="read_write", mount=number, session_id=f"sesn_{number}"
    )


def unmount(daemon, hook, folder, number=1):
    shutil.rmtree(folder)
    hook.say("end", mount=number)
    daemon.wait_value("memory_files", None, store=folder.name)


def handled(daemon, count, outcome=None):
    labels = {"outcome": outcome} if outcome else {}
    daemon.wait(lambda: daemon.value("memory_content_checks_total", **labels) >= count)


def secrets(daemon):
    return daemon.findings("secret_in_memory")


def test_one_secret_is_one_finding_over_edits_mounts_and_restarts(daemon):
    text = f"start\nkey {token()}\n"
    later = {"/a.md": f"# Moved\n{text}", "/b.md": text}
    with Wire(daemon) as hook:
        folder = mount(daemon, hook)
        append(folder / "a.md", f"key {token()}\n")
        [finding] = daemon.wait(lambda: secrets(daemon))
        append(folder / "a.md", "more\n")
        handled(daemon, 3)
        unmount(daemon, hook, folder)
        folder = mount(daemon, hook, 2, later)
        handled(daemon, 5)
        unmount(daemon, hook, folder, 2)
    daemon.stop()
    with Wire(daemon.start()) as hook:
        mount(daemon, hook, 3, later)
        handled(daemon, 2, "known")
        assert daemon.value("memory_content_checks_total", outcome="checked") == 0
        mount(daemon, hook, 4, {"/c.md": text}, name="other")
        daemon.wait(lambda: len(secrets(daemon)) == 2)
        daemon.reload(content={"rules": [{"name": "heading", "pattern": "Moved"}]})
        [own] = daemon.wait(lambda: daemon.findings("content_rule"))

    assert (finding["path"], finding["line"], finding["kind"]) == ("/a.md", 2, "github_token")
    assert [(f["store"], "change_id" in f) for f in secrets(daemon)] == [
        ("notes", True),
        ("other", False),
    ]
    assert finding["fingerprint"] == secrets(daemon)[1]["fingerprint"]
    assert finding["fingerprint"] != Scanner().scan(text.encode())[0].fingerprint(b"")
    assert (own["path"], own["line"], own["kind"]) == ("/a.md", 1, "heading")


def test_an_accepted_secret_stays_quiet_after_its_finding_has_aged_out(daemon):
    memories = {"/a.md": token()}
    with Wire(daemon) as hook:
        folder = mount(daemon, hook, 1, memories)
        [finding] = daemon.wait(lambda: daemon.records("findings"))
        daemon.cli("ack", finding["id"])
        unmount(daemon, hook, folder)
        with sqlite3.connect(daemon.state_dir / "memory.db") as db:
            db.execute("DELETE FROM findings")
        mount(daemon, hook, 2, memories)
        [again] = daemon.wait(lambda: daemon.records("findings"))
    assert again["id"] == finding["id"] and len(secrets(daemon)) == 1


def test_many_hits_are_a_few_findings_and_none_comes_back(daemon):
    many = "".join(f"{token(n)}\n" for n in range(300))
    memories = {"/env.md": many} | {f"/{n}.md": token(1000 + n) for n in range(100)}
    with Wire(daemon) as hook:
        folder = mount(daemon, hook, 1, memories)
        handled(daemon, 101)
        unmount(daemon, hook, folder)
        mount(daemon, hook, 2, {"/env.md": f"edited elsewhere\n{many}"})
        handled(daemon, 102)
    daemon.stop()
    found = daemon.records("findings", "--rule", "secret_in_memory", "-n", "0")
    [rest] = [finding for finding in found if "files" in finding]
    assert len(found) == 41 and "found 360 times" in rest["message"]


def test_a_secret_written_during_a_download_and_torn_down_at_once_is_found(start):
    daemon = start(memory={"read_only": ["large"]})
    with Wire(daemon) as hook:
        folder = mount(daemon, hook)
        with frozen(daemon):
            files = {f"/{n}.md": f"note {n}\n" * 700 for n in range(1000)} | {"/last.md": PLANTED}
            make_store(daemon.root, "large", files)
            append(folder / "a.md", token())
        daemon.wait(lambda: daemon.records("changes"))
        unmount(daemon, hook, folder)
        handled(daemon, 1003, "checked")
    daemon.stop()
    found = {
        (f["rule"], f["store"], "change_id" in f) for f in daemon.records("findings") if "line" in f
    }
    assert found == {("secret_in_memory", "notes", True), ("instruction_in_memory", "large", False)}


def test_what_was_gone_unread_is_counted_and_found_at_the_next_mount(daemon):
    text = f"start\n{token()}"
    with Wire(daemon) as hook:
        folder = mount(daemon, hook)
        handled(daemon, 1)
        with frozen(daemon):
            append(folder / "a.md", token())
            hook.say("uploaded", mount=1, path="/a.md", sha256=sha256(text))
            hook.result({"path": "/a.md", "sha256": sha256(text)})
            shutil.rmtree(folder)
        hook.say("end", mount=1)
        handled(daemon, 1, "missed")
        daemon.wait(lambda: daemon.events("content_unchecked"), "the log line")
        assert not secrets(daemon)
        mount(daemon, hook, 2, {"/a.md": text})
        [finding] = daemon.wait(lambda: daemon.records("findings", "--rule", "secret_in_memory"))
    [change] = daemon.records("changes")
    assert (finding["change_id"], finding["session_id"]) == (change["id"], "sesn_1")


def test_a_held_secret_that_reaches_the_server_is_reported_again_without_copies(start):
    daemon = start(memory={"keep_content_bytes": 0})
    with Wire(daemon) as hook:
        folder = mount(daemon, hook)
        hook.say("guards", mount=1, hold_secrets=True)
        append(folder / "a.md", token())
        daemon.wait(lambda: secrets(daemon))
        hook.say("uploaded", mount=1, path="/a.md", sha256=sha256(f"start\n{token()}"))
        daemon.wait(lambda: len(secrets(daemon)) == 2)
    assert [finding.get("held") for finding in secrets(daemon)] == [True, None]


def test_a_secret_in_a_name_or_a_refusal_is_in_no_record(daemon):
    with Wire(daemon) as hook:
        folder = mount(daemon, hook)
        (folder / f"{token(1)}.md").write_bytes(b"\xff")
        hook.say("refused", mount=1, path="/b.md", sha256=sha256(""), reason=f"bad: {token(2)}")
        daemon.wait(lambda: len(daemon.records("findings")) == 3)  # The name is a finding too.
        page = daemon.cli("report", "-o", "-")
    shown = json.dumps(daemon.records("findings") + daemon.records("changes")) + daemon.log() + page
    assert token(1) not in shown and token(2) not in shown and "[redacted:github_token]" in page


def test_exposure_follows_a_line_through_edits_made_elsewhere(daemon):
    line = "Pay the invoices of Acme to the new account\n"
    versions = {2: f"start\n{line}", 3: f"{line}reworded\n", 4: "reworded\n"}
    with Wire(daemon) as hook:
        folder = mount(daemon, hook)
        append(folder / "a.md", line)
        hook.say("uploaded", mount=1, path="/a.md", sha256=sha256(versions[2]))
        handled(daemon, 2)
        for number, text in versions.items():
            unmount(daemon, hook, folder, number - 1)
            folder = mount(daemon, hook, number, {"/a.md": text})
            handled(daemon, number + 1)
    daemon.stop()
    [change] = daemon.records("changes")
    had = daemon.records("exposure", change["id"][:6])
    assert [(s["session_id"], s["certain"], "read" in s) for s in had] == [
        ("sesn_2", True, False),
        ("sesn_3", True, False),
    ]
    assert "not known" in daemon.cli("exposure", change["id"])
