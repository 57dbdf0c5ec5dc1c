"""A `Mount` against a model: a worker, a shell, a hook, a daemon that lags, and lost events.

The model works out by itself which changes are owed a finding. Nothing here touches a disk.
"""

import hashlib
from collections import Counter

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from sidewatch.config.memory import Memory
from sidewatch.disk.folder import File
from sidewatch.disk.layout import MARKER, WORKERS_MODE
from sidewatch.findings.records import Writer
from sidewatch.memory.hook import wire
from sidewatch.memory.verdicts.mount import Mount
from sidewatch.memory.verdicts.outcomes import Moment, Report
from sidewatch.memory.verdicts.settle import Event
from sidewatch.memory.verdicts.view import View
from sidewatch.stores.mounts import MountRecord

PATHS = ["/a.md", "/b.md", "/sub/c.md", "/sub/d.md"]
TEMPORARY = "/.secure-fs-tmp-0123456789abcdef"
SHELL = Writer(pid=42)


def sha(data):
    return data and hashlib.sha256(data).hexdigest()


class Store(RuleBasedStateMachine):
    """The worker acts in small steps, so that the daemon can look between any two of them."""

    @initialize(evidence=st.sampled_from(["manifest", "writer", "shape"]))
    def begin(self, evidence):
        self.evidence, self.now, self.clock_error, self.serial = evidence, 1000.0, 0, 0
        record = MountRecord(id="mount", host="", root="/r", store="policy", started=0)
        record.attached_as, record.hook_compares = "read_only", evidence == "manifest"
        self.mount, self.view = Mount(record, Memory()), View({}, 2, 1000, self.now)
        self.mount.see_folder(self.view)
        self.mount.names_writers = evidence == "writer"
        if evidence == "manifest":
            self.mount.attach(self.at)
            self.mount.follow(self.at)
        self.disk, self.server, self.events, self.messages, self.changes = {}, {}, [], [], {}
        self.worker, self.compared, self.comparisons = None, {}, 0
        self.touched, self.owed = Counter(), set()
        self.must_scan = self.hidden = False
        self.create(MARKER, b"version 1\nmemstore_1")
        for path in ("/a.md", "/sub/c.md", "/kept.md"):  # With none left, it would be a wipe.
            list(self.pull(path))
        self.settle()

    @property
    def at(self):
        return Moment(self.now, self.now + self.clock_error)

    def fresh(self):
        self.serial += 1
        return b"content %d" % self.serial

    def put(self, path, data, *events, by=None):
        self.serial += 1
        self.now += 0.001
        if data is None:
            self.disk.pop(path, None)
        else:
            digest = hashlib.sha256(data).digest()
            self.disk[path] = File(
                "file", self.at.wall, digest, len(data), self.serial, WORKERS_MODE, data
            )
        self.events += [(path, event, by) for event in events]

    def create(self, path, data, by=None):
        self.put(path, data, Event.CREATED, Event.WRITTEN, Event.CLOSED, by=by)

    def pull(self, path):
        data = self.server[path] = self.fresh()
        self.messages.append(wire.Fetched(1, [(path, sha(data))]))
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
        self.compared[path] = data

    def pull_delete(self, path):
        del self.server[path]
        self.downloaded.discard(path)
        self.messages.append(wire.Fetched(1, [(path, None)]))
        yield
        self.put(path, None, Event.DELETED)
        self.compared[path] = None

    @precondition(lambda self: not self.worker)
    @rule(path=st.sampled_from(PATHS), delete=st.booleans())
    def the_server_changes(self, path, delete):
        keeps_local_edit = path in self.touched
        gone = delete and path in self.server and not keeps_local_edit
        self.compare([path], before_result=False)
        self.worker, self.pulling = (self.pull_delete if gone else self.pull)(path), path
        if self.evidence != "manifest":
            self.owed.discard(path)  # The shell's change does not last.

    @precondition(lambda self: self.worker)
    @rule()
    def the_worker_takes_a_step(self):
        if next(self.worker, "done"):
            self.worker = None

    @rule(path=st.sampled_from(PATHS), how=st.sampled_from(["edit", "replace", "remove", "link"]))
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
        self.hidden |= how == "link"
        # Without a hook, a pull that is removed at once looks like one that the server took back.
        is_known = self.evidence == "manifest" or path in self.downloaded
        differs = path in self.disk or (path in self.server and is_known)
        (self.owed.add if differs else self.owed.discard)(path)

    @rule()
    def a_tool_result_is_posted(self):
        self.compare([p for p in PATHS if not (self.worker and self.pulling == p)], True)

    def compare(self, paths, before_result):
        """What the hook does: it tells of each path that differs from its last look."""
        for path in paths:
            before, file = self.compared.get(path), self.disk.get(path)
            if (data := file and file.data) != before:
                fields = {"sha256": sha(data), "before": sha(before)}
                served = data == self.server.get(path)
                self.messages.append(wire.Changed(1, path, (0, 0), served=served, **fields))
                self.compared[path] = data
        self.comparisons += 1
        self.messages.append(wire.Compared(1, self.comparisons, before_result=before_result))

    @rule()
    def events_are_lost(self):
        self.events, self.hidden = [None], True

    @rule()
    def the_clock_steps_back(self):
        self.clock_error -= 60

    @rule(seconds=st.sampled_from([0, 0.1, 0.6, 1.1]))
    def the_daemon_takes_a_step(self, seconds):
        self.now += seconds
        self.step()

    @rule()
    def time_passes(self):
        self.settle()

    @rule()
    def a_rescan_is_due(self):
        self.must_scan = True

    def step(self):
        self.catch_up()
        self.must_scan |= self.mount.tick(self.at, self.view.events_trusted)
        if self.must_scan:
            self.scan()
        for path in self.view.take_due(self.now, 100):
            self.mount.look(path, self.disk.get(path, File("nothing", self.at.wall)), self.at)
        for outcome in self.mount.take_outcomes(self.at):
            if isinstance(outcome, Report) and outcome.change:
                self.changes[outcome.change.id] = outcome.change

    def catch_up(self):
        for item in self.events:
            if item is None:
                self.view.lose_events()
                self.must_scan = True
                continue
            path, event, by = item
            self.view.note(path, event, self.now, (self.at.wall, self.at.wall))
            if self.evidence == "writer":
                activity = self.view.pending[path]
                activity.by_worker |= not by
                if by:
                    setattr(activity, "remover" if event is Event.DELETED else "other_writer", by)
        for message in self.messages * (self.evidence == "manifest"):
            self.mount.hear(message, self.at)
        self.events, self.messages = [], []

    def scan(self):
        view = self.view
        for path in sorted({*self.disk, *view.entries}):
            known, found = view.entries.get(path), self.disk.get(path)
            is_changed = (known and known.stamp) != (found and found.stamp)
            if (found and path in view.missing) or (is_changed and path not in view.missing):
                view.suspect(path, self.now)
        view.events_trusted, view.verified_at, self.must_scan = True, self.now, False

    def settle(self):
        while self.worker:
            self.the_worker_takes_a_step()
        self.must_scan = True
        for _ in range(12):
            self.step()
            self.now += 1.1
        self.downloaded = set(self.server)

    def teardown(self):
        if not hasattr(self, "mount"):
            return
        self.settle()
        self.a_tool_result_is_posted()
        self.settle()
        found = self.changes.values()
        bypasses = Counter(change.path for change in found if change.verdict == "bypass")

        assert not bypasses - self.touched, "a bypass for the worker's doing, or two for one change"
        assert self.owed <= {change.path for change in found}, "a lasting change was missed"
        if self.evidence == "writer" and not self.hidden:
            assert self.owed <= bypasses.keys()
        if self.evidence == "manifest":
            assert {change.verdict for change in found} <= {"bypass"}
            on_disk = {path: file.data for path, file in self.disk.items()}
            diverged = sum(on_disk.get(path) != self.server.get(path) for path in PATHS)
            assert self.mount.trail.ledger.diverged == diverged


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=400, stateful_step_count=40, phases=[Phase.generate])
