"""`sidewatch stores` on a folder, with no daemon and no journal."""

import pytest

from cli import commands
from memory.by_hand import make_store


@pytest.fixture
def where(tmp_path):
    memories = {
        "/top.md": "1",
        "/notes/a.md": "22",
        "/notes/x/b.md": "4444",
        "/notes-old/c.md": "x" * 102_401,
    }
    make_store(tmp_path / "memory", "notes", memories)
    make_store(tmp_path / "memory", "policy")
    return (
        "--memory-root",
        tmp_path / "memory",
        "--state-dir",
        tmp_path / "none",
        "--read-only",
        "policy",
    )


def test_each_store_is_listed_with_its_fill_and_is_not_called_watched(where):
    notes, policy = commands.records("stores", *where)

    assert (notes["files"], notes["bytes"], notes["access"]) == (4, 102_408, "unknown")
    assert (policy["access"], policy["evidence"]) == ("read_only", None)
    assert [(f["path"], f["reason"]) for f in notes["at_risk"]] == [
        ("/notes-old/c.md", "too_large")
    ]
    assert "not watched" in commands.run("stores", *where).output


@pytest.mark.parametrize("prefix", ["/notes/", "/notes", "notes"])
def test_a_prefix_matches_whole_segments(where, prefix):
    [notes] = commands.records("stores", "notes", "--path-prefix", prefix, *where)

    assert [f["path"] for f in notes["largest"]] == ["/notes/x/b.md", "/notes/a.md"]
    assert [(p["prefix"], p["bytes"]) for p in notes["prefixes"]] == [
        ("/notes/x/", 4),
        ("/notes/", 2),
    ]
    assert notes["at_risk"] == []


def test_a_store_is_found_by_its_id_or_its_folder(where):
    assert "Split it" in commands.run("stores", "memstore_notes", *where).output
    assert "3 of 10,000" in commands.run("stores", where[1] / "policy", *where[2:]).output
    assert "no store called other" in commands.run("stores", "other", *where, status=2).output
