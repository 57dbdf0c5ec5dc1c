"""Settings for the checks on what a memory says."""

import difflib
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta

from sidewatch.config.tables import Filled, Table
from sidewatch.content import INSTRUCTION, SECRET, USERS, Rule, Scanner
from sidewatch.content.rules import built_in, fault_of

MAX_RULES = 100
"""The most rules that a user may add. Each takes a pass over every text."""

_KIND = "up to 64 ASCII letters, digits, _ and -, with a letter first"
Kind = Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$", description=_KIND)]
FindingId = Annotated[
    str, Meta(pattern=r"^[0-9a-f]{16}$", description="a finding's whole id, in lower case")
]
Stores = Annotated[tuple[Filled, ...], Meta(min_length=1)]
"""Globs for a store's folder name or id, in any case."""


class OwnRule(Table, frozen=True):
    """One `[[content.rules]]`: a user's pattern, with texts that it must hit and miss."""

    name: Kind
    pattern: Filled
    hit: str | None = None
    miss: str | None = None
    mask: bool = True
    stores: Stores = ("*",)

    def __post_init__(self) -> None:
        rule, about = self.as_rule(), f"the content rule {self.name}"
        if fault := fault_of(self.pattern):
            raise ValueError(f"{about} {fault}")
        if self.hit is not None and not any(rule.spans(self.hit.encode())):
            raise ValueError(f"{about} does not match its `hit`")
        if self.miss is not None and any(rule.spans(self.miss.encode())):
            raise ValueError(f"{about} matches its `miss`")

    def as_rule(self) -> Rule:
        return Rule(self.name, self.pattern, mask=self.mask)


class Off(Table, frozen=True):
    rules: Annotated[tuple[Filled, ...], Meta(min_length=1)]
    """Kinds, or the names of whole rules."""
    stores: Stores = ("*",)


class Content(Table, frozen=True):
    """The `[content]` table: which checks run on which stores, and what was accepted."""

    rules: Annotated[tuple[OwnRule, ...], Meta(max_length=MAX_RULES)] = ()
    off: tuple[Off, ...] = ()
    redact_spans: bool = True
    key_file: str = ""
    accepted: tuple[FindingId, ...] = ()

    def __post_init__(self) -> None:
        if not (self.rules or self.off):
            return
        known = {SECRET, INSTRUCTION, USERS, *(rule.kind for rule in built_in())}
        for own in self.rules:
            if own.name in known:
                raise ValueError(f"there is a content rule called {own.name} already")
            known.add(own.name)
        for name in (name for off in self.off for name in off.rules if name not in known):
            [close] = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise ValueError(f"`content.off` names the unknown rule {name}; did you mean {close}?")

    def scanner(self, *store: str | None) -> Scanner:
        """Return the scanner for the store with these names, such as its folder and its id."""
        names = [name.lower() for name in store if name]

        def covers(globs: tuple[str, ...]) -> bool:
            return "*" in globs or any(fnmatchcase(n, g.lower()) for n in names for g in globs)

        return Scanner(
            [own.as_rule() for own in self.rules if not names or covers(own.stores)],
            [name for off in self.off if covers(off.stores) for name in off.rules],
        )
