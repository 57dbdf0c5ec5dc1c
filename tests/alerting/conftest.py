import pytest

from alerting.stack import Alertmanager, Prometheus


@pytest.fixture
def prometheus(tmp_path, stack):
    return stack.enter_context(Prometheus(tmp_path))


@pytest.fixture
def alertmanager(tmp_path, stack):
    return stack.enter_context(Alertmanager(tmp_path))
