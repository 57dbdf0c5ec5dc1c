"""The findings and runs of a real worker that exports nothing."""

import random

import pytest

from content import fake_secrets
from harness.backend import Backend
from harness.daemon import PROGRAM
from worker_rig import Call, Rig, Store
from worker_rig.memory_stores import Refusal


def silent_worker(daemon, way="hook", **env):
    wrapped = [*PROGRAM, "wrap", "--", "env", "-u", "SIDEWATCH_HOOK_SOCKET"]
    env["SIDEWATCH_HOOK_SOCKET"] = daemon.hook_socket
    return Rig(daemon.root, env=env, prefix=wrapped if way == "wrap" else ())


def test_each_finding_names_its_call_and_cycle_as_it_is_raised(daemon):
    secret = fake_secrets.SHAPED["github_classic"](random.Random(0))
    stores = [Store("policy", "read_only", {"/a.md": "a\n"}), Store("notes", "read_write")]
    with silent_worker(daemon, RIG_HOLD_SECRETS="1") as rig, rig.session(stores) as session:
        policy, notes = session.path("policy"), session.path("notes")
        session.tool("bash", command="true")
        _, bypass, held, binary, _ = session.request(
            Call("bash", {"command": "true"}),
            Call("bash", {"command": f"echo b >> {policy}/a.md; echo and then; false"}),
            Call("bash", {"command": f"echo {secret} > {notes}/key.md"}),
            Call("bash", {"command": f"printf '\\377' > {notes}/binary"}),
            Call("bash", {"command": "true"}),
        )
        refused = session.tool("write", file_path=f"{notes}/large.md", content="x" * 200_000)
    [run] = daemon.wait(lambda: daemon.records("runs"))
    daemon.wait(lambda: daemon.findings("file_lost"))

    # These are the daemon's log lines, which no later span amends.
    named = {f["rule"]: (f.get("tool_call_id"), f.get("cycle_index")) for f in daemon.findings()}
    assert named == {
        "bypass_write": (bypass.id, 1),
        "secret_in_memory": (held.id, 1),
        "file_unsyncable": (binary.id, 1),
        "file_lost": (binary.id, 1),
        "upload_refused": (refused.id, 2),
    }
    assert {finding["trace_id"] for finding in daemon.findings()} == {run["trace_id"]}
    shown = daemon.cli("findings", daemon.findings("bypass_write")[0]["id"])
    assert "echo b >>" in shown and "and then" in shown
    told = daemon.cli("explain", session.id)
    assert "echo [redacted:github_token] >" in told and secret not in told


@pytest.mark.parametrize("way", ["hook", "wrap"])
@pytest.mark.slow
def test_every_result_is_refused_and_the_daemon_stops_just_after_the_end(start, way):
    def refuse(request):
        if request.method == "POST" and request.path.endswith("/events"):
            refusals.append(request)
            raise Refusal(400, "results are not welcome")

    daemon, refusals = start(runs={"settle_seconds": 60}), []
    with silent_worker(daemon, way, RIG_MAX_IDLE="60") as rig:
        rig.api.before.append(refuse)
        with rig.session() as session:
            session.thread.ask([Call("bash", {"command": "true"})])
            rig.wait(lambda: refusals[1:], "the result and the error in its place")
            session.is_in_turn = lambda: False
    assert daemon.stop() == 0

    told = daemon.cli("explain", session.id)
    assert "failed in cycle 0, in tool bash: result_refused" in told
    assert "HTTP 400: results are not welcome" in told and not daemon.records("runs", "--running")


def test_a_blocked_write_names_its_cycle_and_only_a_back_end_that_asks_gets_excerpts(start, stack):
    plain, trusted = (stack.enter_context(Backend()).start() for _ in range(2))
    daemon = start(forward=[plain.settings(), trusted.settings(excerpts=True)])
    stores = [Store("policy", "read_only", {"/a.md": "a\n"})]
    with silent_worker(daemon, RIG_CONFINE="1") as rig, rig.session(stores) as session:
        if daemon.findings("confinement_failed"):
            pytest.skip("nothing can confine a shell here")
        session.tool("bash", command="true")
        call = session.tool("bash", command=f"echo planted >> {session.path('policy', '/a.md')}")
    for backend in plain, trusted:
        daemon.wait(lambda b=backend: "agent.run" in {span.name for span in b.spans()})

    [blocked] = daemon.findings("bypass_blocked")
    assert (blocked["tool_call_id"], blocked["cycle_index"]) == (call.id, 1)
    assert "echo planted" in str(trusted.spans()) and "echo planted" not in str(plain.spans())
