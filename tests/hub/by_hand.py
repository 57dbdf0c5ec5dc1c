"""A hub's inbox with no thread, and senders whose parcels are written by hand."""

import hashlib
import secrets
import time

import msgspec
import urllib3

from sidewatch.config.settings import Settings
from sidewatch.findings.records import Change, Finding, stable_id
from sidewatch.hub import parcel
from sidewatch.hub.inbox import Delivery, Inbox
from sidewatch.hub.parcel import OpenSession, Parcel, Sample
from sidewatch.journal.archive import Archive, Filter
from sidewatch.journal.memory import MemoryJournal, MemoryReader
from sidewatch.journal.spans import SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.otlp import decoding
from sidewatch.pipeline.recorder import Recorder
from sidewatch.runtime.reporter import Reporter
from sidewatch.stores.mounts import MountRecord
from sidewatch.traces import convention
from sidewatch.traces.runs import Run

TRACE, SESSION = "ab" * 16, "sesn_1"
OPEN = [OpenSession(SESSION, TRACE)]
ONE_CALL = [Sample("sidewatch_tool_calls_total", ("bash", "ok"), (1,))]
EXPORTING = [
    "sh",
    "-c",
    'OTEL_EXPORTER_OTLP_ENDPOINT=$OTEL_EXPORTER_OTLP_TRACES_ENDPOINT exec "$@"',
    "",
]
"""Put before the rig's worker, this has it send spans over gRPC to the address that wrap gives."""


class Hub:
    """A second one on the same folder is the first after a restart."""

    def __init__(self, folder):
        self.settings = settings = Settings(state_dir=str(folder), host="hub")
        self.metrics, self.reported = Catalog(200), []
        reporter = Reporter(self.metrics)
        reporter.listeners.append(self.reported.append)
        self.spans, self.memory = SpanJournal(folder), MemoryJournal(folder)
        self.spans.db.execute("PRAGMA synchronous = OFF")
        rules, reader = convention.load(settings.conventions), MemoryReader.open(folder)
        recorder = Recorder(settings, rules, self.spans, reader, self.metrics, reporter)
        parts = self.spans, recorder, _checked_spans, self.metrics, reporter
        self.inbox, self.archive = Inbox(settings, *parts), Archive(folder, own_host="hub")

    def take(self, key, data):
        answers = []
        self.inbox.add(Delivery(key, data, answers.append))
        self.inbox.work(time.monotonic())
        return answers[0]

    def listed(self, kind, **wanted):
        return list(getattr(self.archive, kind)(Filter(**wanted)))


def _checked_spans(payload):
    return decoding.decode(decoding.Body(payload), 2**24).payload


class Sandbox:
    def __init__(self, host="sandbox-1"):
        self.host, self.key, self.number = host, secrets.token_bytes(32), 0

    def pack(self, **fields):
        """The next parcel, encoded. Records are given as objects, or as JSON."""
        self.number += 1
        for kind in fields.keys() & {"findings", "changes", "mounts", "runs"}:
            fields[kind] = [r if type(r) is bytes else msgspec.json.encode(r) for r in fields[kind]]
        return msgspec.msgpack.encode(Parcel(host=self.host, number=self.number, **fields))

    def send(self, hub, **fields):
        return hub.take(self.key, self.pack(**fields))

    def headers(self, token=None):
        headers = {"content-type": parcel.MEDIA_TYPE, parcel.KEY_HEADER: self.key.hex()}
        return headers | ({"authorization": f"Bearer {token}"} if token else {})

    def post(self, daemon, body, token=None):
        url, headers = f"http://{daemon.http}{parcel.PATH}", self.headers(token)
        return urllib3.request("POST", url, body=body, headers=headers, retries=False)


def sha(data):
    return hashlib.sha256(data).hexdigest()


def mount(**fields):
    usual = {"id": stable_id("mount"), "root": "/mnt/memory", "store": "policy"}
    usual |= {"store_id": "memstore_1", "session_id": SESSION, "started": time.time(), "files": 1}
    return MountRecord(**usual | {"access": "read_only", "attached_as": "read_only"} | fields)


def _of_a_write():
    place = {"store": "policy", "store_id": "memstore_1", "path": "/f.md", "operation": "modify"}
    call = {"tool": "bash", "trace_id": TRACE, "span_id": "cd" * 8, "link": "tool_call"}
    return place | call | {"time": time.time(), "session_id": SESSION, "before_sha256": sha(b"a\n")}


def change(after=b"b\n", **fields):
    usual = {"id": stable_id("change"), "verdict": "bypass", "window": (1, 2), "sha256": sha(after)}
    return Change(**_of_a_write() | usual | fields)


def finding(after=b"b\n", **fields):
    usual = {"id": stable_id("change"), "change_id": stable_id("change"), "message": "A bypass."}
    usual |= {"rule": "bypass_write", "severity": "critical", "after_sha256": sha(after)}
    return Finding(**_of_a_write() | usual | fields)


def run(**fields):
    usual = {"trace_id": TRACE, "run_id": "ef" * 8, "dialect": "own", "session_id": SESSION}
    times = {"started": time.time() - 9, "ended": time.time(), "cycles": 1}
    return Run(**usual | times | {"status": "success"} | fields)


def bypass(after=b"b\n"):
    """The fields of a parcel with a whole session, in which a file was changed."""
    records = {"findings": [finding(after)], "changes": [change(after)], "runs": [run()]}
    copies = {sha(b"a\n"): b"a\n", sha(after): after}
    return records | {"mounts": [mount()], "copies": copies, "samples": ONE_CALL}
