"""Each row of the convention's table, and the files that extend it."""

import math

import pytest

from harness.spans import attributes_of, request, run, span
from sidewatch.errors import SidewatchError
from sidewatch.otlp.messages import key_value


def changed(target, attributes):
    merged = attributes_of(target) | attributes
    del target.attributes[:]
    target.attributes.extend(key_value(k, v) for k, v in merged.items() if v is not None)
    return target


def named(spans, name):
    return [each for each in spans if each.name == name]


def with_cycle(index, attributes, **options):
    spans = run(**options)
    changed(named(spans, "agent.cycle")[index], attributes)
    return spans


@pytest.mark.parametrize("options", [{}, {"failure": "timeout"}, {"cycles": 0}, {"task_id": 7}])
def test_a_conforming_run_gives_no_finding_and_no_advice(pipeline, options):
    assert pipeline.judge(run(**options)) == []
    assert pipeline.value("convention_advice_total") == 0
    assert pipeline.value("runs_total") == 1


@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [
        ("task.id", None, "attribute_missing"),
        ("task.id", "", "attribute_missing"),
        ("task.id", True, "attribute_type"),
        ("task.kind", None, "attribute_missing"),
        ("task.kind", 3, "attribute_type"),
        ("agent.policy", None, "attribute_missing"),
        ("result.status", None, "attribute_missing"),
        ("result.status", "done", "attribute_value"),
        ("run.cycle_count", None, "attribute_missing"),
        ("run.cycle_count", "3", "attribute_type"),
        ("run.cycle_count", -1, "attribute_value"),
        ("run.cycle_count", 10, "cycle_count_mismatch"),
    ],
)
def test_a_root_that_breaks_one_rule_gives_one_finding(pipeline, key, value, rule):
    assert pipeline.judge(run(root={key: value})) == [(rule, key)]
    assert pipeline.value("convention_violations_total", rule=rule, attribute=key) == 1
    assert key in pipeline.findings[0].message


@pytest.mark.parametrize("by", ["attribute", "span status"])
def test_a_failed_run_needs_a_class(pipeline, by):
    spans = run(root={"result.status": "failure"} if by == "attribute" else {})
    spans[-1].status.code = 2 if by == "span status" else 0

    assert pipeline.judge(spans) == [("attribute_missing", "result.failure_class")]
    labels = {"status": "failure", "failure_class": "unclassified", "disposition": "bug"}
    assert pipeline.value("runs_total", **labels) == 1


@pytest.mark.parametrize(
    ("name", "disposition"),
    [("timeout", "retry"), ("cycle_budget_exceeded", "user"), ("tool_error", "bug")],
)
@pytest.mark.parametrize("key", ["result.failure_class", "failure_class"])
def test_a_class_under_either_name_gives_its_disposition(pipeline, key, name, disposition):
    assert (
        pipeline.judge(run(failure=name, root={"result.failure_class": None} | {key: name})) == []
    )
    assert pipeline.value("runs_total", failure_class=name, disposition=disposition) == 1


@pytest.mark.parametrize(
    ("index", "rule"),
    [
        (2, None),
        (2.0, None),
        (2.5, "attribute_type"),
        (math.nan, "attribute_type"),
        (math.inf, "attribute_type"),
        (-1, "attribute_value"),
        (True, "attribute_type"),
        ("2", "attribute_type"),
        (None, "attribute_missing"),
        (1, "cycle_repeat"),
        (3, "cycle_gap"),
        (2**63 - 1, "cycle_gap"),
    ],
)
def test_the_third_cycle_has_the_index_2(pipeline, index, rule):
    expected = [(rule, "cycle.index")] if rule else []
    assert pipeline.judge(with_cycle(2, {"cycle.index": index})) == expected


def test_cycles_counted_from_1_leave_a_gap_at_0(pipeline):
    assert pipeline.judge(with_cycle(0, {"cycle.index": 3})) == [("cycle_gap", "cycle.index")]
    assert "no cycle 0" in pipeline.findings[0].message


def test_a_missing_index_beside_dropped_attributes_points_at_the_sdk_limit(pipeline):
    spans = with_cycle(1, {"cycle.index": None})
    named(spans, "agent.cycle")[1].dropped_attributes_count = 7

    assert pipeline.judge(spans) == [("attribute_missing", "cycle.index")]
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in pipeline.findings[0].message


@pytest.mark.parametrize(
    ("index", "terminated", "failure", "passes"),
    [
        (2, True, None, True),
        (2, False, None, False),
        (2, None, None, False),
        (2, None, "timeout", True),
        (1, None, "timeout", False),
    ],
)
def test_a_cycle_acts_or_terminates_unless_the_run_failed_there(
    pipeline, index, terminated, failure, passes
):
    facts = {"cycle.action_type": None, "cycle.terminated": terminated}
    spans = with_cycle(index, facts, failure=failure)
    named(spans, "agent.cycle")[index].ClearField("status")

    assert pipeline.judge(spans) == ([] if passes else [("attribute_missing", "cycle.action_type")])


@pytest.mark.parametrize(
    ("name", "attributes", "failure", "advised"),
    [
        ("agent.run", {"agent.tools_available": None}, None, 1),
        ("agent.run", {"agent.tools_available": "search"}, None, 1),
        ("agent.run", {"result.failure_class": "gremlins"}, "timeout", 1),
        ("agent.tool_call", {"tool.name": None}, None, 1),
        ("agent.tool_call", {"tool.name": None, "gen_ai.tool.name": "search"}, None, 0),
        ("agent.plan", {"plan.context": None, "plan.response": None}, "timeout", 2),
        ("agent.plan", {"plan.context": None, "plan.context_ref": "blob/1"}, "timeout", 0),
        ("agent.plan", {"plan.context": None, "plan.response": None}, None, 0),
    ],
)
def test_advice_is_counted_and_is_no_finding(pipeline, name, attributes, failure, advised):
    spans = run(failure=failure)
    changed(named(spans, name)[0], attributes)

    assert pipeline.judge(spans) == []
    assert pipeline.value("convention_advice_total") == advised


def test_advice_is_logged_once_and_a_reload_can_make_it_a_requirement(daemon, tmp_path):
    for _ in range(3):
        daemon.export(request(run(root={"agent.tools_available": None})))

    assert daemon.value("convention_advice_total") == 3
    assert [line["attribute"] for line in daemon.events("advice")] == ["agent.tools_available"]

    rule = '[spans."agent.run".attributes]\n"agent.tools_available".level = "required"'
    (tmp_path / "ours.toml").write_text(rule)
    daemon.reload(conventions={"files": ["ours.toml"], "mode": "reject"})
    daemon.wait(
        lambda: daemon.export(request(run(root={"agent.tools_available": None}))).ListFields()
    )
    assert [each["attribute"] for each in daemon.findings()] == ["agent.tools_available"]


def test_a_level_under_the_wrong_parent_is_misplaced(pipeline):
    spans = run()
    spans[1].parent_span_id = spans[-1].span_id

    assert pipeline.judge(spans) == [("span_misplaced", "")]
    assert pipeline.judge([span("agent.observe")]) == [("span_misplaced", "")]


def test_foreign_spans_may_sit_between_the_levels(pipeline):
    spans = run(failure="timeout")
    for child in spans[:-1]:
        between = span("middleware", child)
        between.parent_span_id, child.parent_span_id = child.parent_span_id, between.span_id
        spans.append(between)

    assert pipeline.judge(spans) == []
    [only] = pipeline.runs()
    assert (only.cycles, only.failed_cycle, only.failed_tool) == (3, 2, "search")


EXTENSION = """
closed_classes = true

[classes]
quota = "user"
timeout = "bug"

[spans."agent.run".attributes]
"agent.policy" = { level = "optional" }
"tenant.tier" = { type = ["string"], values = ["free", "paid"] }

[spans."billing.charge"]
parent = "agent.tool_call"
attributes."charge.cents" = { type = ["int"], minimum = 1 }
"""


@pytest.fixture
def extended(build, tmp_path):
    def extended(text):
        (tmp_path / "ours.toml").write_text(text)
        return build(conventions={"files": [str(tmp_path / "ours.toml")]})

    return extended


def test_a_users_file_adds_and_changes_attributes_and_classes(extended):
    pipeline, paid = extended(EXTENSION), {"tenant.tier": "paid", "agent.policy": None}

    assert pipeline.judge(run(failure="quota", root=paid)) == []
    assert pipeline.judge(run(failure="timeout", root=paid)) == []
    assert [each.disposition for each in pipeline.runs()] == ["user", "bug"]
    assert pipeline.judge(run()) == [("attribute_missing", "tenant.tier")]
    assert pipeline.judge(run(root={"tenant.tier": "gold"})) == [("attribute_value", "tenant.tier")]
    unlisted = run(failure="gremlins", root=paid)
    assert pipeline.judge(unlisted) == [("attribute_value", "result.failure_class")]


def test_a_users_file_adds_spans(extended):
    pipeline, spans = extended(EXTENSION), run(root={"tenant.tier": "free"})
    spans += [
        span("billing.charge", spans[1], {"charge.cents": 5}),
        span("billing.charge", spans[1], {"charge.cents": 0}),
        span("billing.charge", spans[0], {"charge.cents": 5}),
    ]

    assert pipeline.judge(spans) == [("attribute_value", "charge.cents"), ("span_misplaced", "")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[classes]\nquota = "ignore"', "quota.* must be one of"),
        ('[spans.x.attributes]\ny = { typ = ["int"] }', "did you mean `type`"),
        ("[spans", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(extended, text, words):
    with pytest.raises(SidewatchError, match=f"ours.toml.*{words}"):
        extended(text)
