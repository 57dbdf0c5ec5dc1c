"""`sidewatch run` as a child process, on free loopback ports and in a folder of its own."""

import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import grpc
import tomli_w
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from harness import processes
from harness.backend import free_port
from harness.waiting import wait_for
from sidewatch.cli import main
from sidewatch.config.toml_files import merge
from sidewatch.otlp.messages import GRPC_SERVICE, Response

PROGRAM = (sys.executable, "-m", "sidewatch")


def environment(**extra):
    return {
        k: v for k, v in os.environ.items() if not k.startswith(("SIDEWATCH_", "OTEL_"))
    } | extra


def free_address():
    return f"127.0.0.1:{free_port()}"


def sidewatch(*args, program=PROGRAM, env=None, fresh=False, **options):
    """A command as a process: a fork (see `processes`), unless it must be `fresh`."""
    options = {"capture_output": True, "text": True, "timeout": 120} | options
    if args and not fresh:
        options |= _as_fork(args[0])
    return processes.run([*program, *map(str, args)], env=environment(**env or {}), **options)


def _as_fork(command):
    if command == "run":  # Apart, so that the daemon carries nothing of the other commands.
        return {"kind": "daemon", "modules": ["sidewatch.cli.commands.run", "sidewatch.app"]}
    if command in main.list_commands(None):
        return {"kind": "command", "modules": [f"sidewatch.cli.commands.{command}"]}
    return {}


class Daemon:
    """Keyword arguments are tables of the settings file. A restart keeps the ports.

    It is a fork (see `processes`), unless it is `fresh` or has a `prefix` or another `program`.
    """

    def __init__(self, folder, *, program=PROGRAM, prefix=(), env=None, fresh=False, **settings):
        self.folder = Path(folder)
        self.root, self.state_dir = self.folder / "memory", self.folder / "state"
        self.root.mkdir(parents=True, exist_ok=True)
        self.config, self.log_file = self.folder / "sidewatch.toml", self.folder / "daemon.log"
        self._sockets = tempfile.mkdtemp(prefix="sw-")  # A socket's path has 107 bytes at most.
        self.hook_socket = f"{self._sockets}/hook.sock"
        self.program, self._prefix, self._env = program, prefix, env or {}
        self._how = {} if fresh else _as_fork("run")
        self.process = self._channel = None
        self.settings = {
            "state_dir": str(self.state_dir),
            "otlp": {"grpc": free_address(), "http": free_address()},
            "metrics": {"listen": free_address()},
            "journal": {"keep_notes": True},  # As with a user of its own, which tests cannot have.
            "runs": {"settle_seconds": 0.2},
            "memory": {
                "root": str(self.root),
                "hook_socket": self.hook_socket,
                "writer_identity": "off",
            },
        }
        self.configure(**settings)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def configure(self, **settings):
        self.settings = merge(self.settings, settings)
        self.config.write_text(tomli_w.dumps(self.settings))

    def start(self):
        starts = len(self.events("started"))
        with self.log_file.open("ab") as log:
            command = [*self._prefix, *self.program, "run", "--config", str(self.config)]
            env = environment(**self._env)
            self.process = processes.start(command, stderr=log, env=env, **self._how)
        [started] = self.wait(lambda: self.events("started")[starts:], "the start")
        self.grpc, self.http, self.metrics = map(started.get, ("grpc", "http", "metrics"))
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        status = self.process.wait(30)
        if self._channel:
            self._channel.close()
            self._channel = None
        return status

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        if self.process:
            self.kill()
        shutil.rmtree(self._sockets, ignore_errors=True)

    def reload(self, **settings):
        reloads = len(self.events("reloaded"))
        self.configure(**settings)
        self.process.send_signal(signal.SIGHUP)
        self.wait(lambda: self.events("reloaded")[reloads:], "the reload")

    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def events(self, name):
        lines = self.log().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    def findings(self, rule=None):
        return [f for f in self.events("finding") if rule in (None, f["rule"])]

    def wait(self, probe, what="the condition", seconds=30):
        def alive_and_true():
            value = probe()
            assert value or self.process.poll() is None, f"the daemon ended\n{self.log()}"
            return value

        return wait_for(alive_and_true, what, seconds, lambda: self.log()[-8000:])

    def get(self, path):
        return urllib3.request("GET", f"http://{self.metrics}{path}", timeout=30)

    def scrape(self):
        return self.get("/metrics").data.decode()

    def samples(self, name, **labels):
        """The samples of `sidewatch_NAME` that have these labels."""
        name = name if name.startswith("process_") else f"sidewatch_{name}"
        lines = [line for line in self.scrape().splitlines() if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        found = [sample for family in families for sample in family.samples]
        return [s for s in found if s.name == name and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """Their sum, or None if there are none."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def wait_value(self, name, expected, **labels):
        try:
            self.wait(
                lambda: self.value(name, **labels) == expected, f"{name}{labels} == {expected}"
            )
        except AssertionError as error:
            if self.process.poll() is None:
                error.add_note(f"the samples are {self.samples(name, **labels)}")
            raise

    def export(self, request, **options):
        """Send a request, or raw bytes, over gRPC."""
        self._channel = self._channel or grpc.insecure_channel(self.grpc)
        data = request if isinstance(request, bytes) else request.SerializeToString()
        call = self._channel.unary_unary(f"/{GRPC_SERVICE}/Export")
        return Response.FromString(call(data, timeout=30, **options))

    def post(self, body, content_type="application/x-protobuf", path="/v1/traces", **headers):
        headers = {k.replace("_", "-"): v for k, v in headers.items()} | {
            "content-type": content_type
        }
        url = f"http://{self.http}{path}"
        return urllib3.request("POST", url, body=body, headers=headers, timeout=30, retries=False)

    def cli(self, command, *args, status=0):
        """What a command prints when it is given this daemon's settings."""
        done = sidewatch(command, "--config", self.config, *args, program=self.program)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def records(self, command, *args):
        done = sidewatch(command, "--config", self.config, "--json", *args, program=self.program)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]
