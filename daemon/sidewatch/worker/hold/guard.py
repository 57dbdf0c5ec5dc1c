"""Apply the write rules to the uploads, deletes and files of one store.

The request is the gate: nothing reaches the server unchecked. The file gets the same text, or the
agent would go on reading what was refused. Files are also checked before each tool result, since
some workers upload only after the agent has had its result, and all of them delete late.
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sidewatch.disk.folder import File
from sidewatch.disk.layout import MARKER, is_plain
from sidewatch.worker.connection import log
from sidewatch.worker.hold import files, names
from sidewatch.worker.hold.reports import Reports
from sidewatch.worker.messages import quoted
from sidewatch.worker.mounts import FollowedMount
from sidewatch.worker.rules import lines
from sidewatch.worker.rules.decision import Context, Decision, Write, decide
from sidewatch.worker.rules.results import Results
from sidewatch.worker.rules.rule import WriteRule
from sidewatch.worker.served import sha256_of
from sidewatch.worker.tool_calls import ToolCalls

MAX_MEMORY_BYTES = 102_400
"""The largest memory that the server takes. Later writes need not keep a larger file's text."""
_NO_COPY = b"\0"
"""Stands in for a text of which no copy could be kept. It is never written or sent."""


class RequestDecision(NamedTuple):
    """What becomes of a request. With neither field it goes on as it is."""

    refusal: str | None = None
    text: bytes | None = None
    """The text to send in place of the request's content."""


def check_unmounted(rules: Sequence[WriteRule], path: str, text: bytes) -> RequestDecision:
    """Decide an upload to a store that no session has mounted for writing. Only masks apply."""
    masking = [rule for rule in rules if rule.masks]
    decision = decide(masking, Write(path, None, text), Context(Results(())))
    if decision.path != path:
        return _use_other_name(decision.path)
    return RequestDecision() if decision.text == text else RequestDecision(text=decision.text)


class Hold:
    """Applies the write rules to one `read_write` mount: to its requests and to its files."""

    def __init__(
        self, mount: FollowedMount, calls: ToolCalls, tell_agent: Callable[[str], None]
    ) -> None:
        self._mount, self._calls, self._tell_agent = mount, calls, tell_agent
        self._rules, self._disk, self._served = mount.rules, mount.disk, mount.served
        self._reports = Reports(mount, calls)
        names.mask_sdk_log()
        self._refuses = not all(rule.masks for rule in self._rules)
        self._put_back: set[str] = set()
        """The memories that lost their text since the last tool result, and have it again."""

    def check_upload(self, path: str, text: bytes) -> RequestDecision:
        """Decide a request that creates or updates a memory."""
        if self._served.is_unsent(path, sha256_of(text)):
            return RequestDecision()  # It has passed as a file, which may have grown since.
        # `write` and `edit` may upload first. Their file is checked before their result is posted.
        is_on_disk = self._holds(path, text)
        decision, said = self._check(path, text, is_on_disk)
        if decision.path != path:
            # A worker cannot be told that a memory has another name. It uploads the moved file.
            answer = _use_other_name(decision.path)
        elif decision.text == text:
            answer = RequestDecision()
        elif decision.text is None or decision.text in (_NO_COPY, self._on_server(path)):
            answer = RequestDecision(refusal="sidewatch: " + " ".join(said))
            said = said if is_on_disk else []  # The tool fails, with these words as its error.
        else:
            answer = RequestDecision(text=decision.text)
        self._tell(said)
        return answer

    def check_delete(self, path: str) -> RequestDecision:
        """Decide a request that deletes a memory."""
        decision, said = self._check(path, None, self._holds(path, None))
        self._tell(said)
        return (
            RequestDecision()
            if decision.text is None
            else RequestDecision("sidewatch: " + " ".join(said))
        )

    def check_rename(self, path: str, new_path: str, text: bytes | None) -> RequestDecision:
        """Decide a request that gives a memory another path. No worker sends one; a tool may."""
        if (answer := self.check_delete(path)).refusal:
            return answer
        return self.check_upload(new_path, (self._earlier(path) or b"") if text is None else text)

    def check_file(self, path: str, file: File) -> str | None:
        """Make a path that has changed hold what is allowed. If it did not, returns its path."""
        if path == MARKER or (file.kind == "file" and file.data is None):
            return None
        text = file.data if file.kind == "file" else None  # A worker takes all else for gone.
        decision, said = self._check(path, text, is_on_disk=True)
        self._tell(said)
        return None if (decision.path, decision.text) == (path, text) else decision.path

    def end_call(self) -> None:
        """Note that a tool call is over, so that a later copy of a memory is no part of a move."""
        self._put_back.clear()

    def _check(self, path: str, text: bytes | None, is_on_disk: bool) -> tuple[Decision, list[str]]:
        """Decide a write, carry that out on disk, and report it. Also gives the agent's lines."""
        earlier = self._earlier(path, text)
        write = Write(path, earlier, text, self._moved(path, earlier, text))
        context = Context(self._calls.results, self._calls.running_ids, self._saved)
        decision = decide(self._rules, write, context)
        try:
            if decision.path != path:
                name = files.free_name(self._disk, decision.path, self._served.on_server)
                decision = decision._replace(path=name)
            if is_plain(path):
                self._carry_out(write, decision, is_on_disk)
        except OSError as error:
            where = quoted(self._reports.masked_path(self._disk.path + path))
            log.warning(
                "sidewatch could not apply its write rules to %s: %s", where, error.strerror
            )
        if earlier is _NO_COPY:
            write = write._replace(earlier=b"")
        return decision, self._reports.report(write, decision)

    def _carry_out(self, write: Write, decision: Decision, is_on_disk: bool) -> None:
        path, allowed = decision.path, decision.text
        is_changed = (path, allowed) != (write.path, write.text)
        if allowed is _NO_COPY or not (is_on_disk or path != write.path):
            return
        if is_changed:
            if write.text is None:
                self._restore_emptied_store()
            files.put(self._disk, path, allowed)
            if path != write.path and is_on_disk:
                files.put(self._disk, write.path, None)
            if any(b.rule.keeps_text and not b.moved_from for b in decision.breaches):
                self._put_back.add(path)
            self._restore_source(write, decision)
        if allowed is not None and allowed != write.earlier and _can_be_saved(allowed):
            self._served.note_unsent(path, allowed)

    def _restore_source(self, write: Write, decision: Decision) -> None:
        """Put back a memory whose move was refused, or its delete would take the only copy."""
        if write.moved is None:
            return
        source, text = write.moved
        is_refused = any(not (b.rule.masks or b.rule.report_only) for b in decision.breaches)
        if is_refused and text not in (decision.text or b"") and self._holds(source, None):
            files.put(self._disk, source, text)
            self._put_back.add(source)

    def _restore_emptied_store(self) -> None:
        """Put every memory back if the folder has none left.

        A worker that finds every file gone downloads them again, and deletes none. With only one of
        them back, it would delete all the others.
        """
        if len(self._served.on_server) > 1 and files.has_no_memory(self._disk):
            for path in filter(is_plain, self._served.on_server):
                if (text := self._earlier(path)) is not _NO_COPY:
                    files.put(self._disk, path, text)

    def _earlier(self, path: str, text: bytes | None = None) -> bytes | None:
        """The last text that a path was allowed: the server's, or one still to be uploaded."""
        if (sha256 := self._served.latest(path)) is None:
            return None
        if (copy := self._served.content(sha256)) is not None:
            return copy
        version = self._served.on_server.get(path)
        start = text[: version.size] if text and version else b""  # An append has its own copy.
        return start if sha256_of(start) == sha256 else _NO_COPY

    def _on_server(self, path: str) -> bytes | None:
        version = self._served.on_server.get(path)
        return self._served.content(version.sha256) if version else None

    def _moved(
        self, path: str, earlier: bytes | None, text: bytes | None
    ) -> tuple[str, bytes] | None:
        """The memory that has lost the text with which this write now begins, and that text.

        A worker sends a rename as a create, and the delete half a minute later.
        """
        if not (self._refuses and text and len(text) <= 2 * MAX_MEMORY_BYTES) or text == earlier:
            return None
        sizes = _new_beginnings(earlier or b"", text)
        starts = [(source, text[: sizes[sha256]]) for source, sha256 in self._served.having(sizes)]
        for source, start in sorted(starts, key=lambda each: -len(each[1])):
            if source != path and is_plain(source) and self._has_lost(source, start):
                return source, start
        return None

    def _has_lost(self, path: str, text: bytes) -> bool:
        if path in self._put_back:
            return True
        try:
            now = self._disk.read(path).data
        except OSError:
            return False
        return now is None or not lines.only_adds(text, now)

    def _holds(self, path: str, text: bytes | None) -> bool:
        """Whether a path holds this text, or with None no file, in a folder that is in use."""
        try:
            is_in_use = is_plain(path) and os.path.lexists(self._disk.path + MARKER)
            return is_in_use and self._disk.read(path).data == text
        except OSError:
            return False

    def _saved(self) -> Iterator[tuple[str, bytes]]:
        for path, sha256 in self._served.ever:
            yield path, self._served.content(sha256) or b""

    def _tell(self, said: list[str]) -> None:
        for line in said:
            self._tell_agent(line)


def _new_beginnings(earlier: bytes, text: bytes) -> dict[bytes, int]:
    """The hash and size of the text up to the end of each line, from where it differs."""
    sizes: dict[bytes, int] = {}
    digest, size = hashlib.sha256(), 0
    for line in text.splitlines(keepends=True):
        digest.update(line)
        if sizes or not earlier.startswith(line, size):
            sizes[digest.digest()] = size + len(line)
        size += len(line)
    return sizes


def _use_other_name(path: str) -> RequestDecision:
    return RequestDecision(names.REFUSAL + quoted(path))


def _can_be_saved(text: bytes) -> bool:
    return len(text) <= MAX_MEMORY_BYTES and File("file", data=text).is_text
