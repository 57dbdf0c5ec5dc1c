"""Time the report over 100,000 runs: `PYTHONPATH=tests python -m report.measure`."""

import random
import statistics
import tempfile
import time
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

from harness import spans
from harness.daemon import sidewatch
from report.journals import Journal, finding, summary
from sidewatch.journal import tables

RUNS, WITH_SPANS, PER_BATCH, REPEATS = 100_000, 1000, 25, 5
CLASSES = {"timeout": "retry", "rate_limited": "retry", "tool_error": "bug", "refusal": "user"}


def fill(journal, failing):
    """Only the latest runs have spans: no others are read. Each failure has one violation."""
    dice = random.Random(0)
    older = []
    for _ in range(RUNS - WITH_SPANS):
        ago, name = dice.uniform(600, 80_000), dice.choice(list(CLASSES))
        if dice.random() < failing:
            cause = {"disposition": CLASSES[name], "failed_tool": f"tool_{dice.randrange(20)}"}
            cycle = int(dice.expovariate(0.2))
            older.append(summary("failure", ago, name, failed_cycle=cycle, **cause))
        else:
            older.append(summary("success", ago))
    older.sort(key=lambda run: run.ended)
    journal.add_runs(older)
    with journal.spans.transaction():
        for run in older:
            if run.status == "failure":
                fields = {"trace_id": run.trace_id, "time": run.ended, "attribute": "cycle.index"}
                tables.add_finding(journal.spans.db, finding("cycle_gap", **fields))
    for batch in range(WITH_SPANS // PER_BATCH):
        made = []
        for number in range(PER_BATCH):
            failure = dice.choice(list(CLASSES)) if dice.random() < failing else None
            made += spans.run(f"task-{batch}-{number}", 7, failure)
        journal.add_spans(made)


def measure(failing):
    with tempfile.TemporaryDirectory() as folder:
        journal, page = Journal(Path(folder)), Path(folder, "report.html")
        fill(journal, failing)
        walls, cpus = [], []
        for _ in range(REPEATS):
            wall, cpu = time.perf_counter(), sum(getrusage(RUSAGE_CHILDREN)[:2])
            sidewatch("report", "--config", journal.config, "-o", page, check=True)
            walls.append(time.perf_counter() - wall)
            cpus.append(sum(getrusage(RUSAGE_CHILDREN)[:2]) - cpu)
        assert f"{RUNS:,}" in page.read_text()
        print(
            f"{failing:.0%} failed: {statistics.median(walls):.1f} s,"
            f" {statistics.median(cpus):.1f} s of CPU, {page.stat().st_size / 1000:.0f} kB"
        )
        journal.close()


if __name__ == "__main__":
    measure(0.05)
    measure(0.95)
