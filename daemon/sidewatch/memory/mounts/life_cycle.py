"""The phases of a mount, from the moment its folder is found."""

from enum import Enum, auto

from sidewatch.findings.records import Writer

STUCK_SECONDS = 5.0


class Phase(Enum):
    MOUNTED = auto()
    STUCK = auto()
    """Its folder is in place, and no worker will remove it."""
    LEAVING = auto()
    """Its folder is no longer in the root. The last events have yet to be judged."""
    GONE = auto()
    """Only its hook can still say more."""


_NEXT = {
    Phase.MOUNTED: {Phase.STUCK, Phase.LEAVING},
    Phase.STUCK: {Phase.MOUNTED, Phase.LEAVING},
    Phase.LEAVING: {Phase.GONE},
    Phase.GONE: set(),
}


class LifeCycle:
    def __init__(self, stuck: bool) -> None:
        self.phase = Phase.STUCK if stuck else Phase.MOUNTED
        self.stuck_at: float | None = None
        """When it will count as stuck, if nothing changes."""
        self.moved = False
        """The folder left with its files in it, as it does in no teardown."""
        self.removers: list[Writer | None] = []
        """Who removed a folder of this name. Only the first removal is this mount's."""

    @property
    def in_place(self) -> bool:
        return self.phase in (Phase.MOUNTED, Phase.STUCK)

    def note_abandoned(self, abandoned: bool, last_removal: float, now: float) -> None:
        """A folder that is being emptied is on its way out, whoever is at it."""
        if not abandoned:
            self.stuck_at = None
            if self.phase is Phase.STUCK:
                self._enter(Phase.MOUNTED)
        elif self.phase is Phase.MOUNTED:
            self.stuck_at = max(self.stuck_at or now + STUCK_SECONDS, last_removal + STUCK_SECONDS)
            if now >= self.stuck_at:
                self.stuck_at = None
                self._enter(Phase.STUCK)

    def leave(self, moved: bool) -> None:
        self.moved, self.stuck_at = moved, None
        self._enter(Phase.LEAVING)

    def end(self) -> None:
        self._enter(Phase.GONE)

    def _enter(self, phase: Phase) -> None:
        assert phase in _NEXT[self.phase], (self.phase, phase)
        self.phase = phase
