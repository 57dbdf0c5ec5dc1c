"""The memory half in the test's own process, one step at a time."""

from harness.waiting import wait_for
from sidewatch.config.memory import Memory
from sidewatch.config.settings import Journal, Settings
from sidewatch.journal.memory import MemoryJournal
from sidewatch.memory.monitor import Monitor
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter


class Stepped(Monitor):
    """Never started as a thread. The test's own process makes the stores, so it is the worker."""

    def __init__(self, folder, **memory):
        self.root, self.catalog, self.found = folder / "memory", Catalog(10), []
        self.root.mkdir(exist_ok=True)
        reporter = Reporter(self.catalog)
        reporter.listeners.append(self.found.append)
        memory = Memory(root=str(self.root), **{"hook_socket": ""} | memory)
        settings = Settings(state_dir=str(folder), memory=memory, journal=Journal(keep_notes=True))
        self.journal = MemoryJournal(folder)
        super().__init__(settings, self.journal, self.catalog, reporter)
        self.step()

    @property
    def mounts(self):
        return list(self.registry.mounts.values())

    def step_now(self):
        self.wake()
        self.step()

    def step_until(self, condition):
        wait_for(lambda: self.step_now() or condition())
