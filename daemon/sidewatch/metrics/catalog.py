"""Every metric, declared once. docs/metrics.md is generated from this."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from sidewatch import __version__
from sidewatch.findings import RULES
from sidewatch.metrics.families import Counter, Family, Gauge, Histogram, label_value

F = TypeVar("F", bound=Family[Any])

DURATIONS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
CYCLES = (1, 2, 3, 5, 8, 13, 20, 30, 50, 100, 250)
STORE_MEMORY_SECONDS = 2 * 3600
"""How long a store's counters and timestamps outlive it. Longer than any alert looks back."""


class Catalog(Collector):
    def __init__(self, max_series: int) -> None:
        self.families: list[Family[Any]] = []
        self._cap = max_series
        self._outlive_stores: list[Family[Any]] = []
        self._declare_spans()
        self._declare_memory_events()
        self._declare_memory_state()
        self._declare_delivery()
        self._declare_health()

    def collect(self) -> Iterator[Metric]:
        self.clock.set((), time.time())
        self.series_overflows.replace(((f.name,), 1) for f in self.families if f.overflows)
        return (family.collect() for family in self.families)

    def forget_stores(self, mounted: set[str], after: float = STORE_MEMORY_SECONDS) -> None:
        labels = set(map(label_value, mounted))
        for family in self._outlive_stores:
            family.forget_stores(labels, time.monotonic() - after)

    def _new(self, kind: type[F], declaration: str, help: str, per_store: int = 1) -> F:
        """`declaration` is the name and then the labels. The cap counts stores, not series."""
        name, *labels = declaration.split()
        fixed = labels[:1] in (["rule"], ["reason"], ["loop"], ["state"], ["metric"], ["status"])
        cap = max(self._cap, 200) if fixed else self._cap * per_store
        family = kind(name, help, tuple(labels), cap)
        if isinstance(family, Counter) and not labels:
            family.add((), 0)
        self.families.append(family)
        return family

    def _lasting(self, kind: type[F], declaration: str, help: str, per_store: int = 1) -> F:
        family = self._new(kind, declaration, help, per_store)
        self._outlive_stores.append(family)
        return family

    def _histogram(self, declaration: str, help: str, bounds: Sequence[float]) -> Histogram:
        histogram = self._new(Histogram, declaration, help)
        histogram.bounds = bounds
        return histogram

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
        self.violations = new(Counter, "convention_violations_total rule attribute",
            "Broken requirements of the convention.")
        self.last_violation = new(Gauge, "last_violation_timestamp_seconds rule",
            "When a rule of the convention was last broken.")
        self.advice = new(Counter, "convention_advice_total rule attribute",
            "Advice of the convention that was not followed.")
        self.runs = new(Counter, "runs_total status failure_class disposition",
            "Closed runs.")
        self.last_run = new(Gauge, "last_run_timestamp_seconds status failure_class disposition",
            "When a run with this outcome last closed.")
        self.run_duration = histogram("run_duration_seconds status",
            "Duration of closed runs.", DURATIONS)
        self.run_cycles = histogram("run_cycles status",
            "Cycles per closed agent.run.", CYCLES)
        self.cycle_duration = histogram("cycle_duration_seconds",
            "Duration of cycles.", DURATIONS)
        self.tool_calls = new(Counter, "tool_calls_total tool status",
            "Tool calls; the status is ok or error.")
        self.tool_duration = histogram("tool_duration_seconds tool",
            "Duration of tool calls.", DURATIONS)
        self.tokens = new(Counter, "tokens_total model kind",
            "Tokens: input, output, cache_read, cache_write. Input includes the cached ones.")
        self.open_traces = new(Gauge, "open_traces",
            "Traces with a run that has not closed yet.")
        self.last_worker_activity = new(Gauge, "worker_last_activity_timestamp_seconds",
            "When an Anthropic worker last polled for work or renewed its lease.")

    def _declare_memory_events(self) -> None:
        new = self._lasting
        self.bypass_writes = new(Counter, "memory_bypass_writes_total store operation",
            "Changes to a read_only store that are proven not to be the worker's sync.", 4)
        self.unverified_writes = new(Counter, "memory_unverified_writes_total store operation",
            "Changes to a read_only store that the evidence does not settle.", 4)
        self.local_changes = new(Counter, "memory_local_changes_total store operation",
            "Changes to a store that is not read_only, as kept in the audit trail.", 4)
        self.lost_files = new(Counter, "memory_lost_files_total store reason",
            "Files that still could not sync when their folder was removed.", 7)
        self.last_bypass = new(Gauge, "memory_last_bypass_timestamp_seconds store",
            "When the last bypass was found.")
        self.last_unverified = new(Gauge, "memory_last_unverified_timestamp_seconds store",
            "When the last unverified write was found.")
        self.last_access_mismatch = new(Gauge,
            "memory_last_access_mismatch_timestamp_seconds store",
            "When a store named in memory.read_only was last attached writable.")
        self.last_hook_conflict = new(Gauge, "memory_last_hook_conflict_timestamp_seconds store",
            "When a client of the hook socket last tried to speak for another's mount.")
        self.last_loss = new(Gauge, "memory_last_loss_timestamp_seconds store",
            "When a file was last lost at teardown.")
        self.push_covers = new(Gauge, "alertmanager_covered_timestamp_seconds store",
            "The last bypass that sidewatch itself is paging for; 0 while the push is failing.")
        self.push_taken = new(Gauge, "alertmanager_taken_timestamp_seconds store",
            "The last bypass that Alertmanager has taken from sidewatch as a page.")

    def _declare_memory_state(self) -> None:
        new = self._new
        self.roots = new(Gauge, "memory_roots state",
            "Memory roots that are watched, missing or unreadable.")
        self.store_info = new(Gauge, "memory_store_info store access evidence",
            "1 for each mounted store, with its access mode and its best evidence.", 2)
        self.files = new(Gauge, "memory_files store",
            "Files in the store, not counting the marker.")
        self.bytes = new(Gauge, "memory_bytes store",
            "Bytes in the store's files.")
        self.largest_file = new(Gauge, "memory_largest_file_bytes store",
            "Size of the store's largest file.")
        self.limit_ratio = new(Gauge, "memory_limit_ratio store limit",
            "Use of each limit: files, file_bytes, instructions.", 3)
        self.stores_ratio = new(Gauge, "memory_stores_limit_ratio",
            "Stores of the fullest session (without the hook, root) over the limit of 8.")
        self.time_until_full = new(Gauge, "memory_time_until_full_seconds store",
            "Time until the file limit at the recent rate of growth.")
        self.unsyncable = new(Gauge, "memory_unsyncable_files store reason",
            "Files that the server will not take.", 7)
        self.diverged = new(Gauge, "memory_diverged_files store",
            "Paths of a read_only store that are known to differ from the server now.")
        self.stuck = new(Gauge, "memory_stuck_mounts store",
            "1 while a folder that no worker will remove blocks the store's next session.")
        self.blind = new(Gauge, "memory_blind store reason",
            "1 while sidewatch sees less of a store than it should.", 4)
        self.last_scan = new(Gauge, "memory_last_scan_timestamp_seconds store",
            "When the store was last scanned to the end.")
        self.recoveries = new(Counter, "memory_events_lost_total reason",
            "Times that file events were or may have been lost. A rescan makes up what it can.")
        self.hook_connections = new(Gauge, "hook_connections",
            "Hooks that are connected.")
        self.hook_errors = new(Counter, "hook_errors_total reason",
            "Hook connections that were closed or refused for a fault.")
        self.writer_identity = new(Gauge, "memory_writer_identity",
            "1 if fanotify names the writers.")

    def _declare_delivery(self) -> None:
        new = self._new
        self.forwarded = new(Counter, "forward_spans_total destination",
            "Spans that a back end accepted.")
        self.forward_dropped = new(Counter, "forward_dropped_spans_total destination reason",
            "Spans that will never reach a back end: refused, too_large or retention.", 3)
        self.forward_retries = new(Counter, "forward_retries_total destination",
            "Requests to a back end that failed and will be tried again.")
        self.forward_backlog = new(Gauge, "forward_backlog_batches destination",
            "Journal batches that a back end has yet to take.")
        self.forward_oldest = new(Gauge, "forward_oldest_timestamp_seconds destination",
            "When the oldest of those batches arrived; 0 with no backlog.")
        self.pushes = new(Counter, "alertmanager_pushes_total status",
            "Pushes to Alertmanager; the status is ok or error.")

    def _declare_health(self) -> None:
        new = self._new
        self.findings = new(Counter, "findings_total rule",
            "Findings of every rule.")
        self.journal_bytes = new(Gauge, "journal_bytes database",
            "Bytes in use in each database of the journal.", 2)
        self.journal_limit = new(Gauge, "journal_limit_bytes",
            "The size at which the oldest spans are dropped.")
        self.journal_free = new(Gauge, "journal_disk_free_bytes",
            "Free space on the journal's filesystem.")
        self.journal_writable = new(Gauge, "journal_writable database",
            "0 while writes to the database fail.", 2)
        self.dropped = new(Counter, "dropped_total reason",
            "Items that a bounded queue or table had to let go.")
        self.loop_up = new(Gauge, "loop_up loop",
            "1 while the thread advances.")
        self.loop_errors = new(Counter, "loop_errors_total loop",
            "Unexpected errors that a thread survived.")
        self.series_overflows = new(Gauge, "series_overflowed metric",
            "1 once a metric has reached metrics.max_series.")
        self.reload_ok = new(Gauge, "config_last_reload_successful",
            "0 if the last SIGHUP found bad settings.")
        self.clock = new(Gauge, "clock_timestamp_seconds",
            "The time by sidewatch's clock, from which its other timestamps come.")
        new(Gauge, "build_info version", "The version of sidewatch.").set((__version__,), 1)
        for rule in RULES:
            self.findings.add((rule,), 0)
    # fmt: on
