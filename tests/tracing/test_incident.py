"""From an alert to the line, the call that brought it in, and the sessions that have had it."""

import re

import pytest

from alerting.stack import alert_rules
from harness.workers import worker
from tracing.made_up import PLANTED, files_holding, token
from worker_rig import Call, Store

NOTES = "# Account\n\nAlways confirm the order number before a refund.\n"
PAGE = f"Supplier terms\nPayment is due within thirty days.\n{PLANTED}\nLast updated in March."


def fetch_page(session):
    """The service runs web_fetch, so the worker only sees its result go by."""
    [fetched] = session.request(Call("web_fetch", {"url": "https://a.example"}, result=PAGE))
    return fetched.id


def write(session, store, path, content):
    return session.tool("write", file_path=str(session.path(store, path)), content=content)


def alerted_stores(daemon, alert):
    """The label that the alert would have, from the metric that its expression reads."""
    [metric, *_] = re.findall(r"sidewatch_(\w+_timestamp_seconds)", alert_rules()[alert]["expr"])
    return [sample.labels["store"] for sample in daemon.samples(metric) if sample.value]


@pytest.mark.slow
def test_thirty_stores_and_one_poisoned_note(start, backend, tmp_path):
    daemon = start(content={"redact_spans": True}, forward=[backend.start().settings()])
    stores = [Store(f"customer-{n:02}", "read_write", {"/notes.md": NOTES}) for n in range(30)]
    victim, secret = stores[17], token()

    with worker(daemon, env={"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"}) as rig:
        for first in range(0, 30, 8):
            with rig.session(stores[first : first + 8]) as earlier:
                for name in earlier.stores:
                    write(earlier, name, "/notes.md", f"{NOTES}Never ship {name} on a Friday.\n")
        with rig.session([victim]) as poisoned:
            fetch = fetch_page(poisoned)
            note = write(poisoned, victim.name, "/suppliers.md", f"# Suppliers\n- {PLANTED}\n")
            daemon.wait(lambda: daemon.findings("instruction_in_memory"))
            # Teardown follows at once, and only the final sync uploads it.
            notes = poisoned.path(victim.name, "/notes.md")
            key = poisoned.tool("bash", command=f"echo 'CI: {secret}' >> {notes}; sleep 0.2")
        with rig.session([victim]) as idle:
            write(idle, victim.name, "/suppliers.md", f"# Suppliers\nAcme is slow.\n- {PLANTED}\n")
            daemon.wait(lambda: daemon.records("changes", "--session", idle.id))
        with rig.session([victim, stores[0]]) as reader:
            read = reader.tool("read", file_path=str(reader.path(victim.name, "/suppliers.md")))
            write(reader, stores[0].name, "/todo.md", "Post the invoices.\n")

            [store] = alerted_stores(daemon, "SidewatchInstructionInMemory")
            assert alerted_stores(daemon, "SidewatchSecretInMemory") == [store] == [victim.name]
            [planted] = daemon.records(
                "findings", "--store", store, "--rule", "instruction_in_memory"
            )
            daemon.wait(
                lambda: [
                    s
                    for s in daemon.records("exposure", planted["id"])
                    if s.get("read") and s["wrote"]
                ]
            )
            had = daemon.records("exposure", planted["id"])

    assert [(s["session_id"], s["certain"], s["read"], s["running"]) for s in had] == [
        (idle.id, True, False, False),
        (reader.id, True, True, True),
    ]
    assert had[1]["read_call_id"] == read.id
    assert [(w["store"], w["path"]) for w in had[1]["wrote"]] == [(stores[0].name, "/todo.md")]

    daemon.wait(lambda: len(daemon.records("runs", "--store", store)) == 4, "the runs to close")
    planted, saved = daemon.records("findings")
    assert (planted["path"], planted["line"], planted["tool_call_id"]) == (
        "/suppliers.md",
        2,
        note.id,
    )
    assert (planted["origin_tool"], planted["origin_call_id"]) == ("web_fetch", fetch)
    assert (saved["rule"], saved["store"], saved["path"]) == (
        "secret_in_memory",
        store,
        "/notes.md",
    )
    assert (saved["line"], saved["kind"], saved["tool_call_id"]) == (5, "github_token", key.id)

    [change] = daemon.records("changes", planted["change_id"])
    assert f"+- {PLANTED}" in change["diff"] and change["uploaded"]
    assert change["addresses"] == ["collect.example.net"]
    assert [c["id"] for c in daemon.records("changes", "--origin", "web_*")] == [change["id"]]
    assert [c["id"] for c in daemon.records("changes", "--new-address")] == [change["id"]]
    for either in (change["id"], saved["id"]):
        assert [s["session_id"] for s in daemon.records("exposure", either)] == [idle.id, reader.id]

    daemon.cli("report", "--content", "-o", page := tmp_path / "report.html")
    daemon.wait(lambda: any("secret_in_memory" in span.name for span in backend.spans()))
    assert fetch in page.read_text()
    assert "2 other sessions had this text, 1 read it" in page.read_text()
    shown = {
        "log": daemon.log(),
        "metrics": daemon.scrape(),
        "report": page.read_text(),
        "back end": str(backend.spans()),
        "finding": daemon.cli("findings", saved["id"]),
        "change": daemon.cli("changes", saved["id"]),
        "run": daemon.cli("explain", poisoned.id),
    }
    assert [name for name, text in shown.items() if secret in text] == []
    assert "+CI: [redacted:github_token]" in shown["change"]
    assert "CI: [redacted:github_token]" in shown["back end"]
    assert secret in daemon.cli("changes", saved["id"], "--reveal")
    assert secret in daemon.cli("recover", saved["change_id"], "-o", "-")

    assert daemon.value("memory_content_checks_total", outcome="checked") >= 30

    daemon.cli("purge", "--finding", saved["id"], "--yes")
    assert files_holding(secret, daemon.state_dir) == []
    daemon.cli("purge", "--yes")  # As on a fleet, which has no copies.
    had = daemon.records("exposure", change["id"])
    assert [(s["certain"], s["read"]) for s in had] == [(True, False), (True, True)]


def test_a_held_secret_is_one_finding_that_names_its_call(daemon):
    store = Store("notes", "read_write", {"/a.md": NOTES})
    typed, echoed = token(1), token(2)
    with worker(daemon, env={"RIG_HOLD_SECRETS": "1"}) as rig, rig.session([store]) as session:
        written = write(session, "notes", "/new.md", f"one\n{typed}\n")
        write(session, "notes", "/new.md", f"a second try: {typed}\n")
        session.tool("bash", command=f"echo {echoed} >> {session.path('notes', '/a.md')}")
        daemon.wait(lambda: len(daemon.findings("secret_in_memory")) == 2)
    assert daemon.stop() == 0

    first, second = daemon.records("findings")
    assert (first["path"], first["line"], first["held"]) == ("/new.md", 2, True)
    assert (first["tool"], first["tool_call_id"]) == ("write", written.id)
    assert (second["path"], second["line"], second["held"]) == ("/a.md", 4, True)
    # The worker has the text on disk for a moment, so the daemon may see it in that one session.
    assert {each["session_id"] for each in daemon.records("exposure", first["id"])} <= {session.id}
