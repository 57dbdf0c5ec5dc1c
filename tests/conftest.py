import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from harness import processes
from harness.backend import Backend
from harness.daemon import Daemon

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _forking():
    with processes.forking():
        yield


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
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"NO_SKIPS is set. {report.longrepr[2]}"
    return report
