"""Metric families with a cap on their series, kept as plain numbers until a scrape."""

import functools
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Generic, TypeVar

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from sidewatch.text import cut, printable, shorten

Labels = tuple[str, ...]
V = TypeVar("V")

OVERFLOW = "_overflow"
MAX_LABEL_LENGTH = 128
LONGEST_ALERT_SECONDS = 3600
_LONGEST_REMEMBERED = 256


def label_value(text: str) -> str:
    """Make a text fit to be a label's value: masked, short and printable."""
    return _remembered_label(text) if len(text) <= _LONGEST_REMEMBERED else _label(text)


def _label(text: str) -> str:
    return shorten(printable(cut(text, MAX_LABEL_LENGTH + 1)), MAX_LABEL_LENGTH)


_remembered_label = functools.lru_cache(4096)(_label)


class Family(Generic[V]):
    """One metric with all of its series, by their labels, up to a cap."""

    kind: str

    def __init__(self, name: str, help: str, labels: Labels, cap: int) -> None:
        self.name, self.help, self.labels, self.cap = f"sidewatch_{name}", help, labels, cap
        self.overflows = 0
        self._lock = threading.Lock()
        self._series: dict[Labels, V] = {}
        self._touched: dict[Labels, float] = {}

    def forget_stores(self, mounted: set[str], idle_since: float) -> None:
        """Free the slots of stores that went away, once no alert can still need them."""
        with self._lock:
            now = time.monotonic()
            for key in list(self._series):
                if key[0] in mounted:
                    self._touched[key] = now
                elif self._touched.setdefault(key, now) < idle_since:
                    del self._series[key], self._touched[key]

    def drop_series(self, label: str, is_doomed: Callable[[str], bool]) -> None:
        """Drop each series whose value for `label` is doomed, if the family has that label."""
        if label not in self.labels:
            return
        with self._lock:
            position = self.labels.index(label)
            for key in [key for key in self._series if is_doomed(key[position])]:
                del self._series[key]
                self._touched.pop(key, None)

    def collect(self) -> Metric:
        raise NotImplementedError

    def _slot(self, labels: Labels, series: Mapping[Labels, V]) -> Labels:
        if labels in series:
            return labels
        labels = tuple(map(label_value, labels))
        if labels in series or len(series) < self.cap:
            return labels
        self.overflows += 1
        # Statuses are few, and a failed run must still count as one among a flood of classes.
        kept = labels[:1] if self.labels[:1] == ("status",) else ()
        return kept + (OVERFLOW,) * (len(labels) - len(kept))

    def snapshot(self) -> list[tuple[Labels, V]]:
        with self._lock:
            return list(self._series.items())


class Counter(Family[float]):
    """A metric whose series only grow."""

    kind = "counter"

    def add(self, labels: Labels = (), amount: float = 1) -> None:
        with self._lock:
            series = self._series
            if len(series) >= self.cap and self.labels[0:1] == ("store",) and labels not in series:
                if not amount:
                    return
                # A store with news takes the place of one without.
                is_known = tuple(map(label_value, labels)) in series
                if not is_known and (idle := next((k for k, n in series.items() if not n), None)):
                    del series[idle]
                    self._touched.pop(idle, None)
            key = self._slot(labels, self._series)
            self._series[key] = self._series.get(key, 0) + amount

    def collect(self) -> Metric:
        family = CounterMetricFamily(self.name, self.help, labels=self.labels)
        for labels, value in self.snapshot():
            family.add_metric(labels, value)
        return family


class Gauge(Family[float]):
    """A metric whose series are set: one by one, or all at once."""

    kind = "gauge"
    _others: tuple[dict[Labels, float], Callable[[float, float], float]] | None = None

    def set(self, labels: Labels, value: float) -> None:
        with self._lock:
            self._series[self._slot(labels, self._series)] = value

    def raise_to(self, labels: Labels, value: float) -> None:
        """Move the time of an event forward. A series too old for any alert makes room."""
        with self._lock:
            series = self._series
            if len(series) >= self.cap and tuple(map(label_value, labels)) not in series:
                oldest = min(series, key=series.__getitem__)
                if series[oldest] < value - LONGEST_ALERT_SECONDS:
                    del series[oldest]
                    self._touched.pop(oldest, None)
            key = self._slot(labels, self._series)
            self._series[key] = max(value, self._series.get(key, value))
            self._touched.pop(key, None)

    def replace(self, samples: Iterable[tuple[Labels, float]]) -> None:
        """Swap in a whole new set of series. Where labels repeat, the larger value wins."""
        series: dict[Labels, float] = {}
        for labels, value in samples:
            key = self._slot(labels, series)
            series[key] = max(value, series.get(key, value))
        with self._lock:
            self._series = series

    def keep_worst(
        self, samples: Iterable[tuple[Labels, float]], worst: Callable[[float, float], float] = max
    ) -> None:
        """Swap in a new set of series. Where labels repeat or not all fit, the worst values stay.

        So an alert names its store among any number, and what is left out needs no attention.
        """
        series = self.worst_of(samples, worst)
        with self._lock:
            self._series = series

    def show_too(
        self, samples: Iterable[tuple[Labels, float]], worst: Callable[[float, float], float]
    ) -> None:
        """Swap in series from other machines, which a scrape merges with this one's."""
        self._others = self.worst_of(samples, worst), worst

    def worst_of(
        self, samples: Iterable[tuple[Labels, float]], worst: Callable[[float, float], float]
    ) -> dict[Labels, float]:
        """Return the worst value of each series, for as many of the worst series as fit."""
        series: dict[Labels, float] = {}
        for labels, value in samples:
            key = tuple(map(label_value, labels))
            series[key] = worst(value, series.get(key, value))
        if len(series) > self.cap:
            ranked = sorted(series.items(), key=lambda each: each[1], reverse=worst is max)
            series = dict(ranked[: self.cap])
        return series

    def collect(self) -> Metric:
        family = GaugeMetricFamily(self.name, self.help, labels=self.labels)
        samples = self.snapshot()
        if self._others:
            others, worst = self._others
            samples = list(self.worst_of([*samples, *others.items()], worst).items())
        for labels, value in samples:
            family.add_metric(labels, value)
        return family


class Histogram(Family[list[float]]):
    """A series is one count per bucket, the count for +Inf, and then the sum."""

    kind = "histogram"
    bounds: Sequence[float] = ()

    def observe(self, labels: Labels, values: Sequence[float]) -> None:
        bounds = self.bounds
        with self._lock:
            key = self._slot(labels, self._series)
            counts = self._series.get(key) or self._series.setdefault(key, [0] * (len(bounds) + 2))
            for value in values:
                counts[bisect_left(bounds, value)] += 1
            counts[-1] += sum(values)

    def add(self, labels: Labels, gains: Sequence[float]) -> None:
        """Add to a series what another histogram with the same bounds has gained."""
        with self._lock:
            key = self._slot(labels, self._series)
            counts = self._series.get(key, [0] * len(gains))
            self._series[key] = [count + gain for count, gain in zip(counts, gains, strict=True)]

    def collect(self) -> Metric:
        family = HistogramMetricFamily(self.name, self.help, labels=self.labels)
        names = [*map(floatToGoString, self.bounds), "+Inf"]
        for labels, (*counts, total) in self.snapshot():
            family.add_metric(labels, list(zip(names, accumulate(counts), strict=True)), total)
        return family
