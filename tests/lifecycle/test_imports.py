"""Other tests fork from a process that has imported it all, which hides faults of import order."""

import pkgutil
import sys
from pathlib import Path

import pytest

from harness import processes
from harness.daemon import PROGRAM, environment, sidewatch
from sidewatch.cli import SUMMARIES, commands, main

pytestmark = pytest.mark.xdist_group("lifecycle imports")
COMMANDS = main.list_commands(None)
LIBRARIES = ("aiohttp", "click", "grpc", "jinja2", "msgspec", "rich.console", "structlog")


def test_the_installed_program_lists_its_commands_without_importing_them():
    program = [Path(sys.executable).with_name("sidewatch")]

    done = sidewatch("--help", program=program, env={"PYTHONPROFILEIMPORTTIME": "1"}, check=True)

    assert all(f"\n  {command} " in done.stdout for command in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & set(LIBRARIES) == {"click"}


def test_the_list_has_every_command_with_the_first_line_of_its_help():
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]

    assert {name: main.get_command(None, name).help.split("\n")[0] for name in names} == SUMMARIES


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_loads_with_no_other_before_it(command):
    how = {"kind": "libraries", "modules": LIBRARIES, "capture_output": True, "text": True}

    done = processes.run([*PROGRAM, command, "--help"], env=environment(), **how)

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Usage: ")
