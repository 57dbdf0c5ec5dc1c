"""Run any worker behind a loopback proxy that carries the memory hook and the guards."""

import asyncio
import contextlib
import resource
from collections.abc import Mapping, Sequence

from sidewatch.worker.connection import log
from sidewatch.worker.hook import MemoryHook
from sidewatch.worker.wrap import upstream
from sidewatch.worker.wrap.environment import LOOPBACK, behind_proxy
from sidewatch.worker.wrap.process import Process
from sidewatch.worker.wrap.proxy import Proxy
from sidewatch.worker.wrap.shells import Shells

SILENT_SECONDS = 60


async def run(
    command: Sequence[str], environment: Mapping[str, str], hook: MemoryHook, shells: Shells | None
) -> int:
    """Returns the worker's exit status, or the number of the signal that ended it, negated."""
    base, loop = upstream.base_url(), asyncio.get_running_loop()
    async with contextlib.AsyncExitStack() as stack:
        client = await stack.enter_async_context(upstream.client(base))
        server = Proxy(base, client, hook, shells).server
        listener = await loop.create_server(server, LOOPBACK, 0, backlog=1024)
        stack.callback(listener.close)
        port = listener.sockets[0].getsockname()[1]
        url = f"http://{LOOPBACK}:{port}{base.raw_path.rstrip('/')}"
        environment = behind_proxy(environment, url)
        if shells:
            stack.callback((await shells.listen()).close)
            environment = shells.environment(environment)
        worker = Process(command, environment)
        # Each of the worker's connections takes two here. Only now, as the worker keeps its limit.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        await asyncio.wait([worker.status], timeout=SILENT_SECONDS)
        if not server.requests_count and not worker.status.done():
            log.warning(
                "the worker has sent no request in %d s. If it sets its own base URL and ignores"
                " ANTHROPIC_BASE_URL, nothing is watched or guarded",
                SILENT_SECONDS,
            )
        return await worker.status
