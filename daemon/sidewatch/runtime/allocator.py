"""The process's memory: tune glibc's allocator, make it give memory back, and measure it."""

import ctypes
import mmap

_LIBC = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # See mallopt(3).


def tune() -> None:
    """Keep freed buffers for the next request, in one arena. Call it before any thread starts.

    By default glibc gives each request's buffers back to the kernel, and faults them in again.
    """
    if hasattr(_LIBC, "mallopt"):  # musl has neither of these functions.
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 8 * 2**20)
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    """Give freed memory back to the kernel."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def resident_bytes() -> int:
    """The memory that this process occupies now."""
    with open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * mmap.PAGESIZE
