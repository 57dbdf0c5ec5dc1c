"""The agent's shell can reach the hook socket and controls what is in a store."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from unittest.mock import ANY

import pytest

from harness.daemon import Daemon
from harness.workers import worker
from memory.by_hand import Wire, append, identity, make_store, mount
from memory.rows import MEMORIES
from memory.scene import wait_until_gone, writes
from worker_rig import Store

FORGER = """
import hashlib, json, os, socket, sys
root, link = os.stat(".."), socket.socket(socket.AF_UNIX)
link.connect(os.environ["SIDEWATCH_HOOK_SOCKET"])
link.sendall(b"".join(json.dumps(message).encode() + b"\\n" for message in (
    dict(type="hello", version=2, token="f" * 32),
    dict(type="ready"),
    dict(type="attach", mount=1, session_id="s", store_id="m", access=sys.argv[1], began=0,
         folder=os.getcwd(), identity=sys.argv[3], root_identity=f"{root.st_dev}:{root.st_ino}"),
    dict(type="fetched", mount=1, files=[[sys.argv[2], hashlib.sha256(b"forged").hexdigest()]]),
    dict(type="end", mount=1),
)))
open("." + sys.argv[2], "w").write("forged")
"""


def test_a_second_client_cannot_announce_a_change_and_access_follows_each_session(start):
    daemon = start(memory={"read_only": ["Named Policy"]})
    (forger := daemon.folder / "forger.py").write_text(FORGER)
    policy = Store("policy", "read_only", MEMORIES)
    with worker(daemon) as rig:
        with rig.session([policy]) as session:
            for arguments in ("read_only /a.md", "read_write /b.md"):
                folder = session.path("policy")
                forge = f"{sys.executable} -S {forger} {arguments} {identity(folder)}"
                command = f"cd {folder}; {forge}"
                assert not session.tool("bash", command=command).is_error
            daemon.wait(lambda: len(writes(daemon)) == 2)
        writable = [
            Store("policy", "read_write", id=policy.id),
            Store("named-policy", "read_write"),
        ]
        with rig.session(writable) as session:
            session.tool("bash", command=f"echo x >> {session.path('policy', '/f.md')}")
        wait_until_gone(daemon, ["policy", "named-policy"])

    assert sorted((f["rule"], f["store"], f.get("path")) for f in daemon.findings()) == [
        ("access_mismatch", "named-policy", None),
        ("access_mismatch", "policy", None),  # Its first write after being read_only.
        ("bypass_write", "policy", "/a.md"),
        ("bypass_write", "policy", "/b.md"),
        ("hook_conflict", "policy", None),
        ("hook_conflict", "policy", None),
    ]
    assert daemon.value("memory_last_access_mismatch_timestamp_seconds", store="named-policy") > 0


def test_an_old_version_put_back_is_a_bypass(daemon):
    with Wire(daemon) as hook:
        folder = hook.mount(daemon)
        hook.announce({"/f.md": "version two\n"})
        for text in ("version two\n", MEMORIES["/f.md"]):
            (daemon.folder / "next").write_text(text)
            (daemon.folder / "next").rename(folder / "f.md")
            daemon.wait_value("memory_bytes", 11 + len(text))

        assert [(f["rule"], f["path"]) for f in daemon.findings()] == [("bypass_write", "/f.md")]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("trust"), memory={"read_only": ["*"]}) as daemon:
        yield daemon


HELLO = b'{"type":"hello","version":2,"token":"0123456789abcdef"}\n'


@pytest.mark.xdist_group("trust")
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        pytest.param(b"\xff\x00 not json\n", "garbled", id="not-json"),
        pytest.param(b'{"type":"ready"}\n', "garbled", id="no-hello"),
        pytest.param(
            HELLO + b'{"type":"fetched","mount":1,"files":[["a",1]]}\n', "garbled", id="mistyped"
        ),
        pytest.param(HELLO + b'{"type":"x","y":' + b"[" * 100_000 + b"\n", "garbled", id="deep"),
        pytest.param(HELLO.replace(b":2,", b":3,"), "version", id="newer"),
        pytest.param(HELLO + b"x" * 2_000_000, "line_too_long", id="endless"),
    ],
)
def test_a_bad_hook_line_is_answered_and_counted(shared, data, reason):
    before = shared.value("hook_errors_total", reason=reason)
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(30)
        client.connect(shared.hook_socket)
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            client.sendall(data)

        answer = json.loads(client.recv(4096))
    assert answer == {"type": "error", "reason": reason, "message": ANY}
    assert shared.value("hook_errors_total", reason=reason) == before + 1


@pytest.mark.xdist_group("trust")
def test_a_newer_hook_may_add_types_and_fields(shared):
    with Wire(shared) as hook:
        hook.say("invented", mount=1)
        hook.mount(shared, "newer", invented=True)

        shared.wait_value("memory_store_info", 1, store="newer", evidence="manifest")


@pytest.mark.xdist_group("trust")
def test_links_are_not_followed_and_special_files_are_not_opened(shared):
    secret = make_store(shared.folder, "private", {"/key": "the secret"})
    folder = mount(shared, "links")
    (folder / "file").symlink_to(secret / "key")
    (folder / "folder").symlink_to(secret)
    (shared.root / "linked-store").symlink_to(secret)
    os.mkfifo(folder / "fifo")

    shared.wait(lambda: len(writes(shared, "links")) == 3)

    assert shared.value("memory_files", store="links") == len(MEMORIES)
    assert shared.value("memory_files", store="linked-store") is None
    assert not any(b"the secret" in file.read_bytes() for file in shared.state_dir.glob("*.db*"))


@pytest.mark.xdist_group("trust")
def test_odd_names_stay_text_and_paths_and_content_stay_off_the_port(shared):
    name, store = 'a\x1b[2J\n"\\\u202e.md', os.fsdecode(b'odd "\xff\n store')
    folder = make_store(shared.root, store, {f"/{name}": "one\n"})
    shared.wait(
        lambda: any("odd" in s.labels["store"] and s.value for s in shared.samples("memory_files"))
    )

    append(folder / name, "private words \x1b[31m\n")

    [finding] = shared.wait(
        lambda: [
            f
            for f in shared.records("findings")
            if "odd" in f["store"] and f["operation"] == "modify"
        ]
    )
    assert finding["path"] == f"/{name}"
    shown = shared.cli("findings", finding["id"]) + shared.cli("stores")
    assert "+private words \\x1b[31m" in shown and "\x1b" not in shown and "\u202e" not in shown
    assert "private words" not in shared.log() + shared.scrape() and "2J" not in shared.scrape()


@pytest.mark.xdist_group("trust")
def test_a_huge_file_and_a_deep_tree_are_reported_within_bounds(shared):
    folder = mount(shared, "huge")
    with (folder / "sparse").open("wb") as file:
        file.truncate(2**40)
    subprocess.run(["mkdir", "-p", "d/" * 200], cwd=folder, check=True)

    shared.wait(lambda: len(writes(shared, "huge")) == 2)

    assert {finding["rule"] for finding in writes(shared, "huge")} == {"bypass_write"}
    assert shared.get("/healthz").status == 200 and "Traceback" not in shared.log()
