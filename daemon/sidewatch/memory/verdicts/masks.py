"""Keep what a mount's write rules match out of the journal and the log.

The daemon can read a file, and its name, in the moment before the hook masks them.
"""

import functools
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from sidewatch.content import Rule, values
from sidewatch.content.patterns import Patterns
from sidewatch.content.rules import fault_of
from sidewatch.findings.records import Change, Finding
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts.outcomes import (
    Amendment,
    Copy,
    FilesRead,
    Notice,
    Outcome,
    Report,
    VersionSeen,
)

Record = TypeVar("Record", Change, Finding)


@functools.lru_cache(maxsize=16)
def compiled(told: tuple[wire.Pattern, ...]) -> Patterns:
    """Return the usable patterns that a hook told of. Each mount of a worker has the same ones."""
    return Patterns(
        Rule(each.name, each.pattern, check=each.check)
        for each in told
        if each.check in values.CHECKS and not fault_of(each.pattern)
    )


def masked(outcome: Outcome, patterns: Patterns) -> Outcome:
    """Return an outcome as it may be saved. A copy keeps the hash by which its change names it."""
    if not patterns:
        return outcome
    mask = patterns.mask_text
    match outcome:
        case Copy():
            return outcome._replace(data=patterns.mask(outcome.data))
        case Report(change, finding):
            return outcome._replace(
                change=change and _masked_record(change, patterns),
                finding=finding and _masked_record(finding, patterns),
            )
        case Amendment(change_id, of_change, of_finding):
            return Amendment(
                change_id, _masked_fields(of_change, patterns), _masked_fields(of_finding, patterns)
            )
        case Notice(message=message, path=path):
            return outcome._replace(message=mask(message), path=path and mask(path))
        case VersionSeen():
            return outcome._replace(path=mask(outcome.path))
        case FilesRead():
            return outcome._replace(files=[(mask(path), sha256) for path, sha256 in outcome.files])
    return outcome


def _masked_record(record: Record, patterns: Patterns) -> Record:
    fields = _masked_fields(msgspec.structs.asdict(record), patterns)
    if (writer := record.writer) and writer.command:
        command = patterns.mask_text(writer.command)
        fields["writer"] = msgspec.structs.replace(writer, command=command)
    return msgspec.structs.replace(record, **fields)


def _masked_fields(fields: Mapping[str, object], patterns: Patterns) -> dict[str, object]:
    """Mask those fields of a change or a finding that can hold what an agent wrote."""
    result = dict(fields)
    for name in ("path", "renamed_to", "message", "reason", "paths"):
        match fields.get(name):
            case str(text):
                result[name] = patterns.mask_text(text)
            case [*texts]:
                result[name] = tuple(patterns.mask_text(str(text)) for text in texts)
    return result
