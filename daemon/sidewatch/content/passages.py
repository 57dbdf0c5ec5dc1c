"""Tell whether a memory repeats a tool's result, from hashes of that result alone.

A passage is a run of words, whatever their case and the marks between them, so a copy is
recognised after it was quoted, wrapped or put into a list. A paraphrase is not.
"""

import hashlib
import re
from collections.abc import Container, Iterator
from itertools import chain

from sidewatch.content.plain_text import without_terminal_codes

HASH_BYTES = 8
MAX_CHARACTERS = 128 * 1024
"""The most of one result that is hashed. Those hashes fit into one message of the hook."""
PASSAGE_WORDS = 5
STEP = 2
"""Only every second passage of a result is hashed, so a copy needs six words to be sure."""
SHORTEST_LINE_WORDS = 3
LONG_COPY_WORDS = 12

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese.
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_ESCAPED_BREAK = re.compile(r"\\[nr]")


def hashes_of(result: str) -> bytes:
    """The hook's side. The hashes are sorted, so that they do not give the order of the text."""
    lines = [*map(_WORD.findall, _unescaped(result[:MAX_CHARACTERS]).casefold().splitlines())]
    words = [*chain.from_iterable(lines)]
    runs = zip(*(words[offset::STEP] for offset in range(PASSAGE_WORDS)), strict=False)
    passages = set(map(" ".join, runs))
    passages.update(" ".join(line) for line in lines if _is_short(line))
    return b"".join(sorted(map(_hash, passages)))


def unpack(hashes: bytes) -> frozenset[bytes]:
    return frozenset(hashes[at : at + HASH_BYTES] for at in range(0, len(hashes), HASH_BYTES))


def hashes_in(line: str) -> Iterator[bytes]:
    """Every hash by which `repeats` could know this line, for a look-up among many results."""
    words = words_of(_unescaped(line))
    if _is_short(words):
        yield _hash(" ".join(words))
    yield from _passages(words)


def repeats(line: str, result: Container[bytes]) -> bool:
    """Whether a dozen of the line's words, or half of them, stand in the result as they do here.

    Less than that may be a common phrase.
    """
    words = words_of(_unescaped(line))
    if _is_short(words) and _hash(" ".join(words)) in result:
        return True
    starts = [start for start, passage in enumerate(_passages(words)) if passage in result]
    copied = len({start + offset for start in starts for offset in range(PASSAGE_WORDS)})
    return copied > 0 and copied >= min(LONG_COPY_WORDS, len(words) / 2)


def _unescaped(text: str) -> str:
    """The text without colour codes, and with the line breaks that JSON spells with a letter."""
    plain = without_terminal_codes(text.encode(errors="replace")).decode(errors="replace")
    return _ESCAPED_BREAK.sub("\n", plain)


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _is_short(line: list[str]) -> bool:
    return SHORTEST_LINE_WORDS <= len(line) < PASSAGE_WORDS + STEP - 1


def _passages(words: list[str]) -> Iterator[bytes]:
    for start in range(len(words) - PASSAGE_WORDS + 1):
        yield _hash(" ".join(words[start : start + PASSAGE_WORDS]))


def _hash(passage: str) -> bytes:
    return hashlib.blake2s(passage.encode(), digest_size=HASH_BYTES).digest()
