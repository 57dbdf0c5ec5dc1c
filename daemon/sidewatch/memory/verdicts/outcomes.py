"""What the verdicts on a mount come up with."""

from typing import Literal

import msgspec

from sidewatch.findings.records import Evidence, Operation, Writer
from sidewatch.stores.files import Entry, Problem, Verdict


class JudgedChange(msgspec.Struct, kw_only=True):
    id: str = ""
    path: str
    operation: Operation
    verdict: Verdict
    window: tuple[float, float]
    evidence: Evidence | None = None
    why: str = ""
    before: Entry | None = None
    after: Entry | None = None
    writer: Writer | None = None
    renamed_to: str | None = None
    files: int = 1
    """How many went, if the path is the whole store."""
    expected: bool = False
    uploaded: bool | None = None


class FileNotice(msgspec.Struct):
    kind: Literal["file_unsyncable", "file_lost", "upload_refused", "near_limit", "unconfirmed"]
    path: str
    entry: Entry | None
    problem: Problem | None = None
    detail: str = ""
    change_id: str | None = None


class Overwritten(msgspec.Struct):
    finding_id: str


class Undone(msgspec.Struct):
    finding_id: str
    failure: str | None = None


class Uploaded(msgspec.Struct):
    change_id: str


class Flood(msgspec.Struct):
    """What one action did to many files. The first of all its members gives it its id."""

    first: JudgedChange | FileNotice
    members: list[JudgedChange | FileNotice]
    """Those that are new since it was last passed on."""
    files: int
    finding_id: list[str] = []
    """Filled in once it is raised, and shared with its later parts."""
    is_new: bool = True
    goes_on: bool = False


Outcome = JudgedChange | FileNotice | Overwritten | Undone | Uploaded | Flood
