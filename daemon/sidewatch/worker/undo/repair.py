"""Write the server's version back to each path of a read_only store that differs."""

import contextlib
import errno
import fcntl
import os
import tempfile
import time

from sidewatch import aside_folders
from sidewatch.worker.comparison import MAX_STRAYS, Comparison, Difference
from sidewatch.worker.folder import StoreFolder, set_folder_mode
from sidewatch.worker.messages import quoted
from sidewatch.worker.served import ServedStore
from sidewatch.worker.undo import leftovers
from sidewatch.worker.undo.aside import Aside

PULL_SECONDS = 1.0
"""How long the worker has to act on an answer before the hook does it in the worker's place."""
MAX_NAMED_PATHS = 3


class Undo:
    """Repairs one store. It writes only the newest version, so it cannot disagree with a pull."""

    def __init__(
        self, disk: StoreFolder, served: ServedStore, comparison: Comparison, workdir: str
    ) -> None:
        self._disk, self._served, self._comparison = disk, served, comparison
        self._workdir, self._aside = workdir, Aside(self._new_folder)
        self._claimed: dict[str, int] = {}
        """The folder for all that this mount puts aside, with the descriptor that locks it."""
        self.undone: dict[str, bool] = {}
        """The paths that the agent has not been told of yet, and whether each is back."""
        self.put_aside: list[str] = []
        """The folders that hold what was taken away at those paths."""

    def repair(self, differences: list[Difference]) -> dict[str, str]:
        """Put these paths back. Returns those that are not back, each with the reason."""
        failed, self._aside = {}, Aside(self._new_folder)
        newest = self._served.manifest.newest
        # Folders are opened up first, and what is in a memory's way goes before that is written.
        for each in sorted(differences, key=lambda d: (d.file.kind != "folder", newest(d.path))):
            try:
                if each.kind == "mode" and each.file.kind == "folder":
                    with self._disk.parent(each.path) as (parent, name):
                        set_folder_mode(parent, name, self._comparison.modes[f"{each.path}/"])
                elif each.kind == "folder":
                    self._remove(each.path)
                else:
                    self._restore(each.path)
            except (OSError, RecursionError) as error:
                failed[each.path] = getattr(error, "strerror", None) or "it is nested too deeply"
        if len(self.undone) < MAX_STRAYS:
            self.undone |= {self._disk.path + d.path: d.path not in failed for d in differences}
            self.put_aside += filter(None, [self._aside.folder])
        return failed

    def finish_pulls(self) -> None:
        """Write the pulls that are overdue.

        One that arrived and was taken back unseen looks like one that never came, and the worker
        would not fetch it again. Nobody can be blamed, so this is not reported.
        """
        served, due = self._served, time.monotonic() - PULL_SECONDS
        for path in [path for path, since in served.pulled_at.items() if since < due]:
            del served.pulled_at[path]  # One try: the disk may refuse the name.
            if path in served.manifest.awaited:
                self._aside = Aside(self._new_folder)
                with contextlib.suppress(OSError):
                    self._restore(path, may_remove_folder=False)

    def close(self) -> None:
        """Take what was put aside out of later sessions' reach."""
        while self._claimed:
            os.close(self._claimed.popitem()[1])
            leftovers.clear(self._workdir)

    def _new_folder(self) -> str:
        if not (folder := next(filter(os.path.isdir, self._claimed), None)):
            folder = aside_folders.new_folder(aside_folders.in_reach(self._workdir))
            self._claimed[folder] = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._claimed[folder], fcntl.LOCK_EX | fcntl.LOCK_NB)
        return tempfile.mkdtemp(prefix=time.strftime("%H%M%S-"), dir=folder)

    def _restore(self, path: str, may_remove_folder: bool = True) -> None:
        if not (sha256 := self._served.manifest.newest(path)):
            if path not in self._served.folders or not self._is_folder(path):
                self._remove(path)
        elif (content := self._served.content(sha256)) is None:
            raise OSError(errno.ENODATA, "the hook could keep no copy of it")
        else:
            if self._disk.find() is None:  # It may be gone with those above it, or be a link now.
                self._remove("")
                os.makedirs(self._disk.root, exist_ok=True)
            if may_remove_folder and self._is_folder(path):
                self._remove(path)
            if self._holds_own_content(path):
                with self._disk.parent(path) as (parent, name):
                    self._aside.keep(parent, name, self._disk.name + path)
            self._disk.replace(path, content, self._comparison.modes)
        self._comparison.restored(path)

    def _is_folder(self, path: str) -> bool:
        with contextlib.suppress(PermissionError):  # Only a file is opened to be looked at.
            return self._disk.read(path).kind == "folder"
        return False

    def _holds_own_content(self, path: str) -> bool:
        """Whether something is there that the server did not give, and so has no other copy."""
        with contextlib.suppress(PermissionError):
            file = self._disk.read(path)
            is_served = file.kind != "folder" and self._served.manifest.allows(path, file.sha256)
            return file.kind != "nothing" and not is_served
        return True

    def _remove(self, path: str) -> None:
        with (
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            self._disk.parent(path) as (parent, name),
        ):
            if not path or self._holds_own_content(path):
                self._aside.move(parent, name, self._disk.name + path)
            else:
                os.unlink(name, dir_fd=parent)


def take_note(undos: list[Undo]) -> str | None:
    """What the agent is to be told of the paths that were repaired, and of where its files went."""
    undone = {path: is_back for undo in undos for path, is_back in undo.undone.items()}
    put_aside = [folder for undo in undos for folder in undo.put_aside]
    for undo in undos:
        undo.undone, undo.put_aside = {}, []
    parts = ["read-only memory stores must not be changed."]
    for is_back, words in (True, "Put back as it was"), (False, "Could not be put back"):
        paths = [path for path, back in undone.items() if back == is_back]
        named = [quoted(path) for path in paths[:MAX_NAMED_PATHS]]
        more = f" and {len(paths) - len(named):,} more" if len(paths) > len(named) else ""
        if paths:
            parts.append(f"{words}: {', '.join(named)}{more}.")
    if put_aside:
        parts.append(f"What you put there is in {', '.join(map(quoted, put_aside))}.")
    return " ".join(parts) if undone else None
