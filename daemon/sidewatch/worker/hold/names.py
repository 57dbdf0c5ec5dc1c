"""Mend what a worker says when an upload is refused for a secret in its name.

The worker tells the agent that the note is not saved, though hold has saved it under the masked
name. It also logs the name, with the secret.
"""

import logging
import re

from sidewatch.content import Scanner
from sidewatch.worker.api_requests import Json

REFUSAL = "sidewatch found text in its name that must not be saved. Use "
_UNSAVED_LINE = re.compile(
    rf'\n?^(?:.*{re.escape(REFUSAL)}"(.*)"|(/.*): not uploaded yet, [\w ]+)', re.MULTILINE
)
"""The worker's line on the old name, or on the new one, which it uploads at its next sync."""
_EMPTY_LIST = re.compile(r"\s*\[These memory files are not saved,[^\n\]]*\]")


def corrected(result: Json, note: str) -> Json:
    """The tool's result with `note` added, and without its word on the files that `note` names."""
    content = []
    for block in result.get("content") or ():
        if "not saved" not in (text := block.get("text") or ""):
            content.append(block)
            continue
        text = _UNSAVED_LINE.sub(lambda m: "" if f'{m[1] or m[2]}"' in note else m[0], text)
        if text := _EMPTY_LIST.sub("", text):
            content.append(block | {"text": text})
        elif len(result["content"]) == 1 and REFUSAL in block["text"]:
            result = result | {"is_error": False}  # The refusal was all that went wrong.
    return result | {"content": [*content, {"type": "text", "text": note}]}


def mask_sdk_log() -> None:
    """Mask what the Python SDK's memory sync logs, if it runs in this process."""
    logging.getLogger("anthropic.lib.tools.agent_toolset").addFilter(_mask)


def _mask(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        mask = Scanner().mask
        record.args = tuple(mask(each) if isinstance(each, str) else each for each in record.args)
    return True
