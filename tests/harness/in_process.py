"""The pytest option --in-process, which `make check` uses.

A test is left out at the moment that it starts a process, so there is no marker to forget.
"""

import sys

import pytest

_STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
_REASON = "starts a process"


class InProcessOnly:
    def __init__(self):
        self._in_a_test = False
        sys.addaudithook(self._audit)

    def _audit(self, event, _):
        if event in _STARTS and self._in_a_test:
            pytest.skip(_REASON)

    @pytest.hookimpl(wrapper=True)
    def _guard(self):
        self._in_a_test = True
        try:
            return (yield)
        finally:
            self._in_a_test = False

    pytest_runtest_setup = pytest_runtest_call = _guard

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        if was_left_out(report):
            return "left to make test", "", "LEFT OUT"
        return None


def was_left_out(report):
    return report.skipped and _REASON in str(report.longrepr)
