"""`sidewatch settings`: check and print the settings."""

import json
import re
from typing import Any

import click

from sidewatch.cli import options, output
from sidewatch.config import sources

HIDDEN = "…"
_PASSWORD = re.compile(r"(?<=://)([^:/@]*:).*(?=@)|(password=)[^&]*")


@click.command()
@options.config
@options.memory_root
@options.read_only
@options.state_dir
@click.option("--changed", is_flag=True, help="Leave out those that have their default.")
@options.as_json
def settings(changed: bool, as_json: bool, **given: Any) -> None:
    """Print the settings in effect, and where each came from.

    They are what `sidewatch run` would use here. Passwords and header values are hidden.
    """
    for name, value, source in sources.origins(given["config"], options.flags(given)):
        if changed and source == sources.DEFAULT:
            continue
        shown = _hidden(name.rpartition(".")[2], value)
        if as_json:
            output.record({"setting": name, "value": shown, "source": source})
        else:
            output.line(f"{f'{name} = {json.dumps(shown, ensure_ascii=False)}':<60}  # {source}")


def _hidden(key: str, value: Any) -> Any:
    match value:
        case dict() if key == "headers":
            return dict.fromkeys(value, HIDDEN)
        case dict():
            return {name: _hidden(name, item) for name, item in value.items()}
        case list() | tuple():
            return [_hidden(key, item) for item in value]
        case str() if key == "url":
            return _PASSWORD.sub(lambda found: (found[1] or found[2]) + HIDDEN, value)
        case str() if key == "endpoint":
            return re.sub(r"(?<==)[^&]+", HIDDEN, value)  # Some back ends take a key in the query.
    return value
