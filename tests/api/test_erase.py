"""`memory erase`: what goes from the server, what stays, and what it says is left."""

import re
import time

import pytest

from cli.commands import run
from worker_rig.api import Refusal

FOLDER = "memory", "erase", "notes", "--path-prefix", "/acme"


def on_server(api):
    return repr((api.stores, api.memories, api.versions))


@pytest.fixture
def shared(api):
    for path, content in (
        ("/acme/a.md", "quince 1"),
        ("/acme/a.md", "quince 2"),
        ("/acme/gone.md", "quince 3"),
        ("/acme/gone.md", None),
        ("/inbox/draft.md", "quince 4"),
        ("/acme/misfiled.md", "damson 1"),
        ("/acme-2/a.md", "damson 2"),
        ("/acme-2/a.md", "damson 3"),
    ):
        api.write(path, content)
    api.write("/acme/b.md", "quince 4", old_path="/inbox/draft.md")
    api.write("/acme-2/b.md", "damson 1", old_path="/acme/misfiled.md")
    return api


def assert_erased(api):
    assert api.texts() == {"/acme-2/a.md": "damson 3", "/acme-2/b.md": "damson 1"}
    assert "damson 2" in on_server(api)
    assert "quince" not in on_server(api) and "/acme/" not in on_server(api)


def test_a_folder_goes_with_every_version_and_earlier_name(shared):
    assert "/acme/a.md" in run(*FOLDER, status=1).output and not shared.writes()

    said = run(*FOLDER, "--yes").output

    assert_erased(shared)
    assert "/acme-2/b.md, which was moved out" in said
    assert f"purge --store {shared.notes} --path-prefix /acme/ --spans" in said
    assert "Nothing to do" in run(*FOLDER, "--yes").output


@pytest.mark.parametrize("number", range(1, 12))
def test_a_second_run_finishes_one_that_was_cut_short(shared, number):
    shared.at_write(number, 401)
    assert "not finished" in run(*FOLDER, "--yes", status=1).output
    run(*FOLDER, "--yes")
    assert_erased(shared)


def test_what_is_written_after_the_plan_is_left_and_listed(shared):
    shared.at_write(1, lambda: shared.write("/acme/a.md", "quince 5"))
    assert "/acme/a.md  it was written after the plan" in run(*FOLDER, "-y", status=1).output
    assert shared.texts()["/acme/a.md"] == "quince 5"


def test_a_redaction_that_does_not_hold_is_found_by_reading_back(shared, monkeypatch):
    monkeypatch.setattr(shared, "redact", lambda *_: {})
    assert "Still there" in run(*FOLDER, "-y", status=1).output


def test_a_store_goes_whole_and_no_other_takes_its_place(shared):
    def no_dreams(request):
        if "dreams" in request.path:
            raise Refusal(403, "no access")

    shared.before.append(no_dreams)
    twin = shared.add_store("Notes")
    shared.add_store("notes-2", metadata={"rotated_from": shared.notes})
    assert "give an id" in run("memory", "erase", "notes", "-y", status=2).output

    assert "notes-2" in run("memory", "erase", shared.notes, "-y").output

    assert "quince" not in on_server(shared) and twin in shared.stores
    assert "Nothing to do" in run("memory", "erase", shared.notes, "-y").output


def test_a_store_that_a_dream_reads_is_refused_and_its_output_is_named(shared):
    inputs = [
        {"type": "memory_store", "memory_store_id": shared.notes},
        {"type": "sessions", "session_ids": ["sesn_1"]},
    ]
    dream = shared.route("POST", ["dreams"], {}, {"inputs": inputs, "model": "m"}, {})
    assert dream["id"] in run(*FOLDER, "-y", status=2).output and not shared.writes()

    while dream["status"] != "completed":
        shared.route("GET", ["dreams", dream["id"]], {}, {}, {})
    assert "notes (dreamt)" in run(*FOLDER, "-y").output


def test_a_folder_in_another_letter_case_is_named_and_never_taken_for_erased(shared):
    said = run("memory", "erase", "notes", "--path-prefix", "/ACME", "--yes", status=2).output
    assert "/acme/" in said and "letter case" in said and not shared.writes()

    shared.write("/Acme/c.md", "An agent's other spelling")
    assert "/Acme/, which differs only in letter case" in run(*FOLDER, "--yes").output
    assert "/Acme/c.md" in shared.texts()


def test_the_plan_counts_the_versions_that_its_deletions_add(shared):
    said = run(*FOLDER, "--yes").output
    planned, done = re.findall(r"and redact(?:ed)? (\d+) versions", said)
    assert planned == done


def test_a_time_has_its_zone_as_in_the_other_commands(shared):
    said = run("memory", "history", "notes", "/acme-2/a.md").output
    assert re.search(rf"\d\d:\d\d:\d\d {re.escape(time.strftime('%Z'))}  memver_", said)
