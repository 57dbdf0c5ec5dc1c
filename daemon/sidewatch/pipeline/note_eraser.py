"""Take ended sessions' notes out of the stored spans, where an agent's shell can read them.

A tool's arguments and results quote notes, and so do prompts and exception texts. A span loses
all of those, and keeps its place in its run. The call that a finding names stays whole, and so does
the excerpt of an error that a hook sent.
"""

import time
from collections import deque

from sidewatch.journal import privacy
from sidewatch.journal.memory import MemoryReader
from sidewatch.journal.spans import SpanJournal
from sidewatch.otlp.extracts import strip_content
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.otlp.reader import Reader
from sidewatch.stores.mounts import MountRecord
from sidewatch.traces import hook_spans
from sidewatch.traces.convention import Convention

CURSOR = "notes erased"
SLICE_SECONDS = 0.05
MARGIN_SECONDS = 60.0
"""How long after a mount has ended a span may begin, and still be its session's."""
_PADDING_TAG, _LENGTH_BYTES = b"\x7a", 5
"""Field 15 of a request, as bytes. OTLP does not use it, so every reader skips it."""


class NoteEraser:
    """Follows the batches of spans.db on the intake thread, behind all who forward them."""

    def __init__(self, spans: SpanJournal, memory: MemoryReader, convention: Convention) -> None:
        self._spans, self._memory = spans, memory
        # With no cursor the batches are an earlier release's, and an upgrade drops nothing.
        self._taken = min(int(spans.cursors().get(CURSOR, spans.last_batch)), spans.last_batch)
        self._due: deque[int] = deque()
        self._waiting: list[int] = []
        """Batches to look at again when a mount ends."""
        self._live: dict[str, MountRecord] = {}
        self._version, self._findings_read = -1, 0
        self._named: set[str | None] = set()
        """The ids of the changes and tool calls that findings name."""
        self._log_has_notes = True  # A crash may have come between an erasure and its checkpoint.
        self.configure(convention)

    def configure(self, convention: Convention) -> None:
        self._reader = Reader(convention)

    def position(self) -> int:
        """The batch up to which nothing is left to erase."""
        return min([self._taken + 1, *self._due, *self._waiting]) - 1

    def advance(self, delivered: int, keep_notes: bool) -> bool:
        """Erase for a short while, in the batches up to `delivered`. True if more are due."""
        if keep_notes or not self._memory.shell_can_read():
            self._taken, self._due, self._waiting = self._spans.last_batch, deque(), []
            return False
        self._follow_memory()
        self._due.extend(range(self._taken + 1, delivered + 1))
        self._taken = max(self._taken, delivered)
        deadline, done = time.monotonic() + SLICE_SECONDS, 0
        if self._due:
            with self._spans.transaction():
                while done < len(self._due) and time.monotonic() < deadline:
                    self._erase(self._due[done])
                    done += 1
            for _ in range(done):  # Batches stay due until the commit has succeeded.
                self._due.popleft()
        if self._log_has_notes:
            self._log_has_notes = not privacy.empty_log(self._spans.db)
        return bool(self._due)

    def _follow_memory(self) -> None:
        if (version := self._memory.version()) == self._version:
            return
        live = self._memory.live_mounts()
        if self._live.keys() - live.keys():
            self._due.extend(self._waiting)
            self._waiting = []
        while findings := self._memory.findings_after(self._findings_read):
            self._findings_read = findings[-1][0]
            for _, finding in findings:
                self._named.update(filter(None, (finding.change_id, finding.tool_call_id)))
        self._live, self._version = live, version

    def _erase(self, batch_id: int) -> None:
        if (batch := self._spans.batch(batch_id)) is None:
            return
        received, payload = batch
        request = Request.FromString(payload)
        spans = list(spans_of(request))
        began = min([received, *(span.start_time_unix_nano / 1e9 for span in spans)])
        if not self._memory.has_ended_mount(began - MARGIN_SECONDS, received + MARGIN_SECONDS):
            if self._live:
                self._waiting.append(batch_id)
            return
        usable = self._reader.read(payload).usable
        sessions = {s.trace_id: session for s in usable if (session := s.text("session_id"))}
        traces = {span.trace_id for span in spans}
        # A span that names no session may be the ended mount's.
        live = {mount.session_id for mount in self._live.values()}
        running = {trace for trace, session in sessions.items() if session in live}
        if running:
            self._waiting.append(batch_id)
        named = {s.span_id.hex() for s in usable if s.text("call_id") in self._named}
        for trace_id in traces - running:
            for change_id, link in self._spans.links_of(trace_id):
                if change_id in self._named:
                    named.update(call.span_id for call in link.calls)
        request.DiscardUnknownFields()  # Among them the padding of an earlier pass.
        size = request.ByteSize()
        for span in spans:
            is_error_text = any(pair.key == hook_spans.ERROR for pair in span.attributes[:1])
            if not (span.trace_id in running or span.span_id.hex() in named or is_error_text):
                strip_content(span, self._reader.vocabulary)
        if request.ByteSize() != size:
            self._spans.overwrite(batch_id, _padded(request.SerializeToString(), len(payload)))
            self._log_has_notes = True


def _padded(payload: bytes, size: int) -> bytes:
    """The same request, filled up with zeroes to `size` bytes if there is room for a field."""
    zeroes = size - len(payload) - len(_PADDING_TAG) - _LENGTH_BYTES
    if zeroes < 0:
        return payload
    # A varint of a fixed width, since the shortest one would leave some sizes out of reach.
    length = [zeroes >> 7 * place & 0x7F | 0x80 for place in range(_LENGTH_BYTES)]
    length[-1] &= 0x7F
    return payload + _PADDING_TAG + bytes(length) + bytes(zeroes)
