"""The dialects that users write under [dialects.NAME] in a convention file."""

import fnmatch
import functools

from sidewatch.traces.convention import OwnDialect
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.spans import MAX_TEXT, Role


@functools.lru_cache(100)
def dialect(name: str, names: OwnDialect) -> Dialect:
    entries = {
        Role.FOREIGN: names.ignore,
        Role.RUN: names.run,
        Role.CYCLE: names.cycle,
        Role.MODEL: names.model,
        Role.TOOL: names.tool,
    }
    tests = [(role, *_split(entry)) for role, listed in entries.items() for entry in listed]

    def role_of(span_name: str, attributes: Attributes) -> Role | None:
        for role, key, glob in tests:
            value = attributes.get(key) if key else span_name
            if value is not None and fnmatch.fnmatchcase(str(value)[:MAX_TEXT].lower(), glob):
                return role
        return None

    return Dialect(name, role_of, names.attributes, tuple(key for _, key, _ in tests if key))


def _split(entry: str) -> tuple[str, str]:
    """The attribute, or "" for the span's name, and the glob."""
    key, equals, glob = entry.partition("=")
    return (key.strip(), glob.strip().lower()) if equals else ("", entry.strip().lower())
