"""How the hook spells what it sends. `memory/hook/wire.py` declares each message."""

import json
from collections.abc import Iterable
from typing import Any

Message = dict[str, Any]

PATHS_PER_LINE = 100
"""A line may have 1 MiB, and a path of 1,024 bytes can take six times that as JSON."""
MAX_NAME, MAX_PATH = 200, 4096


def lines(messages: Iterable[Message]) -> bytes:
    return "".join(json.dumps(m, separators=(",", ":")) + "\n" for m in messages).encode()


def in_parts(message: Message, field: str, items: list[Any]) -> list[Message]:
    """As many copies of the message as it takes to carry the items."""
    starts = range(0, len(items), PATHS_PER_LINE)
    return [message | {field: items[start : start + PATHS_PER_LINE]} for start in starts]


def spelt(path: str) -> str:
    """The daemon takes only Unicode, and a file's name need not be. It shows `\\xff` too."""
    try:
        return path.encode(errors="surrogateescape").decode(errors="backslashreplace")[:MAX_PATH]
    except UnicodeEncodeError:  # Half of a surrogate pair, from a JavaScript worker.
        return path.encode(errors="replace").decode()[:MAX_PATH]


def quoted(path: str) -> str:
    """A path for a line to the agent. The agent chose the name, which must not end that line."""
    return json.dumps(spelt(path), ensure_ascii=not spelt(path).isprintable())


def short(name: object) -> str:
    """A name or a reason, cut between words: the daemon could not mask half of a secret."""
    text = spelt(str(name))
    return text if len(text) <= MAX_NAME else text[:MAX_NAME].rpartition(" ")[0] + "…"
