"""Mount stores without the real worker, for tests that need to be quick or to misbehave."""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import socket
import time

from memory.rows import MARKER, MEMORIES
from sidewatch.disk.folder import Folder
from sidewatch.journal.memory import MemoryReader


def make_store(root, name="policy", memories=MEMORIES):
    folder = root / name
    folder.mkdir(parents=True)
    (folder / MARKER[1:]).write_bytes(os.fsencode(f"version 1\nmemstore_{name}"))
    for path, content in memories.items():
        (folder / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        (folder / path[1:]).write_text(content)
    return folder


def mount(daemon, name="policy", memories=MEMORIES, root=None):
    folder = make_store(root or daemon.root, name, memories)
    daemon.wait_value("memory_files", len(memories), store=name)
    return folder


def wait_until_read(daemon, folders):
    """For more stores than the metrics name."""
    wanted = {(str(folder.parent), folder.name) for folder in folders}

    def are_read():
        mounts = journal.live_mounts().values()
        return wanted <= {(each.root, each.store) for each in mounts if each.scanned and each.files}

    with contextlib.closing(MemoryReader.open(daemon.state_dir)) as journal:
        daemon.wait(are_read, "the stores to be read", seconds=120)


def summary(daemon):
    return sorted((f["rule"], f.get("store"), f.get("path")) for f in daemon.findings())


def append(file, text="x\n"):
    with file.open("a") as opened:
        opened.write(text)


@contextlib.contextmanager
def frozen(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def identity(folder):
    with contextlib.closing(Folder(str(folder))) as opened:
        return opened.identity


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Wire(socket.socket):
    """A client of the hook socket that says whatever it is told to."""

    def __init__(self, daemon, token=None, repeats=None):
        super().__init__(socket.AF_UNIX)
        self.settimeout(30)
        self.connect(daemon.hook_socket)
        self.root, self._comparisons = daemon.root, 0
        self.say("hello", version=2, token=token or os.urandom(16).hex())
        if repeats:  # As a hook that is back: what it knows comes before `ready`.
            self.attach(memories=repeats)
        self.say("ready")

    def say(self, type, **fields):
        self.sendall(json.dumps({"type": type, **fields}).encode() + b"\n")

    def attach(self, name="policy", memories=MEMORIES, access="read_only", mount=1, **more):
        """A folder that is not there gets an identity that no folder has."""
        root, folder = self.root.stat(), self.root / name
        facts = {"folder": str(folder), "root_identity": f"{root.st_dev}:{root.st_ino}"}
        facts |= {"session_id": "sesn_1", "store_id": f"memstore_{name}", "began": time.time()}
        facts["identity"] = identity(folder) if folder.exists() else f"0:0:{time.time_ns()}"
        self.say("attach", mount=mount, access=access, **facts | more)
        self.announce({MARKER: f"version 1\nmemstore_{name}"} | memories, mount)

    def result(self, *changes, mount=1):
        """The comparison before a tool result. Each change has the fields of a `changed`."""
        self._comparisons += 1
        for change in changes:
            self.say("changed", mount=mount, window=[0, time.time()], **change)
        self.say("compared", mount=mount, number=self._comparisons, before_result=True)

    def unmount(self, folder, mount=1, checked=False):
        shutil.rmtree(folder)
        self.say("end", mount=mount, checked=checked)

    def announce(self, memories, mount=1):
        files = [[path, sha256(content)] for path, content in memories.items()]
        for start in range(0, len(files), 1000):
            self.say("fetched", mount=mount, files=files[start : start + 1000])

    def mount(self, daemon, name="policy", memories=MEMORIES, **more):
        """In a worker's order: the folder, the announcement, and then the files."""
        folder = make_store(self.root, name, {})
        self.attach(name, memories, **more)
        for path, content in memories.items():
            (folder / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            (folder / path[1:]).write_text(content)
        daemon.wait_value("memory_files", len(memories), store=name)
        return folder
