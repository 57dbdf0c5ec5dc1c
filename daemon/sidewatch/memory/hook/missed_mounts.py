"""What can be said of a mount that only its hook saw."""

import time

from sidewatch.config.memory import Memory
from sidewatch.findings.records import stable_id
from sidewatch.memory.hook.wire import Attach
from sidewatch.memory.verdicts.settling import FileNotice, HookEvidence, JudgedChange, Outcome
from sidewatch.stores import names
from sidewatch.stores.mounts import MountRecord

MAX_PATHS = 1000


def record(attach: Attach) -> MountRecord:
    return MountRecord(
        id=stable_id(attach.session_id, attach.store_id, time.time()),
        root="",
        store=attach.folder,
        started=time.time(),
        store_id=attach.store_id,
        display_name=attach.name,
        session_id=attach.session_id,
        access=attach.access,
    )


def is_mismatch(mount: MountRecord, settings: Memory) -> bool:
    known = mount.store, mount.store_id, mount.display_name
    return mount.access != "read_only" and names.is_named(settings.read_only, *known)


def outcomes(mount: MountRecord, hook: HookEvidence, missing: dict[str, float]) -> list[Outcome]:
    if mount.access != "read_only":
        refusals = hook.refused.items()
        return [FileNotice("upload_refused", p, None, "refused", why) for p, (_, why) in refusals]
    return [
        JudgedChange(
            id=stable_id(mount.id, path),
            path=path,
            operation="delete",
            verdict="bypass",
            window=(0, heard),  # Any call of the session may have done it.
            evidence="manifest",
            why="the server did not announce this",
            files=len(hook.manifest),
        )
        for path, heard in missing.items()
    ]
