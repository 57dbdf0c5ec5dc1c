"""What the hook knows of one mounted store, and the messages that tell the daemon of it."""

import os
import time
from collections.abc import Iterator
from typing import Any

from sidewatch.worker.connection import Message

MARKER = "/.anthropic-memory-store"
PATHS_PER_LINE = 100
"""A line may have 1 MiB, and a path of 1,024 bytes can take six times that as JSON."""
MAX_OPEN_LISTINGS = 8
CTIME_SLACK = 0.05

Memory = dict[str, Any]


class Mount:
    def __init__(self, number: int, folder: str, facts: Message) -> None:
        self.folder = folder
        self._number, self._facts = number, facts
        self._current: dict[str, str] = {}
        self._previous: dict[str, str] = {}
        """Versions that were replaced, and may still be on disk."""
        self._replacing: set[str] = set()
        self._writes: dict[str, Message] = {}
        self._paths_by_id: dict[str, str] = {}
        self._unlisted: dict[str | None, set[str]] = {}
        self._presence = _Presence(folder)

    def known(self) -> Iterator[Message]:
        yield self._message("attach", **self._facts)
        gone = [(path, None) for path in self._previous if path not in self._current]
        yield from self._chunks("fetched", "files", [*self._previous.items()])
        yield from self._chunks("fetched", "files", [*self._current.items(), *gone])
        yield from self._writes.values()
        yield from self._missing(sorted(self._presence.reported))

    def download_begins(self) -> Message:
        root = os.stat(os.path.dirname(self.folder))
        self._facts |= {"device": str(root.st_dev), "inode": str(root.st_ino)}
        return self._message("attach", **self._facts)

    def listed(
        self, page: str | None, next_page: str | None, memories: list[Memory], full: bool
    ) -> Iterator[Message]:
        """One page of an unfiltered listing. Only the last one can show that a memory is gone."""
        if page is None:
            # A worker that could not write a version fetches it again at each sync.
            self._previous = {p: v for p, v in self._previous.items() if p in self._replacing}
            self._replacing.clear()
            if len(self._unlisted) >= MAX_OPEN_LISTINGS:
                self._unlisted.clear()
            self._unlisted[None] = {*self._current, *self._writes}
            if not full:
                yield from self._newly_missing()
                yield self._message("listed")
        self._paths_by_id.update((memory["id"], memory["path"]) for memory in memories)
        if full:
            yield from self._fetched(memories)
        if (unlisted := self._unlisted.pop(page, None)) is None:
            return
        unlisted.difference_update(memory["path"] for memory in memories)
        if next_page:
            self._unlisted[next_page] = unlisted
            return
        gone = [path for path in sorted(unlisted) if self._forget(path)]
        yield from self._chunks("fetched", "files", [(path, None) for path in gone])

    def retrieved(self, memory: Memory) -> Iterator[Message]:
        # A worker writes to the path that was listed, also if the memory was renamed since.
        path: str = self._paths_by_id.get(memory["id"]) or memory["path"]
        self._replacing.add(path)
        return self._fetched([memory | {"path": path}])

    def _fetched(self, memories: list[Memory]) -> Iterator[Message]:
        files = [(memory["path"], memory["content_sha256"]) for memory in memories]
        for path, sha256 in files:
            if self._current.get(path, sha256) != sha256:
                self._previous.setdefault(path, self._current[path])
            self._current[path] = sha256
            self._presence.expect(path)
        return self._chunks("fetched", "files", files)

    def uploaded(self, memory: Memory) -> Message:
        path = self._paths_by_id[memory["id"]] = memory["path"]
        self._writes[path] = self._message("uploaded", path=path, sha256=memory["content_sha256"])
        return self._writes[path]

    def refused(
        self, path: str | None, memory_id: str, sha256: str, reason: str
    ) -> Iterator[Message]:
        path = path or self._paths_by_id.get(memory_id, "")
        if path.startswith("/"):
            # The daemon takes only Unicode, and a file's name need not be.
            path = path.encode(errors="replace").decode()[:4096]
            self._writes[path] = self._message("refused", path=path, sha256=sha256, reason=reason)
            yield self._writes[path]

    def look(self) -> None:
        if self._facts["access"] == "read_only":
            self._presence.look()

    def result(self) -> list[Message]:
        return self._newly_missing() or [self._message("result")]

    def end(self) -> Message:
        return self._message("end")

    def _forget(self, path: str) -> bool:
        """Returns whether the server ever had it."""
        if self._writes.get(path, {}).get("type") == "uploaded":
            del self._writes[path]
        elif path not in self._current:
            return False
        if path in self._current:
            self._previous.setdefault(path, self._current.pop(path))
            self._replacing.add(path)
        self._presence.forget(path)
        return True

    def _newly_missing(self) -> list[Message]:
        self.look()
        return list(self._missing(self._presence.take_missing()))

    def _missing(self, paths: list[str]) -> Iterator[Message]:
        if "/" in paths:
            return iter([self._message("result", wiped=True)])
        return self._chunks("result", "missing", paths)

    def _chunks(self, kind: str, field: str, items: list[Any]) -> Iterator[Message]:
        for start in range(0, len(items), PATHS_PER_LINE):
            yield self._message(kind, **{field: items[start : start + PATHS_PER_LINE]})

    def _message(self, kind: str, **fields: Any) -> Message:
        return {"type": kind, "mount": self._number, **fields}


class _Presence:
    """Which memories were on disk and no longer are. The store's own folder is "/".

    A daemon that is behind cannot tell a delete before the last tool result from the teardown
    after it. The hook can, since it runs between the two.
    """

    def __init__(self, folder: str) -> None:
        self.reported: set[str] = set()
        self._folder = folder
        self._expected: dict[str, set[str]] = {"": {"/", MARKER}}
        self._ctimes: dict[str, int] = {}
        self._seen = {"/", MARKER}
        self._missing: set[str] = set()

    def expect(self, path: str) -> None:
        parent = path.rpartition("/")[0]
        self._expected.setdefault(parent, set()).add(path)
        self._ctimes.pop(parent, None)

    def forget(self, path: str) -> None:
        self._expected.get(path.rpartition("/")[0], set()).discard(path)
        for paths in (self._seen, self._missing, self.reported):
            paths.discard(path)

    def look(self) -> None:
        for parent, expected in self._expected.items():
            try:
                ctime = os.stat(self._folder + parent).st_ctime_ns
                if self._ctimes.get(parent) == ctime:
                    continue
                if time.time() - ctime / 1e9 > CTIME_SLACK:  # Or a next change may share it.
                    self._ctimes[parent] = ctime
                present = {f"{parent}/{name}" for name in ("", *os.listdir(self._folder + parent))}
            except (FileNotFoundError, NotADirectoryError):
                present = set()
            except OSError:
                continue
            self._missing -= present
            self._missing |= (expected & self._seen) - present
            self._seen |= expected & present
            self.reported -= present

    def take_missing(self) -> list[str]:
        new = self._missing - self.reported
        self.reported |= new
        return sorted(new)
