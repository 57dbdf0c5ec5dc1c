"""The commands on a full store: 10,000 memories and 100,000 versions."""

import pytest

from cli.commands import records, run
from content.examples import filled

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("sdk")]


def test_nothing_is_missed_on_a_later_page(api):
    for number in range(100_000):
        api.write(f"/{number % 10_000}.md", f"Note {number}.\n")
    before, session, token = api.texts(), api.session(), filled("ghp_{alnum:36}")
    for number in range(0, 10_000, 1000):
        api.write(f"/{number}.md", token, session)

    assert len(records("memory", "history", "notes", "--no-diff")) == 100_010
    run("memory", "undo-session", session, "--yes")
    assert "redacted 10 versions" in run("memory", "scrub", "notes", "--yes").output
    assert api.texts() == before
    assert not any(version["content"] == token for version in api.versions[api.notes])
