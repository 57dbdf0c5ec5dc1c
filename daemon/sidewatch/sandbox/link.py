"""Where a sandbox's hub is, and what proves to it who is calling."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from sidewatch.config import credentials, fingerprints
from sidewatch.config.export import Remote
from sidewatch.errors import SidewatchError

PREFIX = "SIDEWATCH_HUB_"
URL = f"{PREFIX}URL"
HANDED_DOWN = "ANTHROPIC_"
"""Put before those names for the worker. The SDKs keep such variables from the agent's shell, and
a wrap inside this one still finds them."""
TIMEOUT_SECONDS = 5


class HubLink(NamedTuple):
    """How a sandbox reaches its hub."""

    remote: Remote
    secret: bytes
    """A key that all sandboxes of a hub share, so that they give one match one fingerprint."""


def variables(environment: Mapping[str, str], url: str | None) -> dict[str, str]:
    """Return the SIDEWATCH_HUB_* variables, with those that a wrap around this one handed down."""
    found = {
        name.removeprefix(before): value
        for before in (HANDED_DOWN, "")
        for name, value in environment.items()
        if name.startswith(before + PREFIX) and value
    }
    return found | {URL: url} if url else found


def for_worker(environment: Mapping[str, str], hub: Mapping[str, str]) -> dict[str, str]:
    """Return the worker's environment, in which the hub's variables are hidden from its shell."""
    kept = {name: value for name, value in environment.items() if not name.startswith(PREFIX)}
    return kept | {HANDED_DOWN + name: value for name, value in hub.items()}


def load(hub: Mapping[str, str]) -> HubLink:
    """Read the token and check the URL. `hub` is what `variables` returned."""
    token = hub.get(f"{PREFIX}TOKEN", "").strip()
    if file := hub.get(f"{PREFIX}TOKEN_FILE"):
        token = credentials.from_file(file)
    try:
        remote = Remote(
            endpoint=hub[URL].strip(),
            headers={"authorization": f"Bearer {token}"} if token else {},
            ca_file=hub.get(f"{PREFIX}CA_FILE", ""),
            cert_file=hub.get(f"{PREFIX}CERT_FILE", ""),
            key_file=hub.get(f"{PREFIX}KEY_FILE", ""),
            timeout_seconds=TIMEOUT_SECONDS,
        )
    except ValueError as error:
        message = str(error).replace("`endpoint`", "the hub's URL")
        message = message.replace("`header_files`", f"{PREFIX}TOKEN")
        message = re.sub(r"`(\w+_file)`", lambda name: PREFIX + name[1].upper(), message)
        raise SidewatchError(message) from error
    proof = token.encode() or (remote.key_file and credentials.read_file(remote.key_file))
    return HubLink(remote, fingerprints.key_of_sandboxes(proof or remote.endpoint.encode()))
