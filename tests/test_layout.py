"""The boundaries that docs/architecture.md promises."""

import ast
from pathlib import Path

import pytest

import sidewatch

SOURCE = Path(sidewatch.__file__).parent


def imported_by(package):
    nodes = (
        n for file in (SOURCE / package).glob("*.py") for n in ast.walk(ast.parse(file.read_text()))
    )
    names = {
        f"{n.module}.{alias.name}"
        for n in nodes
        if isinstance(n, ast.ImportFrom)
        for alias in n.names
    }
    return {name.split(".")[1] for name in names if name.startswith("sidewatch.")}


@pytest.mark.parametrize(("one", "other"), [("traces", "memory"), ("memory", "traces")])
def test_the_halves_do_not_import_each_other(one, other):
    assert one in imported_by(one) and other not in imported_by(one)


@pytest.mark.parametrize("package", ["otlp", "traces", "pipeline", "memory", "journal", "metrics"])
def test_the_daemon_imports_nothing_that_only_commands_need(package):
    assert not imported_by(package) & {"cli", "review", "report", "doctor", "demo", "app"}
