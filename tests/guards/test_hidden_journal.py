"""A confined shell finds no other session's notes in the journal."""

import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from guards.scene import _python_for, scene
from harness import needs
from sidewatch.worker import confined, connection, memory_hook
from sidewatch.worker.confine import journals
from worker_rig import Store

BASH = ["/bin/bash", "--noprofile", "--norc"]
SEARCH = "echo works > ~/new; mkdir ~/a; mv ~/new ~/a; cat ~/a/new; grep -rahs private $TOP"
IN_A_WORKER = f"""
import os, subprocess, sys, types
from sidewatch.worker import confined
session = types.SimpleNamespace(session=None, env=None, workdir=".", read_only_roots=sys.argv[1:])
confined(lambda _: [], required=True)(session)
subprocess.run({BASH}, input={SEARCH!r}, text=True, env=session.env)
"""


@pytest.fixture
def top():
    """Not under /tmp, which would rule Landlock out."""
    needs.mount_namespaces()
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="sidewatch-") as name:
        for folder in ("home", "memory/policy"):
            Path(name, folder).mkdir(parents=True)
        yield Path(name)


def make_journal(folder):
    folder.mkdir(parents=True)
    (folder / "lock").touch()
    (folder / "memory.db").write_text("private\n")


@pytest.mark.parametrize("has_read_only", [True, False])
@pytest.mark.parametrize(
    ("variable", "value", "journal"),
    [
        ("HOME", "home", "home/.local/state/sidewatch"),
        ("XDG_STATE_HOME", "state", "state/sidewatch"),
        ("SIDEWATCH_STATE_DIR", "state", "state"),
        ("SIDEWATCH_CONFIG", "sidewatch.toml", "from-file"),
    ],
)
def test_the_journal_is_hidden_wherever_the_settings_put_it(
    top, monkeypatch, variable, value, journal, has_read_only
):
    make_journal(top / journal)
    (top / "sidewatch.toml").write_text('\ufeffstate_dir = "from-file"\r\n')
    for name, path in {"TOP": "", "HOME": "home", variable: value}.items():
        monkeypatch.setenv(name, str(top / path))
    roots = [top / "memory/policy"] * has_read_only
    session = SimpleNamespace(session=None, env=None, workdir=top / "home", read_only_roots=roots)

    confined(lambda _: [], required=True)(session)

    done = subprocess.run(BASH, input=SEARCH, env=session.env, capture_output=True, text=True)
    assert done.stdout == "works\n"
    assert (top / journal / "memory.db").read_text() == "private\n"


@pytest.mark.parametrize(
    ("journal", "has_read_only", "prefix", "output"),
    [
        ("home/state", True, [], "works\n"),  # In a user namespace.
        ("/state", False, ["setpriv", "--no-new-privs"], "works\n"),  # With Landlock.
        ("/state", False, [], "works\nprivate\n"),  # That would cost the shell `sudo`.
    ],
)
def test_an_ordinary_users_journal_is_hidden_unless_that_costs_the_shell(
    top, journal, has_read_only, prefix, output
):
    account = pwd.getpwnam("nobody")
    packages = [path for path in sys.path if path and not path.startswith(f"{sys.base_prefix}/")]
    # Landlock hides only below folders that the shell cannot add to, which /var/tmp is not.
    with tempfile.TemporaryDirectory(dir="/run", prefix="sidewatch-") as fixed:
        state = Path(fixed + journal) if journal.startswith("/") else top / journal
        make_journal(state)
        os.chmod(fixed, 0o755)
        subprocess.run(["chown", "-R", "nobody", top, state], check=True)
        env = {"PATH": os.defpath, "HOME": str(top / "home"), "TOP": str(state)}
        env |= {"SIDEWATCH_STATE_DIR": str(state), "PYTHONPATH": os.pathsep.join(packages)}
        roots = [top / "memory/policy"] * has_read_only
        command = [*prefix, _python_for(account, env), "-c", IN_A_WORKER, *roots]
        as_user = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}

        assert subprocess.check_output(command, env=env, cwd=top, text=True, **as_user) == output


@pytest.mark.slow
def test_under_wrap_the_real_workers_shell_finds_no_journal_and_no_way_to_the_proxy(top):
    make_journal(top / "state")
    env = {"SIDEWATCH_STATE_DIR": str(top / "state")}
    with (
        scene("wrap-python", "root", ["confine"], env=env) as (_, rig, _),
        rig.session([Store("notes", "read_write")]) as session,
    ):
        command = f"grep -rah private {top}; env | grep -i base_url; echo searched"
        assert session.tool("bash", command=command).text == "searched"


def test_a_journal_that_only_the_running_daemon_names_is_hidden(daemon, monkeypatch):
    monkeypatch.setattr(journals, "daemon_journals", found := set())
    monkeypatch.setattr(connection, "daemon_journals", found)
    assert str(daemon.state_dir) not in journals.to_hide([])

    memory_hook(daemon.hook_socket).begin("GET", "/v1/sessions/sesn_1")

    daemon.wait(lambda: str(daemon.state_dir) in journals.to_hide([]))


@pytest.mark.slow
def test_a_later_sessions_shell_finds_nothing_that_undo_took_from_an_earlier_one():
    stores = [Store("policy", "read_only", {"/p.md": "private\n"})]
    with scene("wrap-python", "root", ["confine", "undo"]) as (_, rig, _):
        with rig.session(stores) as session:
            session.tool("bash", command="true")
            session.path("policy", "/p.md").write_text("private, and edited\n")
            assert "sidewatch-aside" in session.tool("bash", command="true").text
        with rig.session([Store("notes", "read_write")]) as session:
            search = f"grep -rah 'and [e]dited' {rig.workdir.parent}; echo searched"
            assert session.tool("bash", command=search).text == "searched"
        assert subprocess.getoutput(search) == "private, and edited\nsearched"
