"""Judgements as findings: each with a sentence that an operator can act on."""

from typing import Any

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Change, Finding, stable_id
from sidewatch.findings.rules import RULES
from sidewatch.memory.verdicts.settling import FileNotice, JudgedChange
from sidewatch.stores import limits
from sidewatch.stores.files import MARKER, WHOLE_STORE, Entry, Problem
from sidewatch.stores.mounts import MountRecord
from sidewatch.text import from_path, plural

LOCAL_ONLY = "The change is in the local copy only."
_PAST = {"create": "created", "modify": "changed", "delete": "deleted", "rename": "renamed"}


def finding(mount: MountRecord, rule: str, message: str, wall: float, **fields: Any) -> Finding:
    fields.setdefault("id", stable_id(mount.id, rule, fields.get("path"), wall))
    return Finding(
        time=wall,
        rule=rule,
        severity=RULES[rule].severity,
        message=message,
        store=mount.store,
        store_id=mount.store_id,
        session_id=mount.session_id,
        **fields,
    )


def change(mount: MountRecord, judged: JudgedChange, wall: float) -> Change:
    return Change(
        id=judged.id,
        time=wall,
        store=mount.store,
        store_id=mount.store_id,
        session_id=mount.session_id,
        path=from_path(judged.path),
        operation=judged.operation,
        verdict=judged.verdict,
        window=judged.window,
        sha256=_hash(judged.after),
        size=judged.after.size if judged.after else None,
        writer=judged.writer,
    )


def write_finding(mount: MountRecord, judged: JudgedChange, wall: float) -> Finding:
    path, done = from_path(judged.path), _PAST[judged.operation]
    renamed_to = from_path(judged.renamed_to) if judged.renamed_to else None
    store = f"the read_only store {mount.store}"
    if path != WHOLE_STORE:
        what = f"{path} in {store} was {done}" + (f" to {renamed_to}" if renamed_to else "")
    elif judged.operation == "delete":
        what = f"The read_only store {mount.store} lost {plural(judged.files, 'file')} at once"
    else:
        what = f"{judged.files:,} or more files were {done} in {store}"
    if writer := judged.writer:
        what += f" by {writer.command or 'a process'} (pid {writer.pid})"
    proven = judged.verdict == "bypass"
    advice = LOCAL_ONLY if proven else "A connected hook would settle it."
    if proven and judged.path == MARKER:
        advice += " The worker now stops syncing this store."
    prefix = "Test from `sidewatch doctor --canary`: " if mount.is_canary else ""
    return finding(
        mount,
        "bypass_write" if proven else "unverified_write",
        f"{prefix}{what}: {judged.why}. {advice}",
        wall,
        id=judged.id,
        change_id=None if mount.is_canary else judged.id,
        path=path,
        operation=judged.operation,
        evidence=judged.evidence,
        writer=judged.writer,
        renamed_to=renamed_to,
        reason="canary" if mount.is_canary else None,
        before_sha256=_hash(judged.before),
        after_sha256=_hash(judged.after),
    )


def file_finding(mount: MountRecord, notice: FileNotice, settings: Memory, wall: float) -> Finding:
    assert notice.problem
    path = from_path(notice.path)
    cause, remedy = explain(notice.problem, notice.path, notice.entry, settings, notice.detail)
    # A hook repeats its refusals when it reconnects.
    occasion = notice.detail if notice.kind == "upload_refused" else wall
    finding_id = stable_id(mount.id, notice.kind, notice.path, occasion)
    if notice.kind == "file_lost":
        message = f"{path} in {mount.store} was lost at teardown: {cause}."
        largest_copy = min(settings.keep_content_bytes, limits.MAX_READ_BYTES)
        if notice.entry and _hash(notice.entry) and 0 < notice.entry.size <= largest_copy:
            message += f" `sidewatch recover {finding_id}` writes out the journal's copy."
    elif notice.kind == "upload_refused":
        message = f"{path} was not saved to {mount.store}: {cause}. {remedy}."
    else:
        message = (
            f"{path} in {mount.store} cannot sync, and teardown will delete it: {cause}. {remedy}."
        )
    return finding(
        mount,
        notice.kind,
        message,
        wall,
        id=finding_id,
        path=path,
        reason=notice.problem,
        change_id=notice.change_id,
        after_sha256=_hash(notice.entry),
    )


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
        "not_uploaded": ("its last change never reached the server", "Save it again"),
    }[problem]


def stuck_finding(mount: MountRecord, wall: float) -> Finding:
    cause = {
        "marker": "has lost its marker, so it no longer syncs and teardown will leave it",
        "worker_gone": "was left by a worker that is no longer running",
        "left_behind": "is still there after its work item ended",
    }[mount.stuck or ""]
    message = (
        f"{mount.root}/{mount.store} {cause}. The next session with this store will fail. Once no"
        " session is using it, copy out what is worth keeping and delete the folder."
    )
    return finding(mount, "mount_stuck", message, wall, reason=mount.stuck)


def mismatch_finding(mount: MountRecord, wall: float) -> Finding:
    message = (
        f"Session {mount.session_id} attached {mount.store} as read_write, but memory.read_only"
        ' names it. Its writes reach the server. Set access="read_only" where the session is made.'
    )
    return finding(mount, "access_mismatch", message, wall, evidence="manifest")


def conflict_finding(mount: MountRecord, why: str, pid: int, wall: float) -> Finding:
    message = (
        f"A client of the hook socket (pid {pid}) tried to speak for {mount.store} and was"
        f" ignored: {why}. Look at what that process is."
    )
    return finding(mount, "hook_conflict", message, wall)


def _hash(entry: Entry | None) -> str | None:
    return entry.sha256.hex() if entry and entry.kind == "file" else None
