"""Make records of what was judged: each finding with a sentence that an operator can act on."""

from collections.abc import Mapping
from typing import Any

from sidewatch.config.memory import Memory
from sidewatch.disk.folder import MAX_READ_BYTES
from sidewatch.disk.layout import MARKER, WHOLE_STORE
from sidewatch.findings.records import Change, Finding, stable_id
from sidewatch.findings.rules import RULES, guards, losses, read_only
from sidewatch.findings.rules.rule import Rule
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts.batch import FileProblem, JudgedChange
from sidewatch.memory.verdicts.judge import Observation, Ruling
from sidewatch.memory.verdicts.outcomes import Notice
from sidewatch.stores import limits
from sidewatch.stores.files import UNREAD, Entry, Problem, Written
from sidewatch.stores.mounts import MountRecord
from sidewatch.stores.sessions import span_id
from sidewatch.text import from_path, plural

_PAST = {"create": "created", "modify": "changed", "delete": "deleted", "rename": "renamed"}
_GAPS = {
    "behind": "came and went faster than sidewatch could read it",
    "stopped": "was unmounted while sidewatch was stopped, or the worker could not reach it",
    "mounted_while_stopped": "was mounted while sidewatch was stopped",
    "mounted_while_behind": "was mounted while sidewatch was frozen or far behind",
    "root_changed": "may have come and gone while sidewatch was stopped",
    "forgotten": "came and went while sidewatch was stopped, for longer than its hook remembers",
    "hook_lost": "was unmounted while its hook was disconnected or had lost track of it",
    "outside_root": "was mounted where sidewatch cannot read it, and its hook did not check it all",
}
_CALL_FIELDS = ("tool", "tool_call_id", "cycle_index", "trace_id", "span_id", "link")


def finding(
    mount: MountRecord, rule: Rule, words: Mapping[str, object], wall: float, **fields: Any
) -> Finding:
    """A finding about a mount. Unless it is given an id, a mount has one such finding at most."""
    fields.setdefault("id", stable_id(mount.id, rule.name))
    return rule.finding(
        words,
        time=wall,
        host=mount.host,
        store=mount.store or None,
        store_id=mount.store_id,
        session_id=mount.session_id,
        **fields,
    )


def change(mount: MountRecord, judged: JudgedChange, on_server: bool, wall: float) -> Change:
    seen, ruling = judged.seen, judged.ruling
    assert ruling.verdict != "sync" and ruling.verdict != "undecided"
    after, is_local = None if judged.renamed_to else seen.after, ruling.verdict == "local"
    hears_uploads = mount.evidence == "manifest" or seen.by_hook
    return Change(
        id=judged.id,
        time=wall,
        host=mount.host,
        store=mount.store,
        store_id=mount.store_id,
        session_id=mount.session_id,
        path=judged.path,
        operation=judged.operation,
        verdict=ruling.verdict,
        window=seen.window if any(seen.window) else (wall, wall),
        sha256=sha256_of(after),
        before_sha256=sha256_of(seen.before),
        size=after.size if after and sha256_of(after) else None,
        writer=seen.writer,
        renamed_to=judged.renamed_to,
        finding_id=None if is_local else judged.id,
        expected=judged.expected,
        uploaded=on_server if after and is_local and hears_uploads else None,
        **call_fields(judged.calls, seen, ruling),
    )


def call_fields(calls: wire.Calls, seen: Observation, ruling: Ruling) -> dict[str, Any]:
    """The fields that name the tool call behind a change, if only one can have made it."""
    started = seen.writer and seen.writer.started
    able = [
        call
        for call in calls
        if not (call.is_guarded and ruling.verdict != "local")
        and call.time <= seen.window[1]
        # A process that is older than a call is a background job. Start times are whole ticks.
        and not (started and started + 0.02 < call.time)
    ]
    return naming(able[0]) if len(able) == 1 else {}


def naming(call: wire.RunningCall | wire.Blocked | wire.Held | wire.Withheld) -> dict[str, Any]:
    """The fields by which a record names a call that a hook told of, and that call's span."""
    span = span_id(call.trace_id, call.tool_call_id) if call.trace_id else None
    values = call.tool, call.tool_call_id, call.cycle_index, call.trace_id, span, "tool_call"
    return dict(zip(_CALL_FIELDS, values, strict=True)) if call.tool else {}


def calls_named_by(record: Change) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _CALL_FIELDS}


def write_finding(mount: MountRecord, judged: JudgedChange, record: Change) -> Finding:
    """The `bypass_write` or `unverified_write` that reports a change."""
    fields: dict[str, Any] = {}
    if record.path == WHOLE_STORE and record.operation == "delete":
        what = f"The read_only store {mount.store} lost {plural(judged.files, 'file')} at once"
        fields["files"] = judged.files
    else:
        what = f"{record.path} in the read_only store {mount.store} was {_PAST[record.operation]}"
        what += f" to {record.renamed_to}" if record.renamed_to else ""
    if writer := record.writer:
        what += f" by {writer.command or 'a process'} (pid {writer.pid})"
    if mount.is_canary:
        what, fields["reason"] = f"Test from `sidewatch doctor --canary`: {what}", "canary"
    outcome = (
        "The change is in the local copy only. The server's is safe, but the session reads"
        " the changed one."
    )
    if not mount.is_canary:
        outcome += " Stop that session."
    if judged.undone is not None:
        fields |= undo_fields(judged.undo_failure)
        outcome = "It was put back." if judged.undone else f"Undo failed: {judged.undo_failure}."
    if record.path == MARKER and not judged.undone:
        outcome += " The worker now stops syncing this store."
    return finding(
        mount,
        read_only.BYPASS_WRITE if record.verdict == "bypass" else read_only.UNVERIFIED_WRITE,
        {"what": what, "why": judged.ruling.why, "outcome": outcome},
        record.time,
        id=record.id,
        change_id=None if mount.is_canary else record.id,
        path=record.path,
        renamed_to=record.renamed_to,
        operation=record.operation,
        evidence=judged.ruling.evidence,
        writer=record.writer,
        before_sha256=record.before_sha256,
        after_sha256=record.sha256,
        **calls_named_by(record),
        **fields,
    )


def undo_fields(failure: str | None) -> dict[str, object]:
    return {"undone": False, "reason": failure} if failure else {"undone": True}


def file_finding(mount: MountRecord, found: FileProblem, settings: Memory, wall: float) -> Finding:
    """The finding for a file that cannot sync, was refused, or was lost."""
    written, sha256 = found.written, _copy_of(found.written)
    size, change_id = (written.size, written.change_id) if written else (0, None)
    cause, remedy = explain(found.problem, found.path, size, settings, found.detail)
    # A hook repeats its refusals when it reconnects.
    finding_id, recovery = (
        stable_id(mount.id, found.kind, found.path, change_id or found.detail),
        "",
    )
    if sha256 and 0 < size <= min(settings.keep_content_bytes, MAX_READ_BYTES):
        recovery = f" `sidewatch recover {finding_id}` writes out the journal's copy."
    when = "" if found.problem == "conflict" else " when its session ended"
    return finding(
        mount,
        RULES[found.kind],
        {"cause": cause, "remedy": remedy, "recovery": recovery, "when": when},
        wall,
        id=finding_id,
        path=from_path(found.path),
        reason=found.problem,
        change_id=change_id,
        after_sha256=sha256,
        **(written and written.call) or found.call,
    )


def explain(
    problem: Problem, path: str, size: int, settings: Memory, detail: str = ""
) -> tuple[str, str]:
    """The cause of a problem with a file, and the remedy."""
    limit = settings.max_file_bytes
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
            "Correct that, then save it again",
        ),
        "not_uploaded": ("its last change never reached the server", "Save it again"),
        "conflict": ("a newer version from the server replaced an edit of it", "Merge the two"),
    }[problem]


def near_limit(mount: MountRecord, path: str, settings: Memory) -> Notice:
    message = (
        f"{path} in {mount.store} is over {limits.NEAR:.0%} of the {settings.max_file_bytes:,}"
        " bytes that a memory may have. Split it before it stops syncing."
    )
    return Notice("limit_near", message, path)


def unconfirmed(mount: MountRecord, path: str, written: Written) -> Notice:
    message = (
        f"The last upload of {path} to {mount.store} got no answer. If the server lacks it,"
        f" `sidewatch recover {written.change_id}` writes out the journal's copy."
    )
    return Notice("upload_unconfirmed", message, path, _copy_of(written))


def stuck_finding(mount: MountRecord, wall: float) -> Finding:
    cause = {
        "marker": "has lost its marker file, so the worker will neither sync nor remove it",
        "worker_gone": "was left by a worker that is no longer running",
        "left_behind": "is still there after its work item ended",
    }[mount.stuck or ""]
    words = {"root": mount.root, "cause": cause}
    return finding(mount, losses.MOUNT_STUCK, words, wall, reason=mount.stuck)


def mismatch_finding(mount: MountRecord, wall: float) -> Finding:
    return finding(mount, read_only.ACCESS_MISMATCH, {}, wall, evidence="manifest")


def first_write_finding(mount: MountRecord, wall: float) -> Finding:
    rule = read_only.ACCESS_MISMATCH.as_ticket()
    return finding(mount, rule, {}, wall, reason="first_write", evidence="manifest")


def conflict_finding(mount: MountRecord, why: str, pid: int, wall: float) -> Finding:
    key = stable_id(mount.id, "conflict", pid, why)
    return finding(mount, read_only.HOOK_CONFLICT, {"why": why, "pid": pid}, wall, id=key)


def gap_finding(mount: MountRecord, reason: str, wall: float) -> Finding:
    what = f"The read_only store {mount.store}" if mount.store else "A store"
    what += f" in {mount.root}" if mount.root and not mount.store else ""
    cause = _GAPS.get(reason, f"was unmounted while sidewatch could not see all of it ({reason})")
    key = stable_id(mount.id, "gap", reason.startswith("mounted_"))
    words = {"what": what, "cause": cause}
    return finding(mount, read_only.COVERAGE_GAP, words, wall, id=key, reason=reason)


def blocked_finding(mount: MountRecord, blocked: wire.Blocked, wall: float) -> Finding:
    return finding(
        mount,
        guards.BYPASS_BLOCKED,
        {"target": f"{blocked.path} in " if blocked.path else ""},
        wall,
        id=stable_id(mount.session_id, mount.store_id, blocked.tool_call_id),
        path=blocked.path,
        **naming(blocked),
    )


def unconfined_finding(mount: MountRecord, wall: float) -> Finding:
    key = stable_id(mount.session_id, mount.store_id, "unconfined")
    return finding(mount, guards.CONFINEMENT_FAILED, {}, wall, id=key)


def sha256_of(entry: Entry | None) -> str | None:
    """The hash of a regular file that was read."""
    return entry.sha256.hex() if entry and entry.kind == "file" and entry is not UNREAD else None


def _copy_of(written: Written | None) -> str | None:
    is_read = written and written.is_file and written.sha256 != UNREAD.sha256
    return written.sha256.hex() if written and is_read else None
