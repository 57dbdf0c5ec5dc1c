"""Tell the files of a folder's download from later ones, where no hook says which they are."""

from sidewatch.memory.verdicts.outcomes import Moment
from sidewatch.memory.verdicts.settle import NEVER, Activity


class Download:
    """The first filling of a folder. It lasts until no new file has come for `settle_seconds`.

    A daemon that was held up has not seen that quiet. Of the files that it then finds, those count
    that were written no more than `settle_seconds` after the download's last one.
    """

    def __init__(self, settle_seconds: float, now: float) -> None:
        self.settle_seconds = settle_seconds
        self.quiet_at = now + settle_seconds
        """When the folder will have been seen quiet for long enough. `NEVER` once it has."""
        self._until = self.quiet_at
        """Until then, a new path counts as the download whatever its ctime."""
        self._last_written = 0.0

    def note_new_path(self, activity: Activity, now: float) -> None:
        """Mark a path that has just been found, if it is or may be part of the download."""
        activity.may_be_download = self.quiet_at != NEVER
        if now < self._until:
            activity.in_download = True
            self.resume(now)

    def note_written(self, activity: Activity, ctime: float, at: Moment) -> None:
        """Take in when a new file was written, which decides for one that was found late."""
        written = min(ctime, at.wall - (at.now - activity.began))  # It may have changed since.
        is_next = written < self._last_written + self.settle_seconds
        if activity.may_be_download and is_next and not activity.in_download:
            activity.in_download, self.quiet_at = True, at.now + self.settle_seconds
        if activity.in_download:
            self._last_written = max(self._last_written, written)

    def resume(self, now: float) -> None:
        self.quiet_at = self._until = now + self.settle_seconds

    def end(self) -> None:
        self.quiet_at, self._until = NEVER, 0
