"""A session of the real Python worker with the hook, against the same session without."""

import contextlib
import time
from statistics import median

from bench.contenders import Sidewatch, cpu_seconds
from bench.footprint import memories
from bench.results import in_turn, ratios, spread
from harness.workers import worker
from worker_rig import Store

FILES, CALLS = 100, 5


def measure(effort, results):
    files, calls = effort.of(FILES), effort.of(CALLS)
    stores = [
        Store("policy", "read_only", memories(files, 0)),
        Store("notes", "read_write", memories(files, 1)),
    ]

    def session(rig):
        began, before = time.perf_counter(), cpu_seconds(rig.worker_pid)
        with rig.session(stores) as opened:
            for number in range(calls):
                note = opened.path("notes", f"/new-{number}.md")
                assert not opened.tool("bash", command=f"echo {time.time()} > {note}").is_error
        return time.perf_counter() - began, cpu_seconds(rig.worker_pid) - before

    with contextlib.ExitStack() as stack:
        daemons = [Sidewatch(stack).daemon for _ in range(2)]
        rigs = [stack.enter_context(worker(d, hook=d is daemons[0])) for d in daemons]
        for daemon, rig, evidence in zip(daemons, rigs, ("manifest", "shape"), strict=True):
            with rig.session(stores):
                daemon.wait_value("memory_store_info", 1, store="policy", evidence=evidence)
            session(rig)
        hooked, bare = in_turn(rigs, 3 * effort.rounds, session)
        assert not daemons[0].findings(), daemons[0].findings()
    (hooked_wall, hooked_cpu), (bare_wall, bare_cpu) = (
        zip(*r, strict=True) for r in (hooked, bare)
    )
    longer = [(ratio - 1) * 100 for ratio in ratios(hooked_wall, bare_wall)]
    dearer = [(ratio - 1) * 100 for ratio in ratios(hooked_cpu, bare_cpu)]
    title = "A session with the hook, against one without"
    results.target(title, "within 5%", spread(longer, "+.1f", "%"), median(longer) <= 5)
    results.details += [
        ("A session without the hook", spread(bare_wall, ".2f", " s")),
        ("The worker's CPU time with the hook", spread(dearer, "+.1f", "%")),
    ]
