"""An Anthropic work item is one run, whoever tells of it: a hook, a worker or a poller."""

import itertools
import json
import sqlite3
import time

import msgspec
import pytest

from cli import commands
from harness.spans import span
from sidewatch.findings.records import Change
from sidewatch.journal import database, formats
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts import messages
from spans.sessions import Session
from worker_rig import Call

BASH = Call("bash", {"command": "make"})


class Exporter:
    """The spans that the SDK makes of a session's current work item."""

    def __init__(self, session):
        self.session = {"anthropic.session.id": session.id}
        self.work = {"anthropic.environment.work.id": session.work_id}
        self.root = span("anthropic.environment.work", None, self.session | self.work)
        self.ack = span("anthropic.environments.work.ack", self.root, self.work)

    def call(self, call_id, is_lone=False, attributes=None, **options):
        given = self.session | {"gen_ai.tool.call.id": call_id} | (attributes or {})
        parent = None if is_lone else self.root
        return span("anthropic.tool_use bash", parent, given, seconds=0, **options)

    def heartbeat(self):
        return span("anthropic.environments.work.heartbeat", None, self.work)

    def end(self):
        self.root.end_time_unix_nano = time.time_ns()
        return self.root


def explain(pipeline, name):
    return commands.run("explain", name, "--state-dir", pipeline.folder).stdout


@pytest.mark.parametrize("is_lone", [False, True])
@pytest.mark.parametrize("order", list(itertools.permutations(["spans", "hook", "wait"])))
def test_in_any_order_it_is_one_run_and_each_call_counts_once(pipeline, order, is_lone):
    session = Session()
    session.is_heard, exporter = False, Exporter(session)
    with session.work_item(pipeline):
        [call_id] = session.cycle(BASH, is_error=True)
        call = exporter.call(call_id, is_lone, {"gen_ai.tool.call.result": "whole"}, error=True)
        spans = [call] if is_lone else [call, exporter.end()]
        session.end_turn("budget_reached")
    steps = {"spans": lambda: pipeline.send(spans), "hook": session.replay, "wait": pipeline.settle}
    for step in order:
        steps[step]()
        pipeline.after(0)

    [run] = pipeline.settle()
    assert (run.failure_class, run.cycles, run.tool_calls) == ("budget_reached", 2, 1)
    assert pipeline.value("runs_total", status="failure") == pipeline.value("tool_calls_total") == 1
    assert pipeline.value("cost_usd_total") == 0.02
    [story] = commands.records("explain", session.id, "--state-dir", pipeline.folder)
    assert story["tree"]["steps"][0]["steps"][1]["received"] == "whole"


def test_a_change_is_linked_to_the_hooks_span_though_the_exported_one_came_first(pipeline):
    session = Session()
    with session.work_item(pipeline):
        [call_id] = session.ask(BASH)
        [running] = session.log.running
        fields = messages.naming(msgspec.convert(running, wire.RunningCall))
        now = time.time()
        facts = {"store": "s", "path": "/a", "operation": "create", "verdict": "local"}
        change = Change(
            id="c", time=now, window=(now, now), session_id=session.id, **facts | fields
        )
        pipeline.recorder.linking.attribution.expect([(change, None)], time.monotonic())
        pipeline.send([Exporter(session).call(call_id)])
        session.answer(call_id)
    pipeline.settle()

    [call] = pipeline.journal.link("c").calls
    assert (call.span_id, call.cycle_index) == (change.span_id, 0)


def test_a_worker_that_exports_repeats_no_loop_and_no_instrumented_call(pipeline):
    session = Session()
    exporter = Exporter(session)
    with session.work_item(pipeline):
        for _ in range(9):
            [call_id] = session.cycle(BASH, is_error=True)
            pipeline.after(0)
            pipeline.restart()
            outer = exporter.call(call_id, error=True)
            pipeline.send([span("execute_tool bash", outer, error=True), outer])
            assert pipeline.value("tool_calls_total") == 0
        session.end_turn()
        running = commands.records("runs", "--running", "--state-dir", pipeline.folder)
        assert [each["dialect"] for each in running] == ["agent"]
    pipeline.send([exporter.end()])

    assert [run.tool_calls for run in pipeline.settle()] == [9]
    assert pipeline.broken() == [("tool_loop", "")]


def test_the_services_own_spans_do_not_repeat_what_the_hook_told(pipeline):
    with Session().work_item(pipeline) as session:
        session.end_turn()
    pipeline.after(0)
    named = {"anthropic.session.id": session.id}
    turn = span("anthropic.session.turn", None, named)
    call = span("anthropic.model_request", turn, named | {"gen_ai.usage.output_tokens": 20})
    pipeline.send([call, turn])

    assert sum(each.output_tokens for each in pipeline.settle()) == 20
    assert pipeline.value("tokens_total", kind="output") == 20


def test_a_worker_with_no_hook_that_makes_no_span_for_its_work_item(pipeline):
    session = Session()
    exporter = Exporter(session)
    named = exporter.session | {"gen_ai.provider.name": "a"}
    pipeline.judge([exporter.call("1", True), span("anthropic.sessions.events.send", None, named)])
    pipeline.judge([exporter.call("2", True, error=True), exporter.call("3", True)])

    [run] = pipeline.runs()
    assert (run.status, run.tool_calls, run.failed_tool_calls) == ("unknown", 3, 1)
    assert pipeline.value("runs_total") == 1 and pipeline.value("spans_without_run_total") == 0
    assert explain(pipeline, session.id).count("tool bash") == 3


@pytest.mark.parametrize("is_hooked", [True, False])
@pytest.mark.parametrize("poller_waits", [True, False])
def test_a_poller_that_starts_a_process_for_each_work_item(
    pipeline, monkeypatch, poller_waits, is_hooked
):
    session, clock, ahead = Session(), time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock() + ahead[0])
    session.is_heard = is_hooked
    for _ in range(2):
        poller = Exporter(session)
        pipeline.judge([poller.ack] if poller_waits else [poller.ack, poller.end()])
        with session.work_item(pipeline):
            for number in range(3):  # Each call takes most of the time that abandons a run.
                [call_id] = session.cycle(Call("bash", {"n": number}))
                pipeline.send([poller.heartbeat(), poller.call(call_id, is_lone=True)])
                pipeline.after(0)
                ahead[0] += 3000
                pipeline.after(0)
            session.end_turn()
        if poller_waits:
            pipeline.send([poller.end()])
        pipeline.settle()
        session.next_turn()

    status = "success" if is_hooked else "unknown"
    assert [(run.status, run.tool_calls) for run in pipeline.runs()] == [(status, 3)] * 2
    assert pipeline.value("runs_total", status="abandoned") == 0 and pipeline.findings == []
    assert pipeline.value("tool_calls_total") == 6
    assert explain(pipeline, session.id).count("tool bash") == 3


def test_a_killed_worker_is_one_abandoned_run(pipeline):
    session = Session()
    exporter = Exporter(session)
    session.claim(pipeline)
    [call_id] = session.cycle(BASH)
    pipeline.after(0)
    pipeline.send([exporter.ack, exporter.call(call_id)])

    assert [(run.status, run.tool_calls) for run in pipeline.abandon()] == [("abandoned", 1)]
    assert pipeline.broken() == [("run_abandoned", "")]


def test_a_work_item_that_was_open_in_journal_format_2_becomes_a_run(tmp_path, build):
    session, now = Session(), time.time()
    exporter = Exporter(session)
    older = formats.SPANS._replace(migrations=formats.SPANS.migrations[:2])
    database.open_writer(tmp_path, older).close()
    named = {"session_id": session.id, "work_id": session.work_id}
    item = {"session_id": session.id, "report": named | {"began": now, "time": now}}
    run = named | {"trace_id": "ab" * 16, "run_id": "ab" * 8, "dialect": "anthropic", "cycles": 0}
    run |= {"status": "success", "started": now, "ended": now, "cost_usd": 1.3}
    with sqlite3.connect(tmp_path / "spans.db") as db:
        row = session.id, now, now, now + 17, json.dumps(item), json.dumps(run)
        db.execute("INSERT INTO work_items VALUES (1,?,?,?,?,?,?)", row)
    db.close()

    pipeline = build()
    assert [(run.status, run.cost_usd) for run in pipeline.runs()] == [("success", 1.3)]
    pipeline.judge([exporter.call("1"), exporter.end()])
    assert [(r.status, r.cost_usd, r.tool_calls) for r in pipeline.runs()] == [("success", 1.3, 1)]
    assert "tool bash" in explain(pipeline, session.id)
