"""`memory undo-session` and `memory rollback`."""

import hashlib
import random

import pytest

from cli.commands import run
from content.examples import filled

pytestmark = pytest.mark.xdist_group("sdk")
BEFORE = {"/a.md": "a", "/b.md": "b", "/c.md": "c", "/d.md": "d", "/empty.md": ""}


def undo(session, status=0):
    return run("memory", "undo-session", session, "--yes", status=status).output


def rollback(*args, status=0):
    return run("memory", "rollback", "notes", *args, "--yes", status=status).output


@pytest.fixture
def culprit(api):
    for path, text in BEFORE.items():
        api.write(path, text)
    return api.session()


def make_a_mess(api, session):
    api.write("/new.md", "new", session)
    api.write("/empty.md", None, session)
    api.write("/c.md", "c1", session)
    api.write("/c.md", "c2", session)
    api.write("/d.md", None, session)
    api.write("/d.md", "another d", session)
    for old, new in (("/a.md", "/x.md"), ("/b.md", "/a.md"), ("/x.md", "/b.md")):
        api.write(new, api.texts()[old], session, old_path=old)


def test_the_plan_changes_nothing_and_names_the_live_sessions(api, culprit):
    make_a_mess(api, culprit)
    live = api.session("idle")
    text = run("memory", "undo-session", culprit, input="y\n", status=1).output

    assert api.writes() == []
    assert f"{live}  idle" in text and "1 live session" in text and "add --yes" in text


def test_a_run_that_stops_at_any_write_is_finished_by_the_next(api, culprit):
    for number in range(1, 9):
        session, when = api.session(), "after" if number % 2 else "before"
        make_a_mess(api, session)
        api.at_write(number, 401, when, lasting=True)
        assert " left:" in undo(session, status=1)
        getattr(api, when).clear()

        undo(session)
        assert api.texts() == BEFORE
    count = len(api.writes())
    assert "Nothing to do" in undo(session) and len(api.writes()) == count


def test_throttling_and_lost_answers_end_in_the_same_state(api, culprit):
    make_a_mess(api, culprit)
    versions = len(api.versions[api.notes])
    for number in range(1, 24, 3):
        api.at_write(number, 429)
        api.at_write(number + 1, 500, "after")

    undo(culprit)
    assert api.texts() == BEFORE and len(api.versions[api.notes]) == versions + 8


def test_what_another_changed_afterwards_is_left(api, culprit):
    other = api.session()
    api.write("/a.md", "bad", culprit)
    api.write("/a.md", "bad, and theirs", other)
    api.write("/a.md", "worse, and theirs", culprit)
    api.write("/b.md", None, culprit)
    api.write("/b.md", "theirs", other)
    api.write("/c.md", "bad", culprit)
    api.write("/c.md", None, other)
    api.write("/d.md", "theirs", other)
    api.write("/d.md", "bad", culprit)
    api.write("/moved.md", "", culprit, old_path="/empty.md")
    api.write("/empty.md", "theirs", other)
    expected = api.texts() | {"/d.md": "theirs"}

    for _ in range(2):
        assert undo(culprit, status=1).rpartition("left")[2].count("conflict") == 4
        assert api.texts() == expected


def test_a_second_run_leaves_what_was_done_since_the_first(api, culprit):
    api.write("/a.md", "bad", culprit)
    api.write("/b.md", None, culprit)
    api.write("/c.md", "bad", culprit)
    undo(culprit)
    api.write("/a.md", "honest", api.session())
    api.write("/b.md", None, api.session())
    expected = api.texts()
    api.write("/c.md", "bad again", culprit)

    undo(culprit)
    assert api.texts() == expected


@pytest.mark.parametrize("text", ["bad", None, "created"])
def test_a_write_that_races_with_ours_wins(api, culprit, text):
    path = "/new.md" if text == "created" else "/a.md"
    api.write(path, text, culprit)
    api.at_write(1, lambda: api.write(path, "theirs"))

    assert "conflict" in undo(culprit, status=1)
    assert api.texts()[path] == "theirs"


def test_a_rename_or_a_redaction_after_the_plan_is_noticed(api, culprit):
    good = api.memories[api.notes]["/c.md"]["memory_version_id"]
    api.write("/first.md", "deleted first", culprit)
    api.write("/b.md", "bad", culprit)
    api.write("/c.md", "bad", culprit)
    api.at_write(1, lambda: api.write("/theirs.md", "bad", old_path="/b.md"))
    api.at_write(1, lambda: api.redact(api.notes, good))

    text = undo(culprit, status=1)
    assert "changed after the plan" in text and "is redacted" in text
    assert api.texts()["/theirs.md"] == api.texts()["/c.md"] == "bad"


def test_a_redacted_or_expired_version_is_never_written_back(api, culprit):
    api.write("/a.md", "bad", culprit)
    api.write("/b.md", None, culprit)
    versions = api.versions[api.notes]
    api.redact(api.notes, versions[0]["id"])
    del versions[1]

    for text in (undo(culprit, 1), rollback("/a.md", status=1) + rollback("/b.md", status=1)):
        assert "is redacted" in text and "has expired" in text
    assert api.writes() == []


def test_versions_of_the_same_time_are_ordered_or_refused_and_never_guessed(api, culprit):
    api.write("/a.md", "bad", culprit)
    api.write("/b.md", "honest")
    api.write("/b.md", "more honest")
    api.write("/b.md", "bad", culprit)
    for version in api.versions[api.notes]:
        version["created_at"] = "2026-01-01T00:00:00Z"

    assert "the same time" in undo(culprit, status=1) + rollback("/b.md", status=2)
    assert api.texts() == BEFORE | {"/b.md": "bad"}


def test_any_run_of_writes_is_put_back(api, culprit, monkeypatch):
    api.max_memories = len(BEFORE)
    for seed in range(4):
        monkeypatch.setattr("sidewatch.api.history.MAX_SINGLE_LISTS", seed % 2 * 100)
        chance, session = random.Random(seed), api.session()
        for _ in range(12):
            taken = sorted(api.texts())
            free = chance.choice(sorted({*BEFORE, "/e.md"} - {*taken}))
            path, text = chance.choice(taken), chance.choice(["a", "b", "z"])
            match chance.randrange(4):
                case 0 if len(taken) > 1:
                    api.write(path, None, session)
                case 1 if len(taken) < len(BEFORE):
                    api.write(free, text, session)
                case 2:
                    api.write(free, text, session, old_path=path)
                case _:
                    api.write(path, text, session)
        undo(session)
        assert api.texts() == BEFORE, seed


def test_a_deleted_session_is_undone_and_an_unknown_one_is_an_error(api, culprit):
    api.write("/a.md", "bad", culprit)
    del api.sessions[culprit]

    undo(culprit)
    assert api.texts() == BEFORE
    assert "no session sesn_typo" in undo("sesn_typo", status=2)


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"path": "/a.md", "content": "bad"}, "a.md"),
        ({"path": "/a.md", "content": None}, "/a.md"),
        ({"path": "/x.md", "content": "bad", "old_path": "/a.md"}, "/a.md"),
        ({"path": "/x.md", "content": "bad", "old_path": "/a.md"}, "/x.md"),
    ],
)
def test_a_rollback_that_is_run_twice_does_not_bring_the_bad_text_back(api, culprit, change, path):
    api.write(**change, session=culprit)

    rollback(path)
    assert "Nothing to do" in rollback(path)
    assert api.texts() == BEFORE


def test_a_path_that_was_deleted_and_made_anew_goes_back_to_the_old_text(api, culprit):
    api.write("/a.md", None, culprit)
    api.write("/a.md", "bad", culprit)

    rollback("/a.md")
    assert "Nothing to do" in rollback("/a.md") and api.texts() == BEFORE


def test_a_rollback_to_a_named_version_shows_its_diff_masked(api, culprit):
    token = filled("ghp_{alnum:36}")
    wanted = api.write("/a.md", f"one\n{token}\n")
    api.write("/a.md", "two\n")
    deletion = api.write("/a.md", None)

    assert "is a deletion" in rollback("/a.md", "--to", deletion, status=1)
    assert "is not a version of /b.md" in rollback("/b.md", "--to", wanted, status=2)
    text = rollback("/a.md", "--to", wanted)
    assert "+one" in text and "brings back secret_in_memory" in text and token not in text
    assert "Nothing to do" in rollback("/a.md", "--to", wanted)
    assert api.texts()["/a.md"] == f"one\n{token}\n"


def test_a_rollback_goes_to_the_text_that_a_finding_names_by_its_hash(api, culprit):
    digits = hashlib.sha256(BEFORE["/a.md"].encode()).hexdigest()[:12]
    for text in "cut", "cut again", None:
        api.write("/a.md", text, culprit)

    assert "never was a version" in rollback("/a.md", "--to", digits[::-1], status=2)
    rollback("/a.md", "--to", digits)
    assert api.texts() == BEFORE


def test_a_rollback_never_deletes(api, culprit):
    api.write("/new.md", "new", culprit)

    assert f"undo-session {culprit}" in rollback("/new.md", status=2)
    assert "no memory at /typo.md" in rollback("/typo.md", status=2)
    assert api.writes() == []


def test_what_may_be_the_only_copy_of_a_renamed_memory_is_deleted_only_when_asked(api):
    api.write("/a.md", text := filled("the runbook\nghp_{alnum:36}\n"))
    api.write("/b.md", text, session := api.session())
    api.write("/a.md", None, session)
    run("memory", "scrub", "notes", "--yes")

    assert "the only copy of /a.md" in undo(session, status=1)
    assert list(api.texts()) == ["/b.md"]
    run("memory", "undo-session", session, "--yes", "--delete", status=1)
    assert api.texts() == {}


def test_a_scrub_that_was_cut_short_is_no_conflict(api, culprit):
    api.write("/a.md", filled("a\nkey ghp_{alnum:36} here\n"), culprit)
    api.at_write(2, 401)
    run("memory", "scrub", "notes", "--yes", status=1)
    assert "[redacted:" in api.texts()["/a.md"]

    undo(culprit)
    assert api.texts() == BEFORE


def test_of_thousands_of_idle_sessions_only_the_recent_ones_are_listed(api, culprit):
    api.write("/a.md", "bad", culprit)
    running, recent = api.session("running"), api.session("idle")
    old = api.sessions[recent] | {"updated_at": "2020-01-01T00:00:00Z"}
    api.sessions[running]["updated_at"] = old["updated_at"]
    api.sessions.update({f"sesn_{n}": old | {"id": f"sesn_{n}"} for n in range(3000)})

    text = rollback("/a.md")
    assert running in text and recent in text and "3,000 more" in text
    assert len(text.splitlines()) < 15
