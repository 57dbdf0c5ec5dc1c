"""Ten times as much of one thing: what each item then costs, and how long `explain` takes."""

import contextlib
import itertools
import shutil
import time
from statistics import median

from bench import load
from bench.contenders import Sidewatch, cpu_seconds, running
from bench.footprint import memories
from bench.results import in_turn, ratios, spread
from bench.traffic import Mix, Traffic
from memory.by_hand import Wire

MAX_ROUNDS = 3


def open_runs(effort, results):
    """The same runs, a tenth of them at a time or all at once."""
    runs = effort.of(10_000, 80)
    mixes = [Mix(runs, at_once=count // 4, cycles=range(2, 3)) for count in (runs // 10, runs)]
    traffics, title = list(map(Traffic, mixes)), f"Open runs, {runs // 10:,} to {runs:,}"
    with running(Sidewatch, Sidewatch) as subjects:
        _span_costs(title, subjects, traffics, effort, results)
        for subject, traffic in zip(subjects, traffics, strict=True):
            # Part of a lap, which leaves open all the runs that are under way.
            load.send(subject.address, [s[: len(s) * 9 // 20 + 1] for s in traffic.lap()])
        _explain(title, subjects, effort, results)


def stored_runs(effort, results):
    runs = effort.of(10_000, 40)
    past, title = (
        Traffic(Mix(runs, cycles=range(1, 2), batch=2048)),
        f"Stored runs, {runs:,} to {runs * 10:,}",
    )
    with running(Sidewatch, Sidewatch) as subjects:
        for subject, laps in zip(subjects, (1, 10), strict=True):
            for _ in range(laps):
                load.send(subject.address, past.lap())
            subject.finish(sum([past.totals] * (laps - 1), past.totals))
            subject.sink.take()
        _explain(title, subjects, effort, results)
        _span_costs(title, subjects, [Traffic(Mix(effort.of(1600, 4)))] * 2, effort, results)


def cycles(effort, results):
    """The same number of spans, in many runs or in a few long ones."""
    count = effort.of(100)
    mixes = [Mix(runs, cycles=range(n, n + 1)) for runs, n in ((120, count), (12, count * 10))]
    title = f"Cycles in a run, {count:,} to {count * 10:,}"
    with running(Sidewatch, Sidewatch) as subjects:
        _span_costs(title, subjects, list(map(Traffic, mixes)), effort, results)
        _explain(title, subjects, effort, results)


def files(effort, results):
    """A store's whole life: its download, its first scan and its teardown."""
    count, mounts = effort.of(1000), itertools.count(1)

    def cost(case):
        subject, wire, content = case
        daemon, before, mount = subject.daemon, cpu_seconds(subject.pid), next(mounts)
        shutil.rmtree(wire.mount(daemon, f"store-{mount}", content, mount=mount))
        daemon.wait(lambda: any(e["store"] == f"store-{mount}" for e in daemon.events(gone)))
        return (cpu_seconds(subject.pid) - before) / len(content)

    gone = "store_removed"
    with running(Sidewatch, Sidewatch) as subjects, contextlib.ExitStack() as stack:
        cases = [
            (subject, stack.enter_context(Wire(subject.daemon)), memories(size, 0))
            for subject, size in zip(subjects, (count, count * 10), strict=True)
        ]
        costs = in_turn(cases, min(effort.rounds, MAX_ROUNDS), cost)
        assert not any(subject.daemon.findings() for subject in subjects)
    _judge_costs(f"Files in a store, {count:,} to {count * 10:,}", "file", costs, results)


def _span_costs(title, subjects, traffics, effort, results):
    def cost(case):
        subject, traffic = case
        return subject.round(traffic).cpu_seconds / traffic.spans

    cases = list(zip(subjects, traffics, strict=True))
    _judge_costs(title, "span", in_turn(cases, min(effort.rounds, MAX_ROUNDS), cost), results)


def _judge_costs(title, item, costs, results):
    growth, title = ratios(*reversed(costs)), f"{title}: CPU per {item}"
    results.target(title, "within 1.5x", spread(growth, ".2f", "x"), median(growth) <= 1.5)
    results.details.append((title, " to ".join(f"{median(c) * 1e6:.1f} µs" for c in costs)))


def _explain(title, subjects, effort, results):
    def seconds(subject):
        began = time.perf_counter()
        assert "FAILED" in subject.daemon.cli("explain")
        return time.perf_counter() - began

    times = in_turn(subjects, effort.rounds, seconds)
    growth, title = ratios(*reversed(times)), f"{title}: `explain`"
    results.target(title, "within 2x", spread(growth, ".2f", "x"), median(growth) <= 2)
    results.details.append((title, " to ".join(f"{median(t):.2f} s" for t in times)))
