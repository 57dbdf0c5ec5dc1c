"""Settings for watching stores."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta

from sidewatch.config.tables import MIB, Budget, Count, Filled, Interval, Seconds, Table


class Memory(Table, frozen=True):
    """The `[memory]` table: where stores are mounted, and how they are watched."""

    root: Filled | tuple[Filled, ...] = "/mnt/memory"
    read_only: tuple[str, ...] = ()
    hook_socket: str | None = None
    writer_identity: Literal["auto", "off", "required"] = "auto"
    require: Literal["shape", "proof"] = "shape"
    expected: tuple[Filled, ...] = ("*/__pycache__/*.pyc", "*/.*.sw[a-px]", "*/.#*", "*/#*#")
    rescan_seconds: Interval | None = None
    rescan_hash_bytes: Budget = 8 * MIB
    settle_seconds: Seconds = 2
    max_files: Count = 10_000
    max_file_bytes: Count = 102_400
    keep_content_bytes: Budget = 256 * MIB
    wipe_share: Annotated[float, Meta(ge=0.5, le=1)] = 0.8
    wipe_bytes: Count = 2000
    wipe_files: Count = 10

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.root,) if isinstance(self.root, str) else self.root

    def expects(self, path: str) -> bool:
        """Whether a glob in `expected` matches a path, with or without its first slash."""
        return any(fnmatchcase(p, glob) for glob in self.expected for p in (path, path[1:]))
