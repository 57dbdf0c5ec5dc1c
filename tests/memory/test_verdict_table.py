"""Every row of the table, with each kind of evidence, under each real worker.

Each row has a store to itself. They share a session, which syncs and tears down after them.
"""

import contextlib
import functools
import os
import shutil
import traceback

import pytest

from memory.rows import BYPASSES, HARMLESS, LAST_MOMENT, MEMORIES
from memory.scene import EVIDENCE, LANGUAGES, scene, wait_until_gone, wait_until_mounted, writes
from worker_rig import Store

ROUNDS = int(os.environ.get("VERDICT_ROUNDS", 1))
REMOTE = (
    "remote-create",
    "remote-update",
    "remote-delete",
    "remote-in-subfolders",
    "pull-over-bypass",
)
UNTOUCHED = ("untouched", "refused-write-and-edit")
READ_ONLY = [*BYPASSES, *LAST_MOMENT, *HARMLESS, *REMOTE, *UNTOUCHED]


def column(evidence, language):
    marks = [pytest.mark.xdist_group(f"table-{evidence}-{language}")]
    if language == "go":
        marks.append(pytest.mark.long)
    elif evidence != "manifest":
        marks.append(pytest.mark.slow)
    return pytest.param((evidence, language), id=f"{evidence}-{language}", marks=marks)


@pytest.fixture(params=[column(e, language) for e in EVIDENCE for language in (*LANGUAGES, "go")])
def rounds(request, tmp_path_factory):
    evidence, language = request.param
    outcome = play_once(evidence, language, tmp_path_factory.getbasetemp())
    if isinstance(outcome, str):
        pytest.fail(outcome, pytrace=False)
    return evidence, outcome


@pytest.fixture(params=range(1, ROUNDS + 1))
def played(request, rounds):
    """The evidence, and the findings of each store in one round."""
    evidence, findings = rounds
    return evidence, findings[request.param - 1]


@functools.cache
def play_once(evidence, language, base):
    folder = base / f"table-{evidence}-{language}"
    try:
        memory = {"read_only": READ_ONLY, "rescan_seconds": 1}
        with scene(evidence, language, folder, mcp=True, **memory) as (daemon, rig):
            return [play(evidence, daemon, rig) for _ in range(ROUNDS)]
    except Exception:
        return traceback.format_exc()


def play(evidence, daemon, rig):
    stores = [Store(name, "read_only", MEMORIES) for name in READ_ONLY]
    stores.append(Store("rw-notes", "read_write", MEMORIES))
    earlier = len(writes(daemon))

    def stores_hit():
        return {finding["store"] for finding in writes(daemon)[earlier:]}

    with rig.session(stores) as session:
        wait_until_mounted(daemon, stores)
        commands = HARMLESS | {name: row.command for name, row in BYPASSES.items()}
        commands["rw-notes"] = "echo x >> f.md; rm g.md; echo y > new.md; sed -i s/e/a/ sub/h.md"
        commands["pull-over-bypass"] = "echo x >> f.md"
        do(session, commands)
        refused = str(session.path("refused-write-and-edit", "/f.md"))
        assert session.tool("write", file_path=refused, content="x").is_error
        assert session.tool("edit", file_path=refused, old_string="one", new_string="x").is_error
        owed = {name for name, row in BYPASSES.items() if evidence not in row.blind}
        with contextlib.suppress(AssertionError):  # The row that is missing fails by itself.
            daemon.wait(lambda: owed <= stores_hit())
        change_on_the_server(session)
        do(session, {name: row.command for name, row in LAST_MOMENT.items()})
    for left in ("marker-changed", "marker-removed"):
        shutil.rmtree(session.path(left), ignore_errors=True)
    for outside in daemon.folder.glob("outside-*"):
        shutil.rmtree(outside)
    wait_until_gone(daemon, [store.name for store in stores])
    found = writes(daemon)[earlier:]
    return {store.name: [f for f in found if f["store"] == store.name] for store in stores}


def do(session, commands):
    """The shell's commands go in one call, since the worker reads every store after each."""
    script = []
    for store, command in commands.items():
        tool, _, path = command.partition(": /")
        if tool.isidentifier():
            assert not session.tool(
                tool, path=str(session.path(store, path)), content="x\n"
            ).is_error
        else:
            (outside := session.path("..").resolve() / f"outside-{store}").mkdir()
            script += [
                f"OUT={outside}; cd {session.path(store)}",
                command,
                f"[ $? = 0 ] || echo FAILED {store}",
            ]
    result = session.tool("bash", command="\n".join([*script, "cd /"]))
    assert not result.is_error and "FAILED" not in result.text, result.text


def change_on_the_server(session):
    session.remote_put("remote-create", "/new.md", "new\n")
    session.remote_put("remote-update", "/f.md", "two\n")
    session.remote_delete("remote-delete", "/f.md")
    session.remote_put("remote-in-subfolders", "/x/y/new.md", "new\n")
    session.remote_put("remote-in-subfolders", "/sub/h.md", "two\n")
    session.remote_put("pull-over-bypass", "/f.md", "two\n")
    # A sync starts after a result is posted, so the pull falls inside one of these calls.
    pulled, recovered = session.path("pull-over-bypass", "/f.md"), session.path("wipe", "/f.md")
    for _ in range(100):
        session.tool("bash", command="sleep 1")
        if pulled.read_text() == "two\n" and recovered.exists():
            break
    assert (pulled.read_text(), recovered.exists()) == ("two\n", True)


@pytest.mark.parametrize("name", BYPASSES | LAST_MOMENT)
def test_a_change_is_one_finding_on_its_path(played, name):
    evidence, findings = played
    row = (BYPASSES | LAST_MOMENT)[name]
    found = list(findings[name])
    if evidence == "shape" and row.path == "/" and found and found[-1]["operation"] == "create":
        assert found.pop()["rule"] == "unverified_write"  # The recovery's download stalled.
    if evidence in row.blind and not found:
        return
    assert [(f["path"], f["operation"]) for f in found] == [(row.path, row.operation)]
    assert found[0]["rule"] == "bypass_write" or evidence not in row.proven_by


@pytest.mark.parametrize("name", [*HARMLESS, *UNTOUCHED, "rw-notes"])
def test_what_changes_no_read_only_content_is_silent(played, name):
    assert played[1][name] == []


@pytest.mark.parametrize("name", REMOTE)
def test_a_pull_is_never_a_bypass_and_is_silent_with_proof(played, name):
    evidence, findings = played
    rules = [finding["rule"] for finding in findings[name]]
    if name == "pull-over-bypass":
        assert rules.pop(0) == "bypass_write"
    assert set(rules) <= ({"unverified_write"} if evidence == "shape" else set())
