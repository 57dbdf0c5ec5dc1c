"""A hook between a worker that a test moves step by step and a daemon that only listens."""

import hashlib
import itertools
import json
import select
import shutil
import socket
import tempfile
import time
from pathlib import Path

from harness.waiting import wait_for
from sidewatch.disk.layout import MARKER
from sidewatch.memory.hook import wire
from sidewatch.worker import memory_hook

TEMPORARY = ".secure-fs-tmp-0123456789abcdef"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def on_disk(folder):
    """Each entry that is no folder, with its text if it is a regular file."""
    entries = [path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()]
    return {
        f"/{path.relative_to(folder)}": path.read_text(errors="replace")
        if path.is_file() and not path.is_symlink()
        else None
        for path in entries
        if path != folder / MARKER[1:]
    }


class Listener:
    """Stands in for the daemon. Each line has to pass the daemon's own decoder."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self.path = f"{self._folder.name}/hook.sock"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(self.path)
        self._socket.listen()
        self._socket.settimeout(30)
        self._link, self._partial = None, b""

    def heard(self, *kinds):
        """What was sent since the last call. On a new connection, that is the whole replay."""
        messages = []
        if self._link is None:
            self._link, self._partial = self._socket.accept()[0], b""
            self._link.setblocking(False)
            wait_for(lambda: messages.extend(self._read()) or {"type": "ready"} in messages)
        messages += self._read()
        return [message for message in messages if not kinds or message["type"] in kinds]

    def entries(self):
        """The entries of work items' logs that were sent since the last call."""
        return [entry for each in self.heard("session") for entry in each["report"]["entries"]]

    @property
    def is_called(self):
        return bool(self._link or select.select([self._socket], [], [], 0)[0])

    def say(self, **message):
        self._link.sendall(json.dumps(message).encode() + b"\n")

    def drop(self):
        self._link.close()
        self._link = None

    def close(self):
        if self._link:
            self._link.close()
        self._socket.close()
        self._folder.cleanup()

    def _read(self):
        try:
            while data := self._link.recv(1 << 20):
                self._partial += data
        except BlockingIOError:
            pass
        *lines, self._partial = self._partial.split(b"\n")
        assert all(map(wire.decode, lines))
        return [json.loads(line) for line in lines]


class Worker:
    """Makes the requests of the SDK's worker, and writes as it does. A store is named `store`."""

    write_bytes = 1
    """A write that is under way shows a multiple of this."""
    has_own_credential = True

    def __init__(self, socket_path, root, **guards):
        self.hook, self.root = memory_hook(socket_path, **guards), Path(root)
        self.folder, self._numbers, self.work = self.root / "store", itertools.count(1), None

    def call(self, method, target, answer=None, body=None, status=200):
        # Each work item has a credential of its own.
        headers = {"authorization": f"Bearer {self.work}"} if self.has_own_credential else {}
        exchange = self.hook.begin(method, f"/v1/{target}", body, headers)
        if not exchange.refusal:
            exchange.answered(status, answer)
        return exchange

    def start(self, memories, access="read_only", session_id="sesn_1", history=(), **session):
        self.server, self.session_id, self.synced = dict(memories), session_id, {}
        self.work = f"environments/env/work/work_{next(self._numbers)}"
        store = {"type": "memory_store", "memory_store_id": "memstore", "access": access}
        self.call("POST", f"{self.work}/heartbeat")
        resources = [store | {"mount_path": str(self.folder)}]
        self.call("GET", f"sessions/{session_id}", {"resources": resources, **session})
        self.folder.mkdir(0o700, parents=True)
        (self.folder / MARKER[1:]).write_text("version 1\nmemstore")
        self.list("full")
        for path in memories:
            for _ in self.writing(path):
                pass
        self.stream = self.call("GET", f"sessions/{session_id}/events/stream")
        self.call("GET", f"sessions/{session_id}/events", {"data": list(history)})
        return self

    def stop(self):
        shutil.rmtree(self.folder)
        self.call("POST", f"{self.work}/stop")

    def memory(self, path, content=None):
        content = self.server[path] if content is None else content
        facts = {"type": "memory", "id": f"mem_{sha256(path)}", "path": path}
        return facts | {"content": content, "content_sha256": sha256(content)}

    def list(self, view="basic"):
        hidden = {"content": None} if view == "basic" else {}
        data = [self.memory(path) | hidden for path in self.server]
        self.call("GET", f"memory_stores/memstore/memories?view={view}", {"data": data})

    def fetch(self, path):
        memory = self.memory(path)
        self.call("GET", f"memory_stores/memstore/memories/{memory['id']}", memory)

    def writing(self, path):
        """Pauses at each state that the disk passes through."""
        file, content = self.folder / path[1:], self.server[path]
        try:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            yield
            target = file.with_name(TEMPORARY) if file.exists() else file
            with target.open("wb", buffering=0) as opened:
                data = content.encode()
                half = len(data) // 2 // self.write_bytes * self.write_bytes
                for part in b"", data[:half], data[half:]:
                    opened.write(part)
                    yield
            target.rename(file)
        except OSError:
            return
        self.synced[path] = content
        yield

    def syncing(self):
        self.list()
        yield
        for path in sorted(self.synced.keys() - self.server.keys()):
            (self.folder / path[1:]).unlink(missing_ok=True)
            del self.synced[path]
            yield
        for path in [p for p, text in self.server.items() if self.synced.get(p) != text]:
            self.fetch(path)
            yield
            yield from self.writing(path)

    def sync(self):
        for _ in self.syncing():
            pass

    def event(self, kind, **fields):
        event = {"type": kind, "id": f"sevt_{next(self._numbers)}", **fields}
        self.stream.streamed(f"event: message\ndata: {json.dumps(event)}\n\n".encode())
        return event["id"]

    def result(self, call_id="call", text="done", **fields):
        """Returns what the hook added for the agent."""
        content = [{"type": "text", "text": text}]
        event = {"type": "user.tool_result", "tool_use_id": call_id, "content": content, **fields}
        self.posted = self.call(
            "POST", f"sessions/{self.session_id}/events", {}, {"events": [event]}
        )
        return self.posted.body and self.posted.body["events"][0]["content"][1]["text"]

    def tool(self, name="bash", text="done", **arguments):
        return self.result(self.event("agent.tool_use", name=name, input=arguments), text)


def let_times_settle():
    """After this the hook trusts the times of files, and no longer hashes them anyway."""
    time.sleep(0.06)
