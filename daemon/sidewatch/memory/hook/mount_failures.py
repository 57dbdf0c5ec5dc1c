"""The finding for a session that its worker refused, since it could not make a store's folder."""

from sidewatch.findings.records import Finding, stable_id
from sidewatch.findings.rules.losses import MOUNT_FAILED
from sidewatch.stores.sessions import MountFailure, SessionReport

_REMEDIES = {
    "folder_exists": "If another session is using it, give each session a memory root of its own."
    " If not, move it away",
    "not_writable": "Mount a writable volume there, or give the folder to the worker's user",
    "disk_full": "Make room there",
}


def finding(report: SessionReport, failure: MountFailure, host: str) -> Finding:
    return MOUNT_FAILED.finding(
        {"cause": failure, "remedy": _REMEDIES[failure.reason]},
        id=stable_id(report.session_id, report.began, MOUNT_FAILED.name),
        time=report.time,
        host=host,
        store=failure.store,
        session_id=report.session_id,
        reason=failure.reason,
    )
