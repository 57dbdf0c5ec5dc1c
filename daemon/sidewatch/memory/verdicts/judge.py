"""The judge: from one observation and the evidence at hand to a ruling.

There are three kinds of evidence, each with one function below.

- **manifest**: a hook has told which hash the server gave for each path.
- **writer**: the kernel has told which process wrote.
- **shape**: nothing but what the change looks like.

What reaches the judge, and with which facts:

- Reads, `chmod`, `touch` and the same bytes written again leave a path `unchanged`. Only a hook
  with undo reports permissions, which it also puts back.
- A write through `mmap` is not `edited`, but the kernel names its `writer` when the file is closed.
- A write through a hard link outside the store makes no event. The hook or the next rescan still
  finds the new content, and it comes here with no `writer` and not `edited`.
- Without a hook, the removal of the folder is taken for the teardown and is not observed, unless
  `writer` names another process.
"""

from enum import Enum, auto
from typing import Literal, NamedTuple

import msgspec

from sidewatch.disk.layout import MARKER, WORKERS_MODE, is_temporary
from sidewatch.findings.records import Evidence, Writer
from sidewatch.stores import limits
from sidewatch.stores.files import Entry


class Hook(Enum):
    """How a mount stands with its worker's hook."""

    NONE = auto()
    """It has none, or its hook has lost track of it or has stayed away for good."""
    AWAY = auto()
    """It has or may have one, which is expected to connect and repeat what it knows."""
    FOLLOWING = auto()
    """Every answer that the server has given the worker is in the manifest."""


class Available(NamedTuple):
    """The evidence that is at hand for a mount, whichever path is asked about."""

    hook: Hook
    names_writers: bool
    """The kernel tells who writes, and the worker's process is known."""
    has_marker: bool
    """The folder has, or has had, the marker that every worker writes first."""
    max_file_bytes: int = limits.MAX_FILE_BYTES


class Observation(msgspec.Struct, kw_only=True):
    """What one observer found at one path. A fact that it could not learn keeps its default."""

    path: str
    """A slash alone means that the whole store is gone."""
    after: Entry | None
    """What is there now. None if nothing is."""
    before: Entry | None = None
    window: tuple[float, float] = (0, 0)
    """The times of day between which it happened. They are for the record, not for the judge."""
    by_hook: bool = False
    """The hook observed this, and not the daemon."""
    unchanged: bool = False
    """This observer found the same content there at its last look."""

    served: bool = False
    """The server gave the worker this content for this path, or deleted the path. An old version
    counts only until a newer one has reached the disk. Of the marker: it is as the worker wrote it.
    """
    mid_pull: bool = False
    """It may be a download or a pull that is half done, or that a full disk cut short."""

    writer: Writer | None = None
    """A process other than the worker that wrote, moved or removed it: `bash`, a background job or
    an MCP server."""
    by_worker: bool = False
    """The worker's own process did it. That is its sync, or a custom tool that runs inside it."""

    edited: bool = False
    """An existing file was written in place, as by `echo x >> f`, `echo x > f` or `truncate`.
    `sed -i` and `mv` replace the file, which is no edit."""
    created: bool = False
    """It was made under its final name, as a download makes a file, and not renamed into place."""
    from_temporary: bool = False
    """It was renamed into place from the worker's temporary name, as a pull replaces a file."""
    mode: int = 0
    """Its permissions. The sync sets `WORKERS_MODE`, and a tool's plain `open` does not."""
    in_download: bool = False
    """It appeared while the folder was first being filled, or was there before sidewatch."""
    with_others: bool = False
    """It is gone, and other files went with it."""
    reappeared: bool = False
    """It is gone, and its content has turned up under another name."""

    @property
    def looks_downloaded(self) -> bool:
        """Whether the file is new, has the worker's permissions, and has no known other writer."""
        return self.created and self.mode == WORKERS_MODE and not self.writer


class Ruling(NamedTuple):
    """What an observation was, with the evidence and the reason that a finding gives."""

    verdict: Literal["sync", "local", "unverified", "bypass", "undecided"]
    evidence: Evidence | None = None
    why: str = ""

    @property
    def is_change(self) -> bool:
        return self.verdict in ("local", "unverified", "bypass")


SYNC = Ruling("sync")
"""The worker did it. Nothing is recorded."""
UNDECIDED = Ruling("undecided")
"""Ask again when the hook is back, or has been given up."""
LOCAL = Ruling("local")
"""An ordinary change to a writable store."""

NOT_SERVED = Ruling("bypass", "manifest", "the change did not come from the server")
PERMISSIONS = Ruling("bypass", "manifest", "its permissions are not those that the worker set")
OTHER_PROCESS = Ruling("bypass", "writer", "a process other than the worker did it")
EDITED = Ruling("bypass", "shape", "it was edited in place, which no worker does")
REFUSABLE = Ruling("bypass", "shape", "the server could not have sent such a file")
MARKER_TOUCHED = Ruling("bypass", "shape", "no worker does this to the store's marker")
UNMANAGED = Ruling("bypass", "shape", "the folder has no marker, so no worker syncs it")
UNSETTLED = Ruling("unverified", "shape", "the worker's own sync would look the same")


def judge(seen: Observation, available: Available) -> Ruling:
    """Rule on an observation in a read_only store.

    The manifest settles everything. Without it, `writer` is asked first and `shape` has the last
    word. What neither proves waits for a hook that is away, since that hook will settle it.
    """
    if seen.served:
        return SYNC
    if seen.by_hook or available.hook is Hook.FOLLOWING:
        return by_manifest(seen)
    if seen.unchanged:
        return SYNC
    ruling = by_writer(seen, available) or by_shape(seen, available)
    return UNDECIDED if ruling is UNSETTLED and available.hook is Hook.AWAY else ruling


def by_manifest(seen: Observation) -> Ruling:
    """What the server did not give is a bypass, whoever wrote it and however.

    A missing file is observed only once a tool result or a rename has shown that this is not the
    teardown. The hook's own comparison also finds the writes that make no file event.
    """
    if seen.mid_pull:
        return SYNC
    return PERMISSIONS if seen.after and seen.after.kind == "mode" else NOT_SERVED


def by_writer(seen: Observation, available: Available) -> Ruling | None:
    """Any other process's change is a bypass. The worker's own is its sync if it has that form.

    Returns None where the writer settles nothing: no process was named, or a custom tool in the
    worker wrote in a way that the sync does not.
    """
    if seen.writer:
        return OTHER_PROCESS
    if not (available.names_writers and seen.by_worker) or seen.edited or seen.path == MARKER:
        return None
    if seen.after is None:
        return SYNC
    if is_temporary(seen.path) or _is_refusable(seen, available):
        return None
    return SYNC if seen.from_temporary or seen.looks_downloaded else None


def by_shape(seen: Observation, available: Available) -> Ruling:
    """What no worker ever does is a bypass. A create, a replacement or a delete is unverified.

    A pull does those three too, so without other evidence an honest pull is unverified as well.
    """
    # A TypeScript teardown removes the marker first, and may be killed half-way.
    if seen.path == MARKER and not seen.with_others:
        return MARKER_TOUCHED
    if seen.edited:
        return EDITED
    if available.has_marker and _is_refusable(seen, available):
        return REFUSABLE
    if seen.in_download:
        return SYNC
    return UNSETTLED if available.has_marker else UNMANAGED


def judge_writable(seen: Observation, available: Available) -> Ruling:
    """Rule on an observation in a store that may be written: is it the sync, or a local change?

    Without a hook, a pull after the download cannot be told from a local change, and counts as one.
    """
    if seen.served or seen.unchanged or seen.mid_pull:
        return SYNC
    if seen.by_hook:
        return LOCAL
    if available.hook is Hook.FOLLOWING:
        # A hook that was away does not repeat the server's deletes, so it tells of local ones.
        return LOCAL if seen.after or seen.reappeared else SYNC
    if seen.edited or _is_refusable(seen, available):
        return LOCAL
    if seen.in_download:
        return SYNC
    return UNDECIDED if available.hook is Hook.AWAY else LOCAL


def _is_refusable(seen: Observation, available: Available) -> bool:
    """Whether the server would refuse it: a link, a FIFO, too large, not UTF-8, or badly named."""
    if seen.after is None or seen.after.unfinished:
        return False
    problem = limits.problem(seen.path, seen.after, available.max_file_bytes)
    return problem not in (None, "temporary_name")
