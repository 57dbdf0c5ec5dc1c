"""What the checks have learnt, whether or not it has reached the journal yet."""

from sidewatch.findings.records import stable_id
from sidewatch.memory.journal_writer import MAX_UNSAVED_RECORDS, JournalWriter
from sidewatch.stores.checked import Checked, Sighting
from sidewatch.stores.mounts import MountRecord


class Remembered:
    def __init__(self, writer: JournalWriter) -> None:
        self._writer, self._journal = writer, writer.journal

    def checked(self, mount: MountRecord, path: str, sha256: bytes) -> Checked | None:
        key = _file_id(mount, path), sha256
        return self._writer.update.checked.get(key) or self._journal.checks.checked(*key)

    def knows_file(self, mount: MountRecord, path: str) -> bool:
        return self._journal.checks.knows_file(_file_id(mount, path))

    def note_checked(self, mount: MountRecord, path: str, sha256: bytes, checked: Checked) -> None:
        if self._has_room(len(self._writer.update.checked)):
            self._writer.update.checked[_file_id(mount, path), sha256] = checked

    def sighting(self, key: str) -> Sighting | None:
        """One whose finding has aged out is forgotten with it, so that it is reported anew."""
        found = self._writer.update.sightings.get(key) or self._journal.checks.sighting(key)
        is_stale = found and found.finding_id and not self._writer.has_finding(found.finding_id)
        return None if is_stale else found

    def note_sighting(self, key: str, sighting: Sighting) -> None:
        if self._has_room(len(self._writer.update.sightings)):
            self._writer.update.sightings[key] = sighting

    def copy(self, sha256: bytes) -> bytes | None:
        unsaved = self._writer.update.contents.get(sha256)
        return unsaved[1] if unsaved else self._journal.content(sha256.hex())

    def keep_copy(self, sha256: bytes) -> None:
        """Beyond the end of its mount, as the copies of a change are."""
        if self._has_room(len(self._writer.update.replacements)):
            self._writer.update.replacements.add(sha256.hex())

    def _has_room(self, held: int) -> bool:
        """What is left out here is worked out again, so nothing is lost."""
        return self._writer.writable or held < MAX_UNSAVED_RECORDS


def _file_id(mount: MountRecord, path: str) -> str:
    return stable_id(mount.identity.key, path)
