"""Say what the write rules did: to the agent in one line, and to the daemon with a copy."""

import base64
import os
import time
from pathlib import Path

from sidewatch import aside_folders
from sidewatch.worker.connection import log
from sidewatch.worker.messages import Message, quoted, spelt
from sidewatch.worker.mounts import FollowedMount
from sidewatch.worker.observer import FILE_CONTENT_BYTES
from sidewatch.worker.rules import marks
from sidewatch.worker.rules.decision import Breach, Decision, Write
from sidewatch.worker.served import sha256_of
from sidewatch.worker.tool_calls import ToolCalls

MAX_NAMED = 5
"""The most secrets or lines of one file that are named to the agent and to the daemon."""
MAX_COPIES_BYTES = 4 * 1024 * 1024
"""The most bytes of refused and earlier texts that one mount sends to the daemon."""


class Reports:
    """Tells of the breaches in one mount. What a secret or a pattern matched is in none of it."""

    def __init__(self, mount: FollowedMount, calls: ToolCalls) -> None:
        self._mount, self._calls, self._room = mount, calls, MAX_COPIES_BYTES

    def report(self, write: Write, decision: Decision) -> list[str]:
        """Tell the daemon of each breach once. Returns the lines for the agent."""
        said = []
        for breach in decision.breaches:
            if breach.rule.condition == "secret":
                said.append(self._report_secrets(write, decision, breach))
                continue
            self._report_breach(write, breach)
            if not breach.rule.report_only:
                said.append(f'write rule "{breach.rule.name}": {self._words(decision, breach)}')
        return said

    def masked_path(self, path: str) -> str:
        return self._masked(path.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def _masked(self, data: bytes) -> bytes:
        return marks.masked_whole(data, self._mount.rules)

    def _report_secrets(self, write: Write, decision: Decision, breach: Breach) -> str:
        found = [*((m, 0) for m in breach.in_name), *((m, m.line) for m in breach.in_text)]
        secrets = tuple((m.kind, line, m.fingerprint(b"")) for m, line in found[:MAX_NAMED])
        path, call = decision.path, self._calls.writing(self._mount, write.path)
        self._mount.note((path, secrets), "held", path=spelt(path), secrets=secrets, **call)
        places = ", ".join(
            f"{kind} on line {line}" if line else f"{kind} in the name" for kind, line, _ in secrets
        )
        return (
            f"secrets must not be kept in memory. {quoted(self._mount.disk.path + path)} is saved"
            f" with a mark in place of each ({places}). The rest is as you wrote it."
        )

    def _report_breach(self, write: Write, breach: Breach) -> None:
        rule, path = breach.rule, self.masked_path(write.path)
        message: Message = {"rule": rule.name, "condition": rule.condition, "found": time.time()}
        before, refused = write.earlier, write.text
        if breach.moved_from and write.moved:
            message |= {"operation": "rename", "renamed_to": spelt(path)}
            path, before, refused = self.masked_path(breach.moved_from), write.moved[1], None
        elif refused is None:
            message["operation"] = "delete"
        else:
            message["operation"] = "create" if before is None else "modify"
        # The two halves of a rename have one key, and so have a file and its upload.
        key = rule.name, path, None if refused is None else sha256_of(refused)
        if self._mount.has_noted(key):
            return
        message |= {"path": spelt(path), "report_only": rule.report_only, "lines": _lines(breach)}
        message |= self._calls.writing(self._mount, write.path)
        if write.text is not None and not rule.report_only:
            message["sha256"] = sha256_of(write.text).hex()
        if breach.copied:
            message["origin_tool"], message["origin_call_id"] = breach.copied[0][1]
        for name, text in ("refused", refused), ("before", before):
            if text is not None and len(text) <= min(FILE_CONTENT_BYTES, self._room):
                message[name] = base64.b64encode(self._masked(text)).decode()
                self._room -= len(text)
        self._mount.note(key, "withheld", **message)
        is_safe = "refused" in message and self._mount.is_heard
        if refused is not None and not (is_safe or rule.masks or rule.report_only):
            self._put_aside(path, self._masked(refused))

    def _put_aside(self, path: str, text: bytes) -> None:
        """Keep a copy that no daemon has got, in the folder that sessions do not see."""
        where = quoted(self._mount.disk.path + path)
        try:
            file = Path(aside_folders.new_folder(aside_folders.private()), os.path.basename(path))
            file.write_bytes(text)
            log.warning("sidewatch has put what it refused of %s in %s", where, quoted(str(file)))
        except OSError as error:
            log.warning("sidewatch kept no copy of %s: %s", where, error.strerror)

    def _words(self, decision: Decision, breach: Breach) -> str:
        folder, rule = self._mount.disk.path, breach.rule
        name = quoted(folder + self.masked_path(decision.path))
        numbers = _lines(breach)
        places = ", ".join(f"line {number}" if number else "the name" for number in numbers)
        if breach.moved_from:
            source = quoted(folder + self.masked_path(breach.moved_from))
            return f"{source} must not be moved. It stays, and its text is not saved as {name}."
        if rule.condition == "protect":
            return f"{name} is protected. It is as it was, and your change is not saved."
        if rule.condition == "append_only":
            return (
                f"{name} may only grow. Its earlier lines are back, and your rewrite is not saved."
            )
        if rule.condition == "copied_from":
            tool = breach.copied[0][1].tool
            return f"text from {tool} must not be saved. It is left out of {name} ({places})."
        return f"some text must not be saved. {name} has a mark in place of it ({places})."


def _lines(breach: Breach) -> list[int]:
    """The first lines that break the rule. Line 0 is the file's name."""
    numbers = {match.line for match in breach.in_text} | {number for number, _ in breach.copied}
    return sorted(numbers | ({0} if breach.in_name else set()))[:MAX_NAMED]
