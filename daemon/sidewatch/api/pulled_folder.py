"""A store as a plain folder: its files, and the state file that says what was last pulled.

Memory /a/b.md is the file a/b.md. Links are never followed, and a file is always replaced whole.
"""

import contextlib
import fcntl
import fnmatch
import hashlib
import os
import re
import secrets
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from sidewatch.api.records import Store
from sidewatch.api.review_marks import KEYS
from sidewatch.disk.folder import MAX_READ_BYTES
from sidewatch.disk.layout import MARKER
from sidewatch.errors import SidewatchError
from sidewatch.stores.limits import path_fault

STATE_FILE = ".sidewatch-pull.json"


def _any_of(globs: str) -> Callable[[str], bool]:
    """A test of whether a name fits one of the globs, on any system that the folder is copied to.

    Windows drops dots and spaces at the end of a name, and most systems but Linux ignore case.
    """
    pattern = re.compile("|".join(map(fnmatch.translate, globs.split())), re.IGNORECASE)
    return lambda name: bool(pattern.match(name.rstrip(". ")))


_is_reserved = _any_of(
    ".git git~1 .gitattributes .gitignore .gitmodules .github .gitlab-ci.yml .hg .jj .svn"
    f" .editorconfig .envrc .idea .obsidian .vscode .sidewatch-pull* {MARKER[1:]}"
)
"""Names that tools take settings or commands from. No agent may write them, so none is pulled."""
_is_litter_name = _any_of(
    "*~ .*.sw[a-p] .#* #*# .~lock.*# ~$* *.bak *.orig *.rej .env"
    " .DS_Store ._* __MACOSX Thumbs.db desktop.ini *:Zone.Identifier"
)
"""Names that editors and systems leave behind. Such a file is a memory only if it was pulled."""


class Pulled(msgspec.Struct, frozen=True):
    """A memory as it was when the folder and the server last agreed on it."""

    id: str
    sha256: str


class PullState(msgspec.Struct):
    """The content of the state file. It has enough of the store to make it again."""

    format: Literal[1]
    store: Store
    memories: dict[str, Pulled] = {}
    """The memories as they were last pulled, by path."""
    to_restore: set[str] = set()
    """The paths that were pulled from a store that has been deleted, and are not sent yet."""

    def for_store(self, store: Store) -> "PullState":
        """This state with the store's latest fields. For another store, every file is new."""
        metadata = {key: value for key, value in (store.metadata or {}).items() if key not in KEYS}
        state = self if store.id == self.store.id else self.emptied()
        return replace(state, store=replace(store, metadata=metadata))

    def emptied(self) -> "PullState":
        """This state for a store that holds none of the memories."""
        return replace(self, memories={}, to_restore={*self.to_restore, *self.memories})


class File(NamedTuple):
    """A regular file of the folder."""

    location: Path
    sha256: str


@dataclass
class Listing:
    """What the folder holds, by the path that each would have as a memory."""

    files: dict[str, File] = field(default_factory=dict)
    obstacles: dict[str, str] = field(default_factory=dict)
    """What cannot be read as a file or a folder, with the reason."""

    def obstacle(self, path: str) -> str | None:
        """Why it is not known what the folder has at a path."""
        above = (each for each in prefixes(path) if each in self.obstacles)
        return next((f"{each} {self.obstacles[each]}" for each in above), None)

    def start_of(self, path: str) -> str:
        """Return as much as can be read of a file that may be too large, or not text."""
        if path not in self.files:
            return ""
        with self.files[path].location.open(encoding="utf-8", errors="replace") as file:
            return file.read(MAX_READ_BYTES)


def prefixes(path: str) -> list[str]:
    """Return the paths on the way to a path: /a and /a/b.md, for /a/b.md."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(2, len(names) + 1)]


def is_litter(path: str) -> bool:
    return any(map(_is_litter_name, path.split("/")))


def why_no_file(path: str) -> str | None:
    """Why a path from the server must not become a file."""
    root, *names = path.split("/")
    if root or not names or {"", ".", ".."} & {*names} or path_fault(path):
        return "it is not a valid path of a memory"
    if reserved := next(filter(_is_reserved, names), None):
        return f"the name {reserved} is kept for tools such as git, so it is never written"
    return None


class PulledFolder:
    """The folder, for one pull or push."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._unsynced: set[Path] = set()
        """The folders in which a file was made, replaced or removed since the last `save`."""

    @contextlib.contextmanager
    def locked(self, create: bool = False) -> Iterator[None]:
        """Keep other pulls and pushes out, and give an error of the disk its message.

        With `create`, a missing folder is made, for its owner alone.
        """
        try:
            if create:
                self.root.mkdir(0o700, parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield
        except BlockingIOError as error:
            raise SidewatchError(f"another pull or push is using {self.root}") from error
        except OSError as error:
            raise SidewatchError(f"{error.filename or self.root}: {error.strerror}") from error

    def state(self) -> PullState | None:
        """Read the state file, or return None if there is none."""
        file = self.root / STATE_FILE
        try:
            return msgspec.json.decode(file.read_text("utf-8-sig"), type=PullState)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise SidewatchError(
                f"{file} is damaged ({error}). Restore it from git, or delete it and pull again,"
                " which keeps every file that differs from the server"
            ) from error

    def save(self, state: PullState) -> None:
        """Write the state file, sorted and indented, so that git can compare and merge it.

        The files reach the disk first. One that a power cut took would be pushed as a deletion.
        """
        while self._unsynced:
            with contextlib.suppress(FileNotFoundError):  # It went with its last file.
                _sync_folder(self._unsynced.pop())
        data = msgspec.json.format(msgspec.json.encode(state, order="deterministic"))
        _write_whole(self.root / STATE_FILE, data + b"\n")
        _sync_folder(self.root)

    def listing(self) -> Listing:
        """Read the folder. A name in another Unicode form, as macOS makes, stands for its NFC."""
        found = Listing()
        waiting = [("", self.root)]
        while waiting:
            path, location = waiting.pop()
            try:
                if path and location.is_symlink():
                    found.obstacles[path] = "is a link, and links are not followed"
                elif path and location.is_dir() and (location / STATE_FILE).exists():
                    found.obstacles[path] = "is the folder of another pull"
                elif location.is_dir():
                    waiting += [
                        (f"{path}/{unicodedata.normalize('NFC', each.name)}", each)
                        for each in location.iterdir()
                        if not _is_reserved(each.name)
                    ]
                elif not location.is_file():
                    found.obstacles[path] = "is not a regular file"
                elif found.files.pop(path, None) or path in found.obstacles:
                    found.obstacles[path] = "is the name of two files, in two Unicode forms"
                else:
                    found.files[path] = File(location, _sha256(location))
            except OSError as error:
                if not path:
                    raise
                found.obstacles[path] = f"cannot be read: {error.strerror}"
        return found

    def create(self, path: str, data: bytes) -> None:
        """Make a new file and its folders. FileExistsError says that something is in the way."""
        *folders, location = (self.root / each[1:] for each in prefixes(path))
        for folder in folders:
            if folder.is_symlink():
                raise FileExistsError
            folder.mkdir(exist_ok=True)
        if os.path.lexists(location):
            raise FileExistsError
        self._unsynced.update([self.root, *folders])
        _write_whole(location, data)

    def change(self, file: File, data: bytes | None) -> bool:
        """Replace a file, or with None remove it. False if it was edited since it was listed."""
        if _sha256(file.location) != file.sha256:
            return False
        above = file.location.relative_to(self.root).parents
        self._unsynced.update(self.root / folder for folder in above)
        if data is not None:
            _write_whole(file.location, data)
            return True
        file.location.unlink()
        with contextlib.suppress(OSError):  # The first folder that is not empty ends this.
            for folder in above[:-1]:
                (self.root / folder).rmdir()
        return True


def _sha256(location: Path) -> str:
    with location.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync_folder(location: Path) -> None:
    descriptor = os.open(location, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_whole(location: Path, data: bytes) -> None:
    """Write a file whole or not at all, and keep its mode. The temporary name is never pushed."""
    temporary = location.with_name(f".sidewatch-pull-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                temporary.chmod(location.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(location)
    finally:
        temporary.unlink(missing_ok=True)
