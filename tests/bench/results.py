"""Rounds in turn, their medians and spread, and the tables that are printed."""

import math
import statistics
from typing import NamedTuple


class Effort(NamedTuple):
    rounds: int
    scale: float
    """The share of each full size that is used."""

    def of(self, size, least=1):
        return max(least, round(size * self.scale))


def in_turn(subjects, rounds, measure):
    """Each subject's results. The order turns, so that slow spells fall on all alike."""
    results = [[] for _ in subjects]
    for number in range(rounds):
        for offset in range(len(subjects)):
            position = (number + offset) % len(subjects)
            results[position].append(measure(subjects[position]))
    return results


def ratios(over, under):
    """Round by round, as neighbours in time share the machine's mood."""
    return [a / b for a, b in zip(over, under, strict=True)]


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def spread(values, form, unit=""):
    """The median, and then the least and the most."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:{form}}{unit}" + f" ({low:{form}} to {high:{form}})" * (len(values) > 1)


class Results:
    def __init__(self):
        self.targets = [("Measure", "Target", "Result", "Verdict")]
        self.receivers = [
            (
                "Traffic",
                "Receiver",
                "1,000 spans per CPU-second",
                "sidewatch against it",
                "Answer, ms: median, p99",
                "MiB",
            )
        ]
        self.details = [("Measure", "Result")]

    def target(self, measure, target, result, met):
        self.targets.append((measure, target, result, "met" if met else "**missed**"))

    def __str__(self):
        tables = (self.targets, self.receivers, self.details)
        return "\n\n".join(
            "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
            for head, *rows in tables
            if rows
        )
