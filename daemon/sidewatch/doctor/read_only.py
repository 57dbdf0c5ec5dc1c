"""memory.read_only: an entry that names no store guards nothing."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from sidewatch.config.settings import Settings
from sidewatch.disk.folder import Folder
from sidewatch.disk.layout import MARKER, store_id_in
from sidewatch.doctor.results import Result, warn
from sidewatch.errors import SidewatchError
from sidewatch.journal.memory import MemoryReader
from sidewatch.memory.mounts.roots import expand
from sidewatch.stores.identity import StoreIdentity
from sidewatch.text import from_path

NAMES_SHOWN = 10


def entries(settings: Settings) -> Iterator[Result]:
    if not settings.memory.read_only:
        message = (
            "These settings have no memory.read_only. If a session gets a protected store as"
            " read_write by mistake, nobody is paged."
        )
        yield warn("settings", message, "List the stores that must not change.")
        return
    stores = {*_mounted(settings), *_remembered(Path(settings.state_dir))}
    names = sorted({store.folder for store in stores})
    known = ", ".join(names[:NAMES_SHOWN]) + ", ..." * (len(names) > NAMES_SHOWN)
    if not stores:
        return
    for entry in settings.memory.read_only:
        if not any(store.is_named([entry]) for store in stores):
            message = f"The entry {entry!r} in memory.read_only has matched no store."
            yield warn("settings", message, f"Check it against the stores seen so far: {known}.")


def _mounted(settings: Settings) -> Iterator[StoreIdentity]:
    for root in expand(settings.memory.roots)[0]:
        with contextlib.suppress(OSError):
            for name in os.listdir(root):
                with (
                    contextlib.suppress(OSError),
                    contextlib.closing(Folder(os.path.join(root, name))) as folder,
                ):
                    store_id = store_id_in(folder.read(MARKER).data or b"")
                    yield StoreIdentity(from_path(name), store_id)


def _remembered(state_dir: Path) -> list[StoreIdentity]:
    """Return the stores in the journal. If it cannot be read, another check says so."""
    try:
        with contextlib.closing(MemoryReader.open(state_dir, leave_no_files=True)) as journal:
            return [each.identity for each in journal.latest_mounts() if not each.is_canary]
    except SidewatchError:
        return []
