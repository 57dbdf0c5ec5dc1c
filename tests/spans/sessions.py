"""The stand-in's sessions as a hook's log takes them, with no worker and no socket."""

import contextlib
import json
import time
from pathlib import Path

import msgspec

from sidewatch.memory.hook import wire
from sidewatch.worker.event_fields import seconds
from sidewatch.worker.session_log import SessionLog
from worker_rig.api import StandInAPI
from worker_rig.threads import USAGE

ONLY_ON_THE_STREAM = ("span.", "session.usage", "session.error", "user.interrupt")
PAGE = 1000


class Session:
    """One session on the service, and the work item that a worker has of it, if any."""

    def __init__(self, agent=None):
        self.api = StandInAPI()
        self.api.server_close()
        self.id, self.work_id = self.api.open_session([], Path(), agent)
        self.thread = self.api.threads[self.id]
        self.events = self.api.events[self.id]
        self.pipeline = self.log = self._streamed = None
        self.is_heard = True
        """Whether the hook reaches the daemon."""
        self.worker_uid = 4242

    def emit(self, kind, **fields):
        self.api.emit(self.id, kind, **fields)
        self.read_stream()

    def next_turn(self):
        self.work_id = self.api.queue_work(self.id)

    def claim(self, pipeline):
        queued = seconds(self.api.work[self.work_id]["created_at"])
        self.pipeline, self.log = pipeline, SessionLog(self.id)
        self.log.claim(self.work_id, time.time(), queued)
        self.log.read_session(self.api.sessions[self.id])
        self.connect()

    @contextlib.contextmanager
    def work_item(self, pipeline):
        self.claim(pipeline)
        yield self
        self.connect()  # A worker reads the session once more before it leaves.
        self.log.stop(None)
        self.tell()

    def connect(self, meanwhile=lambda: None, as_proxy=False):
        """Open the stream and read the history. What happens `meanwhile` is in both."""
        self._streamed = len(self.events)
        self.log.stream_opened()
        meanwhile()
        if as_proxy:
            self.read_stream()
        self.log.read_session(self.api.sessions[self.id])
        history = [e for e in self.events if not e["type"].startswith(ONLY_ON_THE_STREAM)]
        for start in range(0, len(history), PAGE):
            self.log.read_history(history[start : start + PAGE], start + PAGE >= len(history))
        self.read_stream()

    def disconnect(self):
        self._streamed = None

    def read_stream(self):
        if self._streamed is not None:
            news, self._streamed = self.events[self._streamed :], len(self.events)
            for event in news:
                self.log.read_event(event)
                self.tell()
        self.tell()

    def ask(self, *calls, usage=USAGE):
        ids = self.thread.ask(calls, usage)
        self.read_stream()
        return ids

    def answer(self, call_id, text="done", is_error=False):
        content = [{"type": "text", "text": text}]
        result = {"tool_use_id": call_id, "content": content, "is_error": is_error}
        self.log.tool_ended(result)
        self.log.result_sent(result)
        self.api.emit(self.api.thread_of_call.get(call_id, self.id), "user.tool_result", **result)
        self.log.result_taken(result)
        self.read_stream()

    def cycle(self, *calls, text="done", is_error=False):
        """One model request, whose calls for the worker all get this result."""
        ids = self.ask(*calls)
        for call, call_id in zip(calls, ids, strict=True):
            if call.result is None and not call.denied:
                self.answer(call_id, text, is_error)
        self.thread.next_request()
        self.read_stream()
        return ids

    def end_turn(self, stop_reason="end_turn"):
        self.thread.end_turn(stop_reason)
        self.read_stream()

    def tell(self, messages=None):
        for message in self.log.news() if messages is None else messages:
            if self.is_heard:
                line = json.dumps(message).encode()
                assert len(line) < wire.MAX_LINE_BYTES
                report = msgspec.json.decode(line, type=wire.Session).report
                self.pipeline.recorder.hook_reports.add(report, self.worker_uid)

    def replay(self):
        self.is_heard = True
        self.tell(self.log.replay())
