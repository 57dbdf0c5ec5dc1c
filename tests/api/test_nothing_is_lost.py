"""Text that was live before a command is live afterwards, unless the plan named it for removal."""

import itertools
import random
import re

import pytest
from click.testing import CliRunner

from cli.commands import run
from content.examples import filled
from sidewatch.cli import main

pytestmark = pytest.mark.xdist_group("sdk")
PATHS = ["/a.md", "/b.md", "/c.md", "/d.md"]
TOKEN = filled("ghp_{alnum:36}")


def move(api, old, new, session):
    """As a worker saves `mv`: a write and a deletion, with nothing that ties them together."""
    api.write(new, api.texts()[old], session)
    api.write(old, None, session)


def live_lines(api):
    return {line for text in api.texts().values() for line in text.splitlines()}


@pytest.mark.parametrize("new", ["/new.md", "/taken.md"])
@pytest.mark.parametrize("trouble", ["reused", "edited", "replaced", "archived", "race", "outage"])
def test_undoing_a_move_keeps_the_text_whatever_became_of_the_old_path(api, trouble, new):
    mover, other = api.session(), api.session()
    api.write("/a.md", "the runbook\n")
    api.write("/taken.md", "something else\n")
    if trouble == "edited":
        api.write("/a.md", "the runbook\nmine\n", mover)
        api.write("/a.md", "the runbook\nmine, and theirs\n", other)
    api.write(new, api.texts()["/a.md"], mover)
    if trouble == "replaced":
        api.write("/a.md", "theirs\n", other)
    api.write("/a.md", None, mover)
    if trouble == "reused":
        api.write("/a.md", "theirs\n", other)
    elif trouble == "archived":
        run("memory", "archive", "notes", "--yes")
    elif trouble == "race":
        api.at_write(1, lambda: api.write("/a.md", "theirs\n", other))
    elif trouble == "outage":
        api.at_write(2, 401, lasting=True)

    assert new in run("memory", "undo-session", mover, "--yes", status=1).output
    assert "the runbook" in live_lines(api)


def test_a_moved_note_that_was_then_rewritten_goes_only_when_asked(api):
    mover = api.session()
    api.write("/a.md", "call Dana")
    move(api, "/a.md", "/b.md", mover)
    api.write("/b.md", "call Dana on Monday", mover)
    api.write("/a.md", "theirs", api.session())

    assert "only copy of /a.md" in run("memory", "undo-session", mover, "-y", status=1).output
    assert "/b.md" in api.texts()
    run("memory", "undo-session", mover, "--yes", "--delete", status=1)
    assert api.texts() == {"/a.md": "theirs"}


def test_a_move_in_a_full_store_is_undone(api):
    mover, api.max_memories = api.session(), 1
    api.write("/a.md", "the runbook")
    api.write("/a.md", None, mover)
    api.write("/b.md", "the runbook", mover)

    run("memory", "undo-session", mover, "--yes")
    assert api.texts() == {"/a.md": "the runbook"}


def make_history(api, chance, sessions):
    """Each new line is unique, and begins with its author's id."""
    numbers = itertools.count()

    def line(author):
        return f"{author} note {next(numbers)}\n"

    for path in PATHS[:3]:
        api.write(path, line("owner"))
    for _ in range(chance.randint(3, 9)):
        session, texts = chance.choice(sessions), api.texts()
        old = chance.choice(sorted(texts))
        new = chance.choice([path for path in PATHS if path != old])
        match chance.choice(["mv", "mv", "mv", "rename", "rm", "write", "append", "leak"]):
            case "mv":
                move(api, old, new, session)
            case "rename" if new not in texts:
                api.write(new, texts[old], session, old_path=old)
            case "rm" if len(texts) > 1:
                api.write(old, None, session)
            case "write":
                api.write(new, line(session), session)
            case "leak":
                api.write(old, f"{texts[old]}{session} has {TOKEN}\n", session)
            case _:
                api.write(old, texts[old] + line(session), session)


def edit_a_pull(api, chance, folder):
    """Pull the store, and move text about in the folder, also into a file that is too large."""
    run("memory", "pull", api.notes, folder)
    for _ in range(3):
        old, new = (folder / path[1:] for path in chance.sample(PATHS, 2))
        if old.exists():
            extra = chance.choice(["", "", "an operator's line\n", "\n" * 102_400])
            new.write_text(old.read_text() + extra)
            old.unlink()


def may_go(api, command, plan, texts):
    """The lines of `texts` that the plan names for removal."""
    lines = {line for text in texts.values() for line in text.splitlines()}
    match command:
        case ["undo-session", session]:
            return {line for line in lines if line.startswith(session)}
        case ["rollback" | "revert" | "push", *_]:
            removed = re.findall(r"^    -(.*)", plan, re.M)
            return {*removed, *(re.sub(r"\[redacted:.*\]", TOKEN, line) for line in removed)}
        case ["scrub", _, "--delete"] if api.stores[api.notes]["archived_at"]:
            deleted = re.findall(r"^(/\S+) .* delete it", plan, re.M)
            return {line for path in deleted for line in texts[path].splitlines()}
        case ["scrub", *_]:
            return {line for line in lines if TOKEN in line}
    return set()


@pytest.mark.slow
def test_no_command_removes_text_that_its_plan_does_not_name(api, tmp_path):
    for seed in range(30):
        chance = random.Random(seed)
        api.notes = store = api.add_store(f"notes-{seed}")
        sessions = [api.session("idle") for _ in range(2)]
        make_history(api, chance, sessions)
        edit_a_pull(api, chance, folder := tmp_path / str(seed))
        others = [
            ["rollback", store, chance.choice(PATHS)],
            ["scrub", store],
            ["scrub", store, "--delete"],
            ["archive", store],
            ["rotate", store],
            ["dream", store, "--session", sessions[0]],
            ["interrupt", sessions[0]],
        ]
        commands = [others[seed % len(others)], chance.choice(others[:4])]
        commands += [["undo-session", session] for session in sessions]
        commands += [["revert", store, chance.choice(api.versions[store])["id"]]]
        commands += [["push", str(folder)], ["review", store, "--done"]][: 1 + (seed % 5 == 0)]
        for command in chance.sample(commands, len(commands)):
            texts, before = api.texts(), live_lines(api)
            words = ["memory", *command] + ["-y"] * (command[0] != "review")
            result = CliRunner().invoke(main, words, catch_exceptions=False)
            gone = before - live_lines(api)
            assert gone <= may_go(api, command, result.output, texts), (seed, result.output)
