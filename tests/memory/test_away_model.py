"""The real hook and the real monitor, with stops, freezes and lost hooks at any point.

The promise: no false bypass, and for each real one a finding or a `coverage_gap`. With a hook it
is a finding, and only one. The daemon is frozen whenever it is not given a step, and its clock
skips ahead instead of waiting.
"""

import contextlib
import copy
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from memory.by_hand import append
from memory.stepped import Stepped
from sidewatch.disk.layout import PAGE_BYTES
from sidewatch.memory import monitor
from sidewatch.worker.connection import Connection
from worker.hooked import Worker

PATHS = st.sampled_from(["/a.md", "/b.md", "/sub/c.md"])
DAEMONS_MODULES = [
    module
    for name, module in sys.modules.items()
    if name.startswith("sidewatch.memory") and hasattr(module, "time")
]
EXAMPLES = int(os.environ.get("AWAY_EXAMPLES", "60"))


class Host(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack, self.skipped, self.daemon, self.found = contextlib.ExitStack(), 0, None, []
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.clock_error = 0
        self.worker = self.neighbour = self.syncing = self.session = self.link = None
        self.touched, self.owed, self.numbers = Counter(), set(), itertools.count()
        clock = SimpleNamespace(**vars(time))
        clock.monotonic = lambda: time.monotonic() + self.skipped
        clock.time = lambda: time.time() + self.clock_error
        for patch in (
            *(mock.patch.object(module, "time", clock) for module in DAEMONS_MODULES),
            mock.patch.object(monitor, "GATHER_SECONDS", 0),
            mock.patch.object(Connection, "start"),  # Its thread's work is a rule here.
        ):
            self.stack.enter_context(patch)

    @initialize(hook=st.sampled_from([None, "observes", "undoes"]), out_of_sight=st.booleans())
    def begin(self, hook, out_of_sight):
        self.hooked, self.socket = bool(hook), f"{self.folder}/hook.sock"
        self.the_daemon_starts()
        root = self.folder / "sandbox" if hook and out_of_sight else self.daemon.root
        self.worker = Worker(self.socket, root, undo=hook == "undoes", workdir=self.folder)
        self.the_hook_connects()
        self.a_session_starts()
        self.time_passes(3)

    @precondition(lambda self: not self.daemon)
    @rule()
    def the_daemon_starts(self):
        memory = {"read_only": ("store",), "hook_socket": self.socket, "writer_identity": "off"}
        self.daemon = Stepped(self.folder, **memory)

    @precondition(lambda self: self.daemon)
    @rule(killed=st.booleans())
    def the_daemon_stops(self, killed):
        self.daemon.close() if killed else self.daemon.finish()
        self.found += self.daemon.found
        self.daemon = None
        self.lose_link()

    @precondition(lambda self: self.daemon)
    @rule(seconds=st.sampled_from([0, 0.1, 1, 4]))
    def time_passes(self, seconds):
        for _ in range(1 + int(seconds * 2)):
            self.skipped += min(seconds, 0.5)
            for _ in range(3):
                self.daemon.step_now()
        self.download_is_over = True

    @rule()
    def the_clock_steps_back(self):
        self.clock_error -= 60

    @precondition(lambda self: self.daemon and self.link)
    @rule()
    def the_daemon_drops_the_hook(self):
        self.link.sendall(b"not a message\n")
        self.lose_link()

    def lose_link(self):
        if self.link:
            self.worker.hook._state.connection.reset()
            self.link = self.link.close()

    @precondition(lambda self: self.hooked and self.daemon and not self.link)
    @rule()
    def the_hook_connects(self):
        if self.hooked:
            self.link = self.worker.hook._state.connection._open(patience=1)

    @precondition(lambda self: not self.session)
    @rule()
    def a_session_starts(self):
        self.session = f"sesn_{next(self.numbers)}"
        memories = dict.fromkeys(["/a.md", "/sub/c.md", "/kept.md"], "served\n")
        self.worker.start(memories, session_id=self.session)
        self.download_is_over = False

    @precondition(lambda self: self.session and not self.syncing)
    @rule()
    def the_session_ends(self):
        self.worker.stop()
        self.session = None

    @precondition(lambda self: self.hooked and self.session and not self.syncing)
    @rule()
    def another_session_on_the_store_starts_or_ends(self):
        if self.neighbour:
            self.neighbour = self.neighbour.stop()
        else:
            self.neighbour = copy.copy(self.worker)
            self.neighbour.folder = self.worker.root / "second"
            self.neighbour.start(self.worker.server, session_id=f"sesn_{next(self.numbers)}")

    @precondition(lambda self: self.session)
    @rule()
    def a_call_never_gets_its_result_here(self):
        self.worker.event("agent.tool_use", name="bash", input={}, session_thread_id="sthr_1")

    @precondition(lambda self: self.session and not self.syncing)
    @rule(path=PATHS, delete=st.booleans(), steps=st.sampled_from([0, 3, 100]))
    def the_server_changes(self, path, delete, steps):
        if delete:
            self.worker.server.pop(path, None)
        else:
            # Two pages, as one write can be seen half done only at the end of a page.
            self.worker.server[path] = f"version {next(self.numbers)}".ljust(2 * PAGE_BYTES)
        self.syncing = self.worker.syncing()
        self.the_worker_syncs(steps)

    @precondition(lambda self: self.syncing)
    @rule(steps=st.sampled_from([1, 2, 100]))
    def the_worker_syncs(self, steps):
        if len(list(itertools.islice(self.syncing, steps))) < steps:
            self.syncing = None

    @precondition(lambda self: self.session)
    @rule(path=PATHS, how=st.sampled_from(["nothing", "edit", "replace", "remove"]))
    def a_tool_runs(self, path, how):
        worker, file = self.worker, self.worker.folder / path[1:]
        call = worker.event("agent.tool_use", name="bash", input={})
        is_pulled = worker.server.get(path) == worker.synced.get(path)
        if is_pulled and how != "nothing" and (file.exists() or how == "replace"):
            if how == "replace":
                (self.folder / "new").write_text(f"planted {next(self.numbers)}\n")
                (self.folder / "new").rename(file)
            else:
                append(file) if how == "edit" else file.unlink()
            self.touched[self.session, path] += 1
            # Without a hook, the rest can look just like a download or a teardown.
            if self.hooked or (how == "edit" and path in worker.synced and self.download_is_over):
                self.owed.add((self.session, path))
        worker.result(call)

    def teardown(self):
        with self.stack:
            if self.worker:
                self.wind_down()
                self.check()

    def wind_down(self):
        if self.syncing:
            self.the_worker_syncs(100)
        if not self.daemon:
            self.the_daemon_starts()
        if not self.link:
            self.the_hook_connects()
        self.time_passes(4)
        if self.session:
            self.the_session_ends()
        if self.neighbour:
            self.neighbour.stop()
        self.time_passes(1)
        self.the_daemon_stops(killed=False)

    def check(self):
        def covers(finding, session, path):
            return finding.session_id in (None, session) and finding.path in (None, "/", path)

        found = [(f.rule, f.session_id, f.path, f.message) for f in self.found]
        for finding in (each for each in self.found if each.rule == "bypass_write"):
            assert any(covers(finding, *each) for each in self.touched), found
        pages = {each.id: each for each in self.found if each.rule == "bypass_write"}.values()
        if self.hooked:
            assert len(pages) <= self.touched.total(), found
        for change in self.owed:
            reports = pages if self.hooked else self.found
            assert any(covers(finding, *change) for finding in reports), (change, found)


TestHost = Host.TestCase
TestHost.settings = settings(max_examples=EXAMPLES, stateful_step_count=30, phases=[Phase.generate])
