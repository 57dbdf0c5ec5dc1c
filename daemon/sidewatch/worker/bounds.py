"""Keep what the hook remembers within bounds, since it lives as long as the worker."""

from typing import Any


def drop_oldest(entries: dict[Any, Any], most: int) -> None:
    """Remove the entries that were added first, until no more than `most` are left."""
    while len(entries) > most:
        del entries[next(iter(entries))]
