"""Where a change's text came from, in the words that the commands and the report share."""

from collections.abc import Sequence
from typing import TypeVar

from sidewatch.content import Scanner, addresses
from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding, Lines
from sidewatch.journal.queries import Filter, Records

T = TypeVar("T")

_UPLOADED = {True: "yes", False: "no", None: "not known without the hook or `sidewatch wrap`"}


def change(records: Records, id_start: str) -> Change:
    """Return the change whose id starts so, or else the one behind such a finding."""
    found = records.changes_named(id_start)
    if not found and (findings := records.findings_named(id_start)):
        finding = _only(findings, "finding", id_start, records)
        if not finding.change_id:
            return _same_write(records, finding)
        found = records.changes_named(finding.change_id)
    return _only(found, "change", id_start, records)


def _same_write(records: Records, finding: Finding) -> Change:
    """Return the change in which a finding's call wrote its version.

    A write rule's finding comes from the hook, which does not know the change's id. It may name a
    masked copy, and then only the version before is the same.
    """
    if finding.store and finding.session_id and finding.tool_call_id:
        wanted = finding.path, finding.session_id, finding.tool_call_id
        in_store = records.changes(Filter(store=finding.store_id or finding.store))
        of_call = [c for c in in_store if (c.path, c.session_id, c.tool_call_id) == wanted]
        same_after = (c for c in of_call if c.sha256 == finding.after_sha256)
        same_before = (c for c in of_call if c.before_sha256 == finding.before_sha256)
        if found := next(same_after, None) or next(same_before, None):
            return found
    raise SidewatchError(
        f"finding {finding.id} is about no change that sidewatch saw;"
        f" `sidewatch findings {finding.id}` shows what is known"
    )


def finding_or_change(records: Records, id_start: str) -> Finding | Change:
    """Return the record whose id starts so. A bypass is both, and counts as the finding."""
    named: list[Finding | Change] = [
        *records.changes_named(id_start),
        *records.findings_named(id_start),
    ]
    distinct = {record.id: record for record in named}
    return _only([*distinct.values()], "finding or change", id_start, records)


def about(finding: Finding, records: Records, scanner: Scanner) -> dict[str, object]:
    """What there is to show of a finding beyond its own change, by label."""
    changes = records.changes_named(finding.change_id) if finding.change_id else []
    fields: dict[str, object] = {
        "line": finding.line,
        "kind": finding.kind,
        "fingerprint": finding.fingerprint,
        "held": finding.held and "yes; it never reached the server",
        "copied from": origin(finding),
    }
    for each in changes[:1]:
        fields["change"] = None if each.id == finding.id else each.id
        fields["copied from"] = origin(finding) if finding.line else origins(each)
        fields["new addresses"] = ", ".join(new_addresses(each, records, scanner))
    return {label: value for label, value in fields.items() if value}


def uploaded(change: Change) -> str | None:
    """Say whether the server got a change, or return None if it is never uploaded."""
    return _UPLOADED[change.uploaded] if change.verdict == "local" and change.sha256 else None


def origin(finding: Finding) -> str | None:
    return finding.origin_tool and f"the result of {finding.origin_tool} {finding.origin_call_id}"


def origins(change: Change) -> str:
    return "; ".join(
        f"the result of {each.tool} {each.tool_call_id} ({_lines(each.lines)})"
        for each in change.origins
    )


def new_addresses(change: Change, records: Records, scanner: Scanner) -> list[str]:
    """The record only points at them, so without the copy there is just their line."""
    copy = records.content(change.sha256) if change.new_addresses else None
    lines = (copy or b"").split(b"\n")
    masked = scanner.mask(copy or b"").lower()
    named = []
    for line, place in change.new_addresses:
        there = addresses(lines[line - 1])[place : place + 1] if line <= len(lines) else []
        shown = [address for address in there if address.encode() in masked]
        named.append(shown[0] if shown else f"one on line {line}")
    return named


def _lines(lines: Lines) -> str:
    runs = [str(first) if first == last else f"{first}-{last}" for first, last in lines]
    return f"line{'' if runs == [str(lines[0][0])] else 's'} {', '.join(runs)}"


def _only(found: Sequence[T], noun: str, id_start: str, records: Records) -> T:
    if not found:
        lister = "changes" if noun == "change" else "findings"
        raise SidewatchError(
            f"{records.place} has no {noun} {id_start}; `sidewatch {lister}` lists them"
        )
    if len(found) > 1:
        raise SidewatchError(f"{len(found)} ids start with {id_start}; give more of the id")
    return found[0]
