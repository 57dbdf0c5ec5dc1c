"""The two folders for what undo puts aside: one that the agent can reach, and a private one.

What undo takes from a session stays within the agent's reach while that session lasts, so that the
agent can have it back. Then it belongs in the private folder, as a dead worker's stores do.
"""

import contextlib
import errno
import os
import shutil
import tempfile
import time

import platformdirs

NAME = "sidewatch-aside"
KEEP_DAYS = 30


def in_reach(workdir: str) -> str:
    """The folder for running sessions: in the workdir, or else in the temporary folder."""
    folder = os.path.join(os.path.realpath(workdir), NAME)
    is_usable = os.path.isdir(folder) or os.access(os.path.dirname(folder), os.W_OK)
    return folder if is_usable else os.path.join(tempfile.gettempdir(), NAME)


def private_places() -> list[str]:
    """Where the private folder may be, the best first. Landlock can hide only the first."""
    last_resort = os.path.join(tempfile.gettempdir(), f"{NAME}-{os.geteuid()}")
    return [f"/var/lib/{NAME}", platformdirs.user_state_dir(NAME), last_resort]


def private() -> str:
    """Make the private folder, rid it of what has expired, and return it. Raises OSError.

    Its owner may not list it, so a search by a shell that is not confined passes it by.
    """
    system, *own = private_places()
    for folder in [system, *own] if os.path.isdir(system) else own:
        with contextlib.suppress(OSError):
            _make(folder)
            if os.lstat(folder).st_uid == os.geteuid():
                os.chmod(folder, 0o700)
                _expire(folder)
                os.chmod(folder, 0o300)
            elif folder != system:  # Only root can have made that one, as for a pod's volume.
                continue
            else:
                _expire(folder)
            # Confinement knows a folder to hide by this file, as it does a journal.
            open(os.path.join(folder, "lock"), "a").close()
            return folder
    raise OSError(errno.EACCES, f"none of {', '.join(private_places())} can be written")


def new_folder(top: str) -> str:
    """Make a folder in `top` whose name has the time, and cannot be guessed."""
    _make(top)
    return tempfile.mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%S-"), dir=top)


def _make(top: str) -> None:
    if os.path.islink(top):
        raise OSError(errno.ELOOP, f"{top} is a link")
    os.makedirs(top, 0o700, exist_ok=True)
    # It may be in a repository, and memories must not be committed with that.
    with contextlib.suppress(FileExistsError), open(f"{top}/.gitignore", "x") as file:
        file.write("*\n")


def _expire(top: str) -> None:
    oldest = time.time() - KEEP_DAYS * 86400
    with contextlib.suppress(OSError), os.scandir(top) as entries:  # Another worker is at it too.
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and entry.stat().st_mtime < oldest:
                shutil.rmtree(entry.path, ignore_errors=True)
