"""Give freed memory back to the kernel. glibc keeps it otherwise; see libraries.py."""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)  # musl has none.


def trim() -> None:
    _malloc_trim(0)
