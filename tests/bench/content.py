"""What the content checks catch, and what they cost in time and memory."""

import random
import subprocess
import sys
import time

from bench.results import spread
from content import fake_secrets
from harness.needs import REPOSITORY
from sidewatch.content import Scanner

# The daemon has loaded these libraries before it checks anything.
_GROWTH = """
import dataclasses, hashlib, os, pkgutil, sys, tomllib, re2
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
texts = sys.stdin.buffer.read().split(b"\\0")
before = resident()
from sidewatch.content import Scanner
for text in texts:
    Scanner().scan(text)
print((resident() - before) / 2**20)
"""


def measure(effort, results):
    scan, seed = Scanner().scan, random.random()
    secrets = fake_secrets.secrets(seed, effort.of(100, least=10))
    for name, kinds, least in (
        ("shape", fake_secrets.SHAPED, 0.99),
        ("context", fake_secrets.CONTEXTUAL, 0.85),
    ):
        found = [bool(scan(each.text.encode())) for each in secrets if each.kind in kinds]
        met = sum(found) >= least * len(found)
        results.target(f"Secrets caught by {name}", f"{least:.0%}", _share(found), met)
    flagged = [bool(scan(each.text.encode())) for each in fake_secrets.lookalikes(seed, 100)]
    met = sum(flagged) <= 0.01 * len(flagged)
    results.target("Look-alikes flagged", "at most 1%", _share(flagged), met)

    # The manual is prose about keys, tokens and passwords, so it is slower than most notes.
    prose = b"\n".join(page.read_bytes() for page in sorted((REPOSITORY / "docs").glob("*.md")))
    packed = "\n".join(each.text for each in secrets if each.kind != "private_key").encode()
    for name, text, size, most in (
        ("2 kB", prose, 2000, 0.5),
        ("100 kB", prose, 100_000, 10),
        ("100 kB of secrets", packed * (1 + 100_000 // len(packed)), 100_000, 100),
    ):
        starts = random.Random(0).choices(range(len(text) - size), k=effort.of(51, least=5))
        times = sorted(_milliseconds(scan, text[start : start + size]) for start in starts)
        met = times[len(times) // 2] < most
        results.target(
            f"Content checks, {name}", f"under {most} ms", spread(times, ".2f", " ms"), met
        )

    texts = b"\0".join([prose, *(each.text.encode() for each in secrets)])
    growth = float(subprocess.check_output([sys.executable, "-c", _GROWTH], input=texts))
    results.target("Content checks, memory", "under 10 MiB", f"{growth:.1f} MiB", growth < 10)


def _milliseconds(scan, text):
    start = time.process_time()
    scan(text)
    return (time.process_time() - start) * 1000


def _share(marks):
    return f"{sum(marks):,} of {len(marks):,}"
