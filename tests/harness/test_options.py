"""What conftest.py promises of a run, seen in a run of its own."""

import sys

from harness import needs, processes
from harness.daemon import environment

TESTS = """
import subprocess, pytest

@pytest.fixture
def process():
    subprocess.run(["touch", "started"])

def test_with_a_process(process):
    pass

def test_that_skips():
    pytest.skip("needs something")

def test_with_a_timeout(request):
    assert request.node.get_closest_marker("timeout").args[0] > 0
"""


def test_a_quick_run_leaves_processes_out_and_no_skip_hides_among_them(tmp_path):
    (tmp_path / "test_three.py").write_text(TESTS)
    env = environment(NO_SKIPS="1", PYTHONPATH=str(needs.REPOSITORY / "tests"))
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "--in-process"]

    done = processes.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    assert "1 failed, 1 passed, 1 left to make test" in done.stdout, done.stdout + done.stderr
    assert "FAILED test_three.py::test_that_skips" in done.stdout
    assert not (tmp_path / "started").exists()
