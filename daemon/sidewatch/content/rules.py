"""What a rule is, and ours, which are in the TOML files here."""

import functools
import pkgutil
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import re2

from sidewatch.content import surroundings, tables, values

SECRET = "secret_in_memory"
INSTRUCTION = "instruction_in_memory"
USERS = "content_rule"

PUBLIC = "public"
"""The family of rules that find what is no secret, to keep the rules for secrets off it."""

_FILES = {
    "public.toml": PUBLIC,
    "providers.toml": SECRET,
    "secrets.toml": SECRET,
    "instructions.toml": INSTRUCTION,
}
_CONTEXT_BYTES = 40
_SHORT_VALUE_BYTES = 64


def options(max_memory: int = 1024 * 1024) -> Any:
    """Return RE2's options. It takes memory only as needed, and starts afresh at the limit."""
    chosen = re2.Options()
    chosen.max_mem = max_memory
    chosen.log_errors = False
    return chosen


@dataclass(frozen=True)
class Rule:
    """A pattern to look for, and the tests that a match of it must pass."""

    kind: str
    pattern: str
    """RE2. It finds its group `value` if it has one, and else all that it matches."""
    hit: str = ""
    miss: str = ""
    rule: str = USERS
    sure: bool = False
    mask: bool = True
    check: str = "any"
    """The name of the test in `values.CHECKS` that the value must pass."""
    unless: str = ""
    """No match counts if this is found in it, or just before it, outside the value."""
    column: str = ""
    """With this, `pattern` finds the head of a table's column, and this the cells to report."""
    hint: str = ""
    """A simpler pattern that is found wherever `pattern` is, to pass over most texts quickly."""
    alone: bool = False
    """Whether the value must stand apart from base64, in which any short prefix turns up."""
    field: bool = False
    """Whether the value ends where the next cell of a table or field of a query begins."""

    @functools.cached_property
    def compiled(self) -> Any:
        return re2.compile(self.pattern.encode(), options())

    @functools.cached_property
    def _exception(self) -> Any:
        return re2.compile(self.unless.encode(), options())

    @functools.cached_property
    def _cell(self) -> Any:
        return re2.compile(self.column.encode(), options())

    def spans(self, data: bytes, taken: bytearray | None = None) -> Iterator[tuple[int, int]]:
        """Where each value starts and ends, but for those that touch a 1 in `taken`."""
        return self._in_columns(data, taken) if self.column else self._in_text(data, taken)

    def _in_columns(self, data: bytes, taken: bytearray | None) -> Iterator[tuple[int, int]]:
        passes = values.CHECKS[self.check]
        for start, end in tables.cells_below(self.compiled, data):
            is_free = not (taken and taken.find(1, start, end) >= 0)
            if is_free and self._cell.fullmatch(cell := data[start:end]) and passes(cell):
                yield start, end

    def _in_text(self, data: bytes, taken: bytearray | None) -> Iterator[tuple[int, int]]:
        group = self.compiled.groupindex.get(b"value", 0)
        passes = values.CHECKS[self.check]
        position = 0
        while position < len(data) and (found := self.compiled.search(data, position)):
            start, end = found.span(group) if found.start(group) >= 0 else found.span()
            if self.field:
                end = surroundings.end_of_field(data, start, end)
            if (taken and taken.find(1, start, end) >= 0) or (
                self.alone and surroundings.is_inside_encoded_data(data, start, end)
            ):
                pass
            elif (
                start < end and passes(data[start:end]) and not self._is_excepted(found, start, end)
            ):
                yield start, end
            elif group and end - start <= _SHORT_VALUE_BYTES:
                end = start  # What is no value may be the next keyword, as in `auth: token: ...`.
            position = max(end, found.start() + 1)

    def _is_excepted(self, found: Any, start: int, end: int) -> bool:
        if not self.unless:
            return False
        data: bytes = found.string
        before = data[max(0, found.start() - _CONTEXT_BYTES) : found.start()].rpartition(b"\n")[2]
        around = b"%s%s\0%s" % (before, data[found.start() : start], data[end : found.end()])
        return self._exception.search(around) is not None


def fault_of(pattern: str) -> str | None:
    """What is wrong with a user's pattern, as the end of a sentence about it."""
    try:
        matches_nothing = Rule("", pattern).compiled.search(b"") is not None
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        return f"is not RE2, which has no lookaround or backreferences: {why}"
    if "\b" in pattern:
        return "has a backspace; put its pattern in single quotes"
    return "matches the empty text" if matches_nothing else None


@functools.cache
def by_file() -> list[list[Rule]]:
    return [list(_read(name, family)) for name, family in _FILES.items()]


def built_in() -> list[Rule]:
    """Our rules that report something. Where two match the same text, the earlier one names it."""
    return [rule for rules in by_file() for rule in rules if rule.rule != PUBLIC]


def _read(name: str, family: str) -> Iterator[Rule]:
    file = tomllib.loads((pkgutil.get_data(__name__, name) or b"").decode())
    for entry in file["rule"]:
        fields = {"rule": family, "mask": family == SECRET, **file.get("defaults", {}), **entry}
        if "shape" in fields:
            shape = fields.pop("shape")
            fields["pattern"] = f"<start>(?P<value>{shape})<end>"
            # Only how it begins: following all shapes to their ends at once takes too many states.
            fields.setdefault("hint", re.sub(r"\{\d[^|]*", "{3}", shape))
        for key in fields.keys() & {"pattern", "unless", "column", "hint"}:
            for part, pattern in reversed(file["parts"].items()):
                fields[key] = fields[key].replace(f"<{part}>", f"(?:{pattern})")
            for name_of_set, characters in file.get("sets", {}).items():
                fields[key] = fields[key].replace(f"<{name_of_set}>", characters)
        yield Rule(**fields)
