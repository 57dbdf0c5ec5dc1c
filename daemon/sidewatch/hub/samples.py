"""The metrics that a sandbox counts and a hub shows, as nothing can scrape a sandbox.

No series names a sender, so their number does not grow with the sandboxes. The metrics of findings
are not among these: the hub counts those as they come.
"""

import time
from collections.abc import Container, Iterable
from typing import Any

from sidewatch.hub.parcel import MAX_SAMPLES, Sample
from sidewatch.metrics.catalog import Catalog
from sidewatch.metrics.families import Counter, Family, Gauge, Histogram, Labels, label_value

GAUGE_SECONDS = 60.0
"""A sandbox's gauge is shown for at least this long, and at most twice as long."""


def _shared(metrics: Catalog) -> dict[str, Family[Any]]:
    families = [*metrics.sections["Spans and runs"], *metrics.sections["Stores"], metrics.dropped]
    return {
        family.name: family
        for family in families
        if family is not metrics.requests_refused
        and (
            not isinstance(family, Gauge) or _is_by_store(family) or family is metrics.stores_ratio
        )
    }


def _is_by_store(family: Family[Any]) -> bool:
    return family.labels[:1] == ("store",)


class Meter:
    """Reads a sandbox's metrics."""

    def __init__(self, metrics: Catalog) -> None:
        self._metrics, self._families = metrics, _shared(metrics).values()
        self._counted: dict[tuple[str, Labels], tuple[float, ...]] = {}

    def gains(self, stores: Container[str]) -> list[Sample]:
        """Return what the counters and histograms have gained since the last call."""
        gains: list[Sample] = []
        for sample in self._read(stores, Counter | Histogram):
            key, values = (sample.metric, sample.labels), sample.values
            before = self._counted.get(key, (0,) * len(values))
            if values != before and len(gains) < MAX_SAMPLES // 2:
                self._counted[key] = values
                gained = (max(0, now - then) for now, then in zip(values, before, strict=True))
                gains.append(Sample(*key, tuple(gained)))
        return gains

    def gauges(self, stores: Container[str]) -> list[Sample]:
        for refresh in self._metrics.before_scrape:
            refresh()
        return self._read(stores, Gauge)[: MAX_SAMPLES // 2]

    def _read(self, stores: Container[str], kind: Any) -> list[Sample]:
        return [
            Sample(
                family.name, labels, tuple(value) if isinstance(value, list) else (float(value),)
            )
            for family in self._families
            if isinstance(family, kind)
            for labels, value in family.snapshot()
            if not _is_by_store(family) or labels[0] in stores
        ]


class Totals:
    """Adds senders' samples to a hub's metrics.

    A gauge shows the worst value that any sender has lately given, so none can clear another's.
    """

    def __init__(self, metrics: Catalog) -> None:
        self._families = _shared(metrics)
        self._worse_if_lower = (metrics.guards, metrics.time_until_full, metrics.last_scan)
        self._newer: dict[Gauge, dict[Labels, float]] = {}
        self._older: dict[Gauge, dict[Labels, float]] = {}
        self._turned, self._has_news = time.monotonic(), False

    def add(self, samples: Iterable[Sample]) -> None:
        """Add samples to the metrics. One that fits none is of another release, and is skipped."""
        for sample in samples:
            family, values = self._families.get(sample.metric), sample.values
            if family is None or len(sample.labels) != len(family.labels):
                continue
            if isinstance(family, Counter):
                family.add(sample.labels, values[0])
            elif isinstance(family, Histogram) and len(values) == len(family.bounds) + 2:
                family.add(sample.labels, values)
            elif isinstance(family, Gauge):
                self.note(family, sample.labels, values[0])

    def note(self, gauge: Gauge, labels: Labels, value: float) -> None:
        series, labels = self._newer.setdefault(gauge, {}), tuple(map(label_value, labels))
        worst = min if gauge in self._worse_if_lower else max
        series[labels] = worst(value, series.get(labels, value))
        if len(series) > 2 * gauge.cap:
            self._newer[gauge] = gauge.worst_of(series.items(), worst)
        self._has_news = True

    def publish(self, now: float) -> None:
        gauges = self._newer.keys() | self._older.keys()
        if now - self._turned >= GAUGE_SECONDS:
            self._older, self._newer, self._turned = self._newer, {}, now
        elif not self._has_news:
            return
        self._has_news = False
        for gauge in gauges:
            samples = [*self._older.get(gauge, {}).items(), *self._newer.get(gauge, {}).items()]
            gauge.show_too(samples, min if gauge in self._worse_if_lower else max)
