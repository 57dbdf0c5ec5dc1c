"""Sessions of the real Python worker with sidewatch and every guard, against those without."""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench import load
from bench.contenders import cpu_seconds, mebibytes
from bench.results import in_turn, percentile
from guards.honest import honest_text
from guards.scene import HOOK_VARIABLES
from harness.daemon import Daemon
from sidewatch.app import COLLECT_SECONDS
from worker_rig import Rig, Store

FILES, CALLS, SESSIONS = 100, 50, 4
"""In each store, in each session, and in each round."""
WAYS = {"hook": "the Python hook", "wrap": "`wrap`", "hub": "`wrap --hub`"}


class Subject:
    """A worker that exports its spans: to sidewatch, or with no `way` to a back end."""

    def __init__(self, stack, way, files):
        scratch = tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sidewatch-")
        folder, prefix = Path(stack.enter_context(scratch)), []
        env = {"OTEL_BSP_SCHEDULE_DELAY": "1000"}
        if way:
            settings = {"runs": {"settle_seconds": 1}, "memory": {"writer_identity": "off"}}
            self.daemon = stack.enter_context(Daemon(folder, fresh=True, **settings))
            env["SIDEWATCH_HOOK_SOCKET"] = self.daemon.hook_socket
        if way == "hub":
            env = {"SIDEWATCH_HUB_URL": f"http://{self.daemon.http}"}
        if way == "hook":
            env |= dict.fromkeys(HOOK_VARIABLES.values(), "1")
        elif way:
            prefix = [sys.executable, "-m", "sidewatch", "wrap"]
            prefix += [*(f"--{guard}" for guard in HOOK_VARIABLES), "--"]
            prefix += ["env", "-u", "SIDEWATCH_HOOK_SOCKET"]
        address = self.daemon.grpc if way else stack.enter_context(load.Sink()).address
        options = {"otlp_endpoint": f"http://{address}", "prefix": prefix, "fresh": True}
        self.rig = stack.enter_context(Rig(folder / "memory", env=env, timeout=240, **options))
        self.dice = random.Random(0)
        self.stores = [
            Store(name, access, {f"/topic-{n % 10}/{n}.md": self._note() for n in range(files)})
            for name, access in (("policy", "read_only"), ("notes", "read_write"))
        ]
        self.shell_starts, self.calls = [], []

    def _note(self):
        return "".join(honest_text(self.dice)[:110] + "\n" for _ in range(10))

    def session(self, calls):
        self.rig.api.forget_ended()
        with self.rig.session(self.stores) as session:
            self.shell_starts.append(_milliseconds(session, "bash", command="ls"))
            for _ in range(calls - 1):
                name, arguments = self._call(session)
                self.calls.append(_milliseconds(session, name, **arguments))

    def _call(self, session):
        policy, notes = self.stores
        memory = str(session.path("policy", self.dice.choice([*policy.memories])))
        note = str(session.path("notes", self.dice.choice([*notes.memories])))
        calls = [
            ("bash", {"command": f"seq 500 > out.txt; cat out.txt {memory}"}),
            ("read", {"file_path": memory}),
            ("grep", {"pattern": "Fixed in commit 00", "path": str(session.path("policy"))}),
            ("write", {"file_path": note, "content": self._note()}),
            ("bash", {"command": f"echo Checked on $(date +%s%N). >> {note}"}),
        ]
        return self.dice.choices(calls, [10, 5, 3, 1, 1])[0]

    def cpu(self):
        daemon = getattr(self, "daemon", None)
        return cpu_seconds(self.rig.worker_pid), cpu_seconds(daemon.process.pid) if daemon else 0


def _milliseconds(session, name, /, **arguments):
    began = time.perf_counter()
    result = session.tool(name, **arguments)
    assert not result.is_error and "[sidewatch" not in result.text, result
    return (time.perf_counter() - began) * 1000


def measure(effort, results):
    calls, sessions = effort.of(CALLS, 2), effort.of(SESSIONS) * effort.rounds
    with contextlib.ExitStack() as stack:
        subjects = [Subject(stack, way, effort.of(FILES)) for way in (None, *WAYS)]
        for subject in subjects:
            subject.session(calls)
            subject.shell_starts, subject.calls = [], []
        time.sleep(2.5)  # For the last spans, and for their run to close.
        before = [subject.cpu() for subject in subjects]
        in_turn(subjects, sessions, lambda subject: subject.session(calls))
        time.sleep(2.5)
        (own, _), *spent = (
            [now - then for now, then in zip(subject.cpu(), start, strict=True)]
            for subject, start in zip(subjects, before, strict=True)
        )
        time.sleep(effort.of(COLLECT_SECONDS + 2))  # By then it has given back what it can.
        bare, *guarded = subjects
        p99, middle = percentile(bare.calls, 0.99), median(bare.calls)
        results.details += [
            ("A session without sidewatch: the worker's CPU", f"{own / sessions * 1000:.0f} ms"),
            ("A tool call without sidewatch: median, p99", f"{middle:.1f} ms, {p99:.1f} ms"),
        ]
        for way, subject, (first, daemon) in zip(WAYS, guarded, spent, strict=True):
            assert not subject.daemon.findings(), subject.daemon.findings()
            assert subject.daemon.value("tool_calls_total") == (sessions + 1) * calls
            about, share = f"Every guard, through {WAYS[way]}", daemon / own
            slower = percentile(subject.calls, 0.99) - p99
            idle = mebibytes(subject.daemon.process.pid, "VmRSS")
            for what, target, result, met in (
                ("the daemon's CPU against the worker's", "under 5%", f"{share:.1%}", share < 0.05),
                ("a tool call at p99", "under +10 ms", f"{slower:+.1f} ms", slower < 10),
                ("the daemon's memory, idle afterwards", "65 MiB", f"{idle:.0f} MiB", idle <= 65),
            ):
                results.target(f"{about}: {what}", target, result, met)
            start = median(subject.shell_starts) - median(bare.shell_starts)
            added = (first - own * (way == "hook")) / own  # Under wrap, the first process is wrap.
            results.details += [
                (f"{about}: a tool call, median", f"{median(subject.calls) - middle:+.1f} ms"),
                (f"{about}: a session's first `bash` call, median", f"{start:+.0f} ms"),
                (f"{about}: CPU on the worker's side", f"{added:+.0%}"),
            ]
