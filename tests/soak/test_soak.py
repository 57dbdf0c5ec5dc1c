"""Sessions of the real worker come and go for an hour, and nothing in the daemon grows."""

import itertools
import os
import statistics
import time
from pathlib import Path

import pytest

from harness import spans
from harness.workers import worker
from memory.rows import MEMORIES
from memory.scene import wait_until_gone
from worker_rig import Store

SECONDS = float(os.environ.get("SOAK_MINUTES", 60)) * 60
SECONDS_PER_SESSION = 4
ALLOWED_GROWTH = {"MiB": 2, "threads": 0, "descriptors": 0, "series": 0}


def one_session(daemon, rig, number):
    policy = Store(f"policy-{number % 5}", "read_only", MEMORIES)
    notes = Store(f"notes-{number % 3}", "read_write", {f"/{n}.md": f"{number}" for n in range(20)})
    with rig.session([policy, notes]) as session:
        session.tool("bash", command=f"cd {rig.root}; echo {number} >> {policy.name}/f.md")
        session.tool("bash", command=f"cd {notes.name}; echo x >> 0.md; seq 30000 > big.md")
        failures = (None, None, "timeout", None)
        runs = [spans.run(f"{number}-{n}", 5, failures[n % 4]) for n in range(20)]
        daemon.export(spans.request(itertools.chain(*runs)))
        daemon.wait_value("memory_unsyncable_files", 1)
    wait_until_gone(daemon, [policy.name, notes.name])


def measure(daemon):
    process = Path(f"/proc/{daemon.process.pid}")
    return {
        "MiB": daemon.value("process_resident_memory_bytes") / 2**20,
        "threads": len(os.listdir(process / "task")),
        "descriptors": len(os.listdir(process / "fd")),
        "series": sum(not line.startswith("#") for line in daemon.scrape().splitlines()),
    }


@pytest.mark.long
def test_memory_threads_descriptors_and_series_stay_flat(start, backend):
    daemon = start(
        forward=[backend.start().settings()], memory={"writer_identity": "auto"}, fresh=True
    )
    quarters, began = [[], [], [], []], time.monotonic()
    with worker(daemon) as rig:
        for sessions in itertools.count(1):
            one_session(daemon, rig, sessions)
            backend.payloads.clear()
            rig.api.requests.clear()
            time.sleep(max(0, began + sessions * SECONDS_PER_SESSION - time.monotonic()))
            if (quarter := int((time.monotonic() - began) / SECONDS * 4)) >= 4:
                break
            quarters[quarter].append(measure(daemon))

    medians = {
        key: [statistics.median(s[key] for s in q) for q in quarters] for key in ALLOWED_GROWTH
    }
    print(f"\n{sessions} sessions; the median of each quarter: {medians}")
    assert daemon.value("memory_bypass_writes_total") == sessions
    assert daemon.value("memory_lost_files_total") == sessions
    assert daemon.value("memory_unverified_writes_total") == 0
    # In the first quarter, bounded caches are still filling.
    assert [key for key, q in medians.items() if q[3] - q[1] > ALLOWED_GROWTH[key]] == []
