"""Read a file of write rules. Whatever is wrong with it is an error that names the line."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from sidewatch import content
from sidewatch.config import toml_files
from sidewatch.config.content import Kind
from sidewatch.config.tables import Filled, Table
from sidewatch.content.rules import fault_of
from sidewatch.errors import SidewatchError
from sidewatch.worker.rules.rule import Condition, WriteRule

MAX_RULES = 200
MAX_PATTERN_LENGTH = 2000

_CONDITIONS: tuple[Condition, ...] = ("protect", "append_only", "copied_from", "pattern")
_HEADER = re.compile(r"""\s*\[\[\s*["']?rule["']?\s*\]\]""")
_Globs = Annotated[tuple[Filled, ...], Meta(min_length=1)]


class _Entry(Table, frozen=True):
    """One `[[rule]]`, as it is written."""

    name: Kind
    stores: _Globs = ("*",)
    paths: _Globs = ("*",)
    protect: bool = False
    append_only: bool = False
    copied_from: _Globs | None = None
    pattern: Annotated[str, Meta(min_length=1, max_length=MAX_PATTERN_LENGTH)] | None = None
    checksum: Literal["luhn", "iban"] | None = None
    report_only: bool = False


def load(file: str | os.PathLike[str]) -> tuple[WriteRule, ...]:
    """Return the rules in a file. Any fault raises SidewatchError, so that none is left out."""
    path = Path(file)
    text = toml_files.read_text(path)
    tables = toml_files.parse(text, path)
    entries, lines = tables.pop("rule", []), text.split("\n")
    for key in tables:
        line = _line_of(key, lines, 0)
        raise SidewatchError(f"{path}, line {line}: unknown `{key}`; begin each rule with [[rule]]")
    if not (isinstance(entries, list) and all(isinstance(each, dict) for each in entries)):
        raise SidewatchError(f"{path}, line {_line_of('rule', lines, 0)}: write [[rule]]")
    if not 0 < len(entries) <= MAX_RULES:
        raise SidewatchError(f"{path} has {len(entries)} rules, and must have 1 to {MAX_RULES}")
    headers = [number for number, line in enumerate(lines) if _HEADER.match(line)]
    if len(headers) != len(entries):  # They are written as inline tables.
        headers = [_line_of("rule", lines, 0) - 1] * len(entries)
    rules: dict[str, WriteRule] = {}
    for entry, start, end in zip(entries, headers, [*headers[1:], None], strict=True):
        try:
            rule = _rule(entry)
            if rules.setdefault(rule.name, rule) is not rule:
                raise ValueError(f"an earlier rule has the `name` {rule.name} too")
        except ValueError as error:
            named = re.search(r"- at `(\w+)", str(error)) or re.search(r"`(\w+)", str(error))
            line = _line_of(named[1], lines[:end], start) if named else start + 1
            raise SidewatchError(f"{path}, line {line}: {error}") from None
    return tuple(rules.values())


def _rule(table: dict[str, Any]) -> WriteRule:
    """Build the rule of one table, or raise ValueError with the faulty key in backquotes."""
    entry = toml_files.to_table(table, _Entry)
    conditions = [each for each in _CONDITIONS if getattr(entry, each)]
    if len(conditions) != 1:
        has = " and ".join(conditions) or "no condition"
        raise ValueError(f"{entry.name} has {has}; give it one of {', '.join(_CONDITIONS)}")
    if entry.checksum and not entry.pattern:
        raise ValueError("`checksum` goes only with a pattern")
    return WriteRule(
        entry.name,
        conditions[0],
        tuple(map(_tidy, entry.stores)),
        tuple(map(_path_glob, entry.paths)),
        tuple(map(_tidy, entry.copied_from or ())),
        _pattern(entry.name, entry.pattern, entry.checksum) if entry.pattern else None,
        entry.report_only,
    )


def _pattern(name: str, pattern: str, checksum: str | None) -> content.Rule:
    if fault := fault_of(pattern):
        raise ValueError(f"`pattern` {fault}")
    return content.Rule(name, pattern, check=checksum or "any")


def _tidy(glob: str) -> str:
    return unicodedata.normalize("NFC", glob.strip())  # The API's paths are in this form.


def _path_glob(glob: str) -> str:
    """The glob as the API spells paths. One that could never match would protect nothing."""
    glob = _tidy(glob).removeprefix("./")
    if "\\" in glob or glob.startswith("/mnt/memory/"):
        raise ValueError(f"`paths` has {glob!r}; write paths inside the store, such as /terms/*")
    return glob if glob.startswith(("/", "*")) else f"/{glob}"


def _line_of(key: str, lines: list[str], start: int) -> int:
    """The number of the first line past `start` that sets a key, or else of the next line."""
    sets_it = re.compile(rf"""[\s\["']*{re.escape(key)}\b""")
    return next((n for n in range(start, len(lines)) if sets_it.match(lines[n])), start) + 1
