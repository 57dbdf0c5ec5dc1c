"""Finds the version that wrote a line, which a finding knows only by its file's hash."""

import re

from sidewatch.api import history
from sidewatch.api.merging import BOM, telling_lines
from sidewatch.api.records import Store
from sidewatch.api.timelines import Timeline
from sidewatch.api.workspace import Workspace
from sidewatch.errors import SidewatchError

_PLACE = re.compile(r"([0-9a-f]{12})\.([1-9][0-9]{0,8})\..+")
"""What `remedies.place_name` makes."""


def version_named(workspace: Workspace, store: Store, name: str) -> str:
    """The id of the version that added the line at a finding's place. Any other name is an id."""
    if not (place := _PLACE.fullmatch(name)):
        return name
    sha256, number = place[1], int(place[2])
    holders = [v for v in workspace.versions(store) if (v.content_sha256 or "").startswith(sha256)]
    memory_ids = {version.memory_id for version in holders}
    advice = "give the id of a version from `sidewatch memory history`"
    if len(memory_ids) != 1:
        count = "several memories" if memory_ids else "no memory"
        raise SidewatchError(f"{store} has {count} with the text of {name}; {advice}")
    versions = Timeline(history.versions_of(workspace, store, memory_ids)).versions
    newest = max(holders, key=lambda version: version.created_at)
    text = next((version.content for version in versions if version.id == newest.id), None) or ""
    lines = set(telling_lines("".join(text.removeprefix(BOM).split("\n")[number - 1 : number])))
    if not lines:
        raise SidewatchError(f"{newest.id} has no text on line {number}; {advice}")
    first = newest
    for version in reversed([each for each in versions if each.created_at < newest.created_at]):
        if not lines.issubset(telling_lines(version.content)):
            break
        first = version
    return first.id
