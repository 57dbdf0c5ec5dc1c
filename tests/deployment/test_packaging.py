"""sidewatch, installed somewhere else. These fetch its dependencies, so they are system tests."""

import subprocess
import sys

import pytest

from deployment.sources import copy_sources
from harness import needs, spans
from harness.daemon import Daemon

pytestmark = pytest.mark.system


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(source):
    run(sys.executable, "-m", "build", source)  # By way of the source archive.
    return next(source.glob("dist/*.whl"))


def git_url(source):
    git = needs.program("git"), "-c", "user.name=test", "-c", "user.email=test@localhost"
    for step in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_has_its_data_files_and_runs(tmp_path, package):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", package(copy_sources(tmp_path / "source")))
    program = [tmp_path / "venv/bin/sidewatch"]

    run(*program, "--help")  # It imports every command, with no development package at hand.
    with Daemon(tmp_path, program=program) as daemon:
        daemon.export(spans.request(spans.run(root={"task.kind": None})))
        daemon.wait_value("convention_violations_total", 1, attribute="task.kind")
        shipped = needs.REPOSITORY / "daemon/sidewatch/worker/memory-hook.ts"
        assert daemon.cli("hook") == shipped.read_text()
        assert "SidewatchBypassWrite" in daemon.cli("doctor", "--canary")
        daemon.cli("report", "-o", tmp_path / "report.html")
        assert "has no task.kind" in (tmp_path / "report.html").read_text()
