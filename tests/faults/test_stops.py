"""Kills and stops under load."""

import contextlib
import random
import socket
import threading
import time

import grpc

from faults.load import Load, check_nothing_lost, short_and_long
from harness.spans import ids_of, request, span


def at_a_random_moment(load, chance):
    load.wait_for_more()
    time.sleep(chance.uniform(0, 0.6))


@short_and_long("kills", 3, 200)
def test_kill_9_loses_no_acknowledged_span_and_counts_no_run_twice(start, backend, kills):
    daemon, chance = start(forward=[backend.start().settings()]), random.Random(kills)
    counted = 0
    with Load(daemon, seed=kills) as load:
        for _ in range(kills):
            load.wait_for_more()
            counted += daemon.value("runs_total")
            at_a_random_moment(load, chance)
            daemon.kill()
            daemon.start()
        load.finish()

    check_nothing_lost(daemon, load, backend)
    assert counted + daemon.value("runs_total") <= len(load.tasks)


@short_and_long("stops", 1, 20)
def test_sigterm_under_load_is_a_clean_stop_that_loses_nothing(start, backend, stops):
    daemon, chance = start(forward=[backend.start().settings()]), random.Random(stops)
    with Load(daemon, seed=stops) as load:
        for _ in range(stops):
            at_a_random_moment(load, chance)
            assert daemon.stop() == 0
            daemon.start()
        load.finish()

    check_nothing_lost(daemon, load, backend)
    assert len(daemon.events("stopped")) == stops


def test_sigterm_in_the_middle_of_http_requests_logs_no_error(daemon, stack):
    post, answered = b"POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n", []

    def keep_asking(client):
        with contextlib.suppress(OSError):
            while True:
                client.sendall(post * 20)
                answered.append(client.recv(1 << 20))

    for _ in range(8):
        client = stack.enter_context(socket.create_connection(daemon.http.split(":")))
        threading.Thread(target=keep_asking, args=(client,), daemon=True).start()
    daemon.wait(lambda: len(answered) > 20)

    assert daemon.stop() == 0
    assert daemon.events("library_error") == []


def test_sigterm_does_not_wait_for_a_slow_back_end_and_its_spans_come_after_the_restart(
    start, backend, stack
):
    released = threading.Event()
    stack.callback(released.set)
    backend.answer = lambda call: released.wait() and call.abort(grpc.StatusCode.CANCELLED, "")
    daemon = start(forward=[backend.start().settings(timeout_seconds=600)])
    spans = [span("step") for _ in range(100)]
    daemon.export(request(spans))
    daemon.wait(lambda: backend.headers)

    assert daemon.stop() == 0
    backend.answer = None
    daemon.start().wait(lambda: backend.span_ids() == ids_of(spans))
