"""Keep an upload that adds a secret from the server, and see that this costs no other memory."""

import stat
from collections.abc import Iterable

from sidewatch.content import Match, Scanner
from sidewatch.worker.mounts import Mount
from sidewatch.worker.served import encoded, sha256_of

MAX_NAMED = 5
"""Of the secrets in one file, to the agent and to the daemon."""
MAX_LOOKED_UP = 100
"""Secrets of one file that are looked for in the rest of the store. Any more count as new."""


class Hold:
    def __init__(self) -> None:
        self._scanner = Scanner()
        self._unsaved: dict[Mount, dict[str, bytes]] = {}

    def secrets_in(self, content: str, mounts: Iterable[Mount]) -> list[Match]:
        """The first of those that the store does not have yet."""
        return self._added(encoded(content), mounts)[:MAX_NAMED]

    def forget_disk(self) -> None:
        """Deletes come in batches, and one look at the disk serves a batch."""
        self._unsaved.clear()

    def blocks_delete(self, mount: Mount, path: str, session: Iterable[Mount]) -> bool:
        """After a rename, the memory to be deleted is the only saved copy of a file that is held.

        The worker may send the delete before it has tried that upload, so the disk is asked.
        """
        if self._held_files(mount):
            return True
        content = mount.served.content(mount.on_server.get(path)) or b""
        lines = {line for line in content.splitlines() if line.strip()}
        return bool(lines) and any(
            2 * len(lines.intersection(held.splitlines())) >= len(lines)
            for other in session
            if not other.is_read_only
            for held in self._held_files(other).values()
        )

    def _held_files(self, mount: Mount) -> dict[str, bytes]:
        if mount not in self._unsaved:
            held = {}
            for path, status, _ in mount.disk.walk():
                try:
                    entry = mount.disk.read(path) if stat.S_ISREG(status.st_mode) else None
                except OSError:
                    continue
                if entry and entry.content:
                    saved = mount.on_server.get(path)
                    is_saved = saved and saved.sha256 == sha256_of(entry.content)
                    if not is_saved and self._added(entry.content, [mount]):
                        held[path] = entry.content
            self._unsaved[mount] = held
        return self._unsaved[mount]

    def _added(self, content: bytes, mounts: Iterable[Mount]) -> list[Match]:
        """To hold a secret that the server has already would only lose the rest of the file."""
        matches = self._scanner.sure_secrets(content)
        new = {match.value for match in matches}
        for mount in mounts if len(new) <= MAX_LOOKED_UP else ():
            for version in mount.on_server.values():
                if not new:
                    break
                saved = mount.served.content(version) or b""
                if any(value in saved for value in new):
                    new -= {match.value for match in self._scanner.sure_secrets(saved)}
        return [match for match in matches if match.value in new]


def upload_refusal(secrets: list[Match]) -> str:
    """The agent reads this word for word, so it must not quote the secret."""
    places = ", ".join(f"line {match.line} ({match.kind})" for match in secrets)
    return f"sidewatch held this file: it has a secret on {places}. Remove that and save it again"


DELETE_REFUSAL = "sidewatch holds a file with a secret, and this memory may be its only saved copy"
