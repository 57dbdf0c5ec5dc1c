"""Spans as frameworks send them: what is a run, a cycle and a call, and how a run ended."""

import itertools
import json
import time

import pytest

from cli import commands
from harness.spans import request, run, span
from sidewatch.otlp import extracts
from sidewatch.otlp.reader import Reader
from spans.genai import USAGE, Agent, with_event
from tracing.made_up import token


def closed(pipeline, spans):
    assert pipeline.judge(spans) == []
    [only] = pipeline.runs()
    return only


def explained(pipeline, *args):
    return commands.run("explain", *args, "--state-dir", pipeline.folder).stdout


def test_a_model_call_and_the_tools_after_it_are_one_cycle(pipeline):
    agent = Agent()
    agent.chat(), agent.tool(), agent.tool("read")
    agent.chat(usage={"error.type": "429"}, error=True), agent.chat()
    agent.chat("small", parent=agent.tool("summarize"))
    agent.chat()
    with_event(agent.tool("fetch", "{}", error=True), "exception", exception__type="TimeoutError")
    *members, root = agent.end(error=True)
    only = closed(pipeline, [*members, with_event(root, "exception", exception__type="x.Wrapped")])

    assert (only.cycles, only.failed_cycle, only.failed_tool) == (3, 2, "fetch")
    assert (only.input_tokens, only.models) == (400, ("model-a", "small"))
    assert pipeline.value("run_cycles_sum") == pipeline.value("cycle_duration_seconds_count") == 3
    assert (
        explained(pipeline).splitlines()[0].endswith("in cycle 2, in tool fetch: timeout (retry)")
    )
    assert "tool summarize" in (cycle := explained(pipeline, "--cycle", 1))
    assert "─ tool fetch" not in cycle


@pytest.mark.parametrize("kind", ["chat", "tool"])
@pytest.mark.parametrize("order", [*itertools.permutations(range(2)), None])
def test_a_call_inside_the_same_call_counts_once_in_any_order(pipeline, kind, order):
    agent = Agent()
    outer = getattr(agent, kind)()
    nest = [getattr(agent, kind)(parent=outer), outer]
    for some in [[nest[at]] for at in order] if order else [nest]:
        pipeline.send(some)
    only = closed(pipeline, agent.end()[-1:])

    expected = (100, 0, 1) if kind == "chat" else (0, 1, 0)
    assert (only.input_tokens, only.tool_calls, only.cycles) == expected
    counted = pipeline.value("tokens_total", kind="input"), pipeline.value("tool_calls_total")
    assert counted == expected[:2]


def test_a_foreign_span_between_the_two_changes_nothing(pipeline):
    agent = Agent()
    outer = agent.chat()
    between = agent.add("POST", parent=outer)
    for each in (agent.chat(parent=between), between, outer):
        pipeline.send([each])

    assert closed(pipeline, agent.end()[-1:]).input_tokens == 100
    assert pipeline.value("tokens_total", kind="input") == 100


def test_a_tool_that_calls_another_is_two_calls_and_a_merged_span_is_none(pipeline):
    agent = Agent()
    agent.tool("search", parent=agent.tool("run_code"))
    agent.add("execute_tool (merged)", {"gen_ai.operation.name": "execute_tool"})

    assert closed(pipeline, agent.end()).tools == ("run_code", "search")
    assert pipeline.value("tool_calls_total") == 2


@pytest.mark.parametrize(
    "usage",
    [
        {"gen_ai.usage.prompt_tokens": 900, "gen_ai.usage.input_tokens": 900},
        {"gen_ai.usage.input_tokens": 900.0},
        {"gen_ai.usage.input_tokens": "900", "gen_ai.usage.output_tokens": -5},
        {"gen_ai.usage.input_tokens": 900, "gen_ai.usage.cache_read_input_tokens": 800},
        {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.cache_write_input_tokens": 800},
    ],
)
@pytest.mark.parametrize("level", ["call", "run", "both"])
def test_tokens_count_once_in_any_spelling_type_and_level(pipeline, usage, level):
    agent = Agent()
    agent.chat(usage={} if level == "run" else usage)
    only = closed(pipeline, agent.end({} if level == "call" else usage))

    assert (only.input_tokens, only.output_tokens) == (900, 0)
    assert pipeline.value("tokens_total", model="model-a", kind="input") == 900
    assert pipeline.value("tokens_total") == 900 + 800 * any("cache" in key for key in usage)


@pytest.mark.parametrize(
    ("disposition", "error_types"),
    [
        ("retry", "RateLimitError anthropic.RateLimitError TimeoutError 429 502 408 599"),
        ("retry", "connection_error client_timeout_error model_overloaded_error"),
        ("user", "413 402 GraphRecursionError"),
        ("bug", "KeyError NeverHeardOf _OTHER"),
    ],
)
def test_the_class_comes_from_the_error_type_or_else_the_exception(
    pipeline, disposition, error_types
):
    for name in error_types.split():
        pipeline.send(Agent().end({"error.type": name}, error=True))
        pipeline.send([with_event(Agent().end(error=True)[0], "exception", exception__type=name)])

    assert {each.disposition for each in pipeline.settle()} == {disposition}


@pytest.mark.parametrize(
    ("message", "failure_class"),
    [
        (
            "UsageLimitExceeded: The next request would exceed the request_limit",
            "cycle_budget_exceeded",
        ),
        ("UsageLimitExceeded: Exceeded the total_tokens_limit of 5", "budget_reached"),
        ("ModelHTTPError: status_code: 429, model_name: m", "rate_limit"),
        ("Max turns exceeded: {'max_turns': 3}", "cycle_budget_exceeded"),
        ("BadRequestError: Error code: 400 - prompt is too long", "context_overflow"),
        ("it broke", "unclassified"),
    ],
)
def test_a_status_message_may_be_all_that_tells_the_class(pipeline, message, failure_class):
    [root] = Agent().end(error=True)
    root.status.message = message

    assert closed(pipeline, [root]).failure_class == failure_class


@pytest.mark.parametrize(
    ("reason", "ran_tool", "status", "failure_class"),
    [
        ("stop", True, "success", None),
        ("tool-calls", True, "failure", "cycle_budget_exceeded"),
        ("tool-calls", False, "unknown", None),
        ("limit_turns", True, "failure", "cycle_budget_exceeded"),
        ("content_filter", False, "failure", "refusal"),
    ],
)
@pytest.mark.parametrize("in_event", [False, True])
def test_a_limit_that_fails_no_span(pipeline, reason, ran_tool, status, failure_class, in_event):
    agent = Agent()
    agent.chat(), ran_tool and agent.tool()
    spans = agent.end(None if in_event else {"gen_ai.response.finish_reasons": (reason,)})
    if in_event:
        with_event(spans[-1], "gen_ai.choice", finish_reason=reason, message="text")

    only = closed(pipeline, spans)
    assert (only.status, only.failure_class) == (status, failure_class)


def test_a_pause_for_a_person_is_no_failure(pipeline):
    agent = Agent()
    agent.chat(), agent.tool(more={"error.type": "GraphInterrupt"}, error=True)
    only = closed(pipeline, agent.end({"error.type": "GraphInterrupt"}, error=True))

    assert (only.status, only.stop_reason, only.failed_tool_calls) == ("unknown", "paused", 0)
    assert "to wait for a person" in explained(pipeline, only.trace_id)


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        *[("end_turn", "success"), ("budget_reached", "failure")],
        *[("refusal", "failure"), ("requires_action", "unknown")],
    ],
)
def test_a_turn_of_an_anthropic_session_goes_by_its_stop_reason(pipeline, reason, status):
    facts = {"anthropic.session.id": "sesn_1", "anthropic.session.turn.stop_reason": reason}
    turn = span("anthropic.session.turn", None, facts)
    calls = [span(f"anthropic.{name}", turn, USAGE) for name in ("model_request", "compaction")]

    only = closed(pipeline, [*calls, turn])
    assert (only.status, only.cycles, only.input_tokens) == (status, 1, 200)


def test_wrappers_are_one_run_even_when_they_come_after_it_closed(pipeline):
    workflow = span("invoke_workflow w", None, {"gen_ai.conversation.id": "chat-7"})
    outer = Agent(parent=workflow)
    inner = Agent(parent=outer.root)
    inner.chat()
    closed(pipeline, inner.end({"error.type": "TimeoutError"}, error=True))

    only = closed(pipeline, [*outer.end(), workflow])
    assert (only.session_id, only.failure_class, only.cycles) == ("chat-7", "timeout", 1)
    assert pipeline.value("runs_total") == 1


def test_a_workflow_with_no_agent_below_it_is_a_run(pipeline):
    assert closed(pipeline, [span("invoke_workflow nightly")]).status == "success"


def test_a_run_of_the_convention_around_a_frameworks_names_it(pipeline):
    [root] = run("night-7", cycles=0)
    agent = Agent(parent=root)
    agent.chat(), agent.chat()

    only = closed(pipeline, [*agent.end(), root])
    assert (only.task_id, only.task_kind, only.cycles) == ("night-7", "invoice", 2)


def test_a_sub_agent_is_a_run_under_its_parent_and_is_found_by_its_id(pipeline):
    parent = Agent()
    parent.chat()
    child = Agent("research", parent.tool("delegate"), start=parent.now - 1)
    child.chat(), child.chat()
    session = {"gen_ai.conversation.id": "chat-7"}
    pipeline.judge(child.end(session))
    pipeline.judge(parent.end(session))

    inner, outer = pipeline.runs()
    assert (inner.parent_run_id, inner.cycles, outer.cycles) == (outer.run_id, 2, 1)
    assert pipeline.value("tokens_total", kind="input") == inner.input_tokens + 100 == 300
    [line] = [line for line in explained(pipeline, "chat-7").splitlines() if "run research" in line]
    assert inner.run_id in line
    assert "succeeded in 2 cycles" in explained(pipeline, inner.run_id[:8])


def test_a_workflow_that_hands_over_ends_as_its_last_agent_did(pipeline):
    workflow = span("invoke_workflow w")
    first, second = Agent("triage", workflow, start=1000), Agent("refunds", workflow, start=1001)
    first.chat(), second.chat()
    pipeline.judge([*first.end(), *second.end({"error.type": "429"}, error=True), workflow])

    assert [each.failure_class for each in pipeline.runs()] == [None, "rate_limit", "rate_limit"]


def inference(name, kind, parent=None, start=1000, **more):
    facts = {
        "openinference.span.kind": kind,
        "llm.token_count.prompt": 100 if kind == "LLM" else None,
    }
    return span(name, parent, facts | more, start=start)


def test_only_the_outermost_chain_is_a_run_and_it_waits_for_what_is_above_it(pipeline):
    server = span("POST /chat", span("remote"))
    top = inference("Workflow.run", "CHAIN", server)
    for start in (1000, 1001):
        step = inference("step", "CHAIN", top, start)
        pipeline.send([inference("llm", "LLM", step, start), step])
        assert pipeline.settle() == []

    only = closed(pipeline, [top, server])
    assert (only.task_kind, only.cycles, only.input_tokens) == ("Workflow.run", 2, 200)


def inferred(kind, name, parent, start, seconds=1, more=None, **options):
    facts = {"openinference.span.kind": kind} | (more or {})
    return span(name, parent, facts, start=time.time() - 500 + start, seconds=seconds, **options)


def asked(name, parent, start, seconds=1, tokens=100):
    return inferred("LLM", name, parent, start, seconds, {"llm.token_count.prompt": tokens})


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("calls_a_tool", [False, True])
def test_a_chain_in_a_tool_is_a_sub_agent_if_it_calls_tools(pipeline, calls_a_tool, one_by_one):
    root = inferred("CHAIN", "FunctionAgent.run", None, 0, 20)
    tool = inferred("TOOL", "delegate", root, 4, 10)
    chain = inferred("CHAIN", "helper", tool, 5, 8)
    spans = [inferred("LLM", "OpenAI._prepare_chat_with_tools", root, 0), asked("chat", root, 2)]
    spans += [asked("chat", chain, 6), *[inferred("TOOL", "lookup", chain, 8)] * calls_a_tool]
    spans += [chain, tool, root]
    for some in [[each] for each in spans] if one_by_one else [spans]:
        assert pipeline.judge(some) == []

    found = {r.task_kind: (r.status, r.cycles, r.input_tokens) for r in pipeline.runs()}
    apart = dict.fromkeys(("helper", "FunctionAgent.run"), ("success", 1, 100))
    assert found == (apart if calls_a_tool else {"FunctionAgent.run": ("success", 1, 200)})


@pytest.mark.parametrize(
    ("start", "tokens", "counted"), [(2, 100, 100), (2, 7, 107), (9, 100, 200)]
)
def test_a_clients_span_outside_the_frameworks_trace_counts_once(pipeline, start, tokens, counted):
    root = inferred("CHAIN", "LangGraph", None, 0, 20)
    pipeline.judge([asked("ChatOpenAI", root, 1, 3), asked("Client", None, start, 1, tokens), root])

    assert pipeline.value("tokens_total", kind="input") == counted
    assert pipeline.value("unpriced_tokens_total") == counted


@pytest.mark.parametrize("sums_up", [False, True])
def test_smolagents_shows_its_limit_by_a_call_after_the_last_step(pipeline, sums_up):
    root = inferred("AGENT", "billing.run", None, 0, 20, {"smolagents.max_steps": 1})
    step = inferred("CHAIN", "Step 1", root, 1, 3)
    spans = [asked("generate", step, 2), step, *[asked("generate", root, 5)] * sums_up, root]

    assert closed(pipeline, spans).failure_class == ("cycle_budget_exceeded" if sums_up else None)


def test_reasons_may_come_as_json_and_errors_under_a_librarys_own_name(pipeline):
    pipeline.send(Agent().end({"gen_ai.response.finish_reasons": '["content_filter"]'}))
    pipeline.send(Agent().end({"error.type": "ModelRateLimitError"}, error=True))
    limited = Agent().end(error=True)
    limited[0].status.message = "WorkflowRuntimeError: Max iterations of 9 reached! Either"
    pipeline.send(limited)

    classes = sorted(run.failure_class for run in pipeline.settle())
    assert classes == ["cycle_budget_exceeded", "rate_limit", "refusal"]


def test_a_graphs_node_is_no_run_though_it_is_called_an_agent(pipeline):
    top = inference("LangGraph", "CHAIN", span("remote"))
    spans = []
    for step in range(2):
        metadata = json.dumps({"langgraph_step": step, "langgraph_node": "agent"})
        node = inference("agent", "AGENT", top, 1000 + step, metadata=metadata)
        spans += [inference("ChatOpenAI", "LLM", node, 1000 + step), node]

    assert closed(pipeline, [*spans, top]).cycles == 2


@pytest.mark.parametrize("together", [True, False])
def test_claude_code_has_bare_names_and_tells_a_tools_failure_below_it(pipeline, together):
    root = span("claude_code.interaction", None, {"session.id": "s"})
    counts = {"model": "m", "input_tokens": 900, "output_tokens": 9, "cache_read_tokens": 100}
    tool = span("claude_code.tool", root, {"tool_name": "Bash"})
    spans = [span("claude_code.llm_request", root, counts)]
    spans.append(span("claude_code.tool.execution", tool, {"success": False}))
    together or pipeline.send(spans)

    only = closed(pipeline, [*spans, tool, root])
    assert (only.dialect, only.input_tokens, only.failed_tool_calls) == ("claude_code", 1000, 1)
    assert pipeline.value("tool_calls_total", tool="Bash", status="error") == 1
    assert pipeline.value("tool_calls_total") == 1


def test_the_vercel_sdk_and_openllmetry(pipeline):
    def vercel(operation, parent, **more):
        return span(operation, parent, {"ai.operationId": operation} | more)

    tokens = {"ai.usage.inputTokens": 100}
    root = vercel("ai.streamText", None, **tokens, **{"ai.telemetry.functionId": "billing"})
    call = vercel("ai.streamText.doStream", root, **tokens)
    pipeline.send([call, vercel("ai.toolCall", root, **{"ai.toolCall.name": "lookup"}), root])
    root = span(
        "b.workflow", None, {"traceloop.span.kind": "workflow", "traceloop.entity.name": "billing"}
    )
    call = span(
        "openai.chat", root, {"llm.request.type": "chat", "gen_ai.usage.prompt_tokens": 100}
    )
    tool = span("x.tool", root, {"traceloop.span.kind": "tool", "traceloop.entity.name": "lookup"})
    pipeline.send([call, tool, root])

    found = [(r.dialect, r.task_kind, r.cycles, r.tools, r.input_tokens) for r in pipeline.settle()]
    assert found == [(name, "billing", 1, ("lookup",), 100) for name in ("vercel", "openllmetry")]


def unknown_framework():
    root = span("job nightly", None, {"agent.team": "billing"})
    think = span("think", root, {"llm.name": "m", "llm.in": 70})
    return [think, span("do", root, {"step.kind": "Tool", "tool.fn": "lookup"}), root]


def test_spans_that_look_like_an_agents_and_open_no_run_are_named(pipeline):
    pipeline.judge([*unknown_framework(), span("GET /", None, {"user_agent.original": "x"})])

    assert pipeline.runs() == []
    assert pipeline.value("spans_without_run_total") == 3
    samples = pipeline.metrics.spans_without_run.collect().samples
    assert {sample.labels["name"] for sample in samples} == {"think", "do", "job nightly"}
    saved = request(unknown_framework()).SerializeToString()
    assert "no run: job nightly looks like" in commands.run("check", "-", input=saved).output


def test_users_map_their_own_names(build, tmp_path):
    (tmp_path / "own.toml").write_text(
        '[dialects.acme]\nrun = ["Job *"]\nmodel = ["think"]\ntool = ["step.kind = tool"]\n'
        '[dialects.acme.attributes]\ntask_kind = ["agent.team"]\nmodel = ["llm.name"]\n'
        'input_tokens = ["llm.in"]\ntool = ["tool.fn"]'
    )
    pipeline = build(conventions={"files": [str(tmp_path / "own.toml")]})

    only = closed(pipeline, unknown_framework())
    assert (only.dialect, only.task_kind, only.cycles) == ("acme", "billing", 1)
    assert (only.models, only.input_tokens, only.tools) == (("m",), 70, ("lookup",))
    assert pipeline.value("spans_without_run_total") == 0


def test_a_copy_without_content_gives_the_same_run(pipeline):
    agent = Agent()
    agent.chat(usage=USAGE | {"gen_ai.input.messages": "private", "note": "private"})
    tool = agent.tool(arguments="private", result="private", error=True)
    with_event(tool, "exception", exception__type="TimeoutError", exception__message="private")
    spans = agent.end(error=True)
    spans[-1].status.message = "private"
    reader = Reader(pipeline.recorder.traces.convention)
    [(_, copy)] = extracts.by_trace(request(spans).SerializeToString(), reader, content=False)

    assert b"private" not in copy.SerializeToString()
    only = closed(pipeline, copy.SerializeToString())
    assert (only.failure_class, only.input_tokens, only.service) == ("timeout", 100, "test-agent")


@pytest.mark.parametrize("order", ["together", "inner first", "outer first"])
def test_an_outer_span_adds_the_counts_that_the_inner_lacks(pipeline, order):
    agent, usage = Agent(), "gen_ai.usage."
    outer = agent.chat("gpt-4o", {f"{usage}input_tokens": 1000, f"{usage}cache_read_tokens": 900})
    counts = {f"{usage}input_tokens": 1000, f"{usage}output_tokens": 10}
    inner = agent.chat("gpt-4o", counts, parent=outer)
    for some in {"together": [], "inner first": [inner], "outer first": [outer]}[order]:
        pipeline.send([some])
    [usage] = closed(pipeline, agent.end()).usage.values()

    assert (usage.input, usage.output, usage.cache_read) == (1000, 10, 900)
    assert usage.cost_usd == pytest.approx((100 * 2.5 + 900 * 1.25 + 10 * 10) / 1e6)
    counted = [pipeline.value("tokens_total", kind=k) for k in ("input", "output", "cache_read")]
    assert counted == [1000, 10, 900]


@pytest.mark.parametrize("first", [None, 0, 1], ids=["together", "outer first", "inner first"])
def test_a_tool_call_has_failed_if_its_outer_span_has(pipeline, first):
    agent = Agent()
    agent.tool(parent=agent.tool(error=True))
    if first is not None:
        pipeline.send([agent.spans[first]])
        pipeline.after(5)
    found = closed(pipeline, agent.end())

    assert (found.tool_calls, found.failed_tool_calls) == (1, 1)
    assert pipeline.value("tool_calls_total") == 1
    assert pipeline.value("tool_calls_total", status="error") == 1


def test_a_tool_call_is_counted_while_its_run_goes_on_and_a_much_later_failure_shows(pipeline):
    agent = Agent()
    outer = agent.tool(error=True)
    pipeline.send([agent.tool(parent=outer)])
    assert pipeline.recorder.next_due < time.monotonic() + 8
    pipeline.after(8)
    assert pipeline.value("tool_calls_total", status="ok") == 1

    pipeline.send([outer])
    assert pipeline.value("tool_calls_total", status="error") == 1


def test_a_run_whose_model_never_answered_is_no_success(pipeline):
    (silent := Agent()).chat(error=True)
    pipeline.send(silent.end())
    pipeline.send(Agent().end({"error.type": "<class 'openai.RateLimitError'>"}))
    turn = span("claude_code.interaction")
    request = span("claude_code.llm_request", turn, {"success": False, "status_code": 529})
    pipeline.send([request, turn])

    outcomes = {(run.status, run.failure_class) for run in pipeline.settle()}
    assert outcomes == {("unknown", None), ("failure", "rate_limit"), ("failure", "overloaded")}


def test_a_key_in_an_errors_type_becomes_no_label(pipeline):
    found = closed(pipeline, Agent().end({"error.type": f"bad key {token()}"}, error=True))

    assert found.failure_class == found.cause == "bad key [redacted:github_token]"


def stops_for(reason):
    return USAGE | {"gen_ai.response.finish_reasons": (reason,)}


@pytest.mark.parametrize(
    ("reason", "tool", "on_run", "outcome"),
    [
        ("tool_use", "lookup", {}, ("failure", "cycle_budget_exceeded")),
        ('["tool-calls"]', "lookup", {}, ("failure", "cycle_budget_exceeded")),
        ("tool_calls", None, {}, ("unknown", None)),
        ("refusal", None, {}, ("failure", "refusal")),
        ("content_filter", None, {"final_result": "no"}, ("failure", "refusal")),
        ("end_turn", None, {}, ("success", None)),
        ("", None, {}, ("success", None)),
        ("tool_call", None, {"final_result": "{}"}, ("success", None)),
        ("tool_calls", "final_answer", {}, ("success", None)),
        ("tool_calls", "transfer_to_refunds", {}, ("success", None)),
        ("tool_calls", "lookup", {"gen_ai.response.finish_reasons": ("stop",)}, ("success", None)),
    ],
)
def test_a_run_with_no_stop_reason_goes_by_its_last_model_call(
    pipeline, reason, tool, on_run, outcome
):
    agent = Agent()
    agent.chat(usage=stops_for("tool_use")), agent.tool()
    agent.chat(usage=stops_for(reason))
    if tool:
        agent.chat(usage=stops_for("end_turn"), parent=agent.tool(tool))

    only = closed(pipeline, agent.end(on_run))
    assert (only.status, only.failure_class) == outcome


def test_a_workflow_fails_when_its_last_agent_was_cut_short(pipeline):
    workflow = span("invoke_workflow w")
    first, second = Agent("triage", workflow, start=1000), Agent("refunds", workflow, start=1001)
    first.chat(), second.chat(usage=stops_for("tool_use")), second.tool()
    pipeline.judge([*first.end(), *second.end(), workflow])

    assert [each.status for each in pipeline.runs()] == ["success", "failure", "failure"]


@pytest.mark.parametrize(("decision", "failed"), [("reject", 1), ("accept", 0)])
@pytest.mark.parametrize("first", [None, 0, 1])
def test_a_tool_that_claude_code_denies_has_failed(pipeline, decision, failed, first):
    agent = Agent()
    agent.add("claude_code.llm_request", {"stop_reason": "tool_use"})
    tool = agent.add("claude_code.tool", {"tool_name": "Bash"})
    asked = agent.add("claude_code.tool.blocked_on_user", {"decision": decision}, tool)
    agent.root.name = "claude_code.interaction"
    if first is not None:
        pipeline.send([[asked, tool][first]])

    only = closed(pipeline, [*agent.spans, agent.root])
    assert (only.tool_calls, only.failed_tool_calls) == (1, failed)
    assert only.status == ("unknown" if failed else "failure")
    assert pipeline.value("tool_calls_total", status="error") == failed
    assert pipeline.value("tool_calls_total") == 1


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("Crew_0b9e6a52-77c1-4d0e-9a41-5f3c2e8d7b10.kickoff", "Crew.kickoff"),
        ("job-9f86d081884c7d65 run", "job run"),
        ("flow_01JH3V5K8Q2M7N4P6R9S0T1WXY", "flow"),
        ("1767070000.nightly", "nightly"),
        ("clerk.Refund order 7 of Ann. Be brief.execute", "clerk.execute"),
        *[(same, same) for same in ("tier2-support", "gpt-4o-mini", "S3ToBigQueryV2Migration")],
    ],
)
def test_a_kind_has_no_id_in_it(pipeline, name, kind):
    root = inference(name, "AGENT")

    assert closed(pipeline, [inference("llm", "LLM", root), root]).task_kind == kind


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("top", ["CHAIN", "AGENT"])
def test_steps_that_only_have_agent_in_their_names_are_no_runs(pipeline, one_by_one, top):
    root = inferred(top, "AgentExecutor", None, 0, 20)
    spans = []
    for start in (1, 5, 9):
        chain = inferred("CHAIN", "RunnableSequence", root, start, 3)
        spans += [inferred("AGENT", "RunnableAssign<agent_scratchpad>", chain, start)]
        spans += [asked("ChatOpenAI", chain, start + 1)]
        spans += [inferred("AGENT", "ToolsAgentOutputParser", chain, start + 2), chain]
    for some in [[each] for each in spans] if one_by_one else [spans]:
        assert pipeline.judge(some) == []

    assert closed(pipeline, [root]).cycles == 3
    assert pipeline.value("runs_total") == 1


def test_an_agent_that_fails_before_its_first_call_is_still_a_run(pipeline):
    server = span("POST /chat")
    agent = inferred("AGENT", "AgentExecutor", server, 0, error=True)

    assert closed(pipeline, [agent, server]).status == "failure"


def test_requests_beside_a_run_are_no_cause_for_a_warning(pipeline):
    copied = {"gen_ai.agent.name": "billing", "gen_ai.task.id": "7"}
    requests = [span(name, None, copied) for name in ("GET", "POST", "POST /a2a", "HTTP GET")]
    query = span("SELECT", None, {"gen_ai.conversation.id": "chat-7"})
    closed(pipeline, [*requests, query, *Agent().end()])

    assert pipeline.value("spans_without_run_total") == 0


def test_an_error_whose_type_is_unknown_is_unclassified(pipeline):
    only = closed(pipeline, Agent().end({"error.type": "unknown"}, error=True))

    assert only.failure_class == "unclassified"
