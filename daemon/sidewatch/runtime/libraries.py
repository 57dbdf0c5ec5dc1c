"""What has to be settled before the daemon's libraries load. app.py imports this first."""

import ctypes
import importlib
import os
import sys

# gRPC's core would write a line of plain text into the JSON log for each failed TLS handshake.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

# glibc would give the buffers of each request back to the kernel, and fault them in for the next.
if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none.
    _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
    mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
    mallopt(_M_MMAP_THRESHOLD, 8 * 2**20)
    mallopt(_M_ARENA_MAX, 1)

# These load the other module if they can, for colour. None in sys.modules fails an import.
for library, for_colour in ("structlog", "rich"), ("tornado.log", "curses"):
    if for_colour not in sys.modules:
        sys.modules[for_colour] = None  # type: ignore[assignment]
        try:
            importlib.import_module(library)
        finally:
            del sys.modules[for_colour]
