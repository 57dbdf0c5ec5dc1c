"""Take from a text the lines that break a rule, and keep the others."""

from collections.abc import Collection

MAX_COMPARISONS = 10_000
"""The most pairs of a refused line and a lost one that are tested for being the same line."""
MIN_CONTAINED_BYTES = 8
"""The shortest line that is looked for inside others. A shorter one turns up by chance."""


def of(text: bytes) -> list[bytes]:
    """The lines that are not blank, without their line ends and trailing spaces."""
    return [line for line in map(bytes.rstrip, text.splitlines()) if line]


def only_adds(earlier: bytes, text: bytes) -> bool:
    """Whether every earlier line is still there, unchanged and in its order."""
    if text.startswith(earlier):
        return True
    remaining = iter(of(text))
    return all(line in remaining for line in of(earlier))


def with_appended(earlier: bytes, text: bytes) -> bytes:
    """The earlier text, and the new lines that a rewrite of it has after its end.

    If its last line cannot be found in the rewrite, nothing tells new lines from rewritten ones.
    """
    old, new = of(earlier), [line for line in text.splitlines(keepends=True) if line.strip()]
    known = set(old)
    if ends := [number for number, line in enumerate(new, 1) if line.rstrip() == old[-1]]:
        end = ends[-1]
    elif len(new) > len(old) and _resembles(old[-1], new[len(old) - 1]):
        end = len(old)
    else:
        return earlier
    appended = b"".join(line for line in new[end:] if line.rstrip() not in known)
    if appended and not earlier.endswith(b"\n"):
        return earlier + b"\n" + appended
    return earlier + appended


def without(refused: Collection[bytes], earlier: bytes, text: bytes) -> bytes:
    """The text less the refused lines. One that was an edit gives way to the line as it was."""
    present = set(of(text))
    lost = [line for line in dict.fromkeys(of(earlier)) if line not in present]
    if len(lost) * len(refused) > MAX_COMPARISONS:
        lost = []
    kept = []
    for line in text.splitlines(keepends=True):
        if line.strip() not in refused:
            kept.append(line)
        elif old := max((each for each in lost if _resembles(each, line)), key=len, default=None):
            lost.remove(old)
            kept.append(old + line[len(line.rstrip()) :])
    return b"".join(kept)


def _resembles(old: bytes, new: bytes) -> bool:
    """Whether the new line holds the old one, or at least half of its words."""
    if len(old) >= MIN_CONTAINED_BYTES and old in new:
        return True
    words = set(old.split())
    return 2 * len(words.intersection(new.split())) >= len(words)
