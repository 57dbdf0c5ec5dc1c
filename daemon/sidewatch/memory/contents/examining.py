"""All the work on one file's text. It shares no state, and no text comes back out of it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sidewatch.content import Match, Scanner, addresses
from sidewatch.findings.records import Origin
from sidewatch.memory.contents import line_changes, tool_results
from sidewatch.memory.contents.line_changes import LineChanges
from sidewatch.memory.contents.tool_results import ToolResult

MAX_BYTES = 1024 * 1024
"""Of one file: ten times what a memory may hold."""
MAX_HITS = 1000
MAX_ADDRESSES = 1000
MAX_ORIGINS = 5


class Task(NamedTuple):
    data: bytes
    scanner: Scanner
    before: bytes | None = None
    """Of a change, if it is known."""
    results: Sequence[ToolResult] = ()
    name: bytes = b""
    """The file's path in its store."""
    is_new_name: bool = True


class Hit(NamedTuple):
    rule: str
    kind: str
    line: int
    digest: str
    """Its fingerprint with no key."""
    sure: bool = True
    is_new: bool = True
    """The version before did not have it."""
    source: ToolResult | None = None


class Examined(NamedTuple):
    hits: list[Hit]
    """Each match once, the new ones first."""
    addresses: dict[str, tuple[int, int] | None] = {}
    """With its line and its place on that line, if the change added it."""
    change_fields: dict[str, object] = {}


def examine(task: Task) -> Examined:
    """Check a file's text, and its name for sure secrets. A hit in the name has line 0."""
    examined = _examine_text(task)
    in_name = [
        Hit(match.rule, match.kind, 0, match.fingerprint(b""), is_new=task.is_new_name)
        for match in task.scanner.sure_secrets(task.name)
    ]
    return examined._replace(hits=in_name + examined.hits)


def _examine_text(task: Task) -> Examined:
    data, scanner = task.data[:MAX_BYTES], task.scanner
    matches = scanner.scan(data)
    places: dict[str, tuple[int, int] | None] = dict.fromkeys(addresses(data)[:MAX_ADDRESSES])
    if task.before is None:
        return Examined(_hits(matches, [], {}), places)
    before = task.before[:MAX_BYTES]
    earlier = scanner.scan(before) if matches and before else []
    lines = line_changes.compare(before, data)
    line_of = {match.identity: match.line for match in reversed(matches)}
    for match in earlier:  # However much else of its line was rewritten.
        if match.identity in line_of:
            lines.moved.setdefault(match.line, line_of[match.identity])
    sources = tool_results.sources(lines.new_text, task.results)
    fields: dict[str, object] = {"added": line_changes.runs(lines.added), "kept": lines.kept}
    if sources:
        fields["origins"] = _origins(sources)
    if fresh := places.keys() - addresses(before) if places else None:
        places |= _located(fresh, lines)
    return Examined(_hits(matches, earlier, sources), places, fields)


def _hits(matches: list[Match], earlier: list[Match], sources: dict[int, ToolResult]) -> list[Hit]:
    old = {match.identity for match in earlier}
    distinct = {match.identity: match for match in reversed(matches)}.values()
    chosen = sorted(distinct, key=lambda match: (match.identity in old, match.start))[:MAX_HITS]
    return [
        Hit(m.rule, m.kind, m.line, m.fingerprint(b""), m.sure, m.identity not in old, source)
        for m in chosen
        for source in [sources.get(m.line)]
    ]


def _origins(sources: dict[int, ToolResult]) -> tuple[Origin, ...]:
    lines: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for number, result in sources.items():
        lines[result.tool, result.tool_call_id].append(number)
    return tuple(
        Origin(tool, call_id, line_changes.runs(numbers))
        for (tool, call_id), numbers in [*lines.items()][:MAX_ORIGINS]
    )


def _located(fresh: set[str], lines: LineChanges) -> dict[str, tuple[int, int]]:
    found: dict[str, tuple[int, int]] = {}
    for number, line in lines.added.items():
        for place, address in enumerate(addresses(line)):
            if address in fresh:
                found.setdefault(address, (number, place))
        if len(found) == len(fresh):
            break
    return found
