"""The changes of one mount, each once, whichever observers report it and however often."""

import copy
from collections import Counter

from sidewatch.findings.records import stable_id
from sidewatch.stores.files import PathHistory, Problem, Written

MAX_HASHES = 32
"""The most contents that are remembered for one path."""


class Ledger:
    """For each changed path, how often each observer has seen each content come there.

    The nth time that either observer sees a content come to a path is one change, with one id.
    An observer may miss a state that passes quickly, but it never sees one that was not there. So
    the larger of the two counts is never more than what happened, and no change is recorded twice.
    """

    def __init__(self, mount_id: str, saved: dict[str, PathHistory]) -> None:
        self.paths = saved
        self.unsaved: set[str] = set()
        self.diverged = 0
        """How many paths hold a bypass now."""
        self.problems: Counter[Problem] = Counter()
        """How many files cannot sync now, by the reason."""
        self._mount_id = mount_id
        for path in saved:
            self._count(self.standing(path), +1)

    def note(
        self, path: str, sha256: bytes, by_hook: bool, again: bool = False
    ) -> tuple[Written, bool]:
        """Count that a content has come to a path. Returns its entry, and if this change is new.

        `again` means that this observer has only looked again at what it had found before.
        """
        history = self.paths.setdefault(path, PathHistory())
        contents = history.contents
        written = contents[sha256] = contents.pop(sha256, Written(sha256))
        known = max(written.by_hook, written.by_folder)
        if by_hook:
            written.by_hook += 1
        elif not (again and written.by_folder):
            written.by_folder += 1
        times = max(written.by_hook, written.by_folder)
        if times > known:
            written.change_id = stable_id(self._mount_id, path, sha256, times, history.forgotten)
        if len(contents) > MAX_HASHES:
            del contents[next(each for each in contents if each != history.standing)]
            history.forgotten += 1
        self.unsaved.add(path)
        return written, times > known

    def written(self, path: str, sha256: bytes) -> Written | None:
        return self.paths[path].contents.get(sha256) if path in self.paths else None

    def standing(self, path: str) -> Written | None:
        """The change whose result the path holds now. None if it holds what the server gave."""
        history = self.paths.get(path)
        if history is None or history.standing is None:
            return None
        return history.contents[history.standing]

    def stand(self, path: str, written: Written | None, **fields: object) -> None:
        """Say what the path holds now, and set fields of that entry."""
        if path not in self.paths:
            return
        self._count(self.standing(path), -1)
        for name, value in fields.items():
            setattr(written, name, value)
        self.paths[path].standing = written.sha256 if written else None
        self._count(written, +1)
        self.unsaved.add(path)

    def copy(self, path: str) -> PathHistory:
        """A path's history as it is now, to be saved while this one goes on."""
        return copy.deepcopy(self.paths[path])

    def is_hook_ahead(self, path: str) -> bool:
        """Whether the hook has reported a change to this path that the daemon has not read."""
        contents = self.paths[path].contents.values() if path in self.paths else ()
        return any(written.by_hook > written.by_folder for written in contents)

    def _count(self, written: Written | None, sign: int) -> None:
        if written:
            self.diverged += sign * (written.verdict == "bypass")
            if written.problem:
                self.problems[written.problem] += sign
