"""What the recorder and the tests do alike with the files of a pinned release."""

import json
import re
import subprocess
from pathlib import Path

from release import conversation

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/commands.json"))


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def arguments(line, state_dir):
    command, *rest = line.split()
    if command in ("stores", "doctor"):
        rest += ["--memory-root", state_dir / "no-root"]
    if command not in ("check", "demo"):
        rest += ["--state-dir", state_dir]
    return [command, *rest, "--json"]


def fleet_arguments(line, fleet):
    return [*line.split(), "--fleet", fleet.reader, "--json"]


def dump(fleet):
    """The fleet's schema and rows as SQL, without pg_dump's comments and its commands for psql."""
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", fleet.owner]
    lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
    return "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\")))


def scrape_after_session(release, daemon):
    """The metrics of spans are from before the session, whose number of cycles goes by timing."""
    of_spans = re.compile(r"(# \w+ )?sidewatch_(spans|open_traces|run|cycle|tool|tokens|cost)")
    assert daemon.post((release / "spans.json").read_bytes(), "application/json").status == 200
    daemon.wait_value("runs_total", 3)
    before, after = daemon.scrape(), conversation.scrape_after(daemon)
    lines = [line for line in before.splitlines(keepends=True) if of_spans.match(line)]
    return "".join(lines + [x for x in after.splitlines(keepends=True) if not of_spans.match(x)])


def without_wording(records):
    """Cut a summary's sentences down to their figures and rule names, as wording may change."""
    return [
        each | {"changes": [sorted(re.findall(r"\d+|\w+_\w+", s)) for s in each["changes"]]}
        if isinstance(each.get("changes"), list) and "before" in each
        else each
        for each in records
    ]


def still_has(old, new):
    """`new`, cut down to the fields of `old`: a later version may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: still_has(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [still_has(*pair) for pair in zip(old, new, strict=True)]
    return new
