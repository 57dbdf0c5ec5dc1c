"""Taking secrets out of a store for good: out of its memories first, then out of its versions."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import re2

from sidewatch.api.records import Failure, Memory, Store, Version
from sidewatch.api.restoring import Left
from sidewatch.api.workspace import Workspace
from sidewatch.content import Scanner, masking
from sidewatch.content.rules import options
from sidewatch.stores.limits import MAX_FILE_BYTES

ROUNDS = 3
"""How often to go back for what was written during the scrub."""
_PATTERN_BYTES = 256 * 1024 * 1024
_WORDS = re2.compile(r"[\d.]*[A-Za-z\s._/'-]*[\d.]*")
"""Words, perhaps with a number at either end, as in `Python3.11`."""
MIN_UNWORDLY_LENGTH = 20
"""ASCII text of this length without a space does not recur by chance."""


class Secrets:
    """The values to take out, each with its kind.

    A value goes wherever a rule matches it. A bare copy goes too, unless it could be ordinary text.
    """

    def __init__(self, kinds: Mapping[bytes, str], scanner: Scanner | None) -> None:
        """With no scanner they are the operator's literals, and every copy counts."""
        self._kinds = {_key(value): kind for value, kind in kinds.items()}
        self._scanner = scanner
        words = {value for value in kinds if scanner and _could_be_ordinary(value)}
        self._words, self._copies = _any_of(words), _any_of(kinds.keys() - words)

    def has_bare_word(self, text: str) -> bool:
        """Whether a value would stay in the text, because there it could be an ordinary word."""
        return bool(self._words and self._words.search(self.without(text, b"\0").encode()))

    def recognised(self, data: bytes) -> list[masking.Place]:
        """The places that a later scan would find by itself."""
        matches = self._scanner.scan(data) if self._scanner else ()
        return [(m.start, m.end, m.kind) for m in matches if _key(m.value) in self._kinds]

    def places(self, data: bytes) -> list[masking.Place]:
        copies = self._copies.finditer(data) if self._copies else ()
        found = [(m.start(), m.end(), self._kinds.get(_key(m[0]), "secret")) for m in copies]
        return self.recognised(data) + found

    def without(self, text: str, mark: bytes | None = None) -> str:
        data = text.encode()
        places = self.places(data)
        clean = masking.replaced(data, places, mark)
        if len(clean) > MAX_FILE_BYTES:  # The marks are longer than what they replace.
            clean = masking.replaced(data, places, mark=b"*")
        return clean.decode(errors="replace")


class Holder(NamedTuple):
    """A version that holds secrets."""

    version_id: str
    memory_id: str
    path: str
    kinds: frozenset[str]
    values: frozenset[bytes]
    unmarked: frozenset[bytes]
    """The values that no scan of this version alone would find."""


@dataclass
class SecretHolders:
    """The live memories and the versions of a store that hold the secrets."""

    live: list[Holder] = field(default_factory=list)
    """The memories to overwrite."""
    versions: list[Holder] = field(default_factory=list)
    """The versions to redact. Those that are live now are among them."""

    def __bool__(self) -> bool:
        return bool(self.live or self.versions)


class Scrub:
    """Takes secrets out of one store: it overwrites memories, redacts versions, and reads back."""

    def __init__(self, workspace: Workspace, store: Store, secrets: Secrets, delete: bool) -> None:
        """`delete` allows deleting a memory of an archived store, which cannot be overwritten."""
        self._workspace, self._store = workspace, store
        self._secrets, self._delete = secrets, delete
        self._clean: set[str] = set()
        """A version's text never changes, so these need not be read again."""
        self._refusals: dict[str, str] = {}
        self._done: set[str] = set()
        self.overwritten = self.redacted = 0
        self.bare_words: set[str] = set()
        """The paths at which a value stays, because there it could be an ordinary word."""

    def survey(self) -> SecretHolders:
        """Read everything."""
        memories = self._workspace.memories(self._store, full=True)
        live = self._holders(memories)
        return _survey(live, self._holders(self._workspace.versions(self._store, full=True)))

    def run(self, survey: SecretHolders) -> list[Left]:
        """Scrub and read back until the store is clean. Returns what still holds a secret."""
        stopped = "it was written during the scrub; interrupt the sessions, and run this again"
        try:
            for _ in range(ROUNDS):
                self._take_out(survey)
                before, survey = survey, self._read_back()
                if not survey or survey == before:
                    break
        except Failure as failure:
            stopped = f"not done: {failure}"
            if not (survey := self._not_known_to_be_done(survey)):
                return [Left(self._store, "/", f"not read back: {failure}")]
        return [
            Left(
                self._store, h.path, f"{h.version_id}: {self._refusals.get(h.version_id, stopped)}"
            )
            for h in survey.versions
        ]

    def _take_out(self, survey: SecretHolders) -> None:
        track = self._workspace.track
        stuck = [h for h in track(survey.live, "Overwriting") if not self._overwrite(h)]
        heads = {holder.version_id for holder in stuck}
        unmarked = {value for holder in stuck for value in holder.unmarked}
        # The versions by which a value is recognised go last, and stay while a copy does that is
        # not recognised. Otherwise a second run would not know to look for that copy.
        for holder in track(sorted(survey.versions, key=lambda h: not h.unmarked), "Redacting"):
            if holder.version_id in heads:
                continue
            if (holder.values - holder.unmarked) & unmarked:
                self._refusals[holder.version_id] = "kept until the other copies can be removed"
            elif not self._redact(holder):
                unmarked |= holder.unmarked

    def _overwrite(self, holder: Holder) -> bool:
        workspace, store = self._workspace, self._store
        if store.archived_at and not self._delete:
            why = "an archived store takes no writes; with --delete, the whole memory is deleted"
            self._refusals[holder.version_id] = why
            return False
        try:
            memory = workspace.memory(store, holder.memory_id)
            if memory and self._holder(memory):
                if store.archived_at:
                    workspace.delete(store, memory)
                else:
                    path, text = map(self._secrets.without, (memory.path, memory.content or ""))
                    workspace.update(store, memory, path, text)
                self.overwritten += 1
        except Failure as failure:
            return self._refused(holder, failure)
        return True

    def _redact(self, holder: Holder) -> bool:
        try:
            self._workspace.redact(self._store, holder.version_id)
        except Failure as failure:
            return self._refused(holder, failure)
        self._refusals[holder.version_id] = "it was redacted, yet can still be read"
        self._done.add(holder.version_id)
        self.redacted += 1
        return True

    def _refused(self, holder: Holder, failure: Failure) -> bool:
        if failure.ends_the_run:
            raise failure
        self._refusals[holder.version_id] = str(failure)
        return False

    def _read_back(self) -> SecretHolders:
        workspace, store = self._workspace, self._store
        ids = [m.id for m in workspace.memories(store) if m.memory_version_id not in self._clean]
        live = self._holders(workspace.memory(store, each) for each in ids)
        ids = [version.id for version in workspace.versions(store) if version.id not in self._clean]
        read = (workspace.version(store, each) for each in workspace.track(ids, "Reading back"))
        return _survey(live, self._holders(read))

    def _not_known_to_be_done(self, survey: SecretHolders) -> SecretHolders:
        return SecretHolders(
            [], [each for each in survey.versions if each.version_id not in self._done]
        )

    def _holders(self, items: Iterable[Memory | Version | None]) -> list[Holder]:
        return [holder for item in items if item and (holder := self._holder(item))]

    def _holder(self, item: Memory | Version) -> Holder | None:
        ids = (
            (item.memory_version_id, item.id)
            if isinstance(item, Memory)
            else (item.id, item.memory_id)
        )
        if self._secrets.has_bare_word(item.content or ""):
            self.bare_words.add(item.path or "")
        kinds, values, recognised = set(), set(), set()
        for data in ((item.path or "").encode(), (item.content or "").encode()):
            if places := self._secrets.places(data):
                kinds |= {kind for _, _, kind in places}
                values |= {_key(data[start:end]) for start, end, _ in places}
                recognised |= {_key(data[a:b]) for a, b, _ in self._secrets.recognised(data)}
        if not values:
            self._clean.add(ids[0])
            return None
        path = self._secrets.without(item.path or "")
        return Holder(
            *ids, path, frozenset(kinds), frozenset(values), frozenset(values - recognised)
        )


def _survey(live: list[Holder], versions: list[Holder]) -> SecretHolders:
    distinct = {holder.version_id: holder for holder in live + versions}
    return SecretHolders(
        live, sorted(distinct.values(), key=lambda each: (each.path, each.version_id))
    )


def _could_be_ordinary(value: bytes) -> bool:
    """Whether the same text elsewhere may be a word or a name, and not this secret."""
    if not masking.is_distinctive(value):
        return True
    if value.isascii() and len(value) >= MIN_UNWORDLY_LENGTH and b" " not in value:
        return False
    # Generated credentials are ASCII, so text in any other script is taken for words.
    return not value.isascii() or _WORDS.fullmatch(value.decode()) is not None


def _any_of(values: Collection[bytes]) -> Any:
    """A pattern for the values, or None. One of several lines may be indented, or end them anew."""
    patterns = [
        rb"\s*".join(re2.escape(line.strip()) for line in value.splitlines())
        for value in sorted(values, key=len, reverse=True)
    ]
    return re2.compile(b"|".join(patterns), options(_PATTERN_BYTES)) if patterns else None


def _key(value: bytes) -> bytes:
    return b"".join(value.split())
