"""Tell the worker's writes to a mount from those of other processes."""

import time

from sidewatch.findings.records import Writer
from sidewatch.memory.fs import fanotify, processes
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores.mounts import MountRecord


class Writers:
    def __init__(self, record: MountRecord, state: StoreState) -> None:
        self._record, self._state = record, state
        self._described: dict[int, Writer | None] = {}

    def forget_pids(self) -> None:
        """A pid names a process only for a while."""
        self._described.clear()

    def note(self, path: str, write: fanotify.Write) -> None:
        state, worker = self._state, self._record.worker
        if not (worker and state.has_marker):
            return
        writer, now = self.other_than_worker(write.pid), time.monotonic()
        if write.mask & fanotify.ON_FOLDER:
            made_or_moved = write.mask & ~fanotify.DELETE & (fanotify.WROTE | fanotify.REMOVED)
            if made_or_moved and (writer or write.mask & fanotify.CREATE):
                state.note_folder_writer(path, writer, now)
            return
        activity = state.suspect(path, now)
        if writer is None:
            activity.by_worker |= write.pid == worker.pid
            return
        if write.mask & fanotify.WROTE:
            activity.other_writer = writer
        if write.mask & fanotify.REMOVED:
            activity.remover = writer
        activity.closer = writer

    def other_than_worker(self, pid: int) -> Writer | None:
        """The hook repairs on the worker's behalf. With the worker dead, someone is cleaning up."""
        worker, hook = self._record.worker, self._record.hook_process
        if worker is None or pid == worker.pid or (hook and pid == hook.pid):
            return None
        if pid not in self._described:
            writer = processes.describe(pid, worker.pid)
            self._described[pid] = writer if processes.is_alive(worker) else None
        return self._described[pid]
