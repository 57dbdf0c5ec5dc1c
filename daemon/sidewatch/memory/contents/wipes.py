"""Find the memories whose text a session has removed, and that is nowhere else in the store.

It is judged once, when the mount has ended: a note may be cut in one call and put elsewhere many
calls later. Text is compared by its phrases of three words, so it counts as kept after it was
split, merged, sorted, wrapped or put into a list. Nothing here does I/O.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sidewatch.config.memory import Memory
from sidewatch.content import passages
from sidewatch.disk.layout import MARKER
from sidewatch.findings.records import Change, Finding, stable_id
from sidewatch.findings.rules.losses import MEMORY_WIPED
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.grouping import LISTED_PATHS, NAMED_PATHS
from sidewatch.stores.mounts import MountRecord

PHRASE_WORDS = 3
MAX_CHANGES = 50_000
"""The most changes of one mount that are taken into account."""
MAX_EARLIER_BYTES, MAX_STORE_BYTES = 4 * 1024 * 1024, 32 * 1024 * 1024
"""The most text that is compared: of the memories that were cut, and of the store that is left."""

ReadCopy = Callable[[str], bytes | None]
"""Gives the content for a hash, if there is a copy."""


class History(NamedTuple):
    """What one session did to one memory that it had been given."""

    path: str
    before_sha256: str
    changes: list[Change]

    @property
    def after_sha256(self) -> str | None:
        return _left_by(self.changes[-1])


class Cut(NamedTuple):
    """A memory that has lost most of its lines, which may yet be elsewhere."""

    history: History
    before: bytes
    after: bytes


class Case(NamedTuple):
    """All that the judgement needs, so that it can be made on another thread."""

    mount: MountRecord
    settings: Memory
    cuts: list[Cut]
    left: list[bytes]
    """The texts that the store has at the end, with those that the session wrote first."""


def gather(
    mount: MountRecord,
    settings: Memory,
    changes: Sequence[Change],
    files: Mapping[str, str],
    read: ReadCopy,
) -> Case | None:
    """The case of a mount that has ended with these hashes at its paths. None if it has none."""
    histories = _histories(changes)
    if _was_emptied(histories, files):
        return None
    # What the session left of a memory counts as kept, even if another has changed it since.
    kept = dict.fromkeys([*filter(None, (h.after_sha256 for h in histories)), *files.values()])
    cuts, room = [], MAX_EARLIER_BYTES
    for history in histories:
        if room > 0 and history.before_sha256 not in kept and (cut := _cut(history, read)):
            cuts.append(cut)
            room -= len(cut.before)
    if not _worth_a_finding(cuts, settings) or _has_unread_write(changes, read):
        return None
    written, left, room = {change.sha256 for change in changes}, [], MAX_STORE_BYTES
    for sha256 in sorted(kept, key=lambda each: each not in written):
        if room > 0 and (text := read(sha256)):
            left.append(text)
            room -= len(text)
    return Case(mount, settings, cuts, left)


def judge(case: Case, wall: float) -> list[Finding]:
    """One finding for each sizeable memory that is wiped, or one for all if they are many."""
    phrases = [_phrases(cut.before) for cut in case.cuts]
    # What a template gives to all of them is still in the store when all that they said is gone.
    holders = Counter(phrase for each in phrases for phrase in each)
    own = [{phrase for phrase in each if holders[phrase] == 1} or each for each in phrases]
    missing = set[str]().union(*own)
    for text in case.left:
        if missing:
            missing.difference_update(_runs_of_words(text))
    share = case.settings.wipe_share
    gone = [
        cut
        for cut, its in zip(case.cuts, own, strict=True)
        if its and len(its & missing) >= share * len(its)
    ]
    wiped = sorted(_worth_a_finding(gone, case.settings), key=lambda cut: -len(cut.before))
    if len(wiped) >= case.settings.wipe_files:
        return [_finding(case.mount, wiped, wall)]
    return [_finding(case.mount, [cut], wall) for cut in wiped]


def _histories(changes: Iterable[Change]) -> list[History]:
    """Follow each memory through its edits and renames. What the session itself made has none."""
    histories: list[History] = []
    by_path: dict[str, History] = {}
    written: set[tuple[str, str | None]] = set()
    for change in changes:
        if change.verdict != "local" or change.expected or change.path == MARKER:
            continue
        history = by_path.pop(change.path, None)
        if history and history.after_sha256 and change.operation == "create":
            history = None  # Another session has deleted it since.
        if change.before_sha256 and (change.path, change.before_sha256) not in written:
            histories.append(history := History(change.path, change.before_sha256, []))
        if history:
            history.changes.append(change)
            by_path[change.renamed_to or change.path] = history
        written.add((change.renamed_to or change.path, _left_by(change)))
    return histories


def _left_by(change: Change) -> str | None:
    """The hash of the text that a change left. A rename records only the one from before."""
    return change.before_sha256 if change.renamed_to else change.sha256


def _was_emptied(histories: list[History], files: Mapping[str, str]) -> bool:
    """Whether all files went at once. A worker then downloads them again, and deletes none."""
    deleted = {
        (each.path, each.before_sha256)
        for each in histories
        if any(change.operation == "delete" for change in each.changes)
    }
    return len(deleted) > 1 and deleted.issuperset(files.items())


def _has_unread_write(changes: Sequence[Change], read: ReadCopy) -> bool:
    """Whether the session left a file whose text is not known, and may be the one that was cut."""
    last = {change.path: change for change in changes if not change.expected}
    writes = [change for change in last.values() if change.operation in ("create", "modify")]
    return any(not change.sha256 or read(change.sha256) is None for change in writes)


def _cut(history: History, read: ReadCopy) -> Cut | None:
    """A quick test, which spares most sessions the reading of their store."""
    before = read(history.before_sha256)
    after = read(history.after_sha256) if history.after_sha256 else b""
    if not before or after is None:
        return None
    stayed = set(before.splitlines()).intersection(after.splitlines())
    return Cut(history, before, after) if sum(map(len, stayed)) < len(before) / 2 else None


def _worth_a_finding(cuts: list[Cut], settings: Memory) -> list[Cut]:
    """The sizeable memories, and the small ones too if many were emptied.

    To write a small note afresh, as one with a status, is everyday work.
    """
    sizeable = [cut for cut in cuts if len(cut.before) >= settings.wipe_bytes]
    emptied = [
        cut
        for cut in cuts
        if len(cut.after) <= (1 - settings.wipe_share) * len(cut.before) < len(cut.before)
        and len(cut.before) < settings.wipe_bytes
    ]
    return sizeable + emptied if len(sizeable) + len(emptied) >= settings.wipe_files else sizeable


def _phrases(text: bytes) -> set[str]:
    """Each run of three words within a line, and each line that is shorter."""
    found: set[str] = set()
    for line in text.decode(errors="replace").splitlines():
        if words := passages.words_of(line):
            found.update(_runs(words, min(len(words), PHRASE_WORDS)))
    return found


def _runs_of_words(text: bytes) -> Iterator[str]:
    """All that `_phrases` could give for this text, however it is broken into lines."""
    words = passages.words_of(text.decode(errors="replace"))
    for length in range(1, PHRASE_WORDS + 1):
        yield from _runs(words, length)


def _runs(words: list[str], length: int) -> Iterator[str]:
    return map(" ".join, zip(*(words[start:] for start in range(length)), strict=False))


def _finding(mount: MountRecord, wiped: list[Cut], wall: float) -> Finding:
    """It has the diff of the largest memory, and names the call that took the most of that."""
    history, before, after = wiped[0]
    fields = {}
    if len(wiped) > 1:
        paths = tuple(cut.history.path for cut in wiped[:LISTED_PATHS])
        fields = {"files": len(wiped), "paths": paths}
        named = ", ".join(paths[:NAMED_PATHS]) + ", ..." * (len(wiped) > NAMED_PATHS)
        what = f"removed the text of {len(wiped):,} memories ({named})"
    elif history.after_sha256:
        what = f"removed most of {history.path} ({len(before):,} bytes, now {len(after):,})"
    else:
        what = f"deleted {history.path} ({len(before):,} bytes)"
    change = _largest_step(history.changes, len(before))
    return messages.finding(
        mount,
        MEMORY_WIPED,
        {"what": what},
        wall,
        id=stable_id(mount.id, MEMORY_WIPED.name, history.path, history.before_sha256),
        path=history.path,
        operation="modify" if history.after_sha256 else "delete",
        change_id=change.id,
        writer=change.writer,
        before_sha256=history.before_sha256,
        after_sha256=history.after_sha256,
        **messages.calls_named_by(change),
        **fields,
    )


def _largest_step(changes: list[Change], size: int) -> Change:
    """The change by which the memory shrank the most, or else the first."""
    largest, most = changes[0], 0
    for change in changes:
        if not change.renamed_to:
            if size - (change.size or 0) > most:
                largest, most = change, size - (change.size or 0)
            size = change.size or 0
    return largest
