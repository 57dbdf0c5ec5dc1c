import logging

import pytest

from worker.hooked import Listener, Worker


@pytest.fixture
def listener():
    listener = Listener()
    yield listener
    listener.close()


@pytest.fixture
def hooked(listener, tmp_path, caplog, monkeypatch):
    """Makes a `Worker`. The hook swallows its own faults, so its log has to stay empty."""
    monkeypatch.chdir(tmp_path)  # The workdir, where undo puts things aside.
    yield lambda **guards: Worker(listener.path, tmp_path / "memory", **guards)
    warnings = [r for r in caplog.get_records("call") if r.levelno >= logging.WARNING]
    assert [r for r in warnings if not r.msg.startswith("sidewatch moved ")] == []
