"""What goes downstream in each mode, and what redaction keeps from going anywhere."""

import pytest

from harness.spans import attributes_of, ids_of, request, run, span, to_json
from sidewatch.otlp.messages import JSON, key_value

FLAWS = {"run.cycle_count": "3", "result.failure_class": None}


def test_report_sends_the_bytes_that_came(build):
    pipeline, spans = build(conventions={"mode": "report"}), run(failure="timeout", root=FLAWS)

    assert len(pipeline.judge(spans)) == 2
    assert pipeline.downstream() == request(spans).SerializeToString()


def test_repair_makes_safe_fixes_and_lists_the_broken_rules(pipeline):
    spans = run(failure="timeout", root=FLAWS | {"result.status": "FAILURE", "task.kind": 4})
    pipeline.judge(spans)

    *children, root = pipeline.spans_downstream()
    repaired = attributes_of(root)
    assert children == spans[:-1]
    assert len(repaired) == len(root.attributes)
    assert sorted(repaired.pop("sidewatch.violations")) == [
        "attribute_missing:result.failure_class",
        "attribute_type:run.cycle_count",
        "attribute_type:task.kind",
        "attribute_value:result.status",
    ]
    fixes = {
        "run.cycle_count": 3,
        "result.status": "failure",
        "result.failure_class": "unclassified",
    }
    assert repaired == attributes_of(spans[-1]) | fixes
    assert pipeline.value("spans_repaired_total") == 1


def test_repair_gives_an_alias_its_real_name_and_keeps_the_alias(pipeline):
    spans = run(failure="timeout", root={"result.failure_class": None, "failure_class": "timeout"})
    pipeline.judge(spans)

    expected = attributes_of(spans[-1]) | {"result.failure_class": "timeout"}
    assert attributes_of(pipeline.spans_downstream()[-1]) == expected


def test_reject_refuses_only_the_broken_span_and_keeps_it_in_the_journal(build):
    pipeline, spans = build(conventions={"mode": "reject"}), run(root={"task.kind": None})

    for _ in range(2):
        partial = pipeline.send(spans).partial_success
        assert (partial.rejected_spans, partial.error_message) == (1, "agent.run has no task.kind.")
    assert pipeline.spans_downstream() == spans[:-1]
    pipeline.restart()
    assert [each.status for each in pipeline.settle()] == ["success"]


@pytest.mark.parametrize("mode", ["report", "repair", "reject"])
def test_rules_across_spans_change_no_span(build, mode):
    pipeline, spans = build(conventions={"mode": mode}), run(root={"run.cycle_count": 9})

    assert pipeline.judge(spans) == [("cycle_count_mismatch", "run.cycle_count")]
    assert pipeline.spans_downstream() == spans


@pytest.mark.parametrize(
    "flaw",
    [
        {"trace_id": bytes(16)},
        {"trace_id": b"short"},
        {"span_id": bytes(8)},
        {"span_id": b""},
        {"parent_span_id": b"far too long for an id"},
        {"attributes": [key_value(f"key{n}", n) for n in range(1025)]},
    ],
)
def test_an_invalid_span_costs_only_itself(pipeline, flaw):
    good, bad = run(), span("agent.cycle")
    for name, value in flaw.items():
        bad.ClearField(name)
        bad.MergeFrom(type(bad)(**{name: value}))

    assert pipeline.send([bad, *good]).partial_success.rejected_spans == 1
    assert pipeline.spans_downstream() == good
    assert [each.status for each in pipeline.abandon()] == ["success"]
    assert pipeline.value("spans_rejected_total") == 1


def test_a_redacted_attribute_is_exempt_from_the_rules(build):
    pipeline = build(conventions={"redact": ["TASK.*", "plan.*", "cycle.index"]})

    assert pipeline.judge(run(failure="timeout")) == []
    assert pipeline.value("convention_advice_total") == 0
    assert [(each.task_id, each.failed_cycle) for each in pipeline.runs()] == [(None, 2)]


def with_secrets(**options):
    made = request(run(**options))
    resource, secret = made.resource_spans[0], key_value("Http.Authorization", "hunter2-secret")
    scope = resource.scope_spans[0]
    first, root = scope.spans[0], scope.spans[-1]
    for holder in (
        resource.resource,
        scope.scope,
        first,
        root,
        first.events.add(),
        first.links.add(),
    ):
        holder.attributes.extend([secret, key_value("kept", "in-plain-sight")])
    return made


def test_redacted_values_reach_neither_the_journal_nor_the_log_nor_a_back_end(start, backend):
    rules = {"redact": ["*.authorization"], "mode": "reject"}
    daemon = start(conventions=rules, forward=[backend.start().settings()])
    requests = [with_secrets(), with_secrets(), with_secrets(root={"task.kind": None})]
    daemon.export(requests[0].SerializeToString().replace(b"context 0", b"context\xe3\x81"))
    daemon.post(to_json(requests[1]), JSON)
    daemon.export(requests[2])
    passing = ids_of(s for r in requests for s in r.resource_spans[0].scope_spans[0].spans[:-1])
    daemon.wait(lambda: passing <= backend.span_ids())
    daemon.kill()

    journal = b"".join(file.read_bytes() for file in daemon.state_dir.glob("*.db*"))
    for place in (journal, b"".join(backend.payloads)):
        assert b"in-plain-sight" in place
        assert b"hunter2" not in place
    assert "hunter2" not in daemon.log()
