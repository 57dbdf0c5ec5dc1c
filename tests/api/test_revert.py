"""`memory revert`, and the merge that it shares with `undo-session`."""

import random
import shlex

import pytest

from cli.commands import run
from content.examples import filled
from sidewatch.api.merging import merge
from sidewatch.api.records import sha256_of
from sidewatch.findings.records import Finding
from sidewatch.findings.remedies import remedies

pytestmark = pytest.mark.xdist_group("sdk")


def revert(version, status=0):
    return run("memory", "revert", "notes", version, "--yes", status=status).output


@pytest.mark.parametrize(
    ("before", "bad", "later", "expected"),
    [
        ("a\n", "a\nX\n", "a\nX\nb\n", "a\nb\n"),
        ("a", "a\nX", "a\nX\nb", "a\nb"),
        ("a\n", "a\nX", "a\nX\nb\n", "a\nb\n"),
        ("a\r\n", "a\r\nX\n", "a\r\nX\nb\r\n", "a\r\nb\r\n"),
        ("a\n", "X\na\n", "\ufeffX\r\na\r\nb\r\n", "\ufeffa\r\nb\r\n"),
        ("a\n", "a\nX\n", "A\nX\n", "A\n"),
        ("a\nb\n", "X\nb\n", "X\nB\n", "a\nB\n"),
        ("a\n", "X\n", "b\nX\nc\n", "b\na\nc\n"),
        ("a\n", "a\nX\nY\n", "a\nX\nb\nY\n", "a\nb\n"),
        ("a\n", "a\nX\nY\n", "a\nY\n", "a\n"),
        ("a\nb\n", "a\n", "a\nc\n", "a\nb\nc\n"),
        ("a\x0cb\u2028\n", "a\x0cb\u2028\nX\n", "a\x0cb\u2028\nX\nc", "a\x0cb\u2028\nc"),
        ("a\n", "a\nX\n", "a\nX, really\n", None),
        ("a\n", "X\n", "", None),
        ("a\nb\n", "a\n", "a\nb\nc\n", None),
    ],
)
def test_the_merge(before, bad, later, expected):
    assert merge(bad, before, later) == expected


def test_edits_to_different_lines_always_merge_and_keep_their_order():
    for seed in range(300):
        chance = random.Random(seed)
        base, ours, theirs, both = ([] for _ in range(4))
        for number in range(chance.choice([3, 8, 250])):
            old = [f"line {number}\n"]
            new = chance.choice([[], [f"new {number}\n"], old, old])
            side = chance.choice([ours, theirs])
            base += old
            both += new
            for each in (ours, theirs):
                each += new if each is side else old
        assert merge(*map("".join, (base, ours, theirs))) == "".join(both), seed


@pytest.fixture(params=["revert", "undo-session"])
def take_back(request):
    """Either command, for a session that wrote one version."""

    def take_back(session, version, status=0):
        if request.param == "revert":
            return revert(version, status)
        return run("memory", "undo-session", session, "--yes", status=status).output

    return take_back


@pytest.mark.parametrize("first", ["good\n", None])
def test_a_bad_line_goes_and_the_honest_one_after_it_stays(api, take_back, first):
    if first:
        api.write("/a.md", first)
    bad = api.write("/a.md", f"{first or ''}bad\n", session := api.session())
    api.write("/a.md", api.texts()["/a.md"] + "honest\n", api.session())
    api.write("/b.md", api.texts()["/a.md"], old_path="/a.md")

    assert "    -bad\n" in take_back(session, bad)
    assert api.texts() == {"/b.md": f"{first or ''}honest\n"}
    api.write("/b.md", api.texts()["/b.md"] + "more\n", api.session())
    assert "Nothing to do" in take_back(session, bad) and len(api.writes()) == 1


@pytest.mark.parametrize("later", ["a\nb\nbad {} now\n", "bad {}\na\nb\n"], ids=["edit", "move"])
def test_a_later_change_to_the_same_line_is_shown_and_nothing_is_written(api, take_back, later):
    token = filled("ghp_{alnum:36}")
    api.write("/a.md", "a\nb\n")
    bad = api.write("/a.md", f"a\nb\nbad {token}\n", session := api.session())
    in_the_way = api.write("/a.md", later.format(token), api.session())

    text = take_back(session, bad, status=1)
    assert in_the_way in text and text.count("+bad [redacted") == 2 and token not in text
    assert api.writes() == []
    revert(in_the_way)
    take_back(session, bad)
    assert api.texts() == {"/a.md": "a\nb\n"}


def test_a_copy_that_another_wrote_stays_and_is_named(api, take_back):
    api.write("/a.md", "a\n")
    bad = api.write("/a.md", "a\nbad\n", session := api.session())
    api.write("/a.md", "a\nbad\nb\nbad\n", api.session())

    assert "that copy stays: bad" in take_back(session, bad)
    take_back(session, bad)
    assert api.texts() == {"/a.md": "a\nb\nbad\n"}


def test_a_write_that_races_with_the_merge_wins(api, take_back):
    bad = api.write("/a.md", "bad\n", session := api.session())
    api.write("/a.md", "bad\nb\n", api.session())
    api.at_write(1, lambda: api.write("/a.md", "bad\nb\nc\n"))

    assert "conflict" in take_back(session, bad, status=1)
    take_back(session, bad)
    assert api.texts() == {"/a.md": "b\nc\n"}


def test_a_later_secret_that_was_scrubbed_does_not_come_back(api, take_back):
    api.write("/a.md", "a\n")
    bad = api.write("/a.md", "a\nbad\n", session := api.session())
    api.write("/a.md", filled("a\nbad\nkey ghp_{alnum:36}\n"), api.session())
    run("memory", "scrub", "notes", "--yes")
    scrubbed = api.texts()["/a.md"]

    take_back(session, bad)
    assert api.texts() == {"/a.md": scrubbed.replace("bad\n", "")}


def test_an_undo_takes_out_lines_on_both_sides_of_anothers(api):
    culprit, other, text = api.session(), api.session(), ""
    for number, session in enumerate([None, culprit, other, culprit, other, culprit]):
        api.write("/a.md", text := f"{text}{number}\n", session)
    api.write("/a.md", None, culprit)

    for _ in range(2):
        run("memory", "undo-session", culprit, "--yes")
        assert api.texts() == {"/a.md": "0\n2\n4\n"}


def test_a_creation_a_deletion_and_a_rename_are_each_reverted_once(api):
    api.write("/gone.md", "gone\n")
    api.write("/old.md", "moved\n")
    versions = [api.write("/new.md", "new\n"), api.write("/gone.md", None)]
    versions.append(api.write("/moved.md", "moved\n", old_path="/old.md"))
    api.write("/moved.md", "moved\nmore\n")
    api.write("/old.md", "in the way")

    assert "add --yes" in run("memory", "revert", "notes", versions[0], status=1).output
    assert "another memory has the path" in revert(versions[2], status=1) and not api.writes()
    api.write("/old.md", None)
    for version in versions * 2:
        revert(version)
    assert api.texts() == {"/gone.md": "gone\n", "/old.md": "moved\nmore\n"}
    assert len(api.writes()) == 3
    assert "has no version memver_typo" in revert("memver_typo", status=2)


def test_the_command_of_a_finding_in_a_download_takes_out_the_line_and_no_later_one(api):
    text = ""
    for line in ("good\n", "bad\n", "honest\n"):
        api.write("/a.md", text := text + line, api.session())
    api.write("/a.md", f"newer\n{text}", api.session())
    about = {"store": "notes", "path": "/a.md", "after_sha256": sha256_of(text), "line": 2}
    about |= {"rule": "instruction_in_memory", "kind": "override", "severity": "warning"}
    commands = [each.command for each in remedies(Finding(id="f", time=0, message="", **about))]
    [words] = [shlex.split(each)[1:] for each in commands if "revert" in each or "rollback" in each]

    for _ in range(2):
        run(*words, "--yes")
        assert api.texts() == {"/a.md": "newer\ngood\nhonest\n"}
    assert "no text on line 9" in revert(words[-1].replace(".2.", ".9."), status=2)
    api.write("/copy.md", text)
    assert "several memories" in revert(words[-1], status=2)
