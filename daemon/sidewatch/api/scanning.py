"""The content checks over a store on the server."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from sidewatch.api.records import Memory, Store, Version
from sidewatch.api.workspace import Workspace
from sidewatch.content import INSTRUCTION, Match, Scanner
from sidewatch.findings.remedies import place_name


@dataclass
class Hit:
    """One secret or line in one memory, however many of its versions hold it."""

    path: str
    match: Match
    version_id: str
    """The version that the line number is for: the live one, or else the newest."""
    is_live: bool
    in_path: bool
    """True if it is in the memory's name, not its text."""
    old_versions: int = 0
    written_at: datetime | None = None


@dataclass(eq=False)
class Secret:
    """One text that a secret rule or a user's rule matches, wherever in the store it is."""

    match: Match
    path: str
    """The path of the first memory in which it was found. Live ones are read first."""
    places: list[str] = field(default_factory=list)
    """Each `place_name` at which it stands, followed by a dot and its number on that line."""


@dataclass
class ScanResult:
    """What a scan has found in one store."""

    hits: list[Hit] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    """The size of each live memory, by path."""
    versions: int = 0
    old_instructions: int = 0
    """Lines that only old versions hold. No session reads those, so they are no findings."""


def scan(workspace: Workspace, store: Store, scanner: Scanner) -> ScanResult:
    found = ScanResult()
    hits: dict[tuple[str, bytes], Hit] = {}
    heads = set()
    for memory in workspace.memories(store, full=True):
        found.sizes[memory.path] = memory.content_size_bytes
        heads.add(memory.memory_version_id)
        for identity, (match, in_path) in _matches(scanner, memory).items():
            hit = Hit(memory.path, match, memory.memory_version_id, True, in_path)
            hits[memory.id, identity] = hit
    for version in workspace.versions(store, full=True):
        found.versions += 1
        if version.id in heads:
            continue
        for identity, (match, in_path) in _matches(scanner, version).items():
            new = Hit(version.path or "", match, version.id, False, in_path, 0, version.created_at)
            hit = hits.setdefault((version.memory_id, identity), new)
            if hit.written_at and hit.written_at < version.created_at:
                new.old_versions = hit.old_versions
                hit = hits[version.memory_id, identity] = new
            hit.old_versions += 1
    found.hits = [hit for hit in hits.values() if hit.is_live or hit.match.rule != INSTRUCTION]
    found.hits.sort(key=lambda hit: (hit.path, hit.match.line))
    found.old_instructions = len(hits) - len(found.hits)
    return found


def secrets(workspace: Workspace, store: Store, scanner: Scanner) -> list[Secret]:
    """The distinct secrets in a store's memories and versions."""
    found: dict[bytes, Secret] = {}

    def items() -> Iterator[Memory | Version]:
        yield from workspace.memories(store, full=True)
        yield from workspace.versions(store, full=True)

    for item in items():
        on_line = Counter[str]()
        for text, in_path in ((item.content, False), (item.path, True)):
            for match in scanner.scan((text or "").encode()):
                if match.rule != INSTRUCTION:
                    line = 0 if in_path else match.line
                    place = place_name(item.content_sha256 or "", line, match.kind)
                    on_line[place] += 1
                    secret = found.setdefault(match.value, Secret(match, item.path or ""))
                    secret.places.append(f"{place}.{on_line[place]}")
    return list(found.values())


def _matches(scanner: Scanner, item: Memory | Version) -> dict[bytes, tuple[Match, bool]]:
    """The first match of each identity, and whether it is in the path."""
    found: dict[bytes, tuple[Match, bool]] = {}
    for text, in_path in ((item.content, False), (item.path, True)):
        for match in scanner.scan((text or "").encode()):
            found.setdefault(match.identity, (match, in_path))
    return found
