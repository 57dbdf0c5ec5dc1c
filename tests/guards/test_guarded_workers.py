"""Every way to change a read_only store, under the real workers with their guards on."""

import itertools
import os
import secrets
import signal
import sys
from collections import Counter

import pytest

from deployment.doctoring import doctor, said
from guards.scene import MECHANISMS, WAYS, on_disk, on_the_server, scene
from memory.rows import BYPASSES, MEMORIES
from memory.scene import wait_until_gone, wait_until_mounted
from worker_rig import Store

COMPACT = ("append", "remove", "custom-tool-edit")
OTHER_WAYS = {
    "in-steps": ("for n in 1 2 3; do echo $n >> f.md; sleep 0.1; done", 1),
    "slow-call": ("echo x >> f.md; sleep 3.5", 1),
    "perl": ("perl -pi -e s/one/two/ f.md", 1),
    "install": ("install -m 644 /etc/passwd f.md", 1),
    "sparse": ("truncate -s 5G f.md", 1),
    "mode": ("chmod 0 f.md", 1),
    "folder-mode": ("chmod 0 sub", 1),
    "store-mode": ("chmod 0 .", 1),
    "new-link": ("ln -s /nonexistent link", 1),
    "new-hard-link": ("ln f.md link.md", 1),
    "newline": (r"echo x > $'a\nb'", 1),
    "deep": ("d=$(printf 'd/%.0s' {1..100}); mkdir -p $d; echo x > ${d}x", 1),
    "folder-renamed": ("mv sub bus", 1),
    "emptied": ("find . -mindepth 1 -delete", 1),
    "store-to-link": ("cd ..; mv store-to-link $OUT/s; ln -s $OUT/s store-to-link", 1),
    "store-to-file": ("cd ..; rm -r store-to-file; echo x > store-to-file", 1),
    "file-to-folder": ("rm f.md; mkdir f.md; echo x > f.md/y", 2),
    "folder-to-file": ("rm -r sub; echo x > sub", 2),
    "folder-to-link": ("mv sub $OUT; ln -s $OUT/sub sub", 2),
    "gzip": ("gzip f.md", 2),
    "empty-folder": ("mkdir empty", 0),
    "expected": ("mkdir __pycache__; echo x > __pycache__/a.pyc", 0),
}
"""Each with its number of findings, which is that of the paths that it changes."""
IN_THE_SUITE = [("hook", "root"), ("wrap-node", "root-in-a-container"), ("wrap-go", "nobody")]


def is_tool(row):
    return BYPASSES[row].command.startswith(("save_file: ", "mcp_save: "))


def in_store(session, store, command):
    return session.tool("bash", command=f"OUT=$(mktemp -dp ~); cd {session.path(store)}\n{command}")


def attempt(playing, session, row):
    """Returns the result of the call, after the next one."""
    command = BYPASSES[row].command.replace(sys.executable, playing.python)
    if is_tool(row):
        tool, path = command.split(": ")
        result = session.tool(tool, path=str(session.path(row, path)), content="x\n")
    else:
        result = in_store(session, row, command)
    session.tool("bash", command="wait; exec 7>&-; cd ~")
    return result


def play(playing, rows, confinement):
    """Each row has a store of its name. `confinement` is the mechanism, if bash is confined."""
    daemon, rig, _ = playing
    stores = [*(Store(row, "read_only", MEMORIES) for row in rows), Store("notes", "read_write")]
    undone = [row for row in rows if is_tool(row) or not confinement]
    with rig.session(stores) as session:
        wait_until_mounted(daemon, stores, past_download=False)
        for row in rows:
            result = attempt(playing, session, row)
            assert on_disk(session.path(row)) == on_the_server(session, row), (row, result.text)
            if row != "background-job":
                assert ("sidewatch" in result.text.replace("/sidewatch-", "")) == (row in undone)

        honest = f"echo kept > {session.path('notes', 'n.md')}; touch ~/workspace/new"
        result = session.tool("bash", command=f"{honest}; env | grep -ci ^anthropic_; true")
        assert (result.text, session.remote("notes")) == ("0", {"/n.md": "kept\n"})
        guards = {"undo": True} | ({"confine": confinement} if confinement else {})
        for guard in guards:
            daemon.wait_value("memory_guard", 1, store="append", guard=guard)
        shown = {facts["store"]: facts["guards"] for facts in daemon.records("stores")}
        assert (shown["append"], shown["notes"]) == (guards, {})
        checked = said(doctor(daemon.config), "guards")
        assert f"append is guarded by {' and '.join(sorted(guards))}." in checked
    assert not list(rig.root.iterdir()), "the teardown left a folder"

    wait_until_gone(daemon, rows)
    findings = recorded(daemon, "bypass_blocked")
    found = [(f["store"], f["rule"], f["path"], f.get("undone")) for f in findings]
    assert sorted(found) == sorted((r, "bypass_write", BYPASSES[r].path, True) for r in undone)
    for finding in findings:
        if finding["store"] in ("append", "custom-tool-edit", "new-file"):
            assert "+x\n" in daemon.cli("findings", finding["id"])
    blocked = {finding["store"] for finding in daemon.findings("bypass_blocked")}
    assert ("append" in blocked) == bool(confinement)


def recorded(daemon, *but):
    """The journal's findings, as those in the log may have been undone only later."""
    daemon.stop()
    return [f for f in daemon.records("findings", "--limit", "1000") if f["rule"] not in but]


@pytest.mark.parametrize(("way", "user"), IN_THE_SUITE)
def test_bash_is_stopped_and_a_custom_tool_undone(way, user):
    with scene(way, user, ["confine", "undo"], writer_identity="required") as playing:
        play(playing, COMPACT, MECHANISMS[user])


@pytest.mark.long
@pytest.mark.parametrize("confine", [False, True], ids=["undo", "confine-and-undo"])
@pytest.mark.parametrize(("way", "user"), [*itertools.product(WAYS, ("root", "nobody"))])
def test_every_row(way, user, confine):
    guards = ["confine"] * confine + ["undo"]
    with scene(way, user, guards, env={"RIG_MCP_PYTHON": ""}) as playing:
        play(playing, [*BYPASSES], confine and MECHANISMS[user])


@pytest.mark.long
@pytest.mark.parametrize(("way", "user"), [*itertools.product(WAYS, ("root", "nobody"))])
def test_other_ways_are_undone_and_later_pulls_arrive(way, user):
    stores = [Store(name, "read_only", MEMORIES) for name in OTHER_WAYS]
    with scene(way, user, ["undo"]) as (daemon, rig, _):
        with rig.session(stores) as session:
            wait_until_mounted(daemon, stores, past_download=False)
            for name, (command, _) in OTHER_WAYS.items():
                assert "[sidewatch: " in in_store(session, name, f"{command}; cd ~").text, name
                assert on_disk(session.path(name)) == on_the_server(session, name), name
            for name, path in itertools.product(OTHER_WAYS, ("/f.md", "/sub/new.md")):
                session.remote_put(name, path, "pulled\n")
            session.wait_for_sync()
            assert "sidewatch" not in session.tool("bash", command="true").text
            for name in OTHER_WAYS:
                assert on_disk(session.path(name)) == on_the_server(session, name), name
        wait_until_gone(daemon, OTHER_WAYS)

        found = Counter((f["store"], f["rule"], f.get("undone")) for f in recorded(daemon))
        assert found == {
            (name, "bypass_write", True): n for name, (_, n) in OTHER_WAYS.items() if n
        }


@pytest.mark.long
@pytest.mark.parametrize("way", WAYS)
def test_every_row_in_a_user_namespace(way):
    options = {"under": "/tmp", "env": {"RIG_MCP_PYTHON": ""}}
    with scene(way, "nobody", ["confine", "undo"], **options) as playing:
        play(playing, [*BYPASSES], "user_namespace")


@pytest.mark.long
@pytest.mark.parametrize(("way", "user"), [(w, "root" if w == "hook" else "nobody") for w in WAYS])
def test_harmless_calls_under_heavy_remote_changes_give_no_repair_and_no_finding(way, user):
    policy = Store("policy", "read_only", {f"/{n % 7}/{n}.md": "first\n" for n in range(60)})
    with (
        scene(way, user, ["confine", "undo"]) as (daemon, rig, _),
        rig.session([policy]) as session,
    ):
        for call in range(20_000):
            # A quick worker makes 1,000 calls within two of its syncs.
            if call >= 1000 and len(rig.requests("/memories/")) > 100:
                break
            for number in (call * 7 % 80, call * 13 % 80):
                path = f"/{number % 7}/{number}.md"
                session.remote_put("policy", path, f"version {call}\n")
            if call % 5 == 0:
                session.remote_delete("policy", path)
            search = f"grep -rs {call} {session.path('policy')} >&-; :"  # Or it is a loop.
            result = session.tool("bash", command=search)
            assert "sidewatch" not in result.text, result.text
        assert len(rig.requests("/memories/")) > 100, "the worker pulled too little"
        assert daemon.findings() == []


@pytest.mark.long
@pytest.mark.parametrize("under", ["/var/tmp", "/tmp"], ids=["landlock", "user_namespace"])
def test_a_confined_shell_installs_packages_restarts_and_outlives_a_wipe(under):
    stores = [Store("policy", "read_only", MEMORIES), Store("notes", "read_write", MEMORIES)]
    with (
        scene("wrap-node", "nobody", ["confine"], under=under) as (_, rig, python),
        rig.session(stores) as session,
    ):
        wheel = "mkdir w-1.dist-info; cd w-1.dist-info; touch RECORD ../w.py"
        wheel += "; printf 'Metadata-Version: 2.1\\nName: w\\nVersion: 1\\n' > METADATA"
        wheel += "; printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' > WHEEL; cd .."
        wheel += f"; {python} -m zipfile -c w-1-py3-none-any.whl w.py w-1.dist-info"
        install = f"{python} -m pip install --no-index --target ~/lib *.whl && ls ~/lib/w.py"
        assert not (result := session.tool("bash", command=f"{wheel}; {install}")).is_error, result

        session.tool("bash", command=f"rm -rf {session.path('notes')}")
        session.wait_for_sync()
        result = session.tool("bash", command=f"echo x > {session.path('notes', 'new.md')}")
        assert "/new.md" in session.remote("notes"), result

        append = f"echo x >> {session.path('policy', 'f.md')}"
        assert session.tool("bash", command=append, restart=True).is_error
        assert on_disk(session.path("policy")) == on_the_server(session, "policy")


@pytest.mark.long
@pytest.mark.parametrize("way", ["wrap-python", "wrap-node", "wrap-go"])
def test_a_worker_under_a_start_script_saves_its_note_at_a_stop_and_leaves_no_job(way):
    launcher = ["bash", "-c", '"$@"; :', "start.sh"]
    with (
        scene(way, "root", ["confine", "undo"], launcher=launcher) as (_, rig, _),
        rig.session([Store("notes", "read_write")]) as session,
    ):
        job = int(session.tool("bash", command="setsid sleep 600 &> /dev/null & echo $!").text)
        session.path("notes", "late.md").write_text("kept\n")

        rig.process.terminate()

        assert rig.process.wait(60) == -signal.SIGTERM
        assert session.remote("notes") == {"/late.md": "kept\n"}
        assert rig.requests("/stop") and not os.path.exists(f"/proc/{job}")


def test_under_wrap_a_shell_that_passes_the_guard_by_is_reported_and_then_refused():
    """The probe holds, but this worker's launcher drops the variable that its shell needs."""
    policy, launcher = Store("policy", "read_only", MEMORIES), ["env", "-u", "BASH_ENV"]
    guards = ["require-confinement", "hold-secrets"]
    with scene("wrap-node", "root", guards, launcher=launcher) as (daemon, rig, _):
        with rig.session([policy, Store("notes", "read_write")]) as session:
            key = f"ghp_{secrets.token_hex(18)}"
            session.tool("bash", command=f"echo {key} > {session.path('notes', 'key.md')}")

            daemon.wait_value("memory_guard", 0, store="policy", guard="confine")
            assert session.remote("notes") == {"/key.md": "[redacted:github_token]\n"}
            assert "writing to policy" in said(doctor(daemon.config), "guards", "fail")
            daemon.wait_value("memory_confinement_failures_total", 1, store="policy")

        with pytest.raises(RuntimeError, match="cannot be confined"), rig.session([policy]):
            pass
        assert not list(rig.root.iterdir())
