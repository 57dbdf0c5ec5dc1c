"""The real daemon as a child process, with a trace back end that throws everything away."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, Self

from sidewatch.config.export import Remote
from sidewatch.errors import SidewatchError
from sidewatch.net.http_client import Client

PATIENCE_SECONDS = 60
_SETTINGS = """\
state_dir = "state"
journal = {{ keep_notes = true }}  # The notes are made up, and every diff should show.
log = {{ format = "json" }}
otlp = {{ grpc = "{grpc}", http = "{http}" }}
metrics = {{ listen = "{metrics}" }}
runs = {{ settle_seconds = 0.5 }}
memory = {{ root = "memory", hook_socket = "hook.sock", writer_identity = "off" }}
forward = [{{ name = "demo", endpoint = "http://127.0.0.1:{port}", protocol = "http/protobuf" }}]
"""


class Stage:
    """Starts and stops the demo's daemon, and reads its log and its metrics."""

    def __init__(self, folder: Path) -> None:
        self.root, self.config = folder / "memory", folder / "sidewatch.toml"
        self.hook_socket, self._log = folder / "hook.sock", folder / "daemon.log"
        self.addresses = dict.fromkeys(("metrics", "grpc", "http"), "127.0.0.1:0")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            back_end = stack.enter_context(HTTPServer(("127.0.0.1", 0), _Sink))
            threading.Thread(target=back_end.serve_forever, daemon=True).start()
            self.root.mkdir()
            self.root.with_name("workspace").mkdir()
            self.config.write_text(_SETTINGS.format(port=back_end.server_port, **self.addresses))
            command = [sys.executable, "-m", "sidewatch", "run", "--config", str(self.config)]
            environment = {k: v for k, v in os.environ.items() if not k.startswith("SIDEWATCH_")}
            with self._log.open("wb") as log:
                self._daemon = subprocess.Popen(command, stderr=log, env=environment)
            stack.enter_context(self._daemon)
            stack.callback(self._daemon.terminate)
            self.wait_for("start", lambda: self.events("started"))
            [started] = self.events("started")
            self.addresses = {name: started[name] for name in self.addresses}
            # Again, so that commands that are given this file find the ports that were chosen.
            self.config.write_text(_SETTINGS.format(port=back_end.server_port, **self.addresses))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = self._log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    def scrape(self) -> str:
        daemon = Remote(endpoint=f"http://{self.addresses['metrics']}")
        with contextlib.closing(Client(daemon, "/metrics", {})) as client:
            return client.get([]).body.decode()

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self._daemon.poll() is not None or time.monotonic() > deadline:
                last = self._log.read_text().strip().rpartition("\n")[2]
                raise SidewatchError(f"the demo's daemon did not {what}. It last said: {last}")
            time.sleep(0.05)

    def wait_until_stopped(self) -> None:
        self._daemon.wait()


class _Sink(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
