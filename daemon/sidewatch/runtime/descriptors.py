"""Keep some file descriptors free, so that too many mounts or hooks cannot stop the journal."""

import resource

RESERVED = 64


def is_reserved(fd: int) -> bool:
    """Whether a new descriptor is one of the last few. The kernel gives out the lowest first."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return fd >= limit - min(RESERVED, limit // 4)
