import contextlib
import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from harness import processes, shared_forks
from harness.backend import Backend
from harness.daemon import Daemon
from harness.in_process import InProcessOnly, was_left_out
from sidewatch import aside_folders
from sidewatch.worker import own_runs

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# With its fixtures. These end a test that hangs, and leave room for a machine under load.
TIMEOUT_SECONDS = 300
LONG_TIMEOUT_SECONDS = 3600
_SHARED_FORKS = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--in-process", action="store_true", help="run no test that starts a process")


def pytest_configure(config):
    if config.getoption("--in-process"):
        config.pluginmanager.register(InProcessOnly())  # And no forks, which would get past it.
    elif hasattr(config, "workerinput"):
        shared_forks.connect(*config.workerinput["shared_forks"])
    elif config.getoption("dist") != "no":
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_SHARED_FORKS] = stack.enter_context(shared_forks.serving())


def pytest_configure_node(node):
    node.workerinput["shared_forks"] = node.config.stash.get(_SHARED_FORKS, None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported now stays for good, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    if item.config.getoption("--timeout") is None and not item.get_closest_marker("timeout"):
        is_long = item.get_closest_marker("long") or item.get_closest_marker("system")
        item.add_marker(pytest.mark.timeout(LONG_TIMEOUT_SECONDS if is_long else TIMEOUT_SECONDS))


@pytest.fixture(scope="session", autouse=True)
def _forking():
    processes.start_forking()
    yield
    processes.stop_forking()


@pytest.fixture(autouse=True)
def _private_folder(tmp_path, monkeypatch):
    """A hook in this process puts nothing aside in the real home."""
    places = [str(tmp_path / each / aside_folders.NAME) for each in ("lib", "state")]
    monkeypatch.setattr(aside_folders, "private_places", lambda: places)


@pytest.fixture(autouse=True)
def _no_own_runs(monkeypatch):
    """A session that one test traced with `agent_run` is nothing to the next test's hook."""
    monkeypatch.setattr(own_runs, "_sessions", {})


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, stack):
    """Starts a daemon with the given settings. It must get through the test without a crash."""

    def start(**settings):
        daemon = stack.enter_context(Daemon(tmp_path, **settings))
        stack.callback(_check_no_crash, daemon)
        return daemon

    return start


def _check_no_crash(daemon):
    assert "Traceback" not in daemon.log(), daemon.log()[-8000:]


@pytest.fixture
def daemon(start):
    return start()


@pytest.fixture
def backend(stack):
    return stack.enter_context(Backend())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS") and not was_left_out(report):
        report.outcome, report.longrepr = "failed", f"NO_SKIPS is set. {report.longrepr[2]}"
    return report
