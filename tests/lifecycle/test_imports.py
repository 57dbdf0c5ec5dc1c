"""Other tests fork from a process that has imported it all, which hides faults of import order."""

import sys
from pathlib import Path

import pytest

from harness import processes
from harness.daemon import PROGRAM, environment, sidewatch
from sidewatch.cli import main

pytestmark = pytest.mark.xdist_group("lifecycle imports")
COMMANDS = main.list_commands(None)
LIBRARIES = ("click", "grpc", "jinja2", "msgspec", "rich.console", "structlog", "urllib3")


def test_the_installed_program_lists_its_commands_without_importing_them():
    program = [Path(sys.executable).with_name("sidewatch")]

    done = sidewatch("--help", program=program, env={"PYTHONPROFILEIMPORTTIME": "1"}, check=True)

    assert all(f"\n  {command} " in done.stdout for command in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & set(LIBRARIES) == {"click"}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_loads_with_no_other_before_it(command):
    how = {"kind": "libraries", "modules": LIBRARIES, "capture_output": True, "text": True}

    done = processes.run([*PROGRAM, command, "--help"], env=environment(), **how)

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Usage: ")
