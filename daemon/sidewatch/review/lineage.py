"""Follow the lines that a change wrote, or that a finding names, through a file's versions.

It needs no copy of a file: each change records which lines it kept. Copies fill the gaps.
"""

from collections import defaultdict
from collections.abc import Iterable

from sidewatch.findings.records import Change, Finding, numbers
from sidewatch.journal.queries import Filter, Records
from sidewatch.stores import versions
from sidewatch.stores.mounts import MountRecord

MAX_COMPARED_LINES = 200


class Lineage:
    """The history of some lines of one file: who wrote them, and which versions hold them."""

    def __init__(self, records: Records, subject: Finding | Change) -> None:
        self._records, self._subject, sha256 = records, subject, subject.after_sha256
        store = subject.store_id or subject.store
        self.changes = [*records.changes(Filter(store=store))][::-1]
        self._lines: dict[str, set[int]] = {}
        """Where the text stands in each version. Empty for one that is known to have lost it."""
        self._wanted: list[bytes] = []
        self._own_ids = {subject.id}
        self._is_match = isinstance(subject, Finding) and subject.line is not None
        if sha256:
            self._start(sha256)
        self._known = {versions.short(each): bool(lines) for each, lines in self._lines.items()}
        if sha256:
            self._known[versions.short(sha256)] = True
        if isinstance(subject, Finding) and self._is_match:
            self._learn_from(records.findings(Filter(store=store, rule=subject.rule)), subject)
        paths = {
            subject.path or "",
            *(c.path for c in self.changes if self._lines.get(c.sha256 or "")),
        }
        self.places = {versions.place_of(versions.version(path, None)) for path in paths}
        """The paths at which the text has stood."""

    @property
    def author(self) -> Change | None:
        """The change that brought the text in, if a sidewatch saw it."""
        if isinstance(self._subject, Change):
            return self._subject
        named = (c for c in self.changes if c.id == self._subject.change_id)
        adding = (
            c
            for c in self.changes
            if numbers(c.added or ()) & self._lines.get(c.sha256 or "", set())
        )
        return next(named, None) or next(adding, None)

    @property
    def removed_at(self) -> float | None:
        """When the last file that held the text lost it on the server, as far as changes show."""
        holding, removed = {self._subject.path}, None
        for change in self.changes:
            if change.time < self._subject.time or change.verdict != "local":
                continue
            if change.sha256 and self._known.get(versions.short(change.sha256), True):
                if change.path == self._subject.path or self._lines.get(change.sha256):
                    holding.add(change.path)
            elif change.path in holding and change.uploaded is not False:
                holding.remove(change.path)
                removed = change.time
        return None if holding else removed

    def holds(self, version: bytes, mount: MountRecord) -> bool | None:
        """Whether a version that this mount had holds the text. None if it may."""
        content = versions.content_of(version)
        flagged = mount.holdings.flagged.get(version.hex(), ())
        if self._known.get(content) or self._own_ids.intersection(flagged):
            return True
        if versions.place_of(version) not in self.places:
            return False
        if content not in self._known and (copy := self._records.content(content.hex())):
            text = b" ".join(copy.split())
            if self._wanted:
                self._known[content] = any(line in text for line in self._wanted)
        if content in self._known:
            return self._known[content]
        return False if self._was_cleared(version, flagged, mount) else None

    def _was_cleared(self, version: bytes, flagged: tuple[str, ...], mount: MountRecord) -> bool:
        """Whether the checks on that host would have named this match. Ids differ between hosts."""
        same_ids = mount.host == self._subject.host
        lists_all = len(flagged) < versions.MAX_FINDINGS_OF_A_VERSION
        checked = not mount.holdings.has_unchecked and version in versions.split(
            mount.holdings.versions
        )
        return self._is_match and checked and (not flagged or (same_ids and lists_all))

    def _start(self, sha256: str) -> None:
        subject = self._subject
        if isinstance(subject, Finding) and subject.line:
            lines = {subject.line}
        else:
            author = self.author
            lines = numbers(author.added or ()) if author else set()
        text = (self._records.content(sha256) or b"").split(b"\n")
        chosen = (b" ".join(text[n - 1].split()) for n in sorted(lines) if n <= len(text))
        self._wanted = [line for line in chosen if line][:MAX_COMPARED_LINES]
        if lines:
            self._spread(sha256, lines)

    def _spread(self, sha256: str, lines: set[int]) -> None:
        """Carry line numbers along the changes, forwards and backwards."""
        steps: defaultdict[str, list[tuple[str, Change]]] = defaultdict(list)
        for change in self.changes:
            if change.before_sha256 and change.sha256 and change.kept is not None:
                steps[change.before_sha256].append((change.sha256, change))
                steps[change.sha256].append((change.before_sha256, change))
        self._lines[sha256], waiting = lines, [sha256]
        while waiting:
            source = waiting.pop()
            for target, change in steps[source]:
                moved = _carried(self._lines[source], change, forwards=target == change.sha256)
                if target not in self._lines or moved - self._lines[target]:
                    self._lines[target] = self._lines.get(target, set()) | moved
                    waiting.append(target)

    def _learn_from(self, findings: Iterable[Finding], subject: Finding) -> None:
        """Note the ids of other hosts' findings for the same line."""
        for other in findings:
            lines = self._lines.get(other.after_sha256 or "", set())
            if other.host != subject.host and other.kind == subject.kind and other.line in lines:
                self._own_ids.add(other.id)


def _carried(lines: set[int], change: Change, forwards: bool) -> set[int]:
    runs = change.kept or ()
    if not forwards:  # A line that was lengthened did not say all of this before.
        lines, runs = lines - numbers(change.added or ()), tuple((b, a, n) for a, b, n in runs)
    return {line - a + b for line in lines for a, b, count in runs if a <= line < a + count}
