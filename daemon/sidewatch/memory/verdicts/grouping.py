"""Make one finding of many, where one action has touched many files."""

from collections.abc import Hashable, Sequence

import msgspec

from sidewatch.disk.layout import WHOLE_STORE
from sidewatch.findings.records import Finding
from sidewatch.text import plural

LISTED_PATHS, NAMED_PATHS = 20, 3
LONGEST_BURST_SECONDS = 60.0


class _Burst:
    """Findings of one kind that follow each other closely."""

    def __init__(self, now: float) -> None:
        self.began = self.last = now
        self.alone = self.grouped = self.at_least = 0
        self.first: Finding | None = None
        """The first finding that was grouped. The group has its id."""
        self.paths: dict[str, None] = {}


class Grouper:
    """Lets the first findings of a burst stand alone, and groups those past a limit.

    A burst ends after `quiet_seconds` without a finding. `advice` tells how to list a group.
    """

    def __init__(self, quiet_seconds: float, advice: str) -> None:
        self._quiet_seconds, self._advice = quiet_seconds, advice
        self._bursts: dict[Hashable, _Burst] = {}

    def add(
        self, kind: Hashable, findings: Sequence[Finding], most: int, now: float, omitted: int = 0
    ) -> Finding | None:
        """The finding of the group that these have joined, as it now stands. None if none is due.

        `most` is how many findings of a burst may stand alone. `omitted` more files are known of.
        """
        self.forget(now)
        burst = self._bursts.setdefault(kind, _Burst(now))
        burst.last = now
        if burst.first is None and burst.alone + len(findings) + omitted <= most:
            burst.alone += len(findings)
            return None
        burst.first, burst.grouped = burst.first or findings[0], burst.grouped + len(findings)
        burst.paths |= dict.fromkeys(finding.path or "" for finding in findings)
        burst.at_least = max(burst.at_least, len(findings) + omitted if omitted else 0)
        return self._describe(burst, burst.first)

    def has_group(self, kind: Hashable, now: float) -> bool:
        self.forget(now)
        return kind in self._bursts and self._bursts[kind].first is not None

    def go_on(self, now: float) -> None:
        """Count this moment as no quiet, since more findings may be on their way."""
        for burst in self._bursts.values():
            burst.last = now

    def forget(self, now: float, ungrouped: bool = False) -> None:
        """Forget the bursts that are over, and if asked also those that have made no group."""
        self._bursts = {
            kind: burst
            for kind, burst in self._bursts.items()
            if now <= min(burst.last + self._quiet_seconds, burst.began + LONGEST_BURST_SECONDS)
            and (burst.first or not ungrouped)
        }

    def _describe(self, burst: _Burst, first: Finding) -> Finding:
        files, paths = max(len(burst.paths), burst.at_least), [*burst.paths][:LISTED_PATHS]
        times = f" {burst.grouped:,} times" if burst.grouped > files else ""
        named = ", ".join(paths[:NAMED_PATHS]) + ", ..." * (files > NAMED_PATHS)
        message = (
            f"This was found{times} in {plural(files, 'file')} of {first.store} ({named})."
            f" {self._advice} The first: {first.message}"
        )
        group = msgspec.structs.replace(first, message=message, files=files, paths=tuple(paths))
        if first.fingerprint:  # Its place and its fingerprint are those of the first match.
            return group
        of_one_file = dict.fromkeys(("renamed_to", "before_sha256", "after_sha256"))
        return msgspec.structs.replace(group, path=WHOLE_STORE, **of_one_file)
