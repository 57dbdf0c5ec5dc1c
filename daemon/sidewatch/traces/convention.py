"""The convention as data: the packaged file, with the user's files laid over it."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, structs

from sidewatch.config import toml_files
from sidewatch.config.spans import Conventions
from sidewatch.config.tables import Table
from sidewatch.findings.failure_classes import UNCLASSIFIED
from sidewatch.traces.prices import Price, PriceList

PACKAGED = Path(__file__).with_name("convention.toml")

Level = Literal["required", "advice", "optional"]
TypeName = Literal["string", "int", "number", "bool", "strings"]
Disposition = Literal["retry", "user", "bug"]


class AttributeRule(Table, frozen=True):
    """What the convention asks of one attribute."""

    type: tuple[TypeName, ...] = ()
    level: Level = "required"
    when: Literal["always", "failed"] = "always"
    aliases: tuple[str, ...] = ()
    values: tuple[str | int, ...] = ()
    minimum: int | None = None

    @property
    def needs_value(self) -> bool:
        """Whether two values of one type can be judged differently."""
        takes_any_text = not self.type or "string" in self.type
        return bool(self.values) or self.minimum is not None or not takes_any_text


class AnyOf(Table, frozen=True):
    """One of several attributes must be there. Judged when the run closes."""

    attributes: Annotated[tuple[str, ...], Meta(min_length=1)]
    level: Level = "required"
    when: Literal["always", "run_failed", "did_not_fail_here"] = "always"


class SpanRule(Table, frozen=True):
    """What the convention asks of the spans with one name."""

    parent: str = ""
    attributes: dict[str, AttributeRule] = {}
    any_of: dict[str, AnyOf] = {}


class Fields(Table, frozen=True):
    """For each thing that sidewatch reads, the attributes that may hold it, best first.

    `EVENT/KEY` is an attribute of one of the span's events.
    """

    task_id: tuple[str, ...] = ()
    task_kind: tuple[str, ...] = ()
    agent: tuple[str, ...] = ()
    agent_version: tuple[str, ...] = ()
    session_id: tuple[str, ...] = ()
    stop_reason: tuple[str, ...] = ()
    error_type: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    input_tokens: tuple[str, ...] = ()
    output_tokens: tuple[str, ...] = ()
    cache_read_tokens: tuple[str, ...] = ()
    cache_write_tokens: tuple[str, ...] = ()
    cost_usd: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    response: tuple[str, ...] = ()
    tool: tuple[str, ...] = ()
    call_id: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    result: tuple[str, ...] = ()


class OwnDialect(Table, frozen=True):
    """A user's names. Each entry is a glob for a span's name, or `KEY=GLOB` for an attribute."""

    run: tuple[str, ...] = ()
    cycle: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    tool: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    attributes: Fields = Fields()


class Convention(Table, frozen=True, dict=True):
    """The rules for spans, the failure classes, users' dialects and users' prices."""

    closed_classes: bool = False
    classes: dict[str, Disposition] = {}
    spans: dict[str, SpanRule] = {}
    dialects: dict[str, OwnDialect] = {}
    prices: dict[str, Price] = {}

    @functools.cached_property
    def price_list(self) -> PriceList:
        return PriceList(self.prices)

    def disposition(self, failure_class: str) -> Disposition:
        return self.classes.get(failure_class) or self.classes[UNCLASSIFIED]


def load(settings: Conventions) -> Convention:
    data = toml_files.read(PACKAGED)
    convention = toml_files.convert(data, Convention, str(PACKAGED))
    for file in settings.files:
        data = toml_files.merge(data, toml_files.read(Path(file)))
        convention = toml_files.convert(data, Convention, file)
    return _without(convention, matcher(settings.redact)) if settings.redact else convention


def matcher(globs: Iterable[str]) -> Callable[[str], object]:
    """Return a test for attribute keys. It ignores letter case: a near miss would leak a secret."""
    return re.compile("|".join(map(fnmatch.translate, globs)), re.IGNORECASE).match


def _without(convention: Convention, redacted: Callable[[str], object]) -> Convention:
    """Return the convention without its rules for the attributes that sidewatch redacts."""
    spans = {
        name: structs.replace(
            span,
            attributes={
                key: rule
                for key, rule in span.attributes.items()
                if not any(map(redacted, (key, *rule.aliases)))
            },
            any_of={k: g for k, g in span.any_of.items() if not any(map(redacted, g.attributes))},
        )
        for name, span in convention.spans.items()
    }
    return structs.replace(convention, spans=spans)
