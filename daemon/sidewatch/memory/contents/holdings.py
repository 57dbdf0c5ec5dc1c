"""Gather what a mount's record says of the versions that it held and that its session read."""

import heapq
from collections.abc import Iterable, Sequence

from sidewatch.stores import versions
from sidewatch.stores.versions import Holdings, Read

_FULL = versions.MAX_VERSIONS * versions.VERSION_BYTES


class Inventory:
    def __init__(self, saved: Holdings) -> None:
        self.has_unchecked = saved.has_unchecked
        self.left_out = not saved.all_versions and len(saved.versions) >= _FULL
        """Some version that the mount held is not listed."""
        self._flagged = dict(saved.flagged)
        self._listed = set(versions.split(saved.versions))
        self._oldest_first = sorted((0.0, v) for v in self._listed if v.hex() not in self._flagged)
        self._reads = list(saved.reads)
        self._read = {each for read in saved.reads for each in versions.split(read.versions)}
        self._reads_left_out = False

    def add(self, version: bytes, first_seen: float, finding_ids: Sequence[str]) -> None:
        if finding_ids:
            self._flag(version, tuple(finding_ids[: versions.MAX_FINDINGS_OF_A_VERSION]))
        elif version not in self._listed:
            heapq.heappush(self._oldest_first, (first_seen, version))
            self._listed.add(version)
        while len(self._listed) > versions.MAX_VERSIONS:
            _, oldest = heapq.heappop(self._oldest_first)
            if oldest.hex() not in self._flagged:
                self._listed.remove(oldest)
                self.left_out = True

    def add_read(self, tool: str, tool_call_id: str, time: float, shown: Iterable[bytes]) -> None:
        new = [each for each in dict.fromkeys(shown) if each not in self._read]
        room = versions.MAX_VERSIONS_READ - len(self._read)
        kept = new[: room if len(self._reads) < versions.MAX_READS else 0]
        self._reads_left_out |= kept != new
        if kept:
            self._read.update(kept)
            self._reads.append(Read(tool, tool_call_id, time, b"".join(kept)))

    def holdings(self, all_checked: bool, all_reads: bool) -> Holdings:
        return Holdings(
            versions=b"".join(sorted(self._listed)),
            all_versions=all_checked and not self.left_out,
            has_unchecked=self.has_unchecked,
            flagged=dict(self._flagged),
            reads=tuple(self._reads),
            all_reads=all_reads and not self._reads_left_out,
        )

    def _flag(self, version: bytes, finding_ids: tuple[str, ...]) -> None:
        if version.hex() in self._flagged or len(self._flagged) < versions.MAX_FLAGGED:
            self._flagged[version.hex()] = finding_ids
            self._listed.add(version)
        else:
            self.left_out = True
