"""Find what holds other sessions' notes, so as to hide it: journals, and what undo put aside."""

import os
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from sidewatch import aside_folders
from sidewatch.worker.connection import daemon_journals

LOCK = "lock"
"""A file that every journal has, from the daemon's first start."""
_SETTINGS_FILE = "/etc/sidewatch/sidewatch.toml"
_USUAL_PLACES = ("~/.local/state/sidewatch", "/var/lib/sidewatch", "/var/lib/sidewatch/journal")


def to_hide(needed: Iterable[str], state_dir: str | None = None) -> list[str]:
    """The real paths of the journals that this user can read.

    It looks in `state_dir`, where the settings or the daemon say, and in the default places. It
    leaves out a journal whose folder also holds one that the shell needs, such as its workdir.
    """
    places = [state_dir, os.environ.get("SIDEWATCH_STATE_DIR"), _in_settings_file()]
    places += [platformdirs.user_state_dir("sidewatch"), *_USUAL_PLACES, *daemon_journals]
    places += aside_folders.private_places()
    folders = {os.path.realpath(os.path.expanduser(place)) for place in places if place}
    needed = [*needed, os.path.expanduser("~"), tempfile.gettempdir()]
    return [
        folder
        for folder in sorted(folders)
        if os.access(os.path.join(folder, LOCK), os.R_OK)
        and not any(Path(os.path.realpath(path)).is_relative_to(folder) for path in needed)
    ]


def _in_settings_file() -> str | None:
    """The file's `state_dir`. A worker loads none of the daemon's code, so it reads it itself."""
    file = Path(os.environ.get("SIDEWATCH_CONFIG") or _SETTINGS_FILE)
    try:
        state_dir = tomllib.loads(file.read_text(encoding="utf-8-sig"))["state_dir"]
        return str(file.parent / os.path.expanduser(state_dir))
    except (OSError, ValueError, KeyError, TypeError):
        return None
