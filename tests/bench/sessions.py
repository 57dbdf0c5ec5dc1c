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
from harness.daemon import Daemon
from hub.by_hand import EXPORTING
from sidewatch.app import TRIM_SECONDS
from worker_rig import Rig, Store

FILES, CALLS, SESSIONS = 100, 50, 4
"""In each store, in each session, and in each round."""
WAYS = {"hook": "the Python hook", "wrap": "`wrap`", "hub": "`wrap --hub`"}

RULES = Path(__file__).parents[2] / "config/write-rules.toml"


class Subject:
    """A worker that exports its spans: to sidewatch, or with no `way` to a back end."""

    def __init__(self, stack, way, files):
        scratch = tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sidewatch-")
        folder, prefix = Path(stack.enter_context(scratch)), []
        env, self.daemon = {"OTEL_BSP_SCHEDULE_DELAY": "1000"}, None
        if way:
            settings = {"runs": {"settle_seconds": 1}, "memory": {"writer_identity": "off"}}
            self.daemon = stack.enter_context(Daemon(folder, fresh=True, **settings))
            env["SIDEWATCH_HOOK_SOCKET"] = self.daemon.hook_socket
            guards = dict.fromkeys(("confine", "undo", "hold-secrets")) | {"write-rules": RULES}
        if way == "hook":
            for name, value in guards.items():
                env[f"RIG_{name.upper().replace('-', '_')}"] = str(value or 1)
        elif way:
            prefix = [sys.executable, "-m", "sidewatch", "wrap"]
            prefix += [f"--{name}" + f"={value}" * bool(value) for name, value in guards.items()]
            prefix += [f"--hub=http://{self.daemon.http}"] * (way == "hub")
            prefix += ["--", "env", "-u", "SIDEWATCH_HOOK_SOCKET", *EXPORTING * (way == "hub")]
        address = self.daemon.grpc if way else stack.enter_context(load.Sink()).address
        endpoint = None if way == "hub" else f"http://{address}"
        options = {"otlp_endpoint": endpoint, "prefix": prefix, "fresh": True}
        root = folder / ("sandbox" if way == "hub" else "memory")
        self.rig = stack.enter_context(Rig(root, env=env, timeout=240, **options))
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
        """Of the first process, which is the worker or else `wrap`, and of the daemon."""
        daemon = cpu_seconds(self.daemon.process.pid) if self.daemon else 0
        return cpu_seconds(self.rig.worker_pid), daemon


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
        time.sleep(effort.of(TRIM_SECONDS + 2))  # By then it has given back what it can.
        bare, *guarded = subjects
        worker_memory = mebibytes(bare.rig.worker_pid, "VmRSS")
        p99, middle = percentile(bare.calls, 0.99), median(bare.calls)
        results.details += [
            ("A session without sidewatch: the worker's CPU", f"{own / sessions * 1000:.0f} ms"),
            ("A tool call without sidewatch: median, p99", f"{middle:.1f} ms, {p99:.1f} ms"),
        ]
        for way, subject, (first, daemon) in zip(WAYS, guarded, spent, strict=True):
            assert not subject.daemon.findings(), subject.daemon.findings()
            assert subject.daemon.value("tool_calls_total") == (sessions + 1) * calls
            added = first - own * (way == "hook")
            share = (added + daemon) / own
            slower = median(subject.calls) - middle, percentile(subject.calls, 0.99) - p99
            about = f"Every guard, through {WAYS[way]}"
            for what, target, result, met in (
                ("all CPU against the worker's", "under 25%", f"{share:.0%}", share < 0.25),
                ("a tool call, median", "under +2.5 ms", f"{slower[0]:+.1f} ms", slower[0] < 2.5),
                ("a tool call, p99", "under +10 ms", f"{slower[1]:+.1f} ms", slower[1] < 10),
            ):
                results.target(f"{about}: {what}", target, result, met)
            start = median(subject.shell_starts) - median(bare.shell_starts)
            idle = mebibytes(subject.daemon.process.pid, "VmRSS")
            beside = mebibytes(subject.rig.worker_pid, "VmRSS") - worker_memory * (way == "hook")
            results.details += [
                (f"{about}: CPU beside the worker", f"{added / own:.0%}"),
                (f"{about}: CPU of the daemon", f"{daemon / own:.0%}"),
                (f"{about}: a session's first `bash` call, median", f"{start:+.0f} ms"),
                (f"{about}: memory beside the worker", f"{beside:.0f} MiB"),
                (f"{about}: memory of the daemon, a minute later", f"{idle:.0f} MiB"),
            ]
