"""What a memory would be if some of its versions had never been written (no I/O).

The other versions' changes are made again, one by one, on the text from before. An earlier undo is
one of those changes, so a second undo finds nothing more to take out.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import msgspec
import re2

from sidewatch.api.merging import merge, telling_lines
from sidewatch.api.records import Version, sha256_of
from sidewatch.api.restoring import PARKED
from sidewatch.content.masking import MARK
from sidewatch.content.rules import options

_MARKS = re2.compile(re2.escape(MARK) + r"[^\]]*\]\n*")
_PATTERN_BYTES = 64 * 1024 * 1024


class Conflict(Exception):
    """A later change stands in the way.

    `texts` is empty, or has the text without the unwanted changes, with them, and after that one.
    """

    def __init__(self, why: str, texts: tuple[str, ...] = ()) -> None:
        super().__init__(f"conflict: {why}")
        self.texts = texts


def without(
    before: Version | None, since: Sequence[Version], is_unwanted: Callable[[Version], bool]
) -> Version | None:
    """The memory with only the wanted changes of `since`, or None if it would not exist.

    `before` is the version that those follow, or None if they begin with the creation. It is the
    result if no change is wanted. Otherwise the result has the id of the last wanted version.
    """
    result, base = before, before
    unread: set[bool] = set()  # Whether each change since `base` is unwanted. Redaction hides some.
    conflict = None  # It stands unless a later change, such as its revert, clears it.
    for previous, version in zip([None, *since], since, strict=False):
        if is_unwanted(version) or not is_repair(previous, version):
            unread.add(is_unwanted(version))
        if version.operation == "deleted" and not is_unwanted(version):
            raise Conflict(f"{version.author} deleted it afterwards")
        if version.redacted_at and version.operation != "deleted":
            continue
        if len(unread) > 1:
            raise conflict or Conflict("a version is redacted, so changes cannot be told apart")
        is_parked = (version.path or "").startswith(PARKED)
        masks_wanted_text = not unread and result is not before and not is_parked
        if unread == {False} or masks_wanted_text:
            try:
                result, conflict = _with_change(result, base, version), None
            except Conflict as found:
                unread.add(False)
                conflict = conflict or found
                continue
        base, unread = version, set()
    if conflict:
        raise conflict
    return result if before or (result and result.content) else None


def _with_change(result: Version | None, base: Version | None, version: Version) -> Version:
    """`result` with the change from `base` to `version` made on it too."""
    assert base  # A creation that is wanted is `before`.
    ours, old, theirs = ((each.content if each else None) or "" for each in (result, base, version))
    text = merge(old, ours, theirs)
    if text is None or _was_moved(old, ours, theirs, text):
        why = f"{version.author} changed the same lines afterwards, in {version.id}"
        raise Conflict(why, (ours, old, theirs))
    path = result.path if result else base.path
    if version.path != base.path:
        if path not in (base.path, version.path) and not (base.path or "").startswith(PARKED):
            raise Conflict(f"{version.author} renamed it again afterwards, in {version.id}")
        path = version.path
    return msgspec.structs.replace(version, path=path, content=text, content_sha256=sha256_of(text))


def _was_moved(old: str, ours: str, theirs: str, merged: str) -> bool:
    """Whether their change moved an unwanted line, which a merge takes for a new one and keeps."""
    in_old, in_ours, in_theirs, in_merged = (
        Counter(telling_lines(text)) for text in (old, ours, theirs, merged)
    )
    return any(
        in_theirs[line] <= in_old[line] and in_merged[line] > in_ours[line]
        for line in in_old - in_ours
    )


def is_repair(previous: Version | None, version: Version) -> bool:
    """Whether sidewatch wrote it, to move the memory aside or to take a secret out of it."""
    if not (previous and version.is_by_operator):
        return False
    if (version.path or "").startswith(PARKED):
        return True
    before, after = (f"{each.path}\n{each.content}" for each in (previous, version))
    if previous.redacted_at:
        return MARK in after
    # A scrub that was interrupted has yet to redact the version before.
    return after.count(MARK) > before.count(MARK) and _only_masks(before, after)


def _only_masks(before: str, after: str) -> bool:
    pattern = ".+".join(map(re2.escape, _MARKS.split(after)))
    return re2.fullmatch(f"(?s){pattern}", before, options(_PATTERN_BYTES)) is not None
