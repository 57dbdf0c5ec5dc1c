"""The metrics of sidewatch itself."""

from sidewatch import __version__
from sidewatch.metrics.declaring import MetricGroup
from sidewatch.metrics.families import Counter, Gauge


class HealthMetrics(MetricGroup):
    """The part of the catalog that is about the daemon's own health."""

    # fmt: off
    def _declare_health(self) -> None:
        new = self._new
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
        self.restart_pending = new(Gauge, "config_restart_pending setting",
            "1 for each setting that a SIGHUP found changed, and that takes a restart.")
        self.clock = new(Gauge, "clock_timestamp_seconds",
            "The time by sidewatch's clock, from which its other timestamps come.")
        new(Gauge, "build_info version", "The version of sidewatch.").set((__version__,), 1)
    # fmt: on
