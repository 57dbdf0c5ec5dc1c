"""The metrics of what leaves the host."""

from sidewatch.metrics.declaring import MetricGroup
from sidewatch.metrics.families import Counter, Gauge


class DeliveryMetrics(MetricGroup):
    """The part of the catalog that is about what the daemon sends elsewhere."""

    # fmt: off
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
        self.push_covers = self._lasting(Gauge, "alertmanager_covered_timestamp_seconds store",
            "The last bypass that sidewatch itself is paging for; 0 while the push is failing.")
        self.push_taken = self._lasting(Gauge, "alertmanager_taken_timestamp_seconds store",
            "The last bypass that Alertmanager has taken from sidewatch as a page.")
        self.push_latest = new(Gauge, "alertmanager_latest_timestamp_seconds store finding host",
            "The last bypass in each store that sidewatch has set out to push.")
        self.fleet_sent = new(Counter, "fleet_records_total",
            "Records that the fleet's database has taken.")
        self.fleet_retries = new(Counter, "fleet_retries_total",
            "Calls to the fleet's database that failed and will be tried again.")
        self.fleet_backlog = new(Gauge, "fleet_backlog_records",
            "Records in the journal that the fleet's database has yet to take.")
        self.fleet_behind_since = new(Gauge, "fleet_behind_since_timestamp_seconds",
            "When the fleet's database last had every record; 0 while it has.")
        self.sandboxes = new(Gauge, "hub_sandboxes",
            "Sandboxes that send to this hub, and are in mid-session.")
    # fmt: on
