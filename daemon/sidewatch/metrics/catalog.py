"""Every metric. Each is declared once, and docs/metrics.md is generated from that."""

import time
from collections.abc import Callable, Iterator, Set
from typing import Any

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from sidewatch.metrics.delivery import DeliveryMetrics
from sidewatch.metrics.families import Family, label_value
from sidewatch.metrics.findings import FindingMetrics
from sidewatch.metrics.health import HealthMetrics
from sidewatch.metrics.spans import SpanMetrics
from sidewatch.metrics.stores import StoreMetrics

STORE_MEMORY_SECONDS = 2 * 3600
"""How long a store's counters and timestamps outlive it. Longer than any alert looks back."""


class Catalog(SpanMetrics, FindingMetrics, StoreMetrics, DeliveryMetrics, HealthMetrics, Collector):
    """All of the daemon's metrics, each as an attribute, and the collector that a scrape reads."""

    def __init__(self, max_series: int) -> None:
        super().__init__(max_series)
        self.before_scrape: list[Callable[[], None]] = []
        self.sections: dict[str, list[Family[Any]]] = {}
        for title, declare in {
            "Spans and runs": self._declare_spans,
            "Findings": self._declare_findings,
            "Stores": self._declare_stores,
            "Delivery": self._declare_delivery,
            "sidewatch itself": self._declare_health,
        }.items():
            first = len(self.families)
            declare()
            self.sections[title] = self.families[first:]

    def collect(self) -> Iterator[Metric]:
        self.content_alerts.publish()
        for refresh in self.before_scrape:
            refresh()
        self.clock.set((), time.time())
        self.series_overflows.replace(((f.name,), 1) for f in self.families if f.overflows)
        return (family.collect() for family in self.families)

    def forget_customer(self, is_their_store: Callable[[str], bool], findings: Set[str]) -> None:
        """Drop at once the series that name a purged store or finding."""
        self.content_alerts.withdraw(findings)
        for family in self.families:
            family.drop_series("store", is_their_store)
            family.drop_series("finding", findings.__contains__)

    def forget_stores(self, mounted: set[str], after: float = STORE_MEMORY_SECONDS) -> None:
        labels = set(map(label_value, mounted))
        for family in self._outlive_stores:
            family.forget_stores(labels, time.monotonic() - after)
