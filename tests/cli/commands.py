import json

from click.testing import CliRunner

from sidewatch.cli import main


def run(*args, status=0, **options):
    """A command in this process, which spares each case the start of an interpreter."""
    result = CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def records(*args, **options):
    return [json.loads(line) for line in run(*args, "--json", **options).stdout.splitlines()]
