"""The key of fingerprints. Without it, a short password could be guessed from its fingerprint."""

import codecs
import hashlib
import os
import secrets
from pathlib import Path

from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError

OWN_KEY_FILE = "fingerprint.key"
MIN_KEY_BYTES = 16


class Fingerprints:
    """Makes the fingerprints that name secrets in findings, with one key."""

    def __init__(self, key: bytes) -> None:
        self._key = hashlib.blake2b(key).digest()

    def of(self, digest: str) -> str:
        """Return the keyed fingerprint for a match's `digest`, which a hook makes with no key."""
        return hashlib.blake2b(digest.encode(), key=self._key, digest_size=8).hexdigest()


def key_of_sandboxes(proof: bytes) -> bytes:
    """Return the key that all sandboxes have which show a hub this token or this private key."""
    return hashlib.blake2b(proof, person=b"fingerprints").hexdigest().encode()


def load(settings: Settings) -> Fingerprints:
    """Read the key of fingerprints. The journal's own is made if there is none yet."""
    file = Path(settings.content.key_file or Path(settings.state_dir, OWN_KEY_FILE))
    try:
        if not (settings.content.key_file or (file.exists() and file.stat().st_size)):
            with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as new:
                print(secrets.token_hex(32), file=new)
        key = file.read_bytes().removeprefix(codecs.BOM_UTF8).strip()
    except OSError as error:
        raise SidewatchError(f"cannot use {file} (content.key_file): {error.strerror}") from error
    if len(key) < MIN_KEY_BYTES:
        raise SidewatchError(f"{file} (content.key_file) must hold {MIN_KEY_BYTES} bytes or more")
    # Hosts must agree on a key that is text, however an editor ended its lines.
    if key.isascii():
        key = b"\n".join(line.rstrip() for line in key.splitlines())
    return Fingerprints(key)
