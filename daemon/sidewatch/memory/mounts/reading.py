"""Read the paths of a mount that are due for a look."""

import time

from sidewatch.memory.fs.folder import Folder
from sidewatch.memory.fs.scans import Scanner
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores.files import Entry, Snapshot

BATCH_PATHS = 64
BATCH_BYTES = 4 * 1024 * 1024


class Reader:
    def __init__(self, folder: Folder, state: StoreState, scanner: Scanner) -> None:
        self._folder, self._state, self._scanner = folder, state, scanner
        self.to_hash: list[str] = []
        """To be read when nothing else waits, although they seem unchanged."""
        self.unreadable: set[str] = set()

    def read_due(self, now: float, read_only: bool) -> list[tuple[str, Snapshot]]:
        state, snapshots, size = self._state, [], 0
        if self.to_hash and not state.busy:
            for path in self.to_hash[-BATCH_PATHS:]:
                if state.present(path) and path not in state.missing:
                    state.suspect(path, now)
            del self.to_hash[-BATCH_PATHS:]
        for path in state.take_due(now, BATCH_PATHS):
            if size > BATCH_BYTES:
                state.suspect(path, now)
            elif snapshot := self._read(path, read_only):
                size += snapshot.entry.size if snapshot.entry else 0
                snapshots.append((path, snapshot))
            else:
                state.wait(path, now + 1)
        return snapshots

    def _read(self, path: str, read_only: bool) -> Snapshot | None:
        try:
            snapshot = self._folder.read(path)
            self.unreadable.discard(path)
        except OSError:
            self.unreadable.add(path)
            if not (read_only and self._state.pending[path].edited):
                return None
            snapshot = Snapshot(Entry("special", sha256=b"unreadable"), time.time())
            self._scanner.requested = True  # Which finds the path again, to be read when it can.
        if (arrivals := self._scanner.arrivals) and snapshot.entry:
            came = [at for top, at in arrivals.items() if path.startswith(top + "/")]
            snapshot = snapshot._replace(changed=max([snapshot.changed, *came]))
        return snapshot
