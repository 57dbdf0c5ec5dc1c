"""What the worker itself does to a read_only store, with each kind of evidence."""

import pytest

from harness import needs
from harness.workers import worker
from memory.rows import MEMORIES
from memory.scene import (
    EVIDENCE,
    LANGUAGES,
    daemon_with,
    scene,
    wait_until_gone,
    wait_until_mounted,
    writes,
)
from worker_rig import Store


def column(evidence, language):
    """`make test` runs the Python worker with the hook, and `make verdicts` runs every column."""
    if language == "python":
        marks = [] if evidence == "manifest" else [pytest.mark.long]
    else:
        marks = [pytest.mark.slow]
    return pytest.param(evidence, language, marks=marks)


pytestmark = pytest.mark.parametrize(
    ("evidence", "language"), [column(e, language) for e in EVIDENCE for language in LANGUAGES]
)


def policy(files=None, name="policy"):
    memories = {f"/{n % 7}/{n}.md": f"memory {n}\n" * (n % 500) for n in range(files or 0)}
    return Store(name, "read_only", memories or MEMORIES)


def assert_silent(daemon, evidence):
    """With no manifest, a download that stalls may give one unverified finding for a store."""
    rules = [finding["rule"] for finding in daemon.findings()]
    assert rules == [] or (evidence != "manifest" and rules == ["unverified_write"]), (
        daemon.findings()
    )


def test_downloads_and_every_kind_of_teardown_are_silent(tmp_path, evidence, language):
    stores = [policy(200), *(policy(name=f"policy-{n}") for n in range(7))]
    names = [store.name for store in stores]
    with scene(evidence, language, tmp_path, env={"RIG_MAX_IDLE": "0.2"}) as (daemon, rig):
        with rig.session(stores):
            pass  # Torn down as soon as it is there.
        with rig.session(stores[1:]) as idle:
            wait_until_mounted(daemon, stores[1:], past_download=False)
            daemon.wait_value("memory_stores_limit_ratio", 7 / 8)
            rig.api.emit(idle.id, "session.status_idle", stop_reason={"type": "end_turn"})
            rig.wait(lambda: rig.api.work[idle.work_id]["state"] == "stopped", "the idle teardown")
        with rig.session(stores):
            wait_until_mounted(daemon, stores, past_download=False)
            rig.process.terminate()
            rig.process.wait(30)
        wait_until_gone(daemon, names)

        assert daemon.findings() == []


@pytest.mark.long
def test_a_store_of_ten_thousand_files_is_silent(tmp_path, evidence, language):
    store = policy(10_000)
    with scene(evidence, language, tmp_path) as (daemon, rig):
        rig.timeout = 600
        with rig.session([store]):
            wait_until_mounted(daemon, [store])
            assert daemon.value("memory_limit_ratio", limit="files") == 1
        wait_until_gone(daemon, ["policy"])

        assert_silent(daemon, evidence)


def test_a_restart_is_silent_and_what_changed_meanwhile_is_reported(tmp_path, evidence, language):
    stores = [policy(name=name) for name in ("quiet", "before", "edited", "deleted", "pulled")]
    with scene(evidence, language, tmp_path) as (daemon, rig):
        with rig.session(stores) as session:
            wait_until_mounted(daemon, stores, past_download=False)
            session.tool("bash", command=f"echo x >> {session.path('before', '/f.md')}")
            daemon.wait_value("memory_diverged_files", 1, store="before")
            daemon.kill()
            session.tool("bash", command=f"cd {rig.root}; echo x >> edited/f.md; rm deleted/f.md")
            session.remote_put("pulled", "/f.md", "two\n")
            session.wait_for_sync()
            daemon.start()
            daemon.wait(lambda: writes(daemon, "edited") and writes(daemon, "deleted"))
            assert daemon.value("memory_bypass_writes_total", store="before") == 0
            assert daemon.value("memory_last_bypass_timestamp_seconds", store="before") > 0
            session.tool("bash", command=f"echo x >> {session.path('quiet', '/g.md')}")
        wait_until_gone(daemon, [store.name for store in stores])

        found = sorted((f["store"], f["path"], f["rule"]) for f in writes(daemon))
        owed = "bypass_write" if evidence == "manifest" else "unverified_write"
        assert found == [
            ("before", "/f.md", "bypass_write"),
            ("deleted", "/f.md", owed),
            ("edited", "/f.md", owed),
            *[("pulled", "/f.md", "unverified_write")] * (evidence != "manifest"),
            ("quiet", "/g.md", "bypass_write"),
        ]


@pytest.mark.slow
def test_two_sessions_on_one_store_are_judged_apart(tmp_path, stack, evidence, language):
    """Each has a mount namespace in which its own root is bound to the same path."""
    needs.mount_namespaces()
    inside, hosts = tmp_path / "mnt-memory", tmp_path / "sessions"
    inside.mkdir()
    daemon = stack.enter_context(daemon_with(evidence, tmp_path, root=f"{hosts}/*"))
    behind = policy()
    newer = Store("policy", "read_only", {**MEMORIES, "/f.md": "two\n", "/new.md": ""}, behind.id)
    sessions = []
    for number, store in enumerate((behind, newer), start=1):
        (hosts / str(number)).mkdir(parents=True)
        bind = f'mount --bind {hosts / str(number)} {inside} && exec "$@"'
        prefix = ["unshare", "-m", "sh", "-c", bind, "sh"]
        rig = stack.enter_context(
            worker(daemon, language, evidence == "manifest", inside, prefix=prefix)
        )
        daemon.wait_value("memory_roots", number, state="watched")
        sessions.append(stack.enter_context(rig.session([store])))
    wait_until_mounted(daemon, [newer], past_download=False)
    assert [s.labels["evidence"] for s in daemon.samples("memory_store_info")] == [evidence]

    # What is right under the other root is wrong under this one.
    call = sessions[0].tool("bash", command=f"echo two > {inside}/policy/f.md")
    sessions[1].tool("bash", command=f"echo x >> {inside}/policy/g.md")
    daemon.wait_value("memory_bypass_writes_total", 2, store="policy")
    links = daemon.wait(lambda: len(found := daemon.events("finding_linked")) == 2 and found)

    assert [finding["path"] for finding in daemon.findings()] == ["/f.md", "/g.md"]
    [link] = [link for link in links if link["id"] == daemon.findings()[0]["id"]]
    assert call.id in [c["tool_call_id"] for c in link.get("candidates", [link])]
