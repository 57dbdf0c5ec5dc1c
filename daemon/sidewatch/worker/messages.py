"""How the hook spells what it sends. `memory/hook/wire.py` declares each message."""

import json
from collections.abc import Iterable
from typing import Any

Message = dict[str, Any]

PATHS_PER_LINE = 100
"""The most paths in one message. A line may have 1 MiB, and a path up to 6 KiB as JSON."""
MAX_NAME, MAX_PATH = 200, 4096


def lines(messages: Iterable[Message]) -> bytes:
    """Encode messages for the socket, as one line of JSON each."""
    return "".join(json.dumps(m, separators=(",", ":")) + "\n" for m in messages).encode()


def in_parts(message: Message, field: str, items: list[Any]) -> list[Message]:
    """As many copies of the message as it takes to carry the items."""
    starts = range(0, len(items), PATHS_PER_LINE)
    return [message | {field: items[start : start + PATHS_PER_LINE]} for start in starts]


def spelt(path: str) -> str:
    """Return a path as valid Unicode, which the daemon needs. A stray byte becomes `\\xff`."""
    try:
        return path.encode(errors="surrogateescape").decode(errors="backslashreplace")[:MAX_PATH]
    except UnicodeEncodeError:  # Half of a surrogate pair, from a JavaScript worker.
        return path.encode(errors="replace").decode()[:MAX_PATH]


def quoted(path: str) -> str:
    """Quote a path for a line to the agent or the log, so that no name can end that line."""
    return json.dumps(spelt(path), ensure_ascii=not spelt(path).isprintable())


def short(name: object) -> str:
    """Cut a name or a reason to MAX_NAME, between words: half of a secret could not be masked."""
    text = spelt(str(name))
    return text if len(text) <= MAX_NAME else text[:MAX_NAME].rpartition(" ")[0] + "…"
