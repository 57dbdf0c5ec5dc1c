"""Follow the changes to a writable store to the server, and name those that do not get there."""

from collections.abc import Callable, Iterator
from typing import Any

from sidewatch.config.memory import Memory
from sidewatch.disk.manifest import Manifest
from sidewatch.memory.verdicts.batch import FileProblem, ProblemKind
from sidewatch.memory.verdicts.ledger import Ledger
from sidewatch.stores import limits
from sidewatch.stores.files import UNREAD, Entry, Problem, Written

MAX_UPLOADS = 100_000


class Audit:
    """What became of a mount's uploads, held against the changes that stand in its ledger."""

    def __init__(self, ledger: Ledger, manifest: Manifest) -> None:
        self._ledger, self._manifest = ledger, manifest
        self._taken: dict[tuple[str, bytes], None] = {}
        self.unanswered: dict[str, bytes] = {}
        """By path, the version whose upload got no answer. The server may have it."""
        self.refused: dict[str, tuple[bytes, str, dict[str, Any]]] = {}
        """By path, each refusal that is yet to be reported: the version, the reason, the call."""

    def note_upload(self, path: str, sha256: bytes) -> Written | None:
        """Note that the server took a version. Returns the change that this is news of, if any.

        A version that no observer has seen yet is newer than all that they have.
        """
        self._taken[path, sha256] = None
        if len(self._taken) > MAX_UPLOADS:
            del self._taken[next(iter(self._taken))]
        self.unanswered.pop(path, None)
        self.refused.pop(path, None)
        written = self._ledger.written(path, sha256)
        if written is None:
            self._ledger.stand(path, None)
            return None
        is_news, written.on_server = not written.on_server, True
        if written is self._ledger.standing(path):
            self._ledger.stand(path, written, problem=None)
        return written if is_news else None

    def is_on_server(self, path: str, sha256: bytes) -> bool:
        """True if the server holds, or once held, this version."""
        return (path, sha256) in self._taken or self._manifest.allows(path, sha256)

    def problem(self, path: str, after: Entry, is_full: bool, settings: Memory) -> Problem | None:
        """Why a version that was just written cannot sync. `is_full`: it is one memory too many."""
        standing = self._ledger.standing(path)
        if after is UNREAD or (standing and standing.sha256 == after.sha256):
            return standing.problem if standing else None
        if self.is_on_server(path, after.sha256) or settings.expects(path):
            return None
        if problem := limits.problem(path, after, settings.max_file_bytes):
            return None if problem == "not_utf8" and after.unfinished else problem
        return "store_full" if is_full else None

    def take_refusals(self, is_unread: Callable[[str], bool]) -> Iterator[FileProblem]:
        """Report each refusal: of the file on disk, or of a `write` that left the disk alone."""
        for path in [path for path in self.refused if not is_unread(path)]:
            (sha256, reason, call), standing = self.refused.pop(path), self._ledger.standing(path)
            if standing and standing.problem:
                continue
            if standing and standing.sha256 in (sha256, UNREAD.sha256):
                self._ledger.stand(path, standing, problem="refused")
                yield FileProblem("file_unsyncable", path, "refused", standing, reason)
            else:
                yield FileProblem("upload_refused", path, "refused", None, reason, call)

    def conflict(self, path: str, pulled: bytes) -> FileProblem | None:
        """The loss, if a pull has replaced an edit that the server never got."""
        standing = self._ledger.standing(path)
        if standing is None or standing.sha256 == pulled or path in self.unanswered:
            return None
        return FileProblem("file_lost", path, "conflict", standing) if standing.is_unsent else None

    def losses(self, heard_all_uploads: bool, hook_compares: bool) -> Iterator[FileProblem]:
        """The files that the teardown has taken, and that the server does not have."""
        taken = {sha256 for _, sha256 in self._taken}
        for path in self._ledger.paths:
            if (standing := self._ledger.standing(path)) is None:
                continue
            if standing.problem:
                yield FileProblem("file_lost", path, standing.problem, standing)
            elif hook_compares and not standing.by_hook and standing.sha256 in taken:
                continue  # The daemon saw it just before a write rule gave it another name.
            elif heard_all_uploads and standing.is_unsent and standing.sha256 != UNREAD.sha256:
                is_open = self.unanswered.get(path) == standing.sha256
                kind: ProblemKind = "upload_unconfirmed" if is_open else "file_lost"
                yield FileProblem(kind, path, "not_uploaded", standing)
