"""How a metric is declared, and how many series it may have."""

from collections.abc import Sequence
from typing import Any, TypeVar

from sidewatch.metrics.families import Counter, Family, Histogram

F = TypeVar("F", bound=Family[Any])

_FIXED_LABELS = ("rule", "reason", "loop", "state", "metric", "status")
"""Their values come from sidewatch, so a low cap must not fold them together."""


class MetricGroup:
    """The base of each group of metrics. It makes a family, and sets the cap on its series."""

    def __init__(self, max_series: int) -> None:
        self.families: list[Family[Any]] = []
        self._cap = max_series
        self._outlive_stores: list[Family[Any]] = []

    def _new(self, kind: type[F], declaration: str, help: str, per_store: int = 1) -> F:
        """Declare a metric by its name and labels. The cap counts stores, not series."""
        name, *labels = declaration.split()
        fixed = labels and labels[0] in _FIXED_LABELS
        cap = max(self._cap, 200) if fixed else self._cap * per_store
        family = kind(name, help, tuple(labels), cap)
        if isinstance(family, Counter) and not labels:
            family.add((), 0)
        self.families.append(family)
        return family

    def _lasting(self, kind: type[F], declaration: str, help: str, per_store: int = 1) -> F:
        """A metric of events in a store, whose series outlive the mount."""
        family = self._new(kind, declaration, help, per_store)
        self._outlive_stores.append(family)
        return family

    def _histogram(self, declaration: str, help: str, bounds: Sequence[float]) -> Histogram:
        histogram = self._new(Histogram, declaration, help)
        histogram.bounds = bounds
        return histogram
