"""What the hook's check of a large read_only store costs the worker, with and without undo."""

import tempfile
import time
import tracemalloc
from statistics import median

from bench.results import spread
from worker.hooked import Worker, let_times_settle

FILES, FILE_BYTES = 10_000, 2000


def measure(effort, results):
    files = effort.of(FILES)
    memories = {f"/{n % 100}/{n}.md": f"{n:{FILE_BYTES}}" for n in range(files)}
    for title, guards in ("undo", {"undo": True}), ("no guard", {}):
        with tempfile.TemporaryDirectory() as root:
            worker = Worker(f"{root}/no-daemon", f"{root}/memory", workdir=root, **guards)
            tracemalloc.start()
            worker.start(memories)
            grown = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            let_times_settle()
            worker.list()
            untouched = [_milliseconds(worker.tool) for _ in range(20 * effort.rounds)]
            touched = []
            for number in range(effort.rounds):
                (worker.folder / "0" / "0.md").write_text(f"planted {number}")
                touched.append(_milliseconds(worker.tool))
            worker.stop()
        about = f"{files:,} read_only files, {title}"
        result = spread(untouched, ".1f", " ms")
        results.target(f"{about}: CPU per tool call", "under 20 ms", result, median(untouched) < 20)
        results.details += [
            (f"{about}: a call that changed one", spread(touched, ".0f", " ms")),
            (f"{about}: the hook's memory", f"{grown / 2**20:.1f} MiB"),
        ]


def _milliseconds(work):
    began = time.process_time()
    work()
    return (time.process_time() - began) * 1000
