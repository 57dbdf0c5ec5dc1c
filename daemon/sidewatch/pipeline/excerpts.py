"""Keep a masked piece of the arguments and the error of a call that failed or that a finding names.

A hook sends the arguments of every call, since a finding may come later. They stay in memory.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sidewatch.config.settings import Settings
from sidewatch.findings.records import Finding
from sidewatch.journal import privacy
from sidewatch.journal.memory import MemoryReader
from sidewatch.stores import sessions
from sidewatch.stores.sessions import SessionReport
from sidewatch.traces import hook_spans
from sidewatch.traces.hook_spans import NewSpan

MAX_CALLS = 2000
"""How many of the latest calls, of all sessions, a finding can still get the arguments of."""
AFTER_END_SECONDS = 120.0
"""How long they are kept after their work item, whose teardown may still give findings."""
HEAD_CHARACTERS, TAIL_CHARACTERS = 400, 600
"""What is kept of a long text. A command's error is usually at the end of its output."""


class _Arguments(NamedTuple):
    report: SessionReport
    call: sessions.ToolCall


class Excerpts:
    """Decides which pieces are stored, and makes their spans."""

    def __init__(self, settings: Settings, memory: MemoryReader) -> None:
        self._memory = memory
        self._recent: OrderedDict[str, _Arguments] = OrderedDict()
        self._ended: deque[tuple[float, str]] = deque(maxlen=MAX_CALLS)
        """When each of the latest work items stopped, with its trace id."""
        self._named: OrderedDict[str, None] = OrderedDict()
        """The ids of the calls that findings name. A call's report may still be on its way."""
        self._due: list[_Arguments] = []
        self._stored: OrderedDict[str, None] = OrderedDict()
        self._unsaved: set[str] = set()
        """The ids of the spans that were made since `begin`. A call may be due more than once."""
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings, self._scanner = settings, settings.content.scanner()
        if not settings.runs.excerpts:
            self._recent.clear()
            self._due.clear()

    @property
    def has_work(self) -> bool:
        return bool(self._due)

    def read(
        self, report: SessionReport, entries: Iterable[sessions.Entry], worker_uid: int | None
    ) -> list[NewSpan]:
        """Take in a report's new entries, and return the spans of the pieces to store now."""
        if not self._settings.runs.excerpts:
            return []
        spans = []
        for entry in entries:
            match entry:
                case sessions.ToolCall() if entry.text and self._may_keep_arguments(worker_uid):
                    self._recent[entry.id] = arguments = _Arguments(report.without_entries(), entry)
                    if entry.id in self._named:
                        spans.append(self._arguments_span(arguments))
                case sessions.ToolResult(error=str()) | sessions.Refusal():
                    if entry.id in self._recent:
                        spans.append(self._arguments_span(self._recent[entry.id]))
                    if text := self._piece(entry.text):
                        where = report.trace_id, entry.id, hook_spans.ERROR
                        spans.append(hook_spans.excerpt(*where, text, entry.time))
        while len(self._recent) > MAX_CALLS:
            self._recent.popitem(last=False)
        if report.stopped:
            self._note_end(report.trace_id, time.monotonic())
        return [span for span in spans if self._is_new(span)]

    def note(self, findings: Iterable[Finding]) -> None:
        """Have the arguments stored of the calls that these findings name."""
        for finding in findings:
            if (call_id := finding.tool_call_id) and call_id not in self._named:
                self._named[call_id] = None
                if call_id in self._recent:
                    self._due.append(self._recent[call_id])
        while len(self._named) > MAX_CALLS:
            self._named.popitem(last=False)

    def begin(self) -> list[tuple[str | None, NewSpan]]:
        """Start a commit. Return the spans that findings have asked for, each with its service."""
        self._unsaved.clear()
        spans = ((each.report.service, self._arguments_span(each)) for each in self._due)
        return [(service, span) for service, span in spans if self._is_new(span)]

    def saved(self) -> None:
        """End a commit that has succeeded."""
        self._due.clear()
        self._stored.update(dict.fromkeys(self._unsaved))
        while len(self._stored) > 2 * MAX_CALLS:
            self._stored.popitem(last=False)

    def _note_end(self, trace_id: str, now: float) -> None:
        """Note that a work item has stopped, and drop the arguments of those long over."""
        self._ended.append((now, trace_id))
        over = set()
        while self._ended and self._ended[0][0] < now - AFTER_END_SECONDS:
            over.add(self._ended.popleft()[1])
        for call_id, each in list(self._recent.items()) if over else ():
            if each.report.trace_id in over:
                del self._recent[call_id]

    def _is_new(self, span: NewSpan) -> bool:
        is_new = span.span_id not in self._stored and span.span_id not in self._unsaved
        self._unsaved.add(span.span_id)
        return is_new

    def _may_keep_arguments(self, worker_uid: int | None) -> bool:
        """Whether arguments may be stored. They quote notes, which no later shell may find."""
        if self._settings.journal.keep_notes:
            return True
        uids = [] if worker_uid is None else [worker_uid]
        is_open = privacy.shell_can_read(Path(self._settings.state_dir), uids)
        return not (is_open or self._memory.shell_can_read())

    def _arguments_span(self, arguments: _Arguments) -> NewSpan:
        report, call = arguments
        where = report.trace_id, call.id, hook_spans.ARGUMENTS
        return hook_spans.excerpt(*where, self._piece(call.text), call.time)

    def _piece(self, text: str) -> str:
        """Mask a text, and only then cut it: half of a secret would not be recognised."""
        text = self._scanner.mask(text).strip()
        if len(text) <= HEAD_CHARACTERS + TAIL_CHARACTERS:
            return text
        return f"{text[:HEAD_CHARACTERS]} […] {text[-TAIL_CHARACTERS:]}"
