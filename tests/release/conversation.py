"""One session with a real worker, what its hook says during it, and a replay of both."""

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
import threading

from harness.waiting import wait_for
from memory.by_hand import make_store, sha256
from worker_rig import Rig, Store

STORES = (
    Store(
        "policy", "read_only", {"/f.md": "one\n", "/g.md": "two\n", "/h.md": "3\n"}, "memstore_p"
    ),
    Store("notes", "read_write", {"/n.md": "note\n"}, "memstore_n"),
)
COMMANDS = (
    "echo planted >> policy/f.md",
    "rm policy/g.md",
    "echo more >> notes/n.md",
    "seq 30000 > notes/big.md",
)
PULLED = "pulled\n"


def listen(root):
    """The hook's messages, among the shell's commands as messages of the type `shell`."""
    heard = []
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/hook.sock")
        listener.listen()
        listener.settimeout(120)
        reader = threading.Thread(target=_read, args=(listener, heard), daemon=True)
        reader.start()
        with Rig(root, env={"SIDEWATCH_HOOK_SOCKET": path}) as rig, rig.session(STORES) as session:
            for number, command in enumerate(COMMANDS):
                _wait_for_results(heard, number * len(STORES))
                heard.append({"type": "shell", "command": command})
                session.tool("bash", command=f"cd {root}; {command}")
            session.remote_put("policy", "/h.md", PULLED)
            session.wait_for_sync()
        reader.join(30)
    return heard


def _read(listener, heard):
    with listener.accept()[0] as link:
        for line in link.makefile("rb"):
            heard.append(json.loads(line))


def _wait_for_results(heard, count):
    wait_for(lambda: sum(message["type"] == "result" for message in heard) >= count)


def replay(messages, daemon):
    """Say each message again, do to the disk what the worker and its shell did, and scrape."""
    texts = [PULLED, *(text for store in STORES for text in store.memories.values())]
    contents, folders, root = {sha256(text): text for text in texts}, {}, daemon.root.stat()
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(daemon.hook_socket)
        for message in messages:
            kind, folder = message["type"], folders.get(message.get("mount"))
            if kind == "shell":
                _run(message["command"], daemon)
                continue
            if kind == "hello":
                message = message | {"token": "recorded" * 4}
            elif kind == "attach":
                folders[message["mount"]] = make_store(daemon.root, message["folder"], {})
                message = message | {"device": str(root.st_dev), "inode": str(root.st_ino)}
            elif kind == "end":
                daemon.wait(lambda: daemon.findings("file_unsyncable"))
                with contextlib.suppress(FileNotFoundError):
                    shutil.rmtree(folder)
            link.sendall(json.dumps(message).encode() + b"\n")
            for path, digest in message.get("files", ()):
                (daemon.folder / "next").write_text(contents[digest])
                (daemon.folder / "next").rename(folder / path[1:])
        daemon.wait_value("memory_store_info", None)
        daemon.wait_value("hook_connections", 1)
        daemon.wait_value("memory_content_backlog", 0)
        daemon.wait(lambda: daemon.findings("file_lost"))
        return daemon.scrape()


def _run(command, daemon):
    """One change at a time, so that the outcome does not depend on how fast the daemon is."""
    daemon.wait(lambda: daemon.value("memory_files", store="notes"))
    counters = "memory_bypass_writes_total", "memory_local_changes_total"
    before = [daemon.value(name) for name in counters]
    subprocess.run(command, shell=True, cwd=daemon.root, check=True)
    daemon.wait(lambda: [daemon.value(name) for name in counters] != before)
