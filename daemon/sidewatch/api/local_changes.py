"""What changed in a pulled folder since the pull, and which of those changes must not be sent."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sidewatch.api.merging import BOM
from sidewatch.api.pulled_folder import File, Listing, Pulled, PullState, is_litter, prefixes
from sidewatch.api.records import sha256_of
from sidewatch.content import Scanner
from sidewatch.stores.limits import path_fault

_CONFLICT_MARKERS = re.compile(r"^<{7} .*?^>{7} ", re.MULTILINE | re.DOTALL)


class LocalChange(NamedTuple):
    """An edit, a new file, a rename or a deletion."""

    path: str
    text: str | None
    """The file's new text, or None for a deletion."""
    pulled_as: str | None
    """The path that it had at the pull. None for a new file."""

    @property
    def action(self) -> str:
        if self.text is None:
            return "delete"
        if self.pulled_as is None:
            return "create"
        return "edit" if self.pulled_as == self.path else f"rename from {self.pulled_as}"


@dataclass
class LocalChanges:
    """How a folder differs from its last pull."""

    changes: list[LocalChange] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """By path, why a file cannot be a memory."""
    litter: list[str] = field(default_factory=list)
    """New files that an editor or a system left behind."""


def find(listing: Listing, state: PullState, max_file_bytes: int) -> LocalChanges:
    """Compare the folder with its last pull. A new file with a missing one's bytes is a rename."""
    pulled = state.memories
    found = LocalChanges(refused={p: f"it {why}" for p, why in listing.obstacles.items()})
    missing = defaultdict(list)
    for path, memory in sorted(pulled.items()):
        if path not in listing.files and not listing.obstacle(path):
            missing[memory.sha256].append(path)
    for path in sorted({*listing.files, *listing.obstacles}):
        file = listing.files.get(path)
        if path not in pulled and path not in state.to_restore and is_litter(path):
            found.litter.append(path)
            found.refused.pop(path, None)
        elif file and not (path in pulled and pulled[path].sha256 == file.sha256):
            # A rename takes its old path even if it is refused, which must not become a deletion.
            origins = [path] if path in pulled else missing[file.sha256]
            pulled_as = origins.pop(0) if origins else None
            try:
                text = _text(path, file, max_file_bytes)
            except ValueError as why:
                found.refused[path] = str(why)
            else:
                found.changes.append(LocalChange(path, text, pulled_as))
    found.changes += [LocalChange(path, None, path) for each in missing.values() for path in each]
    return found


def _text(path: str, file: File, max_file_bytes: int) -> str:
    """The file's text. ValueError says why the server would refuse it."""
    if fault := path_fault(path):
        raise ValueError(f"its path {fault}")
    if (size := file.location.stat().st_size) > max_file_bytes:
        raise ValueError(f"it has {size:,} bytes, and a memory holds {max_file_bytes:,}")
    try:
        return file.location.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (at byte {error.start:,})") from error


class Doubts:
    """Tells the changes that the server would take, but that are probably not meant."""

    def __init__(self, pulled: dict[str, Pulled], scanner: Scanner) -> None:
        self._pulled, self._scanner = pulled, scanner
        self._spellings: dict[str, set[str]] = defaultdict(set)
        """The pulled files and folders, by their path without its case."""
        for path in pulled:
            for prefix in prefixes(path):
                self._spellings[prefix.casefold()].add(prefix)

    def about(self, change: LocalChange, old: str) -> str | None:
        """Why the change is in doubt. `old` is the text that it replaces."""
        if twins := self._twins(change):
            return f"{twins} differ only in case, and a copy to macOS or Windows makes them one"
        new = change.text
        if new is None:
            return None
        if change.action == "edit" and _plain(new) == _plain(old):
            return "only its line ends or its byte order mark changed, as git or an editor can do"
        if _CONFLICT_MARKERS.search(new) and not _CONFLICT_MARKERS.search(old):
            return "it holds the markers of a merge conflict"
        found = [
            f"{match.rule} ({match.kind}) on line {match.line}"
            for match in self._scanner.scan(new.encode(), before=old.encode())
        ]
        found += [
            f"{match.rule} ({match.kind}) in its name"
            for match in self._scanner.scan(change.path.encode(), (change.pulled_as or "").encode())
        ]
        return f"the content checks found {', '.join(found)}" if found else None

    def _twins(self, change: LocalChange) -> str | None:
        """Two pulled names that would explain the change, had a file system taken them for one."""
        for prefix in prefixes(change.pulled_as or ""):
            names = self._spellings[prefix.casefold()]
            if len(names) == 1:
                continue
            hashes = {self._pulled[name].sha256 for name in names if name in self._pulled}
            if change.action != "edit" or sha256_of(change.text or "") in hashes:
                return " and ".join(sorted(names))
        return None


def _plain(text: str) -> str:
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")
