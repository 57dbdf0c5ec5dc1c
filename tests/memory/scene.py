"""A daemon that has one kind of evidence, and a worker beside it."""

import contextlib
import sys
import time

from harness import needs
from harness.daemon import Daemon
from harness.waiting import wait_for
from harness.workers import worker

EVIDENCE = ("manifest", "writer", "shape")
LANGUAGES = ("python", "node")
SETTLE_SECONDS = 2


def daemon_with(evidence, folder, **memory):
    """Without the hook, the settings call every store read_only unless told otherwise."""
    if evidence == "writer":
        needs.fanotify()
        memory["writer_identity"] = "required"
    memory["read_only"] = [] if evidence == "manifest" else memory.get("read_only", ["*"])
    return Daemon(folder, memory=memory)


@contextlib.contextmanager
def scene(evidence, language, folder, env=None, mcp=False, **memory):
    env = (env or {}) | ({"RIG_MCP_PYTHON": sys.executable} if mcp else {})
    with (
        daemon_with(evidence, folder, **memory) as daemon,
        worker(daemon, language, hook=evidence == "manifest", env=env) as rig,
    ):
        yield daemon, rig
        assert "Traceback" not in daemon.log(), daemon.log()


def wait_until_mounted(daemon, stores, past_download=True):
    """Without proof, a new file counts as the download until the folder has been quiet."""
    expected = {store.name: len(store.memories) for store in stores}

    def read():
        files = {s.labels["store"]: s.value for s in daemon.samples("memory_files")}
        return expected.items() <= files.items()

    daemon.wait(read, "the stores to be read", seconds=120)
    quiet_at = time.monotonic() + SETTLE_SECONDS * past_download
    wait_for(lambda: time.monotonic() >= quiet_at)


def wait_until_gone(daemon, names):
    """After this the daemon has said all that it will about these stores."""
    daemon.wait(
        lambda: not {s.labels["store"] for s in daemon.samples("memory_store_info")} & set(names),
        "the teardown to be seen",
    )


def writes(daemon, store=None):
    found = [f for f in daemon.findings() if f["rule"].endswith("_write")]
    return [finding for finding in found if store in (None, finding["store"])]
