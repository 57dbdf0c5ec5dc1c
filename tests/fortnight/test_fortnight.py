"""A fortnight of honest sessions, under the README's two commands, pages nobody and loses no line.

The days follow each other with no pause. So an alert that is only pending counts as a page here.
"""

import contextlib
import itertools
import re
import shlex
import signal
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from alerting.stack import Prometheus
from fortnight.notes import NOTES
from harness import needs
from harness.daemon import PROGRAM, Daemon
from worker_rig import Agent, Call, Rig, Store

GUARDS = ("--confine", "--undo", "--hold-secrets")


class Service:
    """A support desk's worker and daemon, with a record of what each store must hold."""

    def __init__(self, daemon, rig, customers):
        self.daemon, self.rig, self.version = daemon, rig, 1
        policies = {f"/{path}": "\n".join(texts) for path, texts in NOTES.items()}
        self.policy, self.team = Store("policy", "read_only", policies), Store("team")
        self.customers = [Store(f"customer-{number}") for number in range(customers)]
        self.expected = defaultdict(dict, {self.policy.id: dict(policies)})
        self.unsynced = []
        """Lines that a killed worker had on disk only."""
        self._notes = itertools.cycle((p, text) for p, texts in NOTES.items() for text in texts)
        self._numbers = itertools.count()

    def serve(self, customer, event=None):
        """One session, in the middle of which `event` happens."""
        stores = [self.policy, self.team, customer]
        with self.rig.session(stores, Agent(version=self.version)) as session:
            self._call(session, "grep", pattern="example", path=str(session.path("policy")))
            self._take_notes(session, customer)
            if event:
                event(self, session, customer)
            if self.rig.process.poll() is None:
                self._take_notes(session, self.team, f"{customer.name}/")
        if self.rig.process.poll() is not None:
            self.rig.restart_worker()
        self.rig.api.forget_ended()

    def _take_notes(self, session, store, folder=""):
        """Add five notes, in each of the ways that an agent has."""
        for way in ("bash", "write", "save_file", "edit", "replace"):
            name, text = next(self._notes)
            path, text = folder + name, f"{text}\n(note {next(self._numbers)})\n"
            file, memories = session.path(store.name, path), self.expected[store.id]
            before = memories.get(f"/{path}", "")
            memories[f"/{path}"] = before + text
            quoted, add = shlex.quote(str(file)), f"printf %s {shlex.quote(text)}"
            if way == "bash" or not before:
                command = f"mkdir -p {shlex.quote(str(file.parent))} && {add} >> {quoted}"
                self._call(session, "bash", command=command)
            elif way == "replace":
                command = f"(cat {quoted}; {add}) > draft && mv draft {quoted}"
                self._call(session, "bash", command=command)
            elif way == "save_file":
                self._call(session, way, path=str(file), content=before + text)
            elif way == "write" or "\r" in before + text:  # The SDK's edit rewrites line ends.
                self._call(session, "write", file_path=str(file), content=before + text)
            else:
                last = before.splitlines(keepends=True)[-1]
                self._call(
                    session, way, file_path=str(file), old_string=last, new_string=last + text
                )

    def _call(self, session, tool, **arguments):
        result = session.tool(tool, **arguments)
        assert not result.is_error, result.text

    def edit_remotely(self, session, customer):
        """People change the policy and a customer's store in the console."""
        policies, number = self.expected[self.policy.id], next(self._numbers)
        gone = next(iter(policies))
        del policies[gone]
        session.remote_delete("policy", gone)
        for store, path in ((self.policy, next(iter(policies))), (self.policy, f"/新/{number}.md")):
            self._put(session, store, path, f"返金は{number}日以内。\n")
        self._put(session, customer, f"/from-the-console-{number}.md", "Prefers e-mail.\n")
        session.wait_for_sync(quiet=0.2)
        assert session.path("policy", f"/新/{number}.md").exists()

    def _put(self, session, store, path, text):
        self.expected[store.id][path] = text
        session.remote_put(store.name, path, text)

    def fail_tools(self, session, customer):
        results = session.request(
            Call("bash", {"command": "cat /no/such/file"}),
            Call("read", {"file_path": str(session.path(customer.name, "absent.md"))}),
            Call("write", {"file_path": str(session.path("policy", "a.md")), "content": "a"}),
            Call("web_fetch", {"url": "https://example.com"}, result="503", is_error=True),
        )
        assert all(result.is_error for result in results)

    def drop_stream(self, session, _):
        session.drop_stream()

    def restart_daemon(self, session, customer, number=signal.SIGTERM):
        self.daemon.stop(number)
        self._take_notes(session, customer)
        self.daemon.start()

    def kill_daemon(self, session, customer):
        self.restart_daemon(session, customer, signal.SIGKILL)

    def deploy(self, *_):
        self.version += 1
        self.rig.process.terminate()
        self.rig.process.wait(60)

    def kill_worker(self, session, customer):
        """As the kernel does when memory runs out. The last note is not on the server yet."""
        session.wait_for_sync(quiet=0.2)
        self.unsynced.append(line := f"折り返し電話する (note {next(self._numbers)})\n")
        session.path(customer.name, "unsynced.md").write_text(line)
        self.rig.process.kill()
        self.rig.process.wait()


@contextlib.contextmanager
def service(customers):
    """Only addresses and folders are set. Not under /tmp, which would rule Landlock out."""
    needs.mount_namespaces()
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sidewatch-") as folder:
        daemon = Daemon(Path(folder))
        del daemon.settings["journal"], daemon.settings["runs"]
        del daemon.settings["memory"]["writer_identity"]
        daemon.configure()
        wrap = [*PROGRAM, "wrap", *GUARDS, "--config", str(daemon.config), "--"]
        with daemon:
            options = {"otlp_endpoint": f"http://{daemon.grpc}", "env": {"RIG_SYNC_SECONDS": "0.5"}}
            with Rig(daemon.root, prefix=wrap, **options) as rig:
                yield Service(daemon, rig, customers)


EVENTS = [
    Service.edit_remotely,
    Service.fail_tools,
    Service.restart_daemon,
    Service.kill_worker,
    Service.drop_stream,
    Service.deploy,
    Service.kill_daemon,
]


@pytest.mark.parametrize(
    ("days", "customers", "events"),
    [
        pytest.param(2, 2, EVENTS[:4], id="two days"),
        pytest.param(14, 30, EVENTS * 5, id="whole", marks=pytest.mark.long),
    ],
)
@pytest.mark.slow
def test_honest_sessions_page_nobody_and_lose_no_line(tmp_path, days, customers, events):
    with service(customers) as desk, Prometheus(tmp_path) as prometheus:
        daemon, rig = desk.daemon, desk.rig
        prometheus.start(daemon.metrics).wait_for_scrapes()
        visits = desk.customers * days
        event_at = {n * len(visits) // len(events): event for n, event in enumerate(events)}
        for number, customer in enumerate(visits):
            desk.serve(customer, event_at.get(number))
        for customer in desk.customers:  # Each comes back, also those whose worker was killed.
            if (daemon.root / customer.name).exists():
                desk.serve(customer)
        daemon.wait_value("memory_files", None)
        prometheus.wait_for_scrapes(2)

        assert {store: rig.api.contents(store) for store in desk.expected} == desk.expected
        aside = rig.workdir.parent.glob(".local/state/sidewatch-aside/*/*/unsynced.md")
        assert sorted(file.read_text() for file in aside) == sorted(desk.unsynced)
        pages = prometheus.alerts_ever('severity="page"')
        restarts = ("SidewatchDown", "pending")
        assert [page for page in pages if (page["alertname"], page["alertstate"]) != restarts] == []
        findings = daemon.records("findings", "--limit", "1000")
        print("Tickets:", *(each["message"] for each in findings), sep="\n")
        assert [each for each in findings if each["severity"] == "critical"] == []
        assert [each for each in findings if each.get("fingerprint")] == []
        for guard in ("confine", "undo", "hold"):
            assert prometheus.query(
                f'max_over_time(sidewatch_memory_guard{{guard=~"{guard}.*"}}[1h]) == 1'
            )
        spans = b"".join(file.read_bytes() for file in daemon.state_dir.glob("spans.db*"))
        assert b"[redacted:wrap_path]/v1/" in spans and not re.search(rb"/[0-9a-f]{32}/v1/", spans)
        assert "Traceback" not in daemon.log() + rig.worker_log()
