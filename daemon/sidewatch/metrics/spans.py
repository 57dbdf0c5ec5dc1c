"""The metrics of spans and runs."""

from sidewatch.metrics.declaring import MetricGroup
from sidewatch.metrics.families import Counter, Gauge

DURATIONS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
CYCLES = (1, 2, 3, 5, 8, 13, 20, 30, 50, 100, 250)


class SpanMetrics(MetricGroup):
    """The part of the catalog that is about spans, calls and runs."""

    # fmt: off
    def _declare_spans(self) -> None:
        new, histogram = self._new, self._histogram
        self.spans_received = new(Counter, "spans_received_total",
            "Spans written to the journal, repeats left out.")
        self.spans_duplicate = new(Counter, "spans_duplicate_total",
            "Spans that had been received before.")
        self.spans_rejected = new(Counter, "spans_rejected_total reason",
            "Spans refused through partial_success. They are kept but not forwarded.")
        self.spans_repaired = new(Counter, "spans_repaired_total",
            "Spans changed in repair mode.")
        self.strings_repaired = new(Counter, "strings_repaired_total",
            "Protobuf strings that were not UTF-8, and had the bad bytes replaced.")
        self.requests_refused = new(Counter, "requests_refused_total reason",
            "OTLP requests refused whole.")
        self.advice = new(Counter, "convention_advice_total rule attribute",
            "Advice of the convention that was not followed.")
        self.runs = new(Counter, "runs_total status failure_class disposition",
            "Closed runs.")
        self.last_run = new(Gauge, "last_run_timestamp_seconds status failure_class disposition",
            "When a run with this outcome last closed.")
        self.run_duration = histogram("run_duration_seconds status",
            "Duration of closed runs.", DURATIONS)
        self.run_cycles = histogram("run_cycles status",
            "Cycles per closed run.", CYCLES)
        self.cycle_duration = histogram("cycle_duration_seconds",
            "Duration of cycles.", DURATIONS)
        self.tool_calls = new(Counter, "tool_calls_total tool status",
            "Tool calls; the status is ok or error.")
        self.tool_failure_ratio = new(Gauge, "tool_failure_ratio agent agent_version tool",
            "The share of a tool's calls that failed, in a version's latest runs of the last day.")
        self.tool_failing = new(Gauge, "tool_failing_ratio agent agent_version tool error",
            "For a tool that has started to fail, the share since then, and the commonest error.")
        self.tool_duration = histogram("tool_duration_seconds tool",
            "Duration of tool calls.", DURATIONS)
        self.tokens = new(Counter, "tokens_total model kind",
            "Tokens: input, output, cache_read, cache_write. Input includes the cached ones.")
        self.cost = new(Counter, "cost_usd_total model task_kind",
            "What closed runs cost, in US dollars at list price.")
        self.unpriced_tokens = new(Counter, "unpriced_tokens_total model",
            "Input and output tokens of closed runs that have no price, and so add no cost.")
        self.spans_without_run = new(Counter, "spans_without_run_total name",
            "Spans that look like an agent's and belong to no run, by their name.")
        self.open_traces = new(Gauge, "open_traces",
            "Traces with a run that has not closed yet.")
        self.last_worker_activity = new(Gauge, "worker_last_activity_timestamp_seconds",
            "When an Anthropic worker last polled for work or renewed its lease.")
    # fmt: on
