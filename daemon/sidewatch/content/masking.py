"""Putting marks in place of secrets."""

from collections.abc import Iterable, Iterator

MARK = "[redacted:"
MIN_DISTINCTIVE_BYTES = 8

Place = tuple[int, int, str]
"""Where a secret starts and ends, and what its mark calls it."""


def is_distinctive(value: bytes) -> bool:
    """Whether a copy of it elsewhere is the secret too. Short values and plain words recur."""
    return len(value) >= MIN_DISTINCTIVE_BYTES and not (value.isalpha() and value.islower())


def copies(data: bytes, value: bytes, label: str) -> Iterator[Place]:
    end = 0
    while (start := data.find(value, end)) >= 0:
        end = start + len(value)
        yield start, end, label


def marked(data: bytes, labels: Iterable[str]) -> bytearray:
    """A 1 for each byte of the marks with these labels, to keep a pattern from matching in them."""
    taken = bytearray(len(data))
    if MARK.encode() in data:
        for label in labels:
            for start, end, _ in copies(data, f"{MARK}{label}]".encode(), label):
                taken[start:end] = b"\1" * (end - start)
    return taken


def replaced(data: bytes, places: Iterable[Place], mark: bytes | None = None) -> bytes:
    """Return the data with a mark at each of these places.

    Places that overlap get one mark. Their line ends stay, so that lines keep their numbers.
    """
    pieces, position = [], 0
    for start, end, label in sorted(places, key=lambda place: place[0]):
        if start >= position:
            pieces += [data[position:start], mark or f"{MARK}{label}]".encode()]
        pieces.append(b"\n" * data.count(b"\n", max(start, position), end))
        position = max(position, end)
    return b"".join([*pieces, data[position:]]) if pieces else data
