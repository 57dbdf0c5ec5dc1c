"""The threads of the daemon: each repeats one step, survives its errors, and shows its pulse."""

import asyncio
import threading
import time
from collections.abc import Callable

import structlog

from sidewatch.metrics.catalog import Catalog

log = structlog.get_logger()

STALL_SECONDS = 60


class Loop:
    """A thread that repeats `step` until it is stopped, and survives an error in it.

    A subclass's `step` does a bounded amount of work, or waits a moment for some.
    """

    def __init__(self, name: str, metrics: Catalog) -> None:
        self.name = name
        self.stopping = threading.Event()
        self.patience: float = STALL_SECONDS
        self._metrics = metrics
        self._advanced = time.monotonic()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        metrics.loop_errors.add((name,), 0)

    def step(self) -> None:
        raise NotImplementedError

    def recover(self) -> None:
        """Called after a step that raised."""

    def wake(self) -> None:
        """Cut short the wait inside `step`."""

    def finish(self) -> None:
        """Called once, on the loop's thread, after the last step."""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self.stopping.set()
        self.wake()

    @property
    def ended(self) -> bool:
        return not self._thread.is_alive()

    @property
    def advancing(self) -> bool:
        return self._thread.is_alive() and time.monotonic() - self._advanced < self.patience

    def _run(self) -> None:
        while not self.stopping.is_set():
            if self._survives(self.step):
                self._advanced = time.monotonic()
            else:
                self._survives(self.recover)
                self.stopping.wait(1)
        self._survives(self.finish)

    def _survives(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception:
            self._metrics.loop_errors.add((self.name,))
            message = (
                f"The {self.name} thread hit an unexpected error. If it repeats, restart sidewatch"
            )
            log.exception("loop_failed", message=message, loop=self.name)
            return False
        return True


async def until(condition: Callable[[], bool], seconds: float) -> bool:
    """Wait, on the event loop, for another thread to bring something about. Returns if it did."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return condition()
