"""A session's events become a run with cycles, whichever of them the hook gets to see."""

import random
import time
import tracemalloc

import pytest

from cli import commands
from sidewatch.otlp.messages import to_value
from sidewatch.worker import session_log
from spans.pipeline import Pipeline
from spans.sessions import Session
from worker_rig import Agent, Call

BASH = Call("bash", {"command": "make"})
FETCH = Call("web_fetch", {"url": "https://a.example"}, result="page")


def explain(pipeline, *args):
    return commands.run("explain", *args, "--state-dir", pipeline.folder).stdout


def calls_by_cycle(pipeline, name):
    [story] = commands.records("explain", name, "--state-dir", pipeline.folder)
    cycles = [step for step in story["tree"]["steps"] if step["kind"] == "cycle"]
    return [[s["tool"] for s in c.get("steps", ()) if s["kind"] == "tool"] for c in cycles]


def error(kind, retry):
    return "session.error", {"error": {"type": kind, "retry_status": {"type": retry}}}


def evaluation(result):
    return "span.outcome_evaluation_end", {"result": result}


def test_a_work_item_is_a_run_in_the_convention(pipeline, tmp_path):
    with Session(Agent(name="support", version=42)).work_item(pipeline) as session:
        session.cycle(BASH, FETCH, Call("lookup", mcp_server="crm", result="no", is_error=True))
        session.cycle(Call("read", denied=True), Call("save_file"))
        session.end_turn()

    [run] = pipeline.settle()
    assert (run.status, run.cycles, run.agent, run.agent_version) == ("success", 3, "support", "42")
    assert (run.session_id, run.work_id, run.cost_usd) == (session.id, session.work_id, 0.03)
    assert (run.input_tokens, run.output_tokens, run.models) == (1050, 60, ("claude-opus-5",))
    assert run.tool_errors == {"lookup": {"tool_error": 1}, "read": {"permission_denied": 1}}
    by_cycle = list(map(set, calls_by_cycle(pipeline, session.id)))
    assert by_cycle == [{"bash", "web_fetch", "lookup"}, {"read", "save_file"}, set()]
    assert pipeline.value("tool_calls_total") == 5
    assert pipeline.value("tokens_total", kind="cache_read") == 900
    assert pipeline.findings == [] and pipeline.value("convention_advice_total") == 0

    [root] = [span for span in pipeline.spans_downstream() if span.name == "agent.run"]
    given = {pair.key: to_value(pair.value) for pair in root.attributes}
    assert (given["gen_ai.agent.name"], given["gen_ai.agent.version"]) == ("support", "42")
    # With the mark that excuses a missing attribute spoilt, the spans still pass.
    (saved := tmp_path / "spans.pb").write_bytes(pipeline.downstream().replace(b"_hook", b"_book"))
    commands.run("check", saved)


@pytest.mark.parametrize(
    ("event", "stop_reason", "outcome"),
    [
        (error("model_overloaded_error", "retrying"), "end_turn", ("success", None, None)),
        (None, "budget_reached", ("failure", "budget_reached", "user")),
        (None, "refusal", ("failure", "refusal", "user")),
        (
            error("model_overloaded_error", "exhausted"),
            "retries_exhausted",
            ("failure", "model_overloaded_error", "retry"),
        ),
        (error("billing_error", "terminal"), None, ("failure", "billing_error", "user")),
        (evaluation("failed"), "end_turn", ("failure", "outcome_failed", "user")),
        (None, "requires_action", ("unknown", None, None)),
        (("session.status_terminated", {}), None, ("unknown", None, None)),
    ],
)
def test_the_outcome_is_how_the_last_turn_ended(pipeline, event, stop_reason, outcome):
    with Session().work_item(pipeline) as session:
        session.emit("user.interrupt")
        session.emit(error("unknown_error", "terminal")[0], **error("unknown_error", "terminal")[1])
        session.end_turn()
        session.thread.begin_turn("Again.")
        session.cycle(BASH)
        if event:
            session.emit(event[0], **event[1])
        if stop_reason:
            session.end_turn(stop_reason)

    [run] = pipeline.settle()
    assert (run.status, run.failure_class, run.disposition) == outcome
    assert pipeline.findings == [] and pipeline.value("runs_total") == 1


@pytest.mark.parametrize("during", ["request", "call"])
def test_an_interrupted_turn_is_cancelled(pipeline, during):
    with Session().work_item(pipeline) as session:
        session.cycle(BASH)
        if during == "call":
            session.ask(BASH)
        session.thread.interrupt()
        session.read_stream()

    [run] = pipeline.settle()
    assert (run.failure_class, run.failed_cycle, run.cycles) == ("cancelled", 1, 2)
    assert run.failed_tool == ("bash" if during == "call" else None)


def test_an_interrupt_of_a_sub_agent_or_of_an_idle_session_cancels_nothing(pipeline):
    with Session().work_item(pipeline) as session:
        child = session.thread.delegate("helper", "Help.")
        session.emit("user.interrupt", session_thread_id=child.id)
        session.thread.hear_from(child)
        session.end_turn()
        session.emit("user.interrupt")

    assert [run.status for run in pipeline.settle()] == ["success"]


def test_a_result_that_the_service_refuses_fails_the_run_and_says_why(pipeline):
    with Session().work_item(pipeline) as session:
        [call_id] = session.ask(BASH)
        for _ in "result", "error in its place":
            session.log.tool_ended({"tool_use_id": call_id})
            session.log.result_refused({"tool_use_id": call_id}, "HTTP 400: content is too long")

    pipeline.settle()
    told = explain(pipeline)
    assert "failed in cycle 0, in tool bash: result_refused (bug)" in told
    assert "error: HTTP 400: content is too long" in told


def test_a_sub_agents_calls_and_tokens_count_in_the_run(pipeline):
    with Session().work_item(pipeline) as session:
        parent = session.thread
        session.thread = child = parent.delegate("helper", "Help.")
        session.cycle(BASH)
        session.cycle(BASH)
        session.thread = parent
        parent.hear_from(child)
        session.end_turn()

    [run] = pipeline.settle()
    assert calls_by_cycle(pipeline, session.id) == [["bash", "bash"], []]
    assert (run.output_tokens, run.cost_usd) == (100, 0.05)
    assert pipeline.value("tokens_total", kind="output") == 100
    told = explain(pipeline, session.id)
    assert f"by sub-agent {child.id}" in told and "model requests that were not seen" in told


def test_what_happened_before_the_worker_came_is_shown_as_not_seen(pipeline):
    session = Session()
    session.thread.ask([FETCH])
    session.thread.next_request()
    [call_id] = session.thread.ask([BASH])
    with session.work_item(pipeline):
        session.answer(call_id)
        session.thread.next_request()
        session.end_turn()

    [run] = pipeline.settle()
    assert calls_by_cycle(pipeline, session.id) == [["web_fetch"], ["bash"], []]
    assert (run.output_tokens, run.cost_usd) == (60, 0.03)
    assert explain(pipeline, session.id).count("not seen: its model request") == 2


@pytest.mark.parametrize("seed", range(25))
def test_reconnects_and_restarts_change_no_count(pipeline, seed):
    chance, expected = random.Random(seed), []
    with Session().work_item(pipeline) as session:
        for number in range(8):
            calls = [Call("bash", {"n": number}), Call("web_fetch", {"n": number}, result="page")]
            calls = chance.choices(calls, k=chance.randint(1, 3))
            expected.append(sorted(call.name for call in calls))
            ids = []

            def ask(calls=calls, ids=ids, is_first=not number):
                if not is_first:
                    session.thread.next_request()
                ids += session.thread.ask(calls)

            match chance.choice(["streamed", "missed", "both", "both through a proxy"]):
                case "streamed":
                    ask()
                    session.read_stream()
                case "missed":
                    ask()
                    session.connect()
                case way:
                    session.connect(ask, as_proxy=way != "both")
            for call, call_id in zip(calls, ids, strict=True):
                if call.result is None:
                    session.answer(call_id)
            if chance.random() < 0.3:
                pipeline.after(0)
                session.is_heard = False
            elif not session.is_heard:
                pipeline.restart()
                session.replay()
        session.replay()
        if chance.random() < 0.5:
            session.disconnect()
        session.thread.next_request()
        session.end_turn()
    session.replay()

    [run] = pipeline.settle()
    assert list(map(sorted, calls_by_cycle(pipeline, session.id))) == [*expected, []]
    assert (run.status, run.output_tokens, run.cost_usd) == ("success", 180, 0.09)
    assert pipeline.findings == [] and pipeline.value("spans_duplicate_total") == 0


def test_four_turns_on_two_hosts_cost_what_the_session_did(tmp_path):
    session = Session()
    for host in "12":
        (tmp_path / host).mkdir()
    with Pipeline(tmp_path / "1") as one, Pipeline(tmp_path / "2") as two:
        for turn, host in enumerate([one, two, one, two]):
            with session.work_item(host):
                for _ in range(99):
                    session.cycle(Call("bash", {"at": time.time()}))
                session.end_turn()
            if turn < 3:
                session.next_turn()
        runs = one.settle() + two.settle()

    assert [(run.cost_usd, run.cycles, run.tool_calls) for run in runs] == [(1, 100, 99)] * 4


def test_a_request_that_ended_before_the_claim_is_paid_for_on_the_same_host(pipeline):
    with Session().work_item(pipeline) as session:
        session.end_turn()
    pipeline.settle()
    pipeline.restart()
    session.next_turn()
    [call_id] = session.thread.ask([BASH])
    with session.work_item(pipeline):
        session.answer(call_id)
        session.thread.next_request()
        session.end_turn()

    assert [(run.cost_usd, run.cycles) for run in pipeline.settle()] == [(0.01, 1), (0.02, 2)]


def test_a_call_that_one_worker_leaves_open_counts_for_the_next(pipeline):
    with Session().work_item(pipeline) as session:
        first, second = session.ask(BASH, Call("grep"))
        session.answer(first)
    with session.work_item(pipeline):
        session.answer(second)
        session.thread.next_request()
        session.end_turn()

    left, resumed = pipeline.settle()
    assert (left.tools, resumed.tools) == (("bash",), ("grep",))
    assert left.cost_usd + resumed.cost_usd == 0.02
    assert "not seen: its result" in explain(pipeline, left.trace_id)


def test_a_killed_worker_is_abandoned_with_its_cost_so_far(pipeline):
    session = Session(Agent(version=7))
    session.claim(pipeline)
    pipeline.after(0)
    [running] = commands.records("runs", "--running", "--state-dir", pipeline.folder)
    assert running["session_id"] == session.id
    session.cycle(BASH)
    session.cycle(BASH)
    pipeline.after(0)

    [run] = pipeline.abandon()
    assert (run.status, run.tool_calls, run.agent_version) == ("abandoned", 2, "7")
    assert run.cost_usd > 0 and pipeline.broken() == [("run_abandoned", "")]


@pytest.mark.parametrize(
    ("arguments", "result", "is_error", "loops"),
    [
        ("same", "same", False, ("bash",)),
        ("same", "same", True, ("bash",)),
        ("same", "{number}", False, ()),
        ("grep {number}", "exit 1", True, ()),
    ],
)
def test_loops_are_found_with_no_content(build, arguments, result, is_error, loops):
    pipeline = build(runs={"excerpts": False})
    with Session().work_item(pipeline) as session:
        for number in range(30):
            call = Call("bash", {"command": arguments.format(number=number)})
            session.cycle(call, text=result.format(number=number), is_error=is_error)
            pipeline.after(0)
        assert len(pipeline.findings) == len(loops)
        session.end_turn()

    assert [run.loops for run in pipeline.settle()] == [loops]
    assert [(f.rule, f.session_id, f.cycle_index) for f in pipeline.findings] == [
        ("tool_loop", session.id, 7) for _ in loops
    ]


@pytest.mark.parametrize("odd", [None, 5, "x" * 5000, [[]], {"type": {}}, -1.5, "\ud800", True])
def test_an_event_with_odd_fields_costs_no_other(pipeline, odd):
    with Session().work_item(pipeline) as session:
        session.cycle(BASH, FETCH)
        session.end_turn()
        for event in list(session.events):
            for name in event.keys() - {"type"}:
                session.log.read_event(event | {"id": f"{event['id']} {name}", name: odd})
        session.thread.begin_turn("Again.")
        session.cycle(Call("grep"))
        session.end_turn()

    [run] = pipeline.settle()
    assert run.status == "success" and run.tool_use["grep"][:2] == (1, 0)
    assert {finding.rule for finding in pipeline.findings} <= {"tool_loop"}


def test_what_a_hook_had_to_let_go_is_counted_and_shown(pipeline, monkeypatch):
    monkeypatch.setattr(session_log, "MAX_ENTRIES", 20)
    with Session().work_item(pipeline) as session:
        session.is_heard = False
        for number in range(10):
            session.cycle(Call("bash", {"n": number}))
        session.log.read_event({"type": "agent.tool_use"})
        session.end_turn()
        session.replay()

    [run] = pipeline.settle()
    assert (run.cycles, run.cost_usd, pipeline.findings) == (11, 0.11, [])
    assert pipeline.value("dropped_total", reason="session_event") == 42
    assert pipeline.value("dropped_total", reason="unreadable_event") == 1
    assert "not seen: 43 events" in explain(pipeline, session.id)


@pytest.mark.slow
def test_ten_thousand_events_take_bounded_memory(pipeline, monkeypatch):
    monkeypatch.setattr(session_log, "MAX_ENTRIES", 500)
    with Session().work_item(pipeline) as session:
        held = []
        for half in range(2):
            tracemalloc.start() if half else None
            for number in range(560):
                session.cycle(Call("bash", {"command": f"{half} {number} " * 200}))
            held.append(tracemalloc.take_snapshot() if half else None)
            tracemalloc.stop()
            pipeline.after(0)
        assert len(session.events) > 10_000
        session.end_turn()

    in_hook = held[1].filter_traces([tracemalloc.Filter(True, "*/sidewatch/worker/*")])
    assert sum(each.size for each in in_hook.statistics("filename")) < 2 * 2**20
    [run] = pipeline.settle()
    assert (run.cycles, run.tool_calls, pipeline.findings) == (1121, 1120, [])
    [state] = pipeline.journal.db.execute("SELECT length(body) FROM work_items").fetchone()
    assert state < 4096
