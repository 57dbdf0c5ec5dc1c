"""Where settings come from: the file, then the environment, then flags. Later ones win."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from sidewatch import toml_files
from sidewatch.config import Settings
from sidewatch.errors import SidewatchError

DEFAULT_FILE = Path("/etc/sidewatch/sidewatch.toml")
PREFIX = "SIDEWATCH_"
NEED_RESTART = (
    "state_dir",
    "otlp.grpc",
    "otlp.http",
    "otlp.max_request_bytes",
    "otlp.cert_file",
    "otlp.key_file",
    "otlp.client_ca_file",
    "metrics.listen",
    "metrics.max_series",
    "memory.hook_socket",
    "memory.writer_identity",
    "forward",
    "alertmanager",
)
_PATH_KEYS = re.compile(r"state_dir|root|hook_socket|files|.*_files?")
# Kubernetes sets these for any Service whose name starts with "sidewatch".
_SERVICE_LINKS = re.compile(r"_PORT(_\d+_.*)?$|_SERVICE_(HOST|PORT)")


def load(
    file: Path | None, flags: dict[str, Any] | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    if file is None and (named := environ.get(f"{PREFIX}CONFIG")):
        file = Path(named)
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    data = _anchored(toml_files.read(file), file.parent) if file else {}
    settings = toml_files.convert(data, Settings, str(file))
    for source, layer in (("environment", _from_environment(environ)), ("flags", flags)):
        if layer:
            data = toml_files.merge(data, _anchored(layer, Path()))
            settings = toml_files.convert(data, Settings, source)
    return settings


def reloaded(running: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """The settings to go on with, and the names of those that differ but need a restart."""
    old_data, data = msgspec.to_builtins(running), msgspec.to_builtins(new)
    kept = []
    for name in NEED_RESTART:
        table, _, key = name.rpartition(".")
        old, fresh = (old_data[table], data[table]) if table else (old_data, data)
        if old[key] != fresh[key]:
            fresh[key] = old[key]
            kept.append(name)
    return msgspec.convert(data, Settings), kept


def names(kind: inspect.Type | None = None) -> Iterator[tuple[tuple[str, ...], inspect.Type]]:
    """Each setting, as its keys from the top of the file, with its type."""
    kind = kind or inspect.type_info(Settings)
    assert isinstance(kind, inspect.StructType)
    for field in kind.fields:
        inner = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
        if isinstance(inner, inspect.StructType):
            yield from (((field.name, *keys), leaf) for keys, leaf in names(inner))
        else:
            yield (field.name,), field.type


def _from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    known = {PREFIX + "_".join(keys).upper(): (keys, kind) for keys, kind in names()}
    known[f"{PREFIX}HOOK_SOCKET"] = known[f"{PREFIX}MEMORY_HOOK_SOCKET"]
    tables = tuple(f"{PREFIX}{keys[0].split('_')[0].upper()}_" for keys, _ in known.values())
    data: dict[str, Any] = {}
    for name, text in sorted(environ.items()):
        if name in known:
            keys, kind = known[name]
            table = data.setdefault(keys[0], {}) if len(keys) > 1 else data
            table[keys[-1]] = _parse(name, text, kind)
        elif name.startswith(tables) and not _SERVICE_LINKS.search(name):
            [close] = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise SidewatchError(f"environment: unknown setting {name}; did you mean {close}?")
    return data


def _parse(name: str, text: str, kind: inspect.Type) -> Any:
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    if any(isinstance(option, inspect.VarTupleType) for option in options):
        return [item.strip() for item in text.split(",") if item.strip()]
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        try:
            return msgspec.json.decode(text, type=int | float)
        except msgspec.DecodeError as error:
            raise SidewatchError(f"environment: {name} must be a number, not {text!r}") from error
    return text


def _anchored(value: Any, folder: Path, is_path: bool = False) -> Any:
    """Make each path absolute, counting from the folder of the file that gives it."""
    match value:
        case str() if is_path and value:
            return os.path.abspath(folder / os.path.expanduser(value))
        case list():
            return [_anchored(item, folder, is_path) for item in value]
        case dict():
            return {
                key: item
                if key in ("headers", "header_env", "labels")
                else _anchored(item, folder, is_path or bool(_PATH_KEYS.fullmatch(key)))
                for key, item in value.items()
            }
    return value
