"""Run a sandbox's daemon beside the proxy. This file imports little, as the worker waits for it."""

import asyncio
import contextlib
import ctypes
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Awaitable, Mapping

from sidewatch.config.settings import Settings
from sidewatch.errors import SidewatchError
from sidewatch.sandbox import link
from sidewatch.text import printable
from sidewatch.worker.connection import log

STOP_SECONDS = 6.0
"""What the daemon's own stop may take besides `drain_seconds`. Both fit in a container's 10 s."""
HEAD_START_SECONDS = 0.05
"""The worker is started meanwhile, so that it does not wait for the daemon's imports."""
_PR_SET_DUMPABLE = 4


class DaemonThread:
    """The addresses of a daemon that is yet to start, and the thread on which it then runs.

    Nothing that goes wrong here stops the worker. The hook repeats what it saw before the daemon
    was up, and the worker's spans wait at their port.
    """

    def __init__(self, settings: Settings, hub: Mapping[str, str]) -> None:
        """Raises OSError if there is no temporary folder."""
        self._settings, self._hub = settings, hub
        self._folder = tempfile.mkdtemp(prefix="sidewatch-")
        self.hook_socket = os.path.join(self._folder, "hook.sock")
        self._spans = socket.create_server(("127.0.0.1", 0))
        self.spans_url = f"http://127.0.0.1:{self._spans.getsockname()[1]}"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="daemon", daemon=True)

    async def beside(self, work: Awaitable[int]) -> int:
        """Run the daemon for as long as the worker's `work` lasts, and return that one's status."""
        starting = asyncio.get_running_loop().call_later(HEAD_START_SECONDS, self._start)
        try:
            return await work
        finally:
            starting.cancel()
            self._stop()

    def _start(self) -> None:
        # The agent's shell has our uid. This closes /proc/PID to it: the token, the open journal.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
        self._thread.start()

    def _stop(self) -> None:
        """Have the daemon send what is left, within a deadline, and remove its folder."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(self._settings.drain_seconds + STOP_SECONDS)
        if self._thread.is_alive():
            log.warning("the last records may not have reached the hub, as time ran out")
        shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self) -> None:
        from sidewatch.runtime.log import never_blocking
        from sidewatch.sandbox.daemon import SandboxDaemon

        try:
            with never_blocking(), contextlib.closing(self._spans):
                hub = link.load(self._hub)
                daemon = SandboxDaemon(self._settings, hub, self._folder, self.hook_socket)
                asyncio.run(daemon.serve(self._spans, self._stopping))
        except (SidewatchError, OSError) as error:
            log.error(
                "nothing will reach the hub, but the worker goes on: %s", printable(str(error))
            )
