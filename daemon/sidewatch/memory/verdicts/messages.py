"""Outcomes as records: each finding with a sentence that an operator can act on."""

from collections.abc import Mapping
from typing import Any

import msgspec

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Change, Finding, stable_id
from sidewatch.findings.rules import RULES, guards, losses, read_only
from sidewatch.findings.rules.rule import Rule
from sidewatch.memory.verdicts.outcomes import FileNotice, Flood, JudgedChange, Undone
from sidewatch.stores import limits
from sidewatch.stores.files import MARKER, WHOLE_STORE, Entry, Problem
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path, plural

LISTED_PATHS, NAMED_PATHS = 20, 3
_PAST = {"create": "created", "modify": "changed", "delete": "deleted", "rename": "renamed"}
_GAPS = {
    "behind": "came and went faster than sidewatch could read it",
    "stopped": "was torn down while sidewatch was stopped or out of the hook's reach",
    "mounted_while_stopped": "was mounted while sidewatch was stopped",
    "mounted_while_behind": "was mounted while sidewatch was frozen or far behind",
    "root_changed": "may have come and gone while sidewatch was stopped",
    "forgotten": "came and went while sidewatch was stopped, for longer than its hook remembers",
    "hook_lost": "was torn down while its hook was disconnected",
}


def finding(
    mount: MountRecord, rule: Rule, words: Mapping[str, object], wall: float, **fields: Any
) -> Finding:
    fields.setdefault("id", stable_id(mount.id, rule.name, fields.get("path"), wall))
    return rule.finding(
        words,
        time=wall,
        host=mount.host,
        store=mount.store or None,
        store_id=mount.store_id,
        session_id=mount.session_id,
        **fields,
    )


def change(mount: MountRecord, judged: JudgedChange, finding_id: str | None, wall: float) -> Change:
    after = judged.after
    return Change(
        id=judged.id,
        time=wall,
        host=mount.host,
        store=mount.store,
        store_id=mount.store_id,
        session_id=mount.session_id,
        path=from_path(judged.path),
        operation=judged.operation,
        verdict=judged.verdict,
        window=judged.window,
        sha256=sha256_of(after),
        before_sha256=sha256_of(judged.before),
        size=after.size if after and (after.stamp or after.size) else None,
        writer=judged.writer,
        renamed_to=from_path(judged.renamed_to) if judged.renamed_to else None,
        finding_id=finding_id,
        expected=judged.expected,
        uploaded=judged.uploaded,
    )


def write_finding(
    mount: MountRecord,
    judged: JudgedChange,
    wall: float,
    undone: Undone | None = None,
    flood: Flood | None = None,
) -> Finding:
    path, done = from_path(judged.path), _PAST[judged.operation]
    renamed_to = from_path(judged.renamed_to) if judged.renamed_to else None
    store = f"the read_only store {mount.store}"
    fields: dict[str, Any] = {"path": path, "renamed_to": renamed_to}
    if flood:
        operations = {each.operation for each in flood.members if isinstance(each, JudgedChange)}
        what = f"{_many(flood)} in {store} were {done if len(operations) == 1 else 'changed'}"
        fields = _flood_fields(flood)
    elif path == WHOLE_STORE and judged.operation == "delete":
        what = f"The read_only store {mount.store} lost {plural(judged.files, 'file')} at once"
        fields["files"] = judged.files
    else:
        what = f"{path} in {store} was {done}" + (f" to {renamed_to}" if renamed_to else "")
        fields |= {
            "before_sha256": sha256_of(judged.before),
            "after_sha256": sha256_of(judged.after),
        }
    if writer := judged.writer:
        what += f" by {writer.command or 'a process'} (pid {writer.pid})"
    if mount.is_canary:
        what, fields["reason"] = f"Test from `sidewatch doctor --canary`: {what}", "canary"
    outcome = "The change is in the local copy only."
    if undone:
        fields |= undo_fields(undone)
        outcome = f"Undo failed: {undone.failure}." if undone.failure else "It was put back."
    if judged.path == MARKER and not fields.get("undone"):
        outcome += " The worker now stops syncing this store."
    return finding(
        mount,
        read_only.BYPASS_WRITE if judged.verdict == "bypass" else read_only.UNVERIFIED_WRITE,
        {"what": what, "why": judged.why, "outcome": outcome},
        wall,
        id=judged.id,
        change_id=None if mount.is_canary else judged.id,
        operation=judged.operation,
        evidence=judged.evidence,
        writer=judged.writer,
        **fields,
    )


def undo_fields(undone: Undone) -> dict[str, object]:
    return {"undone": False, "reason": undone.failure} if undone.failure else {"undone": True}


def file_finding(mount: MountRecord, notice: FileNotice, settings: Memory, wall: float) -> Finding:
    assert notice.problem
    cause, remedy = explain(notice.problem, notice.path, notice.entry, settings, notice.detail)
    finding_id, recovery = notice_id(mount, notice, wall), ""
    largest_copy = min(settings.keep_content_bytes, limits.MAX_READ_BYTES)
    if notice.entry and sha256_of(notice.entry) and 0 < notice.entry.size <= largest_copy:
        recovery = f" `sidewatch recover {finding_id}` writes out the journal's copy."
    when = "" if notice.problem == "conflict" else " at teardown"
    return finding(
        mount,
        RULES[notice.kind],
        {"cause": cause, "remedy": remedy, "recovery": recovery, "when": when},
        wall,
        id=finding_id,
        path=from_path(notice.path),
        reason=notice.problem,
        change_id=notice.change_id,
        after_sha256=sha256_of(notice.entry),
    )


def many_files_finding(mount: MountRecord, flood: Flood, settings: Memory, wall: float) -> Finding:
    assert isinstance(flood.first, FileNotice)
    first = file_finding(mount, flood.first, settings, wall)
    message = (
        f"{first.message} So it is with {_many(flood)} in all."
        " `sidewatch changes` lists them, and `sidewatch recover` takes the id of each."
    )
    return msgspec.structs.replace(first, message=message, **_flood_fields(flood))


def notice_id(mount: MountRecord, notice: FileNotice, wall: float) -> str:
    # A hook repeats its refusals when it reconnects.
    occasion = notice.detail if notice.kind == "upload_refused" else wall
    return stable_id(mount.id, notice.kind, notice.path, occasion)


def explain(
    problem: Problem, path: str, entry: Entry | None, settings: Memory, detail: str = ""
) -> tuple[str, str]:
    """The cause and the remedy."""
    size, limit = entry.size if entry else 0, settings.max_file_bytes
    return {
        "too_large": (f"it has {size:,} bytes, and the limit is {limit:,}", "Split it"),
        "not_utf8": ("it is not UTF-8 text", "Convert it, or keep it outside the store"),
        "not_regular": ("it is a link or a special file", "Put a regular file in its place"),
        "bad_path": (f"its path {limits.path_fault(path)}", "Rename it"),
        "temporary_name": ("the worker ignores files with its own temporary name", "Rename it"),
        "store_full": (
            f"the store already has {settings.max_files:,} memories",
            "Merge or delete some, then save it again",
        ),
        "refused": (
            "the server refused it" + (f" ({detail})" if detail else ""),
            "Mend what the server names, then save it again",
        ),
        "held": ("the hook held it, since it has a secret", "Take the secret out"),
        "not_uploaded": ("its last change never reached the server", "Save it again"),
        "conflict": ("a newer version from the server replaced an edit of it", "Merge the two"),
    }[problem]


def stuck_finding(mount: MountRecord, wall: float) -> Finding:
    cause = {
        "marker": "has lost its marker, so it no longer syncs and teardown will leave it",
        "worker_gone": "was left by a worker that is no longer running",
        "left_behind": "is still there after its work item ended",
    }[mount.stuck or ""]
    words = {"root": mount.root, "cause": cause}
    return finding(mount, losses.MOUNT_STUCK, words, wall, reason=mount.stuck)


def mismatch_finding(mount: MountRecord, wall: float) -> Finding:
    return finding(mount, read_only.ACCESS_MISMATCH, {}, wall, evidence="manifest")


def first_write_finding(mount: MountRecord, wall: float) -> Finding:
    rule = read_only.ACCESS_MISMATCH
    fields = {"id": stable_id(mount.id, rule.name), "reason": "first_write", "evidence": "manifest"}
    return finding(mount, rule.as_ticket(), {}, wall, **fields)


def conflict_finding(mount: MountRecord, why: str, pid: int, wall: float) -> Finding:
    return finding(mount, read_only.HOOK_CONFLICT, {"why": why, "pid": pid}, wall)


def gap_finding(mount: MountRecord, reason: str, wall: float) -> Finding:
    what = f"The read_only store {mount.store}" if mount.store else "A store"
    what += f" in {mount.root}" if mount.root and not mount.store else ""
    cause = _GAPS.get(reason, f"was torn down while sidewatch was blind to it ({reason})")
    key = stable_id(mount.id, "gap", reason.startswith("mounted_"))
    words = {"what": what, "cause": cause}
    return finding(mount, read_only.COVERAGE_GAP, words, wall, id=key, reason=reason)


def blocked_finding(
    mount: MountRecord, tool: str, call_id: str, path: str | None, wall: float
) -> Finding:
    return finding(
        mount,
        guards.BYPASS_BLOCKED,
        {"target": f"{path} in " if path else ""},
        wall,
        id=stable_id(mount.session_id, mount.store_id, call_id),
        path=path,
        tool=tool,
        tool_call_id=call_id,
        link="tool_call",
    )


def unconfined_finding(mount: MountRecord, wall: float) -> Finding:
    key = stable_id(mount.session_id, mount.store_id, "unconfined")
    return finding(mount, guards.CONFINEMENT_FAILED, {}, wall, id=key)


def sha256_of(entry: Entry | None) -> str | None:
    return entry.sha256.hex() if entry and entry.kind == "file" else None


def _many(flood: Flood) -> str:
    first = ", ".join(_paths(flood)[:NAMED_PATHS])
    return f"{flood.files:,}{' or more' * flood.goes_on} files ({first}, ...)"


def _paths(flood: Flood) -> tuple[str, ...]:
    return tuple(map(from_path, list(dict.fromkeys(m.path for m in flood.members))[:LISTED_PATHS]))


def _flood_fields(flood: Flood) -> dict[str, Any]:
    return {"path": WHOLE_STORE, "files": flood.files, "paths": _paths(flood)}
