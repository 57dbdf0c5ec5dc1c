"""Rules about spans and runs."""

from sidewatch.findings.rules.rule import Metric, Rule

VIOLATIONS = Metric(
    "convention_violations_total rule attribute", "Broken requirements of the convention."
)
LAST_VIOLATION = Metric(
    "last_violation_timestamp_seconds rule", "When a rule of the convention was last broken."
)


def _violation(name: str, meaning: str) -> Rule:
    """The convention is the user's to extend, so the check that fails words the problem."""
    alert = "SidewatchConventionViolated"
    return Rule(name, "warning", meaning, "{problem}", VIOLATIONS, LAST_VIOLATION, alert)


RUN_ABANDONED = Rule(
    "run_abandoned",
    "warning",
    "A run went silent with no root span.",
    "{problem}",
    alert="SidewatchRunAbandoned",
)
RUN_TOO_LARGE = Rule(
    "run_too_large",
    "warning",
    "A run has more spans than are assembled, so rules across spans were skipped.",
    "{problem}",
)
ATTRIBUTE_MISSING = _violation("attribute_missing", "A span lacks a required attribute.")
ATTRIBUTE_TYPE = _violation("attribute_type", "An attribute has the wrong type.")
ATTRIBUTE_VALUE = _violation("attribute_value", "An attribute has a value that is not allowed.")
CYCLE_GAP = _violation("cycle_gap", "A run skips a `cycle.index`.")
CYCLE_REPEAT = _violation("cycle_repeat", "A run uses a `cycle.index` twice.")
CYCLE_COUNT_MISMATCH = _violation(
    "cycle_count_mismatch", "`run.cycle_count` is not the number of cycles seen."
)
SPAN_MISPLACED = _violation(
    "span_misplaced", "A span is not under the parent that the convention names."
)
