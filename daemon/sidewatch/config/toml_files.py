"""Read TOML into typed tables, with errors that name the key."""

import difflib
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from sidewatch.errors import SidewatchError

T = TypeVar("T")


def read(path: Path) -> dict[str, Any]:
    return parse(read_text(path), path)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SidewatchError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SidewatchError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def parse(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SidewatchError(f"{path} is not valid TOML: {error}{_paste_hint(text)}") from error


def _paste_hint(text: str) -> str:
    """Name what a web page or a word processor puts in, which looks right in an editor."""
    for number, line in enumerate(text.split("\n"), 1):
        if re.match("[^#\"']*[\u00a0\u2018\u2019\u201c\u201d]", line):
            return f". Line {number} has a no-break space or a curly quote; type it again"
    return ""


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Lay `over` on `base`: tables are merged, and any other value is replaced."""
    merged = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_tables else value
    return merged


def convert(data: dict[str, Any], kind: type[T], source: str) -> T:
    try:
        return to_table(data, kind)
    except ValueError as error:
        raise SidewatchError(f"{source}: {error}") from error


def to_table(data: dict[str, Any], kind: type[T]) -> T:
    """Convert data to a table, or raise ValueError for a caller that knows where the key is."""
    try:
        return msgspec.convert(_checked(data, inspect.type_info(kind), ""), kind)
    except (msgspec.ValidationError, _BadKey) as error:
        raise ValueError(str(error).replace("`$.", "`")) from error


class _BadKey(Exception):
    pass


def _checked(value: Any, kind: inspect.Type, where: str) -> Any:
    """Fold the case of choices, and say what was probably meant where msgspec would not."""
    match kind, value:
        case _, str() if "\0" in value:
            raise _BadKey(f"`{where}` holds a NUL character")
        case inspect.Metadata(type=inspect.StrType(pattern=str(pattern))), str():
            if not re.search(pattern, value):  # It is not quoted, as it may be a secret.
                raise _BadKey(f"`{where}` must be {(kind.extra_json_schema or {})['description']}")
        case inspect.IntType() | inspect.FloatType(), str():
            raise _BadKey(f"`{where}` must be a number, with no quotes and no unit")
        case inspect.BoolType(), str():
            raise _BadKey(f"`{where}` must be true or false, with no quotes")
        case inspect.UnionType(types=options), _:
            lists = [each for each in options if isinstance(each, inspect.VarTupleType)]
            chosen = lists[0] if lists and isinstance(value, list) else options[0]
            return _checked(value, chosen, where)
        case inspect.StructType(), dict():
            fields = {field.encode_name: field.type for field in kind.fields}
            prefix = f"{where}." if where else ""
            for key in sorted(value.keys() - fields.keys()):
                close = difflib.get_close_matches(key.lower(), fields, n=1)
                hint = f"did you mean `{close[0]}`?" if close else f"known: {', '.join(fields)}"
                raise _BadKey(f"unknown setting `{prefix}{key}`; {hint}")
            return {key: _checked(item, fields[key], prefix + key) for key, item in value.items()}
        case inspect.DictType(), dict():
            return {k: _checked(v, kind.value_type, f'{where}."{k}"') for k, v in value.items()}
        case inspect.VarTupleType(), list():
            return [_checked(v, kind.item_type, f"{where}[{i}]") for i, v in enumerate(value)]
        case inspect.VarTupleType(), dict():
            raise _BadKey(f"`{where}` is a list of tables: write [[{where}]]")
        case inspect.VarTupleType(), str():
            raise _BadKey(f"`{where}` must be a list: write [{value!r}]")
        case inspect.LiteralType(), _:
            choice = str(value).strip().lower()
            if choice not in kind.values:
                choices = ", ".join(map(str, kind.values))
                raise _BadKey(f"`{where}` must be one of {choices}, not {value!r}")
            return choice
    return value
