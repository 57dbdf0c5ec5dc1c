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

_ROUTING = re.compile(r"^openrouter[/:]|:(?:nitro|floor|online)$")
"""The parts of a name that say how OpenRouter is to reach the model, and not which it is."""
_COMPACT_DATE = re.compile(r"-(20\d\d)(\d\d)(\d\d)\b")

Rate = Annotated[float, Meta(ge=0, le=1e6)]


class Price(Table, frozen=True, omit_defaults=True):
    """A model's rates, in US dollars for a million tokens. A missing one is that of input."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None

    def of(self, input: int, output: int, read: int, written: int, written_1h: int = 0) -> float:
        """Return the cost of one call, in US dollars.

        `input` includes the cached tokens, and `written` those that are kept for an hour.
        """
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
    """One provider's list prices."""

    id: str
    pattern: str | None
    """Matches the names of the models that are its own."""
    models: list[tuple[str, Tiers]]
    """Each model's pattern of names, and its prices. The first match counts."""


class PriceTable(msgspec.Struct):
    """The content of prices.json."""

    source: str
    date: str
    providers: list[Provider]
    openrouter: dict[str, Tiers]
    """The prices by OpenRouter's name for a model, such as `meta-llama/llama-3.3-70b-instruct`."""


class PriceList:
    """Finds a model's prices: the user's own, or else the packaged ones."""

    def __init__(self, own: Mapping[str, Price]) -> None:
        """`own` is by a glob for the model's name; where several match, the longest wins."""
        self._own = sorted(own.items(), key=lambda item: -len(item[0]))
        self.tiers = functools.lru_cache(1000)(self._tiers)

    def _tiers(self, model: str) -> Tiers | None:
        name = model.strip().lower()
        for glob, price in self._own:
            if name == glob.lower() or fnmatch.fnmatchcase(name, glob.lower()):
                return [(0, price)]
        return look_up(name, _packaged())


def look_up(name: str, table: PriceTable) -> Tiers | None:
    """Return the list price of a model, as frameworks and gateways spell its name."""
    name = name.removesuffix("[1m]")  # Claude Code's mark for the long context window.
    if name.endswith(":free"):
        return [(0, Price(input=0, output=0))]
    routed = _ROUTING.sub("", name)
    for spelling in (routed, _COMPACT_DATE.sub(r"-\1-\2-\3", routed)):
        if ("/" in name or routed != name) and spelling in table.openrouter:
            return table.openrouter[spelling] or None
        if tiers := _of_provider(spelling, table.providers):
            return tiers
    return None


def _of_provider(name: str, providers: list[Provider]) -> Tiers | None:
    """Return the prices of a model at the provider that its name points to.

    A gateway puts the provider in front, as in `azure/gpt-5` or `anthropic:claude-opus-5`.
    """
    prefix, _, bare = re.sub(r"^([\w-]+):", r"\1/", name).rpartition("/")
    named = prefix.partition("/")[0]
    if named.startswith("ollama") or named == "ft":  # A local or tuned model has no list price.
        return None
    tried = [(each, name.removeprefix(f"{named}/")) for each in providers if each.id == named]
    if re.match(r"([a-z-]+\.)?[a-z]+\.[a-z]", bare):  # As in `us.anthropic.claude-opus-5`.
        tried += [(each, bare) for each in providers if each.id == "aws"]
    if "@" in bare[1:]:  # Vertex AI puts the version there, as in `claude-opus-4@20250514`.
        tried += [(each, bare) for each in providers if each.id == "google"]
        bare = bare.partition("@")[0]
    tried += [(each, bare) for each in providers if each.pattern and re.search(each.pattern, bare)]
    for provider, model in tried:
        for pattern, tiers in provider.models:
            if re.search(pattern, model):
                return tiers or None
    return None


@functools.cache
def _packaged() -> PriceTable:
    return msgspec.json.decode(PACKAGED.read_bytes(), type=PriceTable)
