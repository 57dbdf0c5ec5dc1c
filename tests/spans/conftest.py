import pytest

from harness.daemon import Daemon
from spans.pipeline import Pipeline


@pytest.fixture
def build(tmp_path, stack):
    return lambda **settings: stack.enter_context(Pipeline(tmp_path, **settings))


@pytest.fixture
def pipeline(build):
    return build()


@pytest.fixture(scope="module")
def shared(request, tmp_path_factory):
    """One daemon for a module, with the module's SETTINGS."""
    settings = getattr(request.module, "SETTINGS", {})
    with Daemon(tmp_path_factory.mktemp("shared"), **settings) as daemon:
        yield daemon
        assert "Traceback" not in daemon.log(), daemon.log()[-8000:]
