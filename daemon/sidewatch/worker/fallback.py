"""Log what the hook has found while no daemon can be reached, so that it is never in silence."""

from collections.abc import Iterable

from sidewatch.content import Scanner
from sidewatch.worker.connection import log
from sidewatch.worker.messages import Message, quoted

MAX_LINES = 20
"""The most findings that are logged of one comparison."""


def log_findings(mount: Message, messages: Iterable[Message]) -> None:
    """Log the messages that a daemon would have made findings of. `mount` is their `attach`."""
    found = [(message, what) for message in messages if (what := _finding(mount, message))]
    for message, what in found[:MAX_LINES]:
        path = quoted(Scanner().mask(mount["folder"] + (message.get("path") or "")))
        more = f" ({len(found) - MAX_LINES:,} more are not logged)" * (len(found) > MAX_LINES)
        log.warning(
            "sidewatch found in session %s, at %s: %s%s", mount["session_id"], path, what, more
        )


def _finding(mount: Message, message: Message) -> str | None:
    match message["type"]:
        case "changed" if mount["access"] == "read_only" and not message.get("served"):
            outcome = "was put back" if message.get("undone") else "is in the local copy only"
            return f"bypass_write. A read_only store was changed, and the change {outcome}"
        case "blocked":
            return "bypass_blocked. The kernel refused a write to a read_only store"
        case "held":
            return "secret_in_memory. It was masked before the server got it, but revoke it"
        case "withheld":
            outcome = "only reports" if message["report_only"] else "kept it from the server"
            return f"write_held. A write broke the rule {message['rule']}, which {outcome}"
        case "refused":
            return "upload_refused. The server did not take this file"
    return None
