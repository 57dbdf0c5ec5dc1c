"""Write docs/metrics.md from the catalog. `make generate` runs this."""

from pathlib import Path

from sidewatch.metrics import catalog
from sidewatch.metrics.families import MAX_LABEL_LENGTH, OVERFLOW

TARGET = Path(__file__).parents[2] / "docs" / "metrics.md"
SECTIONS = {
    "spans_received_total": "Spans and runs",
    "memory_bypass_writes_total": "Events in stores",
    "memory_roots": "State of stores",
    "forward_spans_total": "Delivery",
    "findings_total": "sidewatch itself",
}
"""By the first metric of each."""

INTRODUCTION = f"""\
<!-- Written by `make generate` from daemon/sidewatch/metrics/catalog.py. -->

# Metrics

## Endpoints

All three are served at `metrics.listen`.

| Path | Answer |
| --- | --- |
| `/metrics` | The metrics below and the standard `process_*` ones, as text or OpenMetrics. |
| `/healthz` | 200 while every thread advances, and otherwise 503. The JSON body lists them. |
| `/readyz` | 200 from the end of the first scan until a stop, while sidewatch is healthy and can \
write spans. The body also lists the memory roots. A missing root does not fail it. |

## Series

- A metric has at most `metrics.max_series` label sets, or a few times that where a store or a \
back end has several. Further ones share a series whose labels are all `{OVERFLOW}`, so counters \
still add up.
- Label values are cut to {MAX_LABEL_LENGTH} characters. Ids and paths are never labels.
- The state of a store goes at its teardown. Its events stay for another \
{catalog.STORE_MEMORY_SECONDS // 3600} hours.
- Two mounts of one store share their series: counters add up, and gauges take the larger value.
- A restart resets counters, and restores the `memory_last_*` timestamps of recent findings.
- To [alert](alerts.md) on a rare event, use its timestamp. `increase()` misses a counter that \
is 1 at its first scrape.
"""


def page():
    lines = [INTRODUCTION.rstrip()]
    for family in catalog.Catalog(1).families:
        if title := SECTIONS.get(family.name.removeprefix("sidewatch_")):
            lines += ["", f"## {title}", "", "| Metric | Type | Labels | Meaning |"]
            lines.append("| --- | --- | --- | --- |")
        labels = ", ".join(f"`{label}`" for label in family.labels)
        meaning = family.help
        if family.kind == "histogram":
            meaning += f" Buckets: {', '.join(map(str, family.bounds))}."
        lines.append(f"| `{family.name}` | {family.kind} | {labels} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TARGET.write_text(page())
