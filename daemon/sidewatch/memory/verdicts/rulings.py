"""Each way in which a change to a read_only store can be ruled on."""

from typing import NamedTuple

from sidewatch.findings.records import Evidence
from sidewatch.stores.files import Verdict


class Ruling(NamedTuple):
    verdict: Verdict
    evidence: Evidence
    why: str


UNANNOUNCED = Ruling("bypass", "manifest", "the server did not announce this")
PERMISSIONS = Ruling("bypass", "manifest", "its permissions were not those that the worker set")
OTHER_PROCESS = Ruling("bypass", "writer", "a process other than the worker did it")
EDITED = Ruling("bypass", "shape", "it was edited in place, which no worker does")
REFUSABLE = Ruling("bypass", "shape", "the server could not have sent such a file")
MARKER_TOUCHED = Ruling("bypass", "shape", "no worker does this to the store's marker")
UNMANAGED = Ruling("bypass", "shape", "the folder has no marker, so no worker syncs it")
UNSETTLED = Ruling("unverified", "shape", "the worker's own sync would look the same")
CUT_SHORT = Ruling("unverified", "manifest", "it may be a download that was cut short")
GONE_UNREAD = Ruling("unverified", "manifest", "it may be a download that failed")
MOVED = Ruling("unverified", "shape", "the folder was moved away or mounted over")
