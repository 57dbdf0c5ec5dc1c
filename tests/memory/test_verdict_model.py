"""The verdict logic against a model: a worker, a shell, a daemon that lags, and lost events."""

import copy
import hashlib
from collections import Counter

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from sidewatch.config.memory import Memory
from sidewatch.findings.records import Writer
from sidewatch.memory.verdicts.outcomes import JudgedChange
from sidewatch.memory.verdicts.path_activity import Event
from sidewatch.memory.verdicts.read_only import ReadOnly
from sidewatch.memory.verdicts.store_state import StoreState
from sidewatch.stores.files import MARKER, Entry, Snapshot

PATHS = st.sampled_from(["/a.md", "/b.md", "/sub/c.md", "/sub/d.md"])
TEMPORARY = "/.secure-fs-tmp-0123456789abcdef"
SHELL = Writer(pid=42)


def sha(data):
    return hashlib.sha256(data).digest()


class Store(RuleBasedStateMachine):
    """The worker acts in small steps, so that the daemon can look between any two of them."""

    @initialize(evidence=st.sampled_from(["manifest", "writer", "shape"]))
    def mount(self, evidence):
        self.evidence, self.now, self.serial = evidence, 1000.0, 0
        self.state = StoreState(2, 1000, self.now)
        self.verdicts = ReadOnly(self.state, "mount", Memory())
        self.verdicts.hook.complete = evidence == "manifest"
        self.disk, self.server, self.events, self.messages = {}, {}, [], []
        self.worker = None
        self.touched, self.owed = Counter(), set()
        self.must_scan = self.hidden = False
        self.create(MARKER, b"version 1\nmemstore_1")
        for path in ("/a.md", "/sub/c.md", "/kept.md"):  # With none left, it would be a wipe.
            list(self.pull(path))
        self.settle()

    def fresh(self):
        self.serial += 1
        return b"content %d" % self.serial

    def put(self, path, data, *events, by=None):
        self.serial += 1
        self.now += 0.001
        if data is None:
            del self.disk[path]
        else:
            self.disk[path] = Snapshot(
                Entry("file", len(data), self.serial, sha(data)), self.now, data
            )
        self.events += [(path, event, by) for event in events]

    def create(self, path, data, by=None):
        self.put(path, data, Event.CREATED, Event.WRITTEN, Event.CLOSED, by=by)

    def pull(self, path):
        data = self.server[path] = self.fresh()
        self.messages.append((path, sha(data)))
        yield
        target = TEMPORARY if path in self.disk else path
        self.put(target, b"", Event.CREATED)
        yield
        self.put(target, data, Event.WRITTEN)
        yield
        self.events.append((target, Event.CLOSED, None))
        if target != path:
            yield
            self.put(target, None, Event.MOVED_OUT)
            self.put(path, data, Event.MOVED_IN)

    def pull_delete(self, path):
        del self.server[path]
        self.messages.append((path, None))
        yield
        self.put(path, None, Event.DELETED)

    @precondition(lambda self: not self.worker)
    @rule(path=PATHS, delete=st.booleans())
    def the_server_changes(self, path, delete):
        keeps_local_edit = path in self.touched
        gone = delete and path in self.server and not keeps_local_edit
        self.worker, self.pulling = (self.pull_delete if gone else self.pull)(path), path
        self.owed.discard(path)  # The shell's change does not last.

    @precondition(lambda self: self.worker)
    @rule()
    def the_worker_takes_a_step(self):
        if next(self.worker, "done"):
            self.worker = None

    @rule(path=PATHS, how=st.sampled_from(["edit", "replace", "remove", "hard link"]))
    def the_shell_writes(self, path, how):
        if self.worker and self.pulling == path:
            return
        if path not in self.disk:
            self.create(path, self.fresh(), SHELL)
        elif how == "remove":
            self.put(path, None, Event.DELETED, by=SHELL)
        else:
            events = {"edit": (Event.WRITTEN, Event.CLOSED), "replace": (Event.MOVED_IN,)}
            self.put(path, self.fresh(), *events.get(how, ()), by=SHELL)
        self.touched[path] += 1
        self.hidden |= how == "hard link"
        # Removing a file or a pull that the daemon has not seen yet is for the hook to tell.
        announced = self.verdicts.hook.manifest.awaits(path) or path in dict(self.messages)
        seen = self.state.present(path) and not (announced and self.evidence == "manifest")
        differs = path in self.disk or (path in self.server and seen)
        (self.owed.add if differs else self.owed.discard)(path)

    @rule()
    def events_are_lost(self):
        self.events, self.hidden = [None], True

    @rule(seconds=st.sampled_from([0, 0.1, 0.6, 1.1]))
    def the_daemon_takes_a_step(self, seconds):
        self.now += seconds
        self.step()

    @rule()
    def a_rescan_is_due(self):
        self.must_scan = True

    def step(self):
        state = self.state
        self.catch_up()
        self.must_scan |= self.verdicts.tick(self.now, state.events_trusted)
        if self.must_scan:
            self.scan()
        for path in state.take_due(self.now, 100):
            found = self.disk.get(path)
            seen = (
                found._replace(entry=copy.copy(found.entry)) if found else Snapshot(None, self.now)
            )
            self.verdicts.observe(path, seen, self.now, self.now)

    def catch_up(self):
        for item in self.events:
            if item is None:
                self.state.lose_events()
                self.must_scan = True
                continue
            path, event, by = item
            self.state.note(path, event, self.now, (self.now, self.now))
            if by and self.evidence == "writer":
                setattr(
                    self.state.pending[path],
                    "remover" if event is Event.DELETED else "other_writer",
                    by,
                )
        for path, version in self.messages * (self.evidence == "manifest"):
            self.verdicts.hook.manifest.announce(path, version)
        self.events, self.messages = [], []

    def scan(self):
        state = self.state
        for path in sorted({*self.disk, *state.entries}):
            known, found = state.present(path), self.disk.get(path)
            stamps = known and known.stamp, found and found.entry.stamp
            if stamps[0] != stamps[1] and (found or path not in state.missing):
                state.suspect(path, self.now)
        state.events_trusted, self.must_scan, self.verdicts.verified_at = True, False, self.now

    def settle(self):
        while self.worker:
            self.the_worker_takes_a_step()
        self.must_scan = True
        for _ in range(8):
            self.step()
            self.now += 1.1

    def teardown(self):
        if not hasattr(self, "verdicts"):
            return
        self.settle()
        found = [o for o in self.verdicts.outcomes if isinstance(o, JudgedChange)]
        bypasses = Counter(j.path for j in found if j.verdict == "bypass")

        assert not bypasses - self.touched, "a bypass for the worker's doing, or two for one change"
        assert self.owed <= {j.path for j in found}, "a lasting change was missed"
        if self.evidence == "writer" and not self.hidden:
            assert self.owed <= bypasses.keys()
        if self.evidence == "manifest":
            assert {j.verdict for j in found} <= {"bypass"}
            diverged = {p for p, entry in self.state.entries.items() if entry.verdict == "bypass"}
            assert self.owed <= diverged
            assert all(
                p not in self.disk or self.disk[p].data != self.server.get(p) for p in diverged
            )


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=400, stateful_step_count=40, phases=[Phase.generate])
