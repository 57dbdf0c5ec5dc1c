"""Where settings come from: the file, then the environment, then flags. Later ones win."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from sidewatch.config import toml_files
from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError

DEFAULT_FILE = Path("/etc/sidewatch/sidewatch.toml")
DEFAULT = "default"
PREFIX = "SIDEWATCH_"
NEED_RESTART = (
    "state_dir",
    "host",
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
    "fleet",
)
_PATH_KEYS = re.compile(r"state_dir|root|hook_socket|files|.*_files?")
# Kubernetes sets these for any Service whose name starts with "sidewatch".
_SERVICE_LINKS = re.compile(r"_PORT(_\d+_.*)?$|_SERVICE_(HOST|PORT)")


def load(
    file: Path | None, flags: dict[str, Any] | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    return _settings(_layers(file, flags, environ))


def origins(
    file: Path | None, flags: dict[str, Any] | None = None, environ: Mapping[str, str] = os.environ
) -> Iterator[tuple[str, Any, str]]:
    """The name and value of each setting in effect, and the last source that gave it."""
    layers = _layers(file, flags, environ)
    data = msgspec.to_builtins(_settings(layers))
    for keys, _ in names():
        if (value := _at(data, keys)) is not None:
            giving = (source for source, layer in layers[::-1] if _at(layer, keys) is not None)
            yield ".".join(keys), value, next(giving, DEFAULT)


def _at(data: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _layers(
    file: Path | None, flags: dict[str, Any] | None, environ: Mapping[str, str]
) -> list[tuple[str, dict[str, Any]]]:
    if file is None and (named := environ.get(f"{PREFIX}CONFIG")):
        file = Path(named)
    # A default file that this user may not look at is an error, not a reason to use the defaults.
    if file is None and (os.path.exists(DEFAULT_FILE) or _is_hidden(DEFAULT_FILE.parent)):
        file = DEFAULT_FILE
    data = _anchored(toml_files.read(file), file.parent) if file else {}
    later = ("environment", _from_environment(environ, data)), ("flags", flags or {})
    return [(str(file), data), *((source, _anchored(layer, Path())) for source, layer in later)]


def _settings(layers: list[tuple[str, dict[str, Any]]]) -> Settings:
    data: dict[str, Any] = {}
    stages = [(source, data := toml_files.merge(data, layer)) for source, layer in layers]
    # Only the sum has to be valid: the file may name a certificate, and the environment its key.
    if fault := _fault(data):
        source = next(source for source, so_far in stages if _fault(so_far) == fault)
        raise SidewatchError(source + fault)
    return toml_files.convert(data, Settings, "")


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


def _is_hidden(folder: Path) -> bool:
    return os.path.isdir(folder) and not os.access(folder, os.X_OK)


def _fault(data: dict[str, Any]) -> str:
    try:
        toml_files.convert(data, Settings, "")
    except SidewatchError as error:
        return str(error)
    return ""


def _from_environment(environ: Mapping[str, str], from_file: dict[str, Any]) -> dict[str, Any]:
    known = {PREFIX + "_".join(keys).upper(): (keys, kind) for keys, kind in names()}
    known[f"{PREFIX}HOOK_SOCKET"] = known[f"{PREFIX}MEMORY_HOOK_SOCKET"]
    tables = tuple(f"{PREFIX}{keys[0].split('_')[0].upper()}_" for keys, _ in known.values())
    data: dict[str, Any] = {}
    for name in sorted(environ.keys() & known.keys()):
        keys, kind = known[name]
        table = data.setdefault(keys[0], {}) if len(keys) > 1 else data
        table[keys[-1]] = _parse(name, environ[name], kind)
    secrets = set(_texts([from_file, data]))  # As with token_env = "SIDEWATCH_OTLP_TOKEN".
    for name in sorted(environ.keys() - known.keys() - secrets):
        # The names that the flags --read-only and --memory-root suggest.
        if (meant := name.replace(PREFIX, f"{PREFIX}MEMORY_", 1)) in known:
            raise SidewatchError(f"environment: unknown setting {name}; did you mean {meant}?")
        if name.startswith(tables) and not _SERVICE_LINKS.search(name):
            [close] = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise SidewatchError(f"environment: unknown setting {name}; did you mean {close}?")
    return data


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _parse(name: str, text: str, kind: inspect.Type) -> Any:
    item = kind.item_type if isinstance(kind, inspect.VarTupleType) else kind
    if isinstance(item, inspect.DictType | inspect.StructType):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError as error:
            form = '{name = "value"}' if item is kind else '[{endpoint = "http://HOST:PORT"}]'
            raise SidewatchError(f"environment: {name} must be TOML, such as {form}") from error
    options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    if any(isinstance(option, inspect.VarTupleType) for option in options):
        items = [item.strip() for item in text.split(",") if item.strip()]
        return items[0] if len(items) == 1 and name.endswith("ENDPOINT") else items
    if isinstance(options[0], inspect.IntType | inspect.FloatType):
        try:
            return msgspec.json.decode(text, type=int | float)
        except msgspec.DecodeError as error:
            raise SidewatchError(f"environment: {name} must be a number, not {text!r}") from error
    if isinstance(options[0], inspect.BoolType):
        try:
            return msgspec.convert(text.strip(), bool, strict=False)
        except msgspec.ValidationError as error:
            message = f"environment: {name} must be true or false, not {text!r}"
            raise SidewatchError(message) from error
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
