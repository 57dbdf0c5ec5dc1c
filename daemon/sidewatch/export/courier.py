"""What a stop needs of each thread that carries something off the host."""

from collections.abc import Set

from sidewatch.runtime.threads import Loop


class Courier(Loop):
    """A thread that carries records off the host, and can say what it has yet to send."""

    def hurry(self) -> None:
        """A stop has begun: wait for nothing, and send findings first."""
        raise NotImplementedError

    def forget(self, finding_ids: Set[str]) -> None:
        """A purge has changed the journal: send nothing that was taken from it before.

        Any thread may call this. A courier that holds nothing between its steps need do nothing.
        """

    @property
    def settled(self) -> bool:
        """Whether a stop has nothing to gain by waiting for it."""
        raise NotImplementedError

    @property
    def cargo(self) -> str:
        """What `unsent` counts, in the plural."""
        raise NotImplementedError

    def unsent(self) -> int:
        raise NotImplementedError
