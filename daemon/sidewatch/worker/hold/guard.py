"""Apply what `secrets` allows to a store's uploads and files, and say so to the agent and daemon.

The upload is the gate: nothing reaches the server unchecked. The file gets the same text, or the
worker would take it for a new edit at each sync. Files are also checked before each tool result,
since some workers upload only after the agent has had its result.
"""

import itertools
import os
import stat
import time

from sidewatch.worker.connection import log
from sidewatch.worker.folder import Entry, is_plain, opened
from sidewatch.worker.hold.secrets import Allowed, without_secrets
from sidewatch.worker.messages import quoted, spelt
from sidewatch.worker.mounts import Mount
from sidewatch.worker.read_only.comparison import CTIME_SLACK, TEMPORARY
from sidewatch.worker.served import sha256_of
from sidewatch.worker.sessions import Session

MAX_NAMED = 5
"""The most secrets of one file that are named to the agent and to the daemon."""


def check_upload(session: Session, mount: Mount, path: str, text: bytes) -> Allowed | None:
    """What may be sent in place of an upload, or None if it may go as it is.

    If the path differs, the caller refuses the upload. The text is then on disk under that path,
    and the worker uploads it from there: it cannot be told that a memory has another name.
    """
    allowed = without_secrets(path, _on_server(mount, path), text)
    if allowed and is_plain(path) and not mount.is_read_only:
        return _hold(session, mount, path, text, allowed)
    return allowed


def check_files(session: Session, mount: Mount) -> None:
    """Mask the secrets in the files that have changed since the last check."""
    since, mount.checked_for_secrets = mount.checked_for_secrets - CTIME_SLACK, time.time()
    for path, status, _ in list(mount.disk.walk()):
        is_changed = status.st_ctime >= since or path not in mount.on_server
        if not (is_changed and stat.S_ISREG(status.st_mode)) or TEMPORARY.search(path):
            continue
        entry = mount.disk.read(path)
        if entry is None or entry.content is None or _is_servers(mount, path, entry.content):
            continue
        if allowed := without_secrets(path, _on_server(mount, path), entry.content):
            _hold(session, mount, path, entry.content, allowed)


def _on_server(mount: Mount, path: str) -> bytes | None:
    """The server's text. It is empty if no copy could be kept, so every secret counts as new."""
    if path not in mount.on_server:
        return None
    return mount.served.content(mount.on_server[path]) or b""


def _is_servers(mount: Mount, path: str, text: bytes) -> bool:
    """True for the server's own version, and for the start of one that is being pulled."""
    version = mount.on_server.get(path)
    if version is None:
        return False
    return version.sha256 == sha256_of(text) or (_on_server(mount, path) or b"").startswith(text)


def _hold(session: Session, mount: Mount, path: str, text: bytes, allowed: Allowed) -> Allowed:
    """Put the allowed text on disk and report it. Returns it with the name that it got."""
    try:
        entry = mount.disk.read(path)
        # `write` and `edit` may upload first. Their file is masked before their result is posted.
        written = entry if entry and entry.content == text else None
        if allowed.in_name:
            allowed = allowed._replace(path=_free_name(mount, allowed.path))
            _move(mount, path if written else None, allowed)
        elif written:
            _overwrite(mount, written, allowed)
    except OSError as error:
        where = quoted(mount.folder + allowed.path)
        log.warning("sidewatch could not mask the secret in %s: %s", where, error.strerror)
        if allowed.in_name:
            return allowed
    _report(session, mount, path, allowed)
    return allowed


def _free_name(mount: Mount, path: str) -> str:
    """The path, with a number if it is taken: names with different secrets are masked alike."""
    stem, suffix = os.path.splitext(path)
    names = itertools.chain([path], (f"{stem}-{number}{suffix}" for number in itertools.count(2)))
    return next(n for n in names if n not in mount.on_server and mount.disk.read(n) is None)


def _move(mount: Mount, old_path: str | None, allowed: Allowed) -> None:
    mount.disk.replace(allowed.path, allowed.text, {})
    if old_path:
        with mount.disk.parent(old_path) as (parent, name):
            os.unlink(name, dir_fd=parent)


def _overwrite(mount: Mount, entry: Entry, allowed: Allowed) -> None:
    """Write in place where that is safe, so that a job which has the file open can still append."""
    if entry.status.st_nlink > 1 or not entry.status.st_mode & stat.S_IWUSR:
        mount.disk.replace(allowed.path, allowed.text, {})
        return
    with (
        mount.disk.parent(allowed.path) as (parent, name),
        opened(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, parent) as descriptor,
        open(descriptor, "wb", closefd=False) as file,
    ):
        # Padded, so that a reader never finds the end of a secret behind the shorter text.
        file.write(allowed.text.ljust(entry.status.st_size, b"\n"))
        file.truncate(len(allowed.text))


def _report(session: Session, mount: Mount, path: str, allowed: Allowed) -> None:
    """Tell the daemon now, and the agent with the next tool result. Neither gets the secret."""
    found = [*((m, 0) for m in allowed.in_name), *((m, m.line) for m in allowed.in_text)]
    secrets = tuple((match.kind, line, match.fingerprint(b"")) for match, line in found[:MAX_NAMED])
    call = session.tool_calls.writing(mount, path)
    mount.note((allowed.path, secrets), "held", path=spelt(allowed.path), secrets=secrets, **call)
    places = ", ".join(
        f"{kind} on line {line}" if line else f"{kind} in the name" for kind, line, _ in secrets
    )
    session.tell_agent(
        f"secrets must not be kept in memory. {quoted(mount.folder + allowed.path)} is saved with"
        f" a mark in place of each ({places}). The rest is as you wrote it."
    )
