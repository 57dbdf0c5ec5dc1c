"""`memory rotate`, `dream`, `archive` and `interrupt`, and what all the commands share."""

import json
import sys

import pytest

from cli.commands import run
from content.examples import filled
from worker_rig.api import ENVIRONMENT_KEY, Refusal

pytestmark = pytest.mark.xdist_group("sdk")


def memory(*args, **options):
    return run("memory", *args, **options).output


def attached(text):
    return {each["memory_store_id"]: each["access"] for each in json.loads(text.splitlines()[-1])}


@pytest.mark.parametrize("command", ["rotate", "dream", "archive", "interrupt"])
def test_nothing_is_written_without_yes(api, command):
    session = api.session("idle")
    text = memory(command, session if command == "interrupt" else "notes", status=1)
    assert api.writes() == [] and session in text


@pytest.mark.parametrize(("status", "when"), [(429, "before"), (500, "after"), (500, "before")])
def test_a_retry_never_makes_a_second_store_or_dream(api, status, when):
    api.session()
    for command in ("rotate", "dream"):
        api.at_write(1, status, when)
        memory(command, "notes", "--yes", status=2 if (status, when) == (500, "before") else 0)
        memory(command, "notes", "--yes")

    assert [store["name"] for store in api.stores.values()] == [
        "notes",
        "notes-2",
        "notes (dreamt)",
    ]
    assert len(api.dreams) == 1


def test_rotate_gives_the_entries_to_attach(api):
    api.stores[api.notes].update(description="Working notes.", metadata={"team": "a"})
    text = memory("rotate", "notes", "--yes")
    new = list(api.stores.values())[-1]

    assert attached(text) == {new["id"]: "read_write", api.notes: "read_only"}
    assert new["description"] == "Working notes." and new["metadata"]["team"] == "a"
    assert "Created notes-3" in memory("rotate", "notes-2", "--yes")


def test_a_dreams_output_is_compared_and_scanned_before_it_is_offered(api):
    for path in ("/same.md", "/stale.md", "/long.md"):
        api.write(path, "text\n")
    ended, _ = api.session(), api.session("running")
    api.dream_writes = {"/stale.md": None, "/long.md": "short\n"}
    api.at_write(1, lambda: api.write("/late.md", "late"), "after")

    text = memory("dream", "notes", "--yes", "--diff")
    [dream] = api.dreams.values()
    assert dream["inputs"][1]["session_ids"] == [ended]
    for part in ("running: 12,000 tokens", "removed  /stale.md", "+short", "over:\n  /late.md"):
        assert part in text
    assert attached(text) == {dream["outputs"][0]["memory_store_id"]: "read_write"}

    token = api.dream_writes["/key.md"] = filled("ghp_{alnum:36}")
    text = memory("dream", "notes", "--yes", "--diff", "--again", status=1)
    assert "github_token" in text and token not in text and "memory_store_id" not in text


@pytest.mark.parametrize(
    ("error", "advice"), [("input_memory_store_too_large", "rotate"), ("new_kind", "it went wrong")]
)
def test_a_failed_dream_is_explained(api, error, advice):
    api.dream_error = error
    text = memory("dream", "notes", "--session", api.session(), "--yes", status=1)
    assert error in text and advice in text and "Do not attach" in text


def test_a_dream_is_cancelled_on_request_unless_it_ends_first(api):
    api.session()
    memory("dream", "notes", "--yes", "--no-wait")
    assert "already" in memory("dream", "notes", "--yes", "--no-wait")
    assert "canceled" in memory("dream", "notes", "--cancel", "--yes")
    assert "Nothing to do" in memory("dream", "notes", "--cancel", "--yes")

    memory("dream", "notes", "--yes", "--no-wait")
    dream = list(api.dreams.values())[-1]
    api.at_write(1, lambda: [api.route("GET", ["dreams", dream["id"]], {}, {}, {}) for _ in "12"])
    assert "completed" in memory("dream", "notes", "--cancel", "--yes")


def test_archive_warns_and_can_be_repeated(api):
    assert "one-way" in memory("archive", "notes", "--yes") and api.stores[api.notes]["archived_at"]
    assert "Nothing to do" in memory("archive", "notes", "--yes")


def test_only_a_live_session_is_interrupted(api):
    live = api.session("running")
    memory("interrupt", live, "--yes")

    assert api.events[live][-1]["type"] == "user.interrupt"
    assert "has ended" in memory("interrupt", api.session(), "--yes") and len(api.writes()) == 1


def test_a_store_is_found_by_id_name_or_folder_and_never_guessed(api):
    others = [api.add_store(f"Team Notes {number}") for number in range(120)]
    twin = api.add_store("notes")

    assert others[7] in memory("scan", "team-notes-7") and twin in memory("scan", twin)
    text = memory("archive", "notes", "--yes", status=2)
    assert twin in text and api.notes in text
    assert api.add_store("secrets") in memory("scan", "secrets")
    assert "no store note" in memory("scan", "note", status=2)
    assert "it is empty" in memory("scan", "", status=2)


def test_each_way_of_not_reaching_the_api_is_named(api, monkeypatch):
    def throttle(_):
        raise Refusal(429, "slow down")

    api.before.append(throttle)
    assert "429: slow down" in memory("scan", "notes", status=2)
    api.before.clear()
    monkeypatch.setenv("ANTHROPIC_API_KEY", ENVIRONMENT_KEY)
    assert "not an environment key" in memory("scan", "notes", status=2)
    monkeypatch.setattr(api, "answer", lambda *_: "a login page")
    assert "is not the API's" in memory("scan", "notes", status=2)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "127.0.0.1:port")
    assert "ANTHROPIC_BASE_URL" in memory("scan", "notes", status=2)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "set ANTHROPIC_API_KEY" in memory("scan", "notes", status=2)


def test_without_the_sdk_a_command_says_how_to_install_it(api, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    monkeypatch.delitem(sys.modules, "sidewatch.api.connection")

    assert "sidewatch[api]" in memory("history", "notes", status=2)
    assert "undo-session" in memory("--help")


@pytest.mark.parametrize("name", ["pol-tica-de-reembolsos", "política-de-reembolsos"])
def test_a_store_is_found_by_the_folder_of_a_name_with_accents(api, name):
    api.put(api.add_store("Política de reembolsos"), "/plazos.md", "30 días")

    assert "/plazos.md" in memory("history", name)
