"""What a session's tool calls say of its stores: what was read, refused, and there to be copied."""

import base64
import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from sidewatch.content import passages
from sidewatch.worker.api_requests import Json
from sidewatch.worker.bounds import drop_oldest
from sidewatch.worker.connection import log
from sidewatch.worker.event_fields import call_id, result_text, seconds
from sidewatch.worker.messages import Message, in_parts, short, spelt
from sidewatch.worker.mounts import FollowedMount
from sidewatch.worker.refused_writes import RefusedWrites, not_from_notes
from sidewatch.worker.rules.results import Results, Source
from sidewatch.worker.served import encoded, sha256_of
from sidewatch.worker.session_log import FILE_TOOLS, SessionLog

MAX_CALLS = 4096
MAX_OUTPUT_BYTES = 1024 * 1024
"""The most bytes of results' hashes that are kept for a daemon that was away. The latest stay."""
MAX_HISTORY_CHARACTERS = 512 * 1024
"""The most text of earlier results that is hashed from one page of history, latest first."""
MAX_ARGUMENT = 16 * 1024

_SHOW_NO_CONTENT = ("write", "edit", "glob")
_FORGOTTEN = (
    "session %s has had more tool results than sidewatch remembers. A `copied_from` rule no longer"
    " knows the oldest"
)
_GREP_LINE = re.compile(r"^(/.*?):\d+:", re.MULTILINE)


class _ToolCall(NamedTuple):
    name: str = "unknown"
    is_built_in: bool = False
    argument: str = ""
    """The file of `read`, the path of `grep`, or the command of `bash`."""


class ToolCalls:
    """Follows the tool calls of one session, from each event to its result."""

    def __init__(
        self, session_id: str, workdir: str, session_log: SessionLog, results: Results
    ) -> None:
        self.results = results
        self.outputs: deque[Message] = deque()
        self.is_confined = False
        self._session_id, self._workdir, self._log = session_id, workdir, session_log
        self._calls: dict[str, _ToolCall] = {}
        self._told: list[Message] = []
        self._hashed: dict[str, None] = {}
        self._output_bytes = 0
        self._refused_writes = RefusedWrites(workdir)

    @property
    def running_ids(self) -> list[str]:
        return [call["tool_call_id"] for call in self._log.running]

    def running_news(self) -> list[Message]:
        """The message that tells which calls are running, if that has changed."""
        before, self._told = self._told, self._log.running
        return [] if before == self._told else self.known()[:1]

    def known(self) -> list[Message]:
        running = {"type": "running", "session_id": self._session_id, "calls": self._told}
        return [running, *self.outputs]

    def ran_shell(self, result: Json) -> bool:
        call = self._calls.get(call_id(result), _ToolCall())
        return call[:2] == ("bash", True) and bool(call.argument) and not result.get("is_error")

    def writing(self, mount: FollowedMount, path: str) -> Message:
        """The call that an upload is for, as fields of a message: its `write`, or the only one."""
        for key, call in self._calls.items():
            is_write = call.is_built_in and call.name in ("write", "edit")
            if is_write and _inside(mount, self._resolved(call.argument)) == path:
                return {"tool": call.name, "tool_call_id": key} | self._log.describe(key)
        running = self._log.running
        return running[0] if len(running) == 1 else {}

    def read_event(self, event: Json) -> list[Message]:
        """Take in an event: a tool call, or a result of a tool that the service runs itself."""
        kind = str(event.get("type"))
        if kind.endswith("tool_use"):
            given = event["input"] if isinstance(event.get("input"), dict) else {}
            argument = given.get("file_path") or given.get("path") or given.get("command") or ""
            name, is_built_in = short(event.get("name")), kind == "agent.tool_use"
            key = short(event.get("id"))
            self._calls[key] = _ToolCall(name, is_built_in, str(argument)[:MAX_ARGUMENT])
            drop_oldest(self._calls, MAX_CALLS)
        return self._output(event) if kind.endswith("tool_result") else []

    def read_history(self, events: list[Json]) -> list[Message]:
        results = [event for event in events if str(event.get("type")).endswith("tool_result")]
        for event in events:
            if str(event.get("type")).endswith("tool_use"):
                self.read_event(event)
        left = MAX_HISTORY_CHARACTERS
        for result in reversed(results):
            if left < 0:
                self._hashed[call_id(result)] = None
            left -= min(len(result_text(result)), passages.MAX_CHARACTERS)
        return [message for result in results for message in self._output(result)]

    def read_result(self, result: Json, mounts: Collection[FollowedMount]) -> list[Message]:
        """Take in a result that is about to be posted, and note what it read or was refused."""
        key, text = call_id(result), result_text(result)
        if key in self._hashed:  # The worker is trying the request again.
            return []
        call = self._calls.get(key, _ToolCall())
        about = {"tool": call.name, "tool_call_id": key, "time": time.time()}
        shown = self._files_shown(call, text, bool(result.get("is_error")))
        whole = sha256_of(encoded(text)) if call.name == "read" else None
        for mount in mounts:
            if shown is None:
                mount.note("unknown", "read", **about, unknown=True)
            files = [file for path in shown or () for file in _version_read(mount, path, whole)]
            for part in in_parts(about, "files", files):
                mount.note(tuple(part["files"]), "read", **part)
        if self.is_confined and call.is_built_in and call.name == "bash":
            refused = [
                (error, mount, path)
                for error, target in self._refused_writes.find(call.argument, text)
                for mount in mounts
                if mount.is_read_only and (path := _inside(mount, target)) is not None
            ]
            real = not_from_notes((error for error, *_ in refused), (m.disk for m in mounts))
            for error, mount, path in refused:
                if error in real:
                    named = self._log.describe(key) | about
                    mount.note(("blocked", key), "blocked", **named, path=spelt(path) or None)
        return self._output(result)

    def _files_shown(self, call: _ToolCall, text: str, failed: bool) -> list[str] | None:
        """Return the files whose content a call showed to the agent, or None if that is unknown."""
        if not call.is_built_in or call.name not in FILE_TOOLS:
            return None
        if failed or call.name in _SHOW_NO_CONTENT or (call.name, text) == ("grep", "no matches"):
            return []
        path = self._resolved(call.argument)
        if call.name == "grep" and not os.path.isfile(path):
            # It opens every file below the path, but the agent sees only those that match.
            return sorted(set(_GREP_LINE.findall(text))) or None
        # If it is not there, the worker's workdir is not the one that the hook was told.
        return [path] if os.path.isabs(call.argument) or os.path.exists(path) else None

    def _resolved(self, path: str) -> str:
        return os.path.realpath(os.path.join(self._workdir, path.replace("\0", "")))

    def _output(self, result: Json) -> list[Message]:
        key = call_id(result)
        call = self._calls.pop(key, _ToolCall())
        if not self.results.add(Source(call.name, key), result_text(result)):
            log.warning(_FORGOTTEN, self._session_id)
        if key in self._hashed:
            return []
        self._hashed[key] = None
        drop_oldest(self._hashed, MAX_CALLS)
        if call.is_built_in and call.name in _SHOW_NO_CONTENT:
            return []
        if not (hashes := passages.hashes_of(result_text(result))):
            return []
        output = {"type": "output", "session_id": self._session_id, "tool": call.name}
        output |= {"tool_call_id": key, "hashes": base64.b64encode(hashes).decode()}
        self.outputs.append(output | {"time": seconds(result.get("processed_at")) or time.time()})
        self._output_bytes += len(output["hashes"])
        while self._output_bytes > MAX_OUTPUT_BYTES or len(self.outputs) > MAX_CALLS:
            self._output_bytes -= len(self.outputs.popleft()["hashes"])
        return [self.outputs[-1]]


def _inside(mount: FollowedMount, path: str) -> str | None:
    """Return an absolute path as a path in the store, or None if it is outside."""
    for each in path, os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)):
        if f"{each}/".startswith(f"{mount.disk.path}/"):
            return each.removeprefix(mount.disk.path)
    return None


def _version_read(
    mount: FollowedMount, file: str, text_sha256: bytes | None
) -> list[tuple[str, str | None]]:
    """Return the path and hash of the memory that a tool read, or nothing if it is no memory.

    A pull may have replaced the file since, so the hash of the text that was read comes first.
    """
    if not (path := _inside(mount, file)):
        return []
    if text_sha256 and mount.served.manifest.allows(path, text_sha256):
        return [(spelt(path), text_sha256.hex())]
    with contextlib.suppress(OSError):
        if (found := mount.disk.read(path)).data is not None:
            return [(spelt(path), found.sha256.hex())]
    return [(spelt(path), None)]
