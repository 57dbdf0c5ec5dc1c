"""Senders that behave as an SDK should: they send a request again until it is acknowledged."""

import contextlib
import random
import threading
from collections import Counter

import grpc
import pytest
import urllib3

from harness.spans import ids_of, request, run
from sidewatch.journal.spans import SpanReader
from sidewatch.otlp.messages import GRPC_SERVICE, Request, spans_of

WATCHED = {"read_only": ["policy"]}


def short_and_long(name, short, long):
    """Run a test at one size in `make test`, and at another in `make faults`."""
    return pytest.mark.parametrize(name, [short, pytest.param(long, marks=pytest.mark.long)])


class Load:
    """One sender on gRPC and one on HTTP, with runs cut into requests at seeded places."""

    def __init__(self, daemon, seed, runs_at_once=4, pause=0.005):
        self.tasks, self.acknowledged, self.errors = [], set(), []
        self.requests = 0
        self._daemon, self._runs_at_once, self._pause = daemon, runs_at_once, pause
        self._finishing, self._aborted = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=self._work, args=(send, f"{seed}-{number}"), daemon=True)
            for number, send in enumerate((self._grpc, self._http))
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._finishing.set()
        self._aborted.set()

    def wait_for_more(self, requests=1):
        goal = self.requests + requests
        self._daemon.wait(lambda: self.requests >= goal, "more acknowledgements")

    def finish(self):
        """Send the rest of the runs that were begun."""
        self._finishing.set()
        self._daemon.wait(lambda: not any(t.is_alive() for t in self._threads), "the senders")
        assert self.errors == []

    def _work(self, send, seed):
        chance = random.Random(seed)
        while not self._finishing.is_set():
            tasks = [f"{seed}-{len(self.tasks)}-{n}" for n in range(self._runs_at_once)]
            self.tasks += tasks
            spans = [each for task in tasks for each in run(task, cycles=chance.randint(1, 5))]
            cut = chance.randrange(1, len(spans))
            for part in (spans[:cut], spans[cut:]):
                while not send(request(part).SerializeToString()):
                    if self._aborted.wait(0.05):
                        return
                self.acknowledged.update(ids_of(part))
                self.requests += 1
                self._finishing.wait(self._pause)

    def _grpc(self, data):
        options = [("grpc.use_local_subchannel_pool", 1)]  # Or it would share others' back-off.
        with grpc.insecure_channel(self._daemon.grpc, options) as channel:
            try:
                return channel.unary_unary(f"/{GRPC_SERVICE}/Export")(data, timeout=30) == b""
            except grpc.RpcError as error:
                if error.code().name not in ("UNAVAILABLE", "CANCELLED", "DEADLINE_EXCEEDED"):
                    self.errors.append(f"{error.code()}: {error.details()}")
        return False

    def _http(self, data):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            status = self._daemon.post(data).status
            if status not in (200, 503):
                self.errors.append(status)
            return status == 200
        return False


def check_nothing_lost(daemon, load, backend=None):
    """Each acknowledged span is in the journal once and at the back end, and each run is one."""
    with contextlib.closing(SpanReader.open(daemon.state_dir).db) as db:
        daemon.wait(lambda: not db.execute("SELECT 1 FROM open_traces").fetchall(), "the runs", 120)
        batches = db.execute("SELECT payload FROM batches")
        kept = Counter(s.span_id for [data] in batches for s in spans_of(Request.FromString(data)))
        assert kept == Counter(load.acknowledged)
        runs = sorted(db.execute("SELECT task_id, status FROM runs"))
        assert runs == [(task, "success") for task in sorted(load.tasks)]
        assert db.execute("SELECT rule FROM findings").fetchall() == []
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    if backend:
        daemon.wait(lambda: daemon.value("forward_backlog_batches") == 0, "the backlog", 120)
        daemon.wait(lambda: backend.span_ids() == load.acknowledged, "the back end")
    repeats = len(backend.spans()) - len(kept) if backend else 0
    print(f"{len(kept):,} spans and {len(runs):,} runs, none lost; {repeats:,} forwarded twice")


def mount_store(daemon):
    """A store as a worker leaves it. The daemon's settings must name it as read_only."""
    store = daemon.root / "policy"
    store.mkdir()
    (store / ".anthropic-memory-store").write_text("version 1\nmemstore_1")
    (store / "refunds.md").write_text("30 days\n")
    daemon.wait_value("memory_files", 1, store="policy")
    return store


def check_bypass_is_found(daemon, store, name):
    (store / name).symlink_to("refunds.md")
    daemon.wait(lambda: f"/{name}" in [f["path"] for f in daemon.findings("bypass_write")], name)
