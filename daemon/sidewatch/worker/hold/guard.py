"""Apply what `secrets` allows to a store's uploads and files, and say so to the agent and daemon.

The upload is the gate: nothing reaches the server unchecked. The file gets the same text, or the
worker would take it for a new edit at each sync. Files are also checked before each tool result,
since some workers upload only after the agent has had its result.
"""

import itertools
import os
import stat
from typing import TYPE_CHECKING

from sidewatch.disk.folder import File, opened
from sidewatch.disk.layout import is_plain
from sidewatch.worker.connection import log
from sidewatch.worker.hold.secrets import Allowed, without_secrets
from sidewatch.worker.messages import quoted, spelt
from sidewatch.worker.mounts import Mount

if TYPE_CHECKING:
    from sidewatch.worker.sessions import Session

MAX_NAMED = 5
"""The most secrets of one file that are named to the agent and to the daemon."""


def check_upload(session: "Session", mount: Mount, path: str, text: bytes) -> Allowed | None:
    """What may be sent in place of an upload, or None if it may go as it is.

    If the path differs, the caller refuses the upload. The text is then on disk under that path,
    and the worker uploads it from there: it cannot be told that a memory has another name.
    """
    allowed = without_secrets(path, _on_server(mount, path), text)
    if allowed and is_plain(path) and not mount.is_read_only:
        return _hold(session, mount, path, text, allowed)
    return allowed


def check_file(session: "Session", mount: Mount, path: str, file: File) -> str | None:
    """Mask the secrets in a file that has changed. Returns its path now, if it had any."""
    if file.data and (allowed := without_secrets(path, _on_server(mount, path), file.data)):
        return _hold(session, mount, path, file.data, allowed).path
    return None


def _on_server(mount: Mount, path: str) -> bytes | None:
    """The server's text. It is empty if no copy could be kept, so every secret counts as new."""
    if version := mount.served.on_server.get(path):
        return mount.served.content(version.sha256) or b""
    return None


def _hold(session: "Session", mount: Mount, path: str, text: bytes, allowed: Allowed) -> Allowed:
    """Put the allowed text on disk and report it. Returns it with the name that it got."""
    try:
        # `write` and `edit` may upload first. Their file is masked before their result is posted.
        written = mount.disk.read(path).data == text
        if allowed.in_name:
            allowed = allowed._replace(path=_free_name(mount, allowed.path))
            _move(mount, path if written else None, allowed)
        elif written:
            _overwrite(mount, allowed)
    except OSError as error:
        where = quoted(mount.disk.path + allowed.path)
        log.warning("sidewatch could not mask the secret in %s: %s", where, error.strerror)
        if allowed.in_name:
            return allowed
    _report(session, mount, path, allowed)
    return allowed


def _free_name(mount: Mount, path: str) -> str:
    """The path, with a number if it is taken: names with different secrets are masked alike."""
    (stem, suffix), taken = os.path.splitext(path), mount.served.on_server
    names = itertools.chain([path], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))
    return next(n for n in names if n not in taken and mount.disk.read(n).kind == "nothing")


def _move(mount: Mount, old_path: str | None, allowed: Allowed) -> None:
    mount.disk.replace(allowed.path, allowed.text, {})
    if old_path:
        with mount.disk.parent(old_path) as (parent, name):
            os.unlink(name, dir_fd=parent)


def _overwrite(mount: Mount, allowed: Allowed) -> None:
    """Write in place where that is safe, so that a job which has the file open can still append."""
    with mount.disk.parent(allowed.path) as (parent, name):
        status = os.lstat(name, dir_fd=parent)
        if status.st_nlink > 1 or not status.st_mode & stat.S_IWUSR:
            mount.disk.replace(allowed.path, allowed.text, {})
            return
        with (
            opened(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, parent) as descriptor,
            open(descriptor, "wb", closefd=False) as file,
        ):
            # Padded, so that a reader never finds the end of a secret behind the shorter text.
            file.write(allowed.text.ljust(status.st_size, b"\n"))
            file.truncate(len(allowed.text))


def _report(session: "Session", mount: Mount, path: str, allowed: Allowed) -> None:
    """Tell the daemon now, and the agent with the next tool result. Neither gets the secret."""
    found = [*((m, 0) for m in allowed.in_name), *((m, m.line) for m in allowed.in_text)]
    secrets = tuple((match.kind, line, match.fingerprint(b"")) for match, line in found[:MAX_NAMED])
    call = session.tool_calls.writing(mount, path)
    mount.note((allowed.path, secrets), "held", path=spelt(allowed.path), secrets=secrets, **call)
    places = ", ".join(
        f"{kind} on line {line}" if line else f"{kind} in the name" for kind, line, _ in secrets
    )
    session.tell_agent(
        f"secrets must not be kept in memory. {quoted(mount.disk.path + allowed.path)} is saved"
        f" with a mark in place of each ({places}). The rest is as you wrote it."
    )
