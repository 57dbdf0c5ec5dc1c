"""A file's name and a refusal's reason are other people's text, and can hold a secret too."""

from typing import TypeVar

import msgspec

from sidewatch.content import Scanner
from sidewatch.findings.records import Change, Finding

T = TypeVar("T", Finding, Change)

_mask = Scanner().mask
"""Masks secrets. Users' rules are left out: a customer's number in a path finds the file."""


def masked(record: T) -> T:
    fields: dict[str, object] = {
        name: _mask(text)
        for name in ("message", "path", "renamed_to", "reason")
        if (text := getattr(record, name, None))
    }
    if isinstance(record, Finding):
        fields["paths"] = tuple(map(_mask, record.paths))
    if record.writer and record.writer.command:
        command = _mask(record.writer.command)
        fields["writer"] = msgspec.structs.replace(record.writer, command=command)
    return msgspec.structs.replace(record, **fields)
