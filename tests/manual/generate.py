"""Write what comes from the declarations of metrics and rules. `make generate` runs this."""

import json
import re
from pathlib import Path

from sidewatch.findings.rules import RULES
from sidewatch.findings.rules.rule import Alert
from sidewatch.metrics import catalog
from sidewatch.metrics.families import MAX_LABEL_LENGTH, OVERFLOW

REPOSITORY = Path(__file__).parents[2]
FORMS = [form for rule in RULES.values() for form in rule.forms]
ALERTING = {"critical": ("page", "15m", 900), "warning": ("ticket", "1h", 3600)}
RECENT = """\
      - record: {recent}
        expr: |
          {latest} > time() - {seconds}
          or {latest}
            > on (job, instance) group_left () (time() - {seconds} - instance:sidewatch_clock_lag_seconds:max15m)

"""  # noqa: E501
"""The events that still page, also on a host whose clock is slow."""
HOSTS = """\
          hosts: >-
            {{{{ range $n, $each := printf "{recent}{{store=%q}}" $labels.store
            | query | sortByLabel "instance" }}}}{{{{ if $n }}}}, {{{{ end }}}}{{{{ $each.Labels.instance }}}}{{{{ end }}}}
"""  # noqa: E501
"""A page about a store is one alert for all hosts, so an annotation names them."""

INTRODUCTION = f"""\
<!-- Written by `make generate` from daemon/sidewatch/metrics/. -->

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

- A name that ends in `_total` is a counter. The others are gauges, unless they say otherwise.
- A metric has at most `metrics.max_series` label sets, or a few times that where a store or a \
back end has several. Further ones share a series whose labels are all `{OVERFLOW}`, so counters \
still add up.
- Label values are cut to {MAX_LABEL_LENGTH} characters. Ids and paths are never labels.
- The state of a store goes at its teardown. Its events stay for another \
{catalog.STORE_MEMORY_SECONDS // 3600} hours.
- Two mounts of one store share their series: counters add up, and gauges take the larger value.
- The timestamp of a content finding falls back once that is acknowledged, to 0 if none is left.
- A restart resets counters, and restores the `memory_last_*` timestamps of recent findings.
- To [alert](alerts.md) on a rare event, use its timestamp. `increase()` misses a counter that \
is 1 at its first scrape.
"""


def metric_row(family):
    """One metric's row. Its type shows in its name or its buckets, as the introduction says."""
    assert (family.kind == "counter") == family.name.endswith("_total"), family.name
    labels = f"{{{', '.join(family.labels)}}}" if family.labels else ""
    meaning = family.help
    if family.kind == "histogram":
        bounds = family.bounds
        meaning += f" A histogram, with {len(bounds)} buckets from {bounds[0]} to {bounds[-1]}."
    return f"| `{family.name}{labels}` | {meaning} |"


def metrics_page():
    lines = [INTRODUCTION.rstrip()]
    for title, families in catalog.Catalog(1).sections.items():
        lines += ["", f"## {title}", "", "| Metric and labels | Meaning |", "| --- | --- |"]
        lines += map(metric_row, families)
    return "\n".join(lines) + "\n"


def rules_table():
    lines = ["| Rule | Severity | Meaning |", "| --- | --- | --- |"]
    for rule in sorted(FORMS, key=lambda rule: rule.severity):
        name = rule.alert_name
        link = f"[`{rule.name}`](alerts.md#{name.lower()})" if name else f"`{rule.name}`"
        lines.append(f"| {link} | {rule.severity} | {rule.meaning} |")
    return "\n".join(lines) + "\n"


def alerting(*severities):
    return [r for r in FORMS if isinstance(r.alert, Alert) and r.severity in severities]


def runbooks(severity):
    return "\n".join(f"### {r.alert.name}\n\n{r.alert.runbook}\n" for r in alerting(severity))


def prometheus_alert(rule):
    severity, window, seconds = ALERTING[rule.severity]
    metric, alert = rule.timestamp.declaration.split()[0], rule.alert
    runbook = "{{ $externalLabels.sidewatch_runbook_base }}docs/alerts.md#" + alert.name.lower()
    latest = f"last_over_time(sidewatch_{metric}[{window}])"
    record, expression, hosts = "", f"time() - {latest} < {seconds}", ""
    if severity == "page" and "store" in rule.timestamp.declaration.split():
        recent = f"store:sidewatch_{metric}:last{window}"
        record = RECENT.format(recent=recent, latest=latest, seconds=seconds)
        expression = f"max without (instance, pod, node, host) ({recent})"
        hosts = HOSTS.format(recent=recent)
    return f"""\
{record}      - alert: {alert.name}
        expr: {expression}
        labels: {{severity: {severity}}}
        annotations:
          summary: {json.dumps(alert.summary)}
          description: {json.dumps(alert.advice)}
          details: "sidewatch findings --rule {rule.name}"
{hosts}          runbook_url: "{runbook}"
"""


def filled(file, **parts):
    """The file, with each part between its marks `generated: NAME` and `end`."""
    marked = re.compile(r"^([^\n]*generated: (\w+)[^\n]*\n).*?^( *(?:#|<!--) end\b)", re.M | re.S)
    return marked.sub(lambda found: found[1] + parts[found[2]] + found[3], file.read_text())


def files():
    alerts, findings = REPOSITORY / "docs/alerts.md", REPOSITORY / "docs/findings.md"
    rules = REPOSITORY / "config/prometheus/rules.yml"
    return {
        REPOSITORY / "docs/metrics.md": metrics_page(),
        alerts: filled(alerts, pages=runbooks("critical"), tickets=runbooks("warning")),
        findings: filled(findings, rules=rules_table()),
        rules: filled(rules, alerts="\n".join(map(prometheus_alert, alerting(*ALERTING)))),
    }


if __name__ == "__main__":
    for file, text in files().items():
        file.write_text(text)
