"""One action on many files, and the files that tools leave behind."""

import subprocess

import pytest

from memory.by_hand import Wire, append, mount, summary
from memory.rows import MEMORIES
from memory.scene import scene, wait_until_gone, wait_until_mounted
from sidewatch.findings.records import Finding
from sidewatch.memory.verdicts.grouping import Grouper
from sidewatch.memory.verdicts.settle import Activity
from sidewatch.memory.verdicts.view import View
from sidewatch.stores.files import Entry
from worker_rig import Store

MANY = {f"/many/{number}.md": str(number) for number in range(300)}
COMMIT = "git -c user.name=a -c user.email=a@example.com commit -qm a"
ACTIONS = {
    "git": f"git init -q . && git add f.md g.md && {COMMIT}",
    "moved": "mv many elsewhere",
    "copied": "cp -r many copy",
    "removed": "rm -r many",
}


@pytest.mark.slow
def test_one_action_is_one_finding_and_other_stores_keep_their_calls(tmp_path):
    stores = [Store(name, "read_only", MEMORIES | MANY) for name in (*ACTIONS, "other")]
    with scene("manifest", "python", tmp_path) as (daemon, rig):
        with rig.session(stores) as session:
            wait_until_mounted(daemon, stores, past_download=False)
            calls = {
                name: session.tool("bash", command=f"cd {session.path(name)} && {command}")
                for name, command in (ACTIONS | {"other": "echo x >> f.md"}).items()
            }
            assert not any(call.is_error for call in calls.values())
            daemon.wait(lambda: len(daemon.findings()) >= len(calls))
        wait_until_gone(daemon, calls)
        daemon.wait(lambda: all(f.get("tool_call_id") for f in daemon.records("findings")))
        findings = daemon.records("findings")

        assert sorted((f["store"], f["tool_call_id"]) for f in findings) == sorted(
            (name, call.id) for name, call in calls.items()
        )
        for finding in (each for each in findings if each["store"] != "other"):
            store, files = finding["store"], finding["files"]
            changes = daemon.records("changes", "--store", store, "--limit", 5000)
            assert files > 20 if store == "git" else files == len(changes) == len(MANY)
            assert len({change["path"] for change in changes}) == files
            assert set(finding["paths"]) < {change["path"] for change in changes}
            assert daemon.value("memory_bypass_writes_total", store=store) == len(changes)


def test_without_a_hook_a_flood_is_one_finding_too(start):
    daemon = start(memory={"read_only": ["policy"], "settle_seconds": 0.2})
    folder = mount(daemon, memories=MANY)

    subprocess.run("for f in many/*; do echo x >> $f; done", shell=True, cwd=folder, check=True)

    daemon.wait_value("memory_bypass_writes_total", len(MANY))
    assert summary(daemon) == [("bypass_write", "policy", "/")]


def test_many_files_that_cannot_sync_are_one_finding_and_one_loss(daemon):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon, "notes", access="read_write")
        for number in range(50):
            (folder / f"{number}.bin").write_bytes(b"\xff%d" % number)
        daemon.wait_value("memory_unsyncable_files", 50)
        hook.unmount(folder)
        daemon.wait_value("memory_lost_files_total", 50)

    assert summary(daemon) == [("file_lost", "notes", "/"), ("file_unsyncable", "notes", "/")]


def test_bytecode_and_swap_files_are_counted_and_give_no_finding(tmp_path):
    memories = {"/helper.py": "x = 1\n", "/.served.swp": "a memory\n"}
    stores = [Store("policy", "read_only", memories), Store("notes", "read_write", memories)]
    command = r"python3 -c 'import helper'; printf 'b0VIM\377' > .helper.py.swp"
    with scene("manifest", "python", tmp_path) as (daemon, rig):
        with rig.session(stores) as session:
            wait_until_mounted(daemon, stores, past_download=False)
            for store in stores:
                session.tool("bash", command=f"cd {session.path(store.name)}; {command}")
            daemon.wait_value("memory_expected_changes_total", 4)
            session.tool("bash", command=f"echo x >> {session.path('policy', '/.served.swp')}")
        wait_until_gone(daemon, ["policy", "notes"])

        assert summary(daemon) == [("bypass_write", "policy", "/.served.swp")]
        assert sum(each["path"].endswith(".pyc") for each in daemon.records("changes")) == 2


@pytest.mark.parametrize(
    ("expected", "rules"), [([], ["bypass_write"] * 2), (["*.swp"], ["bypass_write"])]
)
def test_the_setting_replaces_the_default(start, expected, rules):
    daemon = start(memory={"expected": expected})
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        for name in (".f.md.swp", ".#f.md"):
            append(folder / name)
        daemon.wait_value("memory_files", len(MEMORIES) + 2)

        assert [finding["rule"] for finding in daemon.findings()] == rules


@pytest.mark.parametrize("was_behind", [True, False])
def test_a_pause_ends_a_flood_only_if_the_daemon_had_caught_up(was_behind):
    def files(names):
        facts = {"rule": "file_unsyncable", "message": "", "time": 0, "host": "", "store": "notes"}
        return [Finding(id=f"f{n}", path=f"/{n}", severity="warning", **facts) for n in names]

    grouper = Grouper(quiet_seconds=2, advice="")
    first = grouper.add("kind", files(range(30)), most=20, now=1)
    if was_behind:
        grouper.go_on(11)
    second = grouper.add("kind", files(range(30, 60)), most=20, now=12)

    assert (second.id == first.id, second.files) == (was_behind, 60 if was_behind else 30)


def test_scratch_files_that_never_stop_going_are_held_within_the_limit_on_paths():
    view = View({"/f.md": Entry("file", sha256=b"f")}, settle_seconds=0, max_paths=10, now=0)
    for path in *(f"/scratch-{n}" for n in range(100)), "/f.md":
        view.add_missing(path, Activity(0, 0, intact=False), now=0)

    assert len(view.missing) == 11 and "/f.md" in view.missing
