"""The pause between tries at something that keeps failing."""

import random


class Backoff:
    """A pause that doubles with each failure, up to a limit, until a success resets it."""

    def __init__(self, first_seconds: float = 0.25, longest_seconds: float = 10.0) -> None:
        self._first, self._longest = first_seconds, longest_seconds
        self._seconds = 0.0

    @property
    def failing(self) -> bool:
        """Whether the last try failed."""
        return self._seconds > 0

    def fail(self) -> float:
        """Note a failure, and return the seconds to wait. They vary, so that hosts spread out."""
        self._seconds = min(max(self._seconds * 2, self._first), self._longest)
        return self._seconds * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._seconds = 0.0
