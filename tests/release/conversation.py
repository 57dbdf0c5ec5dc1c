"""One session with a real worker, what its hook says during it, and the scrape that it gives."""

import json
import socket
import tempfile
import threading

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
    """The hook's messages."""
    heard = []
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/hook.sock")
        listener.listen()
        listener.settimeout(120)
        reader = threading.Thread(target=_read, args=(listener, heard), daemon=True)
        reader.start()
        with Rig(root, env={"SIDEWATCH_HOOK_SOCKET": path}) as rig, rig.session(STORES) as session:
            _work(session, root)
        reader.join(30)
    return heard


def _read(listener, heard):
    with listener.accept()[0] as link:
        for line in link.makefile("rb"):
            heard.append(json.loads(line))


def scrape_after(daemon):
    with Rig(daemon.root, env={"SIDEWATCH_HOOK_SOCKET": daemon.hook_socket}) as rig:
        with rig.session(STORES) as session:
            _work(session, daemon.root)
            daemon.wait(lambda: daemon.findings("file_unsyncable"))
        daemon.wait_value("memory_store_info", None)
        daemon.wait_value("memory_content_backlog", 0)
        daemon.wait(lambda: daemon.findings("file_lost"))
        return daemon.scrape()


def _work(session, root):
    for command in COMMANDS:
        session.tool("bash", command=f"cd {root}; {command}")
    session.remote_put("policy", "/h.md", PULLED)
    session.wait_for_sync()
