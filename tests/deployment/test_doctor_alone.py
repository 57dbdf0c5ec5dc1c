"""doctor with no daemon running."""

import contextlib
import socket
import sqlite3

import grpc
import pytest
from click.testing import CliRunner

from deployment.doctoring import doctor, failures, make_store, said
from harness.backend import Backend, free_port
from harness.daemon import Daemon
from sidewatch.cli import main
from sidewatch.config.settings import Settings
from sidewatch.config.tables import MIB
from sidewatch.doctor import kernel, state
from sidewatch.journal import database, formats


@pytest.fixture
def idle(tmp_path):
    """Settings and folders for a daemon that is never started."""
    with contextlib.closing(Daemon(tmp_path, memory={"read_only": ["policy"]})) as daemon:
        yield daemon


@pytest.fixture
def journal(idle):
    idle.state_dir.mkdir(0o700)
    for format in (formats.SPANS, formats.MEMORY):
        database.open_writer(idle.state_dir, format).close()
    return idle.state_dir / formats.MEMORY.file


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_fresh_machine_passes_and_is_left_as_it_was(idle):
    make_store(idle.root, "policy")
    before = tree(idle.folder)
    results = doctor(idle.config)
    assert not failures(results)
    assert "1 store found" in said(results, "stores")
    assert "Start it" in said(results, "daemon", "warn")
    assert tree(idle.folder) == before


def test_a_closed_journal_is_checked_without_a_trace(idle, journal):
    before = tree(idle.folder)
    assert "memory.db is sound" in said(doctor(idle.config), "journal")
    assert tree(idle.folder) == before


@pytest.mark.parametrize(
    ("pragma", "words"),
    [("user_version = 999", "newer sidewatch"), ("application_id = 7", "not a journal")],
)
def test_a_journal_that_the_daemon_would_refuse_fails(idle, journal, pragma, words):
    with contextlib.closing(sqlite3.connect(journal)) as db:
        db.execute(f"PRAGMA {pragma}")
    assert words in said(doctor(idle.config), "journal", "fail")


def test_a_damaged_journal_fails_with_the_way_out(idle, journal):
    journal.write_bytes(b"not a database" * 1000)
    [failure] = failures(doctor(idle.config))
    assert "memory.db is damaged" in failure["message"]
    assert failure["fix"].startswith("Move it aside")


@pytest.mark.parametrize(
    ("settings", "check", "words"),
    [
        ({"memory": {"raed_only": []}}, "settings", "did you mean `read_only`"),
        ({"conventions": {"files": ["absent.toml"]}}, "settings", "absent.toml"),
        ({"otlp": {"token_file": "absent"}}, "settings", "absent"),
        ({"otlp": {"grpc": "127.0.0.1:14317", "http": "127.0.0.1:14317"}}, "ports", "are both"),
        ({"state_dir": "sidewatch.toml/state"}, "state_dir", "Not a directory"),
        ({"memory": {"hook_socket": "/" + "x" * 107}}, "hook", "shorter path"),
        ({"memory": {"hook_socket": "", "require": "proof"}}, "capabilities", "neither"),
    ],
)
def test_what_would_stop_or_blind_the_daemon_fails(idle, settings, check, words):
    idle.configure(**settings)
    assert words in said(doctor(idle.config), check, "fail")


def test_a_port_and_a_socket_in_use_fail(idle):
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as hook:
        hook.bind(idle.hook_socket)
        hook.listen()
        idle.configure(otlp={"http": f"127.0.0.1:{port.getsockname()[1]}"})
        results = doctor(idle.config)
    assert "(otlp.http) is in use" in said(results, "ports", "fail")
    assert "is in use" in said(results, "hook", "fail")
    assert not failures(doctor(idle.config)), "the socket of a killed daemon is in nobody's way"


def test_a_missing_root_is_a_warning_and_its_name_stays_text(idle):
    args = ["doctor", "--config", idle.config, "--memory-root", idle.folder / "a\x1b[2J\udcff"]
    done = CliRunner().invoke(main, list(map(str, args)), color=True)
    assert done.exit_code == 0
    assert r"a\x1b[2J\xff. It will be watched" in done.output
    assert "0 failures" in done.output


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_back_end_is_tried_with_its_headers_and_no_span(idle, stack, protocol):
    backend = stack.enter_context(Backend(protocol))
    idle.configure(forward=[backend.settings(headers={"x-team": "agents"})])
    assert "is not taking requests" in said(doctor(idle.config), "back_ends", "fail")

    backend.start()
    assert not failures(doctor(idle.config))
    assert (backend.payloads, backend.headers[0]["x-team"]) == ([b""], "agents")

    backend.answer = lambda call: (
        call.abort(grpc.StatusCode.UNAUTHENTICATED, "no") if protocol == "grpc" else (401, {})
    )
    assert "headers. Spans wait" in said(doctor(idle.config), "back_ends", "fail")

    backend.answer = lambda call: (
        call.abort(grpc.StatusCode.INTERNAL, "no") if protocol == "grpc" else (500, {})
    )
    assert "refuses requests" in said(doctor(idle.config), "back_ends", "fail")


def test_alertmanager_is_tried_with_no_alert(idle, stack):
    receiver = stack.enter_context(Backend("http"))
    idle.configure(alertmanager={"endpoint": f"http://127.0.0.1:{receiver.port}"})
    assert "does not take alerts" in said(doctor(idle.config), "alertmanager", "fail")
    receiver.start()
    assert "takes alerts" in said(doctor(idle.config), "alertmanager")
    assert receiver.payloads == [b"[]"]


def test_the_canary_and_the_health_check_fail_without_a_daemon(idle):
    idle.configure(metrics={"listen": f"127.0.0.1:{free_port()}"})
    assert "needs a running daemon" in said(doctor(idle.config, "--canary"), "canary", "fail")
    assert "Connection refused" in said(doctor(idle.config, "--health"), "daemon", "fail")
    assert not idle.state_dir.exists()


@pytest.mark.parametrize(
    ("folders", "queue", "status"),
    [(10, 16_384, "ok"), (600, 16_384, "warn"), (10, 100, "warn"), (1001, 16_384, "fail")],
)
def test_inotify_limits_are_held_against_the_folders(folders, queue, status):
    assert kernel.inotify_limits(folders, 1000, queue).status == status


@pytest.mark.parametrize(("free", "status"), [(10, "fail"), (500, "warn"), (5000, "ok")])
def test_free_space_is_held_against_what_the_journal_may_take(free, status):
    assert state.room(free * MIB, 0, Settings()).status == status
