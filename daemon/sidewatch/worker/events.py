"""Read a session's events from the bytes of its stream, as they pass."""

import json
import re
from collections.abc import Iterator

from sidewatch.worker.calls import Json

MAX_EVENT_BYTES = 16 * 1024 * 1024
"""A larger event is skipped."""

_WANTED = re.compile(rb"session\.|span\.outcome_evaluation_end|.*tool_(use|result)")
_LINE_END = re.compile(rb"\r\n|\n|\r")


class EventStream:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._is_wanted = True
        self._ended_in_return = False

    def feed(self, chunk: bytes) -> Iterator[Json]:
        if not chunk:
            return
        start = self._ended_in_return and chunk.startswith(b"\n")
        self._ended_in_return = chunk.endswith(b"\r")
        *complete, partial = _LINE_END.split(chunk[start:])
        for piece in complete:
            self._add(piece)
            line, self._line = bytes(self._line), bytearray()
            name, _, value = line.partition(b":")
            if not line:
                yield from self._event()
            elif name == b"event":
                self._is_wanted = bool(_WANTED.match(value[:200].strip()))
            elif name == b"data" and self._is_wanted and self._size <= MAX_EVENT_BYTES:
                self._data.append(value)
        self._add(partial)

    def _add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= MAX_EVENT_BYTES:
            self._line += piece
        elif not self._line:
            self._line += piece[:1]  # Enough to tell this line from the blank one that ends it.

    def _event(self) -> Iterator[Json]:
        data, is_whole = b"\n".join(self._data), self._size <= MAX_EVENT_BYTES
        self._data, self._size, self._is_wanted = [], 0, True
        try:
            event = json.loads(data) if is_whole else None
        except (ValueError, RecursionError):
            return
        if isinstance(event, dict):
            yield event
