"""A full disk, a bad back end, a clock that jumps, and a flood."""

import contextlib
import io
import operator
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from faults.load import (
    WATCHED,
    Load,
    check_bypass_is_found,
    check_nothing_lost,
    mount_store,
    short_and_long,
)
from harness import needs
from harness.backend import Backend
from harness.spans import ids_of, request, run, span
from harness.workers import worker
from worker_rig import Store


@short_and_long("times", 1, 5)
@pytest.mark.slow
def test_a_full_disk_refuses_for_now_and_recovers_while_stores_stay_watched(
    start, backend, tmp_path, times
):
    needs.mount_namespaces()
    disk = tmp_path / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=48m tmpfs "$0" && exec "$@"'
    daemon = start(
        prefix=["unshare", "-m", "sh", "-c", script, str(disk)],
        state_dir=str(disk / "state"),
        memory=WATCHED,
        forward=[backend.start().settings()],
    )
    filler = Path(f"/proc/{daemon.process.pid}/root{disk}/filler")
    store, sent = mount_store(daemon), []

    for number in range(times):
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            for _ in range(49):
                file.write(bytes(2**20))
        while True:  # The journal's files may have some room of their own.
            spans = run(root={"note": "x" * 500_000})
            sent += spans
            answer = daemon.post(request(spans).SerializeToString())
            if answer.status != 200:
                break
        assert (answer.status, answer.headers["retry-after"]) == (503, "1")
        with pytest.raises(grpc.RpcError, match=r"(?s)UNAVAILABLE.*disk is full"):
            daemon.export(request(spans))
        check_bypass_is_found(daemon, store, f"link-{number}")
        assert daemon.get("/healthz").status == 200

        filler.unlink()
        daemon.wait(lambda: daemon.get("/readyz").status == 200)
        daemon.export(request(spans))

    daemon.wait_value("runs_total", len(sent) / 10, status="success")
    daemon.wait_value("journal_writable", 2)
    daemon.wait(lambda: ids_of(sent) <= backend.span_ids())
    daemon.wait(lambda: sum("bypass_write" in each.name for each in backend.spans()) == times)
    assert daemon.value("spans_received_total") == len(sent)
    assert daemon.value("memory_bypass_writes_total") == times
    assert daemon.events("journal_failed")


@short_and_long("rounds", 1, 10)
def test_back_ends_that_hang_flap_and_refuse_get_every_span_in_the_end(start, stack, rounds):
    backends = [stack.enter_context(Backend(p)).start() for p in ("grpc", "http/protobuf")]
    daemon = start(forward=[each.settings(timeout_seconds=1) for each in backends])
    chance = random.Random(rounds)

    def hang(call):
        time.sleep(1.5)
        if hasattr(call, "wfile"):
            call.wfile = io.BytesIO()  # Its client has gone.

    def refuse(call):
        return call.abort(grpc.StatusCode.UNAVAILABLE, "") if hasattr(call, "abort") else (503, {})

    def count(name):
        return [sample.value for sample in daemon.samples(name)]

    def wait_for_each(name):
        before = count(name)
        daemon.wait(lambda: all(map(operator.gt, count(name), before)), name)

    with Load(daemon, seed=rounds, pause=0.1) as load:
        for fault in chance.sample([hang, refuse, None] * rounds, 3 * rounds):
            for backend in backends:
                backend.answer = fault
                if fault is None:
                    backend.stop()
            wait_for_each("forward_retries_total")
            load.wait_for_more()
            for backend in backends:
                backend.answer = None
                if fault is None:
                    backend.start()
            wait_for_each("forward_spans_total")
        load.finish()

    for backend in backends:
        check_nothing_lost(daemon, load, backend)
    assert daemon.value("forward_dropped_spans_total") == 0


SHIFTED_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + os.stat(os.environ["CLOCK_FILE"]).st_mtime
from sidewatch.pipeline import intake
intake.AGING_SECONDS = 0
from sidewatch.cli import main
main()
"""


@short_and_long("jumps", 2, 20)
@pytest.mark.slow
def test_a_clock_that_jumps_abandons_no_run_and_ages_nothing(start, backend, tmp_path, jumps):
    clock, year = tmp_path / "clock", 365 * 86_400
    clock.touch()
    os.utime(clock, (0, 0))
    daemon = start(
        program=(sys.executable, "-c", SHIFTED_CLOCK),
        env={"CLOCK_FILE": str(clock)},
        forward=[backend.start().settings()],
    )
    chance, waiting = random.Random(jumps), run("waiting")
    daemon.export(request(waiting[:5]))

    with Load(daemon, seed=jumps, pause=0.05) as load:
        for number in range(jumps):
            shift = chance.uniform(year / 2, year) * (-1) ** number
            os.utime(clock, (0, shift))
            load.wait_for_more(4)
            for _ in range(2):  # Each new figure shows another round of upkeep.
                size = daemon.value("journal_bytes", database="spans")
                daemon.wait(
                    lambda size=size: daemon.value("journal_bytes", database="spans") != size
                )
        os.utime(clock, (0, 0))
        size = daemon.value("journal_bytes", database="spans")
        daemon.wait(lambda: daemon.value("journal_bytes", database="spans") != size)
        load.finish()
    daemon.export(request(waiting[5:]))
    load.tasks.append("waiting")
    load.acknowledged.update(ids_of(waiting))

    check_nothing_lost(daemon, load, backend)
    assert daemon.value("runs_total", status="abandoned") == 0


@short_and_long("bypasses", 2, 50)
def test_a_flood_of_broken_spans_hides_no_bypass(start, bypasses):
    daemon = start(memory=WATCHED, conventions={"mode": "report"})
    store, done = mount_store(daemon), threading.Event()

    def flood():
        while not done.is_set():
            daemon.post(request([span("agent.run") for _ in range(200)]).SerializeToString())

    with ThreadPoolExecutor(2) as pool:
        floods = [pool.submit(flood) for _ in range(2)]
        try:
            daemon.wait(lambda: daemon.value("convention_violations_total") >= 2000)
            for number in range(bypasses):
                check_bypass_is_found(daemon, store, f"link-{number}")
            assert not any(each.done() for each in floods)
        finally:
            done.set()

    spans = daemon.value("spans_received_total")
    daemon.wait_value("memory_bypass_writes_total", bypasses)
    assert daemon.value("convention_violations_total") == 5 * spans
    assert len(daemon.findings("attribute_missing")) < 5 * spans
    print(f"{bypasses} of {bypasses} bypasses among {5 * spans:,.0f} violations")


@pytest.mark.long
def test_a_worker_that_is_gone_is_reported_from_a_container_that_cannot_see_its_pid(start):
    needs.mount_namespaces()
    daemon = start(prefix=["unshare", "--pid", "--kill-child", "--mount-proc"])
    with worker(daemon) as rig, rig.session([Store("notes")]):
        daemon.wait_value("memory_store_info", 1, evidence="manifest")
        rig.process.kill()
        rig.process.wait()

    [stuck] = daemon.wait(lambda: daemon.findings("mount_stuck"), "the finding", 90)
    assert stuck["reason"] == "worker_gone"
    daemon.wait_value("memory_stuck_mounts", 1, store="notes")
