"""What the daemon makes of a hook's write rules: a finding for each breach."""

from collections.abc import Collection, Iterator
from itertools import islice

import msgspec

from sidewatch.findings.records import Finding, stable_id
from sidewatch.findings.rules.guards import WRITE_HELD
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts import messages
from sidewatch.memory.verdicts.batch import FileProblem
from sidewatch.memory.verdicts.grouping import LISTED_PATHS
from sidewatch.memory.verdicts.outcomes import Copy, Outcome, Report
from sidewatch.stores.mounts import MountRecord

MAX_TAKEN_AWAY = 10_000

_ACTS = {
    "create": "the new memory {path}",
    "modify": "a change to {path}",
    "delete": "the delete of {path}",
    "rename": "the move of {path} to {renamed_to}",
}
_REASONS = {
    "protect": ", as that path is protected",
    "append_only": ", as that memory may only grow",
    "copied_from": ", for repeating a result of {origin_tool}",
    "pattern": ", for matching its pattern",
}
_SHARED_FIELDS = ("path", "operation", "renamed_to", "origin_tool", "origin_call_id")


class Breaches:
    """Makes findings of the breaches in one mount.

    A write that was refused has its own, from which it can be recovered. The deletes and moves of
    one call have nothing to recover, so they share one for each rule.
    """

    def __init__(self) -> None:
        self._first: wire.Withheld | None = None
        self._paths: dict[str, None] = {}
        """Of the deletes and moves that share the finding of the first."""
        self._taken_away: set[bytes] = set()

    def explain(self, problem: FileProblem) -> bool:
        """Whether a file that seems lost is one that the daemon read just before a rule took it."""
        written = problem.written
        return bool(written and not written.by_hook and written.sha256 in self._taken_away)

    def take(self, mount: MountRecord, told: wire.Withheld, wall: float) -> Iterator[Outcome]:
        """The copies that came with a breach, and then its finding as that now stands."""
        if told.sha256 and len(self._taken_away) < MAX_TAKEN_AWAY:
            self._taken_away.add(bytes.fromhex(told.sha256))
        yield from (Copy.of(text) for text in (told.before, told.refused) if text is not None)
        if told.operation in ("create", "modify"):
            yield Report(finding=_finding(mount, told, wall))
            return
        first = self._first
        if not first or (first.rule, first.tool_call_id) != (told.rule, told.tool_call_id):
            first, self._first, self._paths = told, told, {}
        self._paths[told.path] = None
        yield Report(finding=_finding(mount, first, wall, self._paths))


def _finding(
    mount: MountRecord, told: wire.Withheld, wall: float, paths: Collection[str] = ()
) -> Finding:
    fields = msgspec.structs.asdict(told)
    what, outcome = _ACTS[told.operation].format_map(fields), "Nothing has changed"
    if told.lines:
        places = ", ".join(f"line {line}" if line else "the name" for line in told.lines)
        what, outcome = f"text in {told.path} ({places})", "The rest is saved"
    elif told.condition == "append_only" and told.operation == "modify":
        outcome = "Its earlier lines are kept"
    many = {}
    if len(paths) > 1:
        what += f", and {len(paths) - 1:,} more like it,"
        many = {"files": len(paths), "paths": tuple(islice(paths, LISTED_PATHS))}
    words = {"verb": "refused", "what": what, "outcome": outcome}
    if told.report_only:
        words |= {"verb": "would refuse", "outcome": "The rule only reports, so the write went on"}
    return messages.finding(
        mount,
        WRITE_HELD,
        words | {"why": _REASONS[told.condition].format_map(fields)},
        min(told.found, wall),
        id=stable_id(mount.id, told.rule, told.path, told.found),
        kind=told.rule,
        reason=told.condition,
        held=not told.report_only,
        line=next(filter(None, told.lines), None),
        before_sha256=_sha256(told.before),
        after_sha256=_sha256(told.refused),
        **messages.naming(told),
        **{name: fields[name] for name in _SHARED_FIELDS},
        **many,
    )


def _sha256(text: bytes | None) -> str | None:
    return None if text is None else Copy.of(text).sha256.hex()
