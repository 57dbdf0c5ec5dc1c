"""One daemon that guards eight full stores: its memory, its idle CPU, and its time to a finding."""

import contextlib
import functools
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from statistics import median

from bench import load
from bench.contenders import Sidewatch, cpu_seconds, mebibytes
from bench.results import percentile
from bench.traffic import Mix, Traffic
from memory.by_hand import Wire, append
from sidewatch.config.spans import Runs
from sidewatch.memory.mounts.pacing import rescan_seconds

STORES, FILES, WRITES, WRITES_PER_SECOND = 8, 10_000, 400, 30
SCRAPE_SECONDS = 15
ROWS = ("memory", "idle", "latency")


def memories(count, seed):
    dice = random.Random(seed)
    return {
        f"/topic-{number % 50}/{dice.randbytes(6).hex()}-notes.md": (
            dice.randbytes(dice.randrange(100, 1000)).hex()
        )
        for number in range(count)
    }


def measure(rows, effort, results):
    with contextlib.ExitStack() as stack:
        subject = Sidewatch(stack, settle_seconds=effort.of(Runs().settle_seconds))
        daemon, pid = subject.daemon, subject.pid
        daemon.scrape()
        empty = mebibytes(pid, "VmRSS")
        wire, paths = stack.enter_context(Wire(daemon)), {}
        for number in range(STORES):
            name, files = f"store-{number}", memories(effort.of(FILES, 10), number)
            wire.mount(daemon, name, files, mount=number + 1)
            paths[name] = list(files)
        stores = f"{STORES} stores of {len(files):,} files"
        time.sleep(effort.of(3))
        if "idle" in rows:
            share = idle_share(subject, STORES * len(files), STORES, effort)
            results.target(
                f"Idle CPU, {stores}", "under 0.5% of a core", f"{share:.2%}", share < 0.005
            )
        if "memory" in rows:
            results.target("Memory, idle", "65 MiB", f"{empty:.0f} MiB", empty <= 65)
            results.details.append(
                (f"Memory, idle, {stores}", f"{mebibytes(pid, 'VmRSS'):.0f} MiB")
            )
        if rows == {"idle"}:
            return
        victims = ((name, each[n]) for n in itertools.count() for name, each in paths.items())
        bypass = functools.partial(_bypass, daemon, victims, effort.of(WRITES, STORES))
        calm = bypass() if "latency" in rows else None
        busy, rate = _in_a_flood(subject, Traffic(Mix(effort.of(3200, 8))), bypass)
        results.details.append(("Full load", f"{rate:,.0f} spans a second"))
        if "memory" in rows:
            peak = mebibytes(pid, "VmHWM")
            results.target(
                f"Memory, full load, {stores}", "250 MiB", f"{peak:.0f} MiB", peak <= 250
            )
        if calm:
            _judge_latency(calm, busy, results)


def idle_share(subject, files, mounts, effort):
    """Over one whole interval between rescans, with a scrape every 15 s."""
    daemon = subject.daemon
    daemon.wait(lambda: daemon.value("memory_content_checks_total") >= files, seconds=600)
    before, began = cpu_seconds(subject.pid), time.monotonic()
    while (left := began + effort.of(rescan_seconds(files, mounts)) - time.monotonic()) > 0:
        daemon.scrape()
        time.sleep(min(left, SCRAPE_SECONDS))
    return (cpu_seconds(subject.pid) - before) / (time.monotonic() - began)


def _bypass(daemon, victims, count):
    """The milliseconds from just before each write to the timestamp of its finding's log line."""
    dice, written = random.Random(0), {}
    for store, path in itertools.islice(victims, count):
        time.sleep(dice.expovariate(WRITES_PER_SECOND))
        written[store, path] = time.time()
        append(daemon.root / store / path[1:])

    def logged():
        lines = {(f["store"], f["path"]): f for f in daemon.findings("bypass_write")}
        return lines.keys() >= written.keys() and lines

    lines = daemon.wait(logged, "a finding for each write")
    return [
        (datetime.fromisoformat(lines[key]["timestamp"]).timestamp() - at) * 1000
        for key, at in written.items()
    ]


def _in_a_flood(subject, traffic, action):
    """What the action returns, and the spans a second that were taken meanwhile."""
    subject.sink.keeps, over = False, threading.Event()

    def flood():
        began, totals = time.monotonic(), traffic.totals.copy()
        streams = traffic.lap()
        with ThreadPoolExecutor(1) as sender:
            while True:
                sending = sender.submit(load.send, subject.address, streams)
                streams = traffic.lap()
                sending.result()
                if over.is_set():
                    return totals, time.monotonic() - began
                totals += traffic.totals

    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood)
        try:
            result = action()
        finally:
            over.set()
        totals, seconds = flooding.result()
    subject.finish(totals)
    return result, totals["spans_received_total"] / seconds


def _judge_latency(calm, busy, results):
    idle, loaded = percentile(calm, 0.99), percentile(busy, 0.99)
    results.target(
        "Write to finding at full load, p99",
        "10x the idle figure, or 250 ms",
        f"{loaded:.0f} ms; idle {idle:.0f} ms",
        loaded <= max(10 * idle, 250),
    )
    for when, delays in (("idle", calm), ("full load", busy)):
        figures = f"median {median(delays):.0f} ms, longest {max(delays):.0f} ms"
        results.details.append((f"Write to finding, {when}, {len(delays)} writes", figures))
