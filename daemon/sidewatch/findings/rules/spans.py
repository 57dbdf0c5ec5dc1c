"""Rules about spans and runs."""

from sidewatch.findings.rules.rule import Alert, Metric, Rule

VIOLATIONS = Metric(
    "convention_violations_total rule attribute", "Broken requirements of the convention."
)
LAST_VIOLATION = Metric(
    "last_violation_timestamp_seconds rule", "When a rule of the convention was last broken."
)
SDK_DROPPED_ATTRIBUTES = (
    " The SDK dropped attributes from this span: raise its attribute limit"
    " (OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT)."
)


def _violation(name: str, meaning: str, message: str) -> Rule:
    alert = "SidewatchConventionViolated"
    return Rule(name, "warning", meaning, message, VIOLATIONS, LAST_VIOLATION, alert)


RUN_ABANDONED = Rule(
    "run_abandoned",
    "warning",
    "A run went silent with no root span.",
    "Run {run} went silent{after} and never ended. Look for a crash or a kill of the worker.",
    alert="SidewatchRunAbandoned",
)
RUN_TOO_LARGE = Rule(
    "run_too_large",
    "warning",
    "A run has too many spans to be checked as a whole.",
    "Run {run} has too many spans for sidewatch to check it as a whole. docs/limits.md gives"
    " the limit.",
)
TIME_IMPLAUSIBLE = Rule(
    "time_implausible",
    "warning",
    "A span of a run is dated in the future, or has no start time.",
    "Run {run} has a span, {span}, that {fault}, so its duration is left out. Check the clock and"
    " the instrumentation of the worker.",
)
TOOL_LOOP = Rule(
    "tool_loop",
    "warning",
    "A run repeats the same call, or keeps failing in one tool.",
    "Run {run} called {tool} {times} times {how}. It seems to be stuck: stop it, or mend the tool.",
    Metric("tool_loops_total tool reason", "Loops; the reason is repeats or fails."),
    Metric("last_loop_timestamp_seconds tool", "When a run last began to loop in this tool."),
    Alert(
        "SidewatchToolLoop",
        "A run is looping in the tool {{ $labels.tool }}",
        "It may still be running, and spending. Stop the run, or mend the tool.",
        """A run made the same call with the same result again and again, or failed in one tool
every time. It may still be running, and spending. `sidewatch findings --rule tool_loop` names its
trace, `sidewatch runs --running` says whether it goes on, and `sidewatch explain TRACE` shows the
calls. Stop the run, or mend the tool. If the repeats are meant, raise `runs.loop_calls`.""",
    ),
)
ATTRIBUTE_MISSING = _violation(
    "attribute_missing", "A span lacks a required attribute.", "{span} {lacks} {wanted}.{hint}"
)
ATTRIBUTE_TYPE = _violation(
    "attribute_type",
    "An attribute has the wrong type.",
    "{attribute} on {span} must be {wanted}, but is {found}.",
)
ATTRIBUTE_VALUE = _violation(
    "attribute_value", "An attribute has a value that is not allowed.", ATTRIBUTE_TYPE.message
)
CYCLE_GAP = _violation(
    "cycle_gap",
    "A run skips a `cycle.index`.",
    "Run {run} has no cycle {index}. Number cycles from 0 with no gap, and check that the SDK"
    " drops no spans.",
)
CYCLE_REPEAT = _violation(
    "cycle_repeat",
    "A run uses a `cycle.index` twice.",
    "Run {run} has cycle {index} more than once. Give each cycle its own cycle.index.",
)
CYCLE_COUNT_MISMATCH = _violation(
    "cycle_count_mismatch",
    "`run.cycle_count` is not the number of cycles seen.",
    "Run {run} says run.cycle_count={claimed}, but has {cycles}.",
)
SPAN_MISPLACED = _violation(
    "span_misplaced",
    "A span is not under the parent that the convention names.",
    "{span} is {where} {wanted}.",
)
WITHDRAWABLE = (RUN_ABANDONED, CYCLE_GAP, CYCLE_COUNT_MISMATCH)
"""The rules that a missing span breaks, so that a late one can disprove their findings."""
