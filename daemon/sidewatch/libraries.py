"""What has to be settled before the daemon's libraries load. app.py imports this first."""

import importlib
import os
import sys

# gRPC's core would write a line of plain text into the JSON log for each failed TLS handshake.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

# structlog loads rich if it can, for tracebacks in colour. None in sys.modules fails an import.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("structlog")
    finally:
        del sys.modules["rich"]
