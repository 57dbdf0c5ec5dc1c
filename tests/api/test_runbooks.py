"""docs/memory-runbooks.md, held to the commands and to the SDK."""

import re

import click
import pytest

from cli.commands import run
from harness.needs import REPOSITORY
from sidewatch.cli import main

PAGE = (REPOSITORY / "docs" / "memory-runbooks.md").read_text()
pytestmark = pytest.mark.xdist_group("sdk")


def test_each_command_and_option_on_the_page_exists_and_each_command_is_there():
    group = main.get_command(click.Context(main), "memory")
    named = set()
    for name, *words in map(str.split, re.findall(r"`sidewatch (.*?)`", PAGE, re.S)):
        command = main.get_command(click.Context(main), name)
        if name == "memory":
            command = group.commands[words[0]]
            named.add(words[0])
        options = {option for parameter in command.params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= options, words

    assert named == group.commands.keys()


def test_the_table_of_headers_is_what_the_sdk_sends(api):
    api.session()
    run("memory", "dream", "notes", status=1)

    table = re.findall(r"^\| `(/v1/\w+)` \| `(.*)` \|", PAGE, re.M)
    assert dict(table) == api.betas
