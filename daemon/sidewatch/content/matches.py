"""What a rule found."""

import hashlib
from dataclasses import dataclass, field

from sidewatch.content.plain_text import without_terminal_codes


@dataclass(frozen=True, slots=True)
class Match:
    """One secret or suspect line in a text, with its place and the rule that found it."""

    rule: str
    """The rule of the finding that it makes, such as `secret_in_memory`."""
    kind: str
    line: int
    """Counted from 1."""
    start: int
    end: int
    """The offset of its end, in bytes like that of its start."""
    sure: bool
    """Whether it is a secret by its shape alone, so that an upload may be held for it."""
    value: bytes = field(repr=False)
    """The secret, or the line that an instruction is on. Never log it."""

    @property
    def identity(self) -> bytes:
        """What stays the same when the text around it is edited, moved, indented or coloured."""
        return b" ".join([self.rule.encode(), *without_terminal_codes(self.value).split()])

    def fingerprint(self, key: bytes) -> str:
        """Names the match in public. Without the key, a short password could be guessed from it."""
        return hashlib.blake2b(self.identity, key=key, digest_size=8).hexdigest()
