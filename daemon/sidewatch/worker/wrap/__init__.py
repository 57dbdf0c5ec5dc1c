"""Run any worker behind a loopback proxy that carries the memory hook and the guards."""

import asyncio
import contextlib
import resource
import time
from collections.abc import Mapping, Sequence

from sidewatch.worker.connection import log
from sidewatch.worker.hook import MemoryHook
from sidewatch.worker.wrap import upstream
from sidewatch.worker.wrap.environment import LOOPBACK, behind_proxy
from sidewatch.worker.wrap.process import WorkerProcesses
from sidewatch.worker.wrap.proxy import Proxy
from sidewatch.worker.wrap.shells import Shells

SILENT_SECONDS = 60
TEARDOWN_SECONDS = 180
"""The longest that a worker which is stopping may be silent and still have something to save."""
DONE_SECONDS = 15
"""The longest silence that is waited for once a worker has worked, and has no store on disk."""
LOOK_SECONDS = 0.2


async def run(
    command: Sequence[str], environment: Mapping[str, str], hook: MemoryHook, shells: Shells | None
) -> int:
    """Serve the worker until its last process has gone.

    Returns the command's exit status, or the number of the signal that ended it, negated.
    """
    base, loop = upstream.base_url(), asyncio.get_running_loop()
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(upstream.client(base))
        proxy = Proxy(base, client, hook, shells)
        listener = await loop.create_server(proxy.server, LOOPBACK, 0, backlog=1024)
        stack.callback(listener.close)
        port = listener.sockets[0].getsockname()[1]
        url = f"http://{LOOPBACK}:{port}{proxy.prefix}{base.raw_path.rstrip('/')}"
        environment = behind_proxy(environment, url, str(base))
        if shells:
            stack.callback((await shells.listen()).close)
            environment = shells.environment(environment)
        worker = WorkerProcesses(command, environment)
        stack.callback(worker.close)
        # Each of the worker's connections takes two descriptors here. The limit is raised after
        # the worker has started, so that it does not inherit the higher one.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        await asyncio.wait([worker.status], timeout=SILENT_SECONDS)
        if not proxy.server.requests_count and not worker.status.done():
            log.warning(
                "the worker has sent no request in %d s. If it sets its own base URL and ignores"
                " ANTHROPIC_BASE_URL, nothing is watched or guarded",
                SILENT_SECONDS,
            )
        status = await worker.status
        await _serve_the_rest(worker, proxy)
        return status


async def _serve_the_rest(worker: WorkerProcesses, proxy: Proxy) -> None:
    """Wait for the processes that the command left, as a start script leaves its worker.

    A helper such as `tail -f` looks like one of them and never ends, but it sends no request.
    """
    began = time.monotonic()
    while pids := worker.running():
        seems_done = proxy.server.requests_count and not proxy.may_have_more_to_save
        patience = DONE_SECONDS if seems_done else TEARDOWN_SECONDS
        if time.monotonic() - max(began, proxy.last_busy) > patience:
            log.warning(
                "the command has ended, and what it left running has sent no request in %d s."
                " Killing these processes: %s",
                patience,
                ", ".join(map(str, pids)),
            )
            return
        await asyncio.sleep(LOOK_SECONDS)
