"""The sessions that have had what a change wrote, or what a finding names."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from sidewatch.errors import SidewatchError
from sidewatch.findings.records import Change, Finding
from sidewatch.journal.queries import Filter, Records
from sidewatch.review.lineage import Lineage
from sidewatch.stores import versions
from sidewatch.stores.files import WHOLE_STORE
from sidewatch.stores.mounts import MountRecord


class Written(msgspec.Struct):
    id: str
    time: float
    store: str
    path: str
    operation: str


class Session(msgspec.Struct, kw_only=True, omit_defaults=True):
    session_id: str | None = None
    """Absent if neither a hook nor a span named it."""
    host: str | None = None
    mounted: float
    certain: bool
    """False if it had the store at the right time, in a version that is not known."""
    running: bool
    read: bool | None = None
    read_tool: str | None = None
    read_call_id: str | None = None
    read_at: float | None = None
    wrote: list[Written]


class Exposure(NamedTuple):
    author: Change | None
    sessions: list[Session]
    """In the order of their mounts, and without the mount in which the text was written."""


def exposure(records: Records, subject: Finding | Change) -> Exposure:
    if not subject.store or subject.path in (None, WHOLE_STORE):
        raise SidewatchError(f"{subject.id} is not about one file of a store")
    if subject.operation in ("delete", "rename"):
        raise SidewatchError(f"{subject.id} is a {subject.operation}, which wrote no text")
    lineage = Lineage(records, subject)
    author = lineage.author
    since = author.window[0] if author else None
    mounts = [*records.mounts(Filter(store=subject.store_id or subject.store, since=since))][::-1]
    if author:
        mounts = [mount for mount in mounts if not _made_in(author, mount)]
    first, last = since or subject.time, lineage.removed_at
    spread = _may_have_left(subject) and (not author or _may_have_left(author))
    exposed: defaultdict[str, list[tuple[MountRecord, Session]]] = defaultdict(list)
    for mount in mounts:
        in_time = (mount.ended or first) >= first and (last is None or mount.started < last)
        if session := _judged(mount, lineage, by_time=spread and in_time):
            exposed[mount.session_id or mount.id].append((mount, session))
    sessions = {key: _merged([session for _, session in each]) for key, each in exposed.items()}
    if sessions:
        earliest = max(since or 0, min(session.mounted for session in sessions.values()))
        unnamed = [mount for each in exposed.values() for mount, _ in each if not mount.session_id]
        for change in [*records.changes(Filter(since=earliest))][::-1]:
            key = next((m.id for m in unnamed if _made_in(change, m)), change.session_id)
            session = sessions.get(key or "")
            if session and change.time >= session.mounted and change != author:
                session.session_id = session.session_id or change.session_id
                session.wrote.append(
                    Written(change.id, change.time, change.store, change.path, change.operation)
                )
    return Exposure(author, list(sessions.values()))


def _may_have_left(record: Finding | Change) -> bool:
    """Whether the server may have it, and so other sessions."""
    if isinstance(record, Finding):
        return not record.held
    return record.verdict != "bypass" and record.uploaded is not False


def _made_in(change: Change, mount: MountRecord) -> bool:
    same_session = not mount.session_id or mount.session_id == change.session_id
    during = mount.started <= change.time and change.window[0] <= (mount.ended or change.time)
    return (mount.host, mount.store) == (change.host, change.store) and same_session and during


def _judged(mount: MountRecord, lineage: Lineage, by_time: bool) -> Session | None:
    holdings = mount.holdings
    listed = versions.split(holdings.versions)
    shown = [(read, each) for read in holdings.reads for each in versions.split(read.versions)]
    had = {each: lineage.holds(each, mount) for each in {*listed, *(each for _, each in shown)}}
    certain = True in had.values()
    unlisted = not holdings.all_versions and lineage.places.isdisjoint(map(versions.place_of, had))
    if not (certain or (by_time and (unlisted or None in had.values()))):
        return None
    session = Session(
        session_id=mount.session_id,
        host=mount.host,
        mounted=mount.started,
        certain=certain,
        running=not (mount.ended or mount.stuck),
        wrote=[],
    )
    if read := next((read for read, each in shown if had[each]), None):
        session.read, session.read_at = True, read.time
        session.read_tool, session.read_call_id = read.tool, read.tool_call_id
    elif holdings.all_reads and all(had[each] is False for _, each in shown):
        session.read = False
    return session


def _merged(parts: list[Session]) -> Session:
    """A session mounts its stores again for each work item."""
    telling = max(parts, key=lambda part: (part.read is True, part.read is None))
    return msgspec.structs.replace(
        telling,
        mounted=parts[0].mounted,
        certain=any(part.certain for part in parts),
        running=any(part.running for part in parts),
    )
