"""What tokens cost. prices.json is made from the genai-prices package; nothing is fetched."""

import fnmatch
import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from sidewatch.config.tables import Table

PACKAGED = Path(__file__).with_name("prices.json")

Rate = Annotated[float, Meta(ge=0, le=1e6)]


class Price(Table, frozen=True, omit_defaults=True):
    """In US dollars for a million tokens. Cached tokens with no rate cost as much as input."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None

    def of(self, input: int, output: int, read: int, written: int, written_1h: int = 0) -> float:
        """`input` includes the cached tokens, and `written` those that are kept for an hour."""
        total = input * self.input + output * self.output
        if read and self.cache_read is not None:
            total += read * (self.cache_read - self.input)
        if written and self.cache_write is not None:
            total += written * (self.cache_write - self.input)
            if written_1h and self.cache_write_1h is not None:
                total += min(written_1h, written) * (self.cache_write_1h - self.cache_write)
        return total / 1e6


Tiers = list[tuple[int, Price]]
"""Each price, after the input tokens of one call above which it holds. The first is the usual."""


class Provider(msgspec.Struct):
    id: str
    pattern: str | None
    """Matches the names of the models that are its own."""
    models: list[tuple[str, Tiers]]
    """Each with a pattern for its names. The first that matches is the one."""


class Packaged(msgspec.Struct):
    source: str
    date: str
    providers: list[Provider]


class PriceList:
    def __init__(self, own: Mapping[str, Price]) -> None:
        """`own` is by a glob for the model's name; where several match, the longest wins."""
        self._own = sorted(own.items(), key=lambda item: -len(item[0]))
        self.tiers = functools.lru_cache(1000)(self._tiers)

    def _tiers(self, model: str) -> Tiers | None:
        name = model.strip().lower()
        for glob, price in self._own:
            if name == glob.lower() or fnmatch.fnmatchcase(name, glob.lower()):
                return [(0, price)]
        return look_up(name, _packaged().providers)


def look_up(name: str, providers: list[Provider]) -> Tiers | None:
    """A gateway puts the provider in front, as in `openai/gpt-5` or `anthropic:claude-opus-5`."""
    prefix, _, bare = re.sub(r"^([\w-]+):", r"\1/", name).rpartition("/")
    named = prefix.partition("/")[0]
    if named.startswith("ollama") or named == "ft":  # A local or tuned model has no list price.
        return None
    tried = [(each, name.removeprefix(f"{named}/")) for each in providers if each.id == named]
    if re.match(r"([a-z-]+\.)?[a-z]+\.[a-z]", bare):  # As in `us.anthropic.claude-opus-5`.
        tried += [(each, bare) for each in providers if each.id == "aws"]
    tried += [(each, bare) for each in providers if each.pattern and re.search(each.pattern, bare)]
    for provider, model in tried:
        for pattern, tiers in provider.models:
            if re.search(pattern, model):
                return tiers or None
    return None


@functools.cache
def _packaged() -> Packaged:
    return msgspec.json.decode(PACKAGED.read_bytes(), type=Packaged)
