"""Read a session's events from the bytes of its stream, as they pass.

The stream is in the format of server-sent events. The service names every frame `message`, so an
event is known by the `type` in its JSON. The parsers of the SDK and of httpx2 do not fit here: they
pull from a response, where the hook is handed chunks, and they end the stream at a bad frame.
"""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sidewatch.worker.api_requests import Json
from sidewatch.worker.connection import log

MAX_EVENT_BYTES = 16 * 1024 * 1024
"""The largest event that is read. A larger one is skipped."""
FRAMES_BEFORE_WARNING = 3
"""How many frames must be unreadable, with none understood, before a warning is logged.

The end of a turn alone has this many, so a worker that joins late still gets them.
"""

_KNOWN_TYPE = re.compile(r"(agent|session|span|system|user|workflow_run)\.|event_(start|delta)$")
_ABOUT_THE_STREAM = (b"ping", b"error")
"""Names of frames that hold no event of the session."""
_LINE_END = re.compile(rb"\r\n|\n|\r")


@dataclass
class FrameCounts:
    """How many frames held an event, and how many did not. Pings and comments count as neither."""

    understood: int = 0
    unreadable: int = 0


class EventStream:
    """The reader of one connection. A frame that it cannot read costs only that frame."""

    def __init__(self) -> None:
        self.counts = FrameCounts()
        self._line = bytearray()
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0
        self._is_first_line = True
        self._ended_in_return = False

    def feed(self, chunk: bytes) -> Iterator[Json]:
        """Yield the events that this chunk completes."""
        if not chunk:
            return
        start = self._ended_in_return and chunk.startswith(b"\n")
        self._ended_in_return = chunk.endswith(b"\r")
        *complete, partial = _LINE_END.split(chunk[start:])
        for piece in complete:
            self._add(piece)
            if line := self._take_line():
                self._read_field(line)
            elif event := self._end_frame():
                yield event
        self._add(partial)

    def _add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= MAX_EVENT_BYTES:
            self._line += piece
        elif not self._line:
            self._line += piece[:1]  # Enough to tell this line from the blank one that ends it.

    def _take_line(self) -> bytes:
        line, self._line = bytes(self._line), bytearray()
        if self._is_first_line:
            line, self._is_first_line = line.removeprefix(codecs.BOM_UTF8), False
        return line

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        if field == b"event":
            self._name = value.removeprefix(b" ")
        elif field == b"data" and self._size <= MAX_EVENT_BYTES:
            self._data.append(value.removeprefix(b" "))

    def _end_frame(self) -> Json | None:
        name, data, is_whole = self._name, b"\n".join(self._data), self._size <= MAX_EVENT_BYTES
        self._name, self._data, self._size = b"", [], 0
        if name in _ABOUT_THE_STREAM or (is_whole and not data):
            return None
        event = _parsed(data) if is_whole else {}
        match event:
            case {"type": "ping"}:
                return None
            case {"type": str(kind)} if _KNOWN_TYPE.match(kind):
                self.counts.understood += 1
                return event
        self.counts.unreadable += 1
        if self.counts == FrameCounts(understood=0, unreadable=FRAMES_BEFORE_WARNING):
            log.warning(
                "the sidewatch memory hook understood none of the first %d frames of a session's "
                "event stream, so it may miss tool calls, costs and how the session ends. Check "
                "whether a gateway rewrites the stream; if none does, upgrade sidewatch",
                FRAMES_BEFORE_WARNING,
            )
        return None


def _parsed(data: bytes) -> Json:
    """The JSON object in a frame's data, or an empty one if there is none."""
    try:
        value = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
