"""`memory pull` and `memory push`."""

import os
import shutil
import subprocess
import unicodedata

import pytest

from cli.commands import run
from content.examples import filled
from sidewatch.api.pulled_folder import STATE_FILE, PulledFolder

pytestmark = pytest.mark.xdist_group("sdk")
TEXTS = {
    "/a.md": "alpha\n",
    "/b.md": "\ufeffbeta\r\nmixed\nends\r",
    "/sub/café.md": "gamma\n",
    "/empty.md": "",
}


def pull(folder, status=0, store="notes"):
    return run("memory", "pull", store, folder, status=status).output


def push(folder, *options, status=0):
    return run("memory", "push", folder, "--yes", *options, status=status).output


def files(folder):
    found = (each for each in folder.rglob("*") if each.is_file() and each.name != STATE_FILE)
    return {f"/{each.relative_to(folder)}": each.read_bytes().decode() for each in found}


@pytest.fixture
def folder(api, tmp_path):
    for path, text in TEXTS.items():
        api.write(path, text)
    pull(tmp_path / "pulled")
    return tmp_path / "pulled"


def change_everything(folder):
    (folder / "a.md").write_bytes(b"\xef\xbb\xbfalpha\r\nmore")
    (folder / "b.md").rename(folder / "sub" / "B.md")
    (folder / "empty.md").unlink()
    (folder / "new.md").write_text("new\n")


def test_bytes_survive_and_only_changes_are_sent(api, folder):
    assert files(folder) == TEXTS and "Nothing to send" in push(folder)
    renamed = api.memories[api.notes]["/b.md"]["id"]
    change_everything(folder)
    api.write("/sub/café.md", "a session's\n", api.session())

    plan = run("memory", "push", folder, status=1).output
    assert "rename from /b.md" in plan and "+more" in plan and api.writes() == []
    push(folder)
    push(folder)
    assert api.texts() == files(folder) | {"/sub/café.md": "a session's\n"}
    assert len(api.writes()) == 4 and api.memories[api.notes]["/sub/B.md"]["id"] == renamed


def test_what_both_sides_changed_is_left_by_both_commands(api, folder):
    change_everything(folder)
    (folder / "sub/café.md").write_text("mine")
    for path in ("/a.md", "/b.md", "/empty.md", "/new.md"):
        api.write(path, "theirs")
    api.write("/sub/café.md", None)
    theirs, mine = api.texts(), files(folder)

    assert "5 left" in push(folder, status=1) and api.texts() == theirs
    assert "3 left" in pull(folder, status=1) and mine.items() <= files(folder).items()
    for name in ("a.md", "new.md", "sub/café.md", "sub/B.md"):
        (folder / name).unlink()
    pull(folder)
    assert files(folder) == theirs


def test_a_pull_follows_the_server_and_keeps_local_changes(api, folder):
    (folder / "empty.md").write_text("mine")
    (folder / "b.md").unlink()
    api.write("/a.md", None)
    api.write("/a.md/inner.md", "a file became a folder")
    api.write("/sub/café.md", None)
    api.write("/sub", "a folder became a file")

    assert "Kept your change to /b.md" in pull(folder)
    push(folder)
    assert files(folder) == api.texts() and set(api.texts()) == {
        "/a.md/inner.md",
        "/sub",
        "/empty.md",
    }


def test_an_edit_during_the_pull_is_kept(api, folder):
    api.write("/a.md", "theirs")
    api.after.append(lambda r: "memories" in r.path and (folder / "a.md").write_text("mine"))

    assert "conflict" in pull(folder, status=1) and files(folder)["/a.md"] == "mine"


def test_a_write_during_the_push_wins_and_moved_text_is_not_deleted(api, folder):
    (folder / "empty.md").write_text("alpha\nand more\n")
    (folder / "a.md").unlink()
    api.at_write(1, lambda: api.write("/empty.md", "theirs"))

    assert "not deleted until /empty.md" in push(folder, status=1)
    assert api.texts() == TEXTS | {"/empty.md": "theirs"}


def test_no_path_from_the_server_leaves_the_folder_or_reaches_a_tool(api, folder, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "link.md").symlink_to(outside / "file")
    paths = ["/../outside/x", f"/{outside}/x", "/link/x", "/link.md", "/" + "n" * 300]
    paths += ["/.git/config", "/sub/.GIT./config", f"/{STATE_FILE}", "/.gitignore", "/a.md/x"]
    for path in paths:
        api.write(path, "text")

    assert f"{len(paths)} left" in pull(folder, status=1)
    assert files(folder) == TEXTS and not list(outside.iterdir())
    push(folder, status=1)
    assert api.writes() == []


def test_links_and_special_files_are_neither_read_nor_taken_for_deletions(api, folder, tmp_path):
    (folder / "sub").rename(tmp_path / "private")
    (folder / "sub").symlink_to(tmp_path / "private")
    (folder / "a.md").unlink()
    os.mkfifo(folder / "a.md")
    pull(folder / "nested")

    text = push(folder, status=1)
    assert "3 left" in text and "is a link" in text and api.writes() == []


def test_a_clone_with_editors_files_and_decomposed_names_has_nothing_to_send(api, folder, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)

    clone = tmp_path / "clone"
    for words in (["init"], ["add", "."], ["commit", "-m", "Pull"], ["clone", ".", clone]):
        git(*words)
    for name in (".gitignore", ".a.md.swp", "a.md~", "#a.md#", ".DS_Store", "sub/._café.md"):
        (clone / name).write_text("litter")
    (clone / ".#a.md").symlink_to("user@host")
    (clone / "sub/café.md").rename(
        decomposed := clone / unicodedata.normalize("NFD", "sub/café.md")
    )
    state = clone / STATE_FILE
    state.write_text(state.read_text(), encoding="utf-8-sig", newline="\r\n")

    assert "a.md~" in push(clone) and api.writes() == []
    api.write("/sub/café.md", "newer")
    pull(clone)
    assert decomposed.read_text() == "newer"
    (clone / "sub/café.md").write_text("a second one")
    assert "two Unicode forms" in push(clone, status=1) and api.writes() == []


def test_each_file_that_the_server_would_refuse_is_named_and_the_rest_is_sent(api, folder):
    refused = {"big.md": b"alpha\n" * 20_000, "image.png": b"\x89PNG", "tab\t.md": b"x"}
    refused |= {os.fsdecode(b"latin\xe9.md"): b"x", "d/" * 20 + "deep.md": b"x"}
    (folder / ("d/" * 20)).mkdir(parents=True)
    for name, data in (refused | {"good.md": b"good"}).items():
        (folder / name).write_bytes(data)
    (folder / "a.md").unlink()

    text = push(folder, status=1)
    assert "6 left" in text and "120,000 bytes" in text and "not UTF-8" in text
    assert api.texts() == TEXTS | {"/good.md": "good"} and len(api.writes()) == 1


def test_a_full_store_takes_what_fits(api, folder, tmp_path):
    api.max_memories = len(TEXTS)
    (config := tmp_path / "sidewatch.toml").write_text(f"[memory]\nmax_files = {len(TEXTS)}\n")
    (folder / "empty.md").unlink()
    for name in ("x.md", "y.md"):
        (folder / name).write_text(name)

    assert "/y.md  the store has no room" in push(folder, "--config", config, status=1)
    assert "/x.md" in api.texts() and len(api.writes()) == 2


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("alpha\r\n", "only its line ends"),
        ("\ufeffalpha\n", "byte order mark"),
        ("<<<<<<< HEAD\na\n=======\nb\n>>>>>>> main\n", "merge conflict"),
        ("alpha\nghp_{alnum:36}\n", "secret_in_memory (github_token) on line 2"),
    ],
)
def test_a_likely_mistake_is_sent_only_as_is(api, folder, text, why):
    (folder / "a.md").write_bytes((text := filled(text)).encode())

    assert why in push(folder, status=1) and api.writes() == []
    assert "ghp_" not in push(folder, "--as-is") and api.texts()["/a.md"] == text


def test_names_that_a_copy_folded_into_one_are_not_changed(api, folder):
    api.write("/A.md", "upper\n")
    api.write("/Sub/x.md", "x\n")
    pull(folder)
    (folder / "A.md").replace(folder / "a.md")
    (folder / "Sub/x.md").rename(folder / "sub/x.md")

    assert "/A.md and /a.md differ only in case" in push(folder, status=1) and api.writes() == []


@pytest.mark.parametrize("damage", [b"", b"<<<<<<< HEAD", b"\xff", b'{"format": 2}', None])
def test_without_its_state_a_folder_is_taken_up_again_and_loses_nothing(api, folder, damage):
    (folder / "a.md").write_text("mine")
    (folder / "b.md").unlink()
    (folder / "new.md").write_text("new")
    if damage is not None:
        (folder / STATE_FILE).write_bytes(damage)
        assert "is damaged" in push(folder, status=2) and "is damaged" in pull(folder, status=2)
    (folder / STATE_FILE).unlink()

    assert "memory pull" in push(folder, status=2)
    assert "1 left" in pull(folder, status=1) and "1 left" in push(folder, status=1)
    assert api.texts() == TEXTS | {"/new.md": "new"} and files(folder)["/a.md"] == "mine"


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_a_push_that_stops_at_any_write_is_finished_by_the_next(api, folder, number, killed):
    change_everything(folder)
    state, versions = (folder / STATE_FILE).read_bytes(), len(api.versions[api.notes])
    api.at_write(number, 401, "after", lasting=True)
    push(folder, status=1)
    api.after.clear()
    if killed:
        (folder / STATE_FILE).write_bytes(state)

    push(folder)
    assert api.texts() == files(folder) and len(api.versions[api.notes]) == versions + 4
    (folder / "new.md").write_text("newer")
    push(folder)
    assert api.texts() == files(folder)


def test_a_pull_that_stops_halfway_removes_nothing_and_makes_no_push_delete(api, folder):
    for number in range(30):
        api.write(f"/{number}.md", "new")
    api.cuts = lambda request: "page" in request.query
    pull(folder, status=2)
    api.cuts = lambda _: False

    assert TEXTS.items() <= files(folder).items() and "Nothing to send" in push(folder)
    pull(folder)
    assert files(folder) == api.texts()


def test_a_deleted_store_is_restored_into_one_new_store(api, folder, tmp_path):
    api.stores[api.notes].update(description="Ours", metadata={"team": "billing"})
    api.write("/named-like-litter.bak", "a memory")
    pull(folder)
    copy = shutil.copytree(folder, tmp_path / "copy")
    del api.stores[api.notes]

    assert "has been deleted" in run("memory", "push", folder, "--restore", status=1).output
    assert not api.stores
    api.at_write(1, 500, "after")
    for each in (folder, folder, copy):
        push(each, "--restore")
    [new] = api.stores.values()
    assert (new["name"], new["description"], new["metadata"]["team"]) == (
        "notes",
        "Ours",
        "billing",
    )
    assert api.contents(new["id"]) == TEXTS | {"/named-like-litter.bak": "a memory"}


def test_a_folder_goes_to_another_store_only_once_its_own_is_deleted(api, folder):
    other = api.add_store("other")
    assert "holds a pull of notes" in pull(folder, status=2, store="other")
    del api.stores[api.notes]

    pull(folder, store="other")
    push(folder, "--restore")
    assert api.contents(other) == TEXTS


def test_a_folder_that_is_missing_or_in_use_is_an_error(folder):
    assert "No such file" in push(folder / "typo", status=2) and "empty" in pull("", status=2)
    with PulledFolder(folder).locked():
        assert "another pull or push" in pull(folder, status=2)


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_pull_takes_a_request_a_page_and_a_push_of_one_edit_a_handful(api, tmp_path, count):
    for number in range(count):
        api.write(f"/{number}.md", f"Note {number}.\n")

    pull(folder := tmp_path / "pulled")
    assert len(api.requests) == 1 + count // 20 and files(folder) == api.texts()
    api.requests.clear()
    (folder / "7.md").write_text("edited")
    push(folder)
    assert len(api.requests) == 5 and api.texts()["/7.md"] == "edited"


@pytest.mark.parametrize("made_again", [False, True])
def test_an_old_folder_does_not_bring_an_erased_store_back(api, folder, made_again):
    run("memory", "erase", "notes", "--yes")
    if made_again:  # As an application does for a customer whom it does not know.
        api.add_store("notes")
        pull(folder)

    assert "--restore" in push(folder, status=2)
    assert [api.contents(each) for each in api.stores] == [{}] * made_again


def test_files_are_on_disk_before_the_state_file_says_so(api, tmp_path, monkeypatch):
    """After a power cut, a noted file that is empty or missing would be pushed as a change."""
    api.write("/sub/deep/a.md", "alpha\n")
    folder, steps, replace = tmp_path / "pulled", [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: steps.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda old, new: (steps.append(str(new)), replace(old, new)))
    pull(folder)

    def inodes(*names):
        return {(folder / name).stat().st_ino for name in names}

    written = steps.index(str(folder / "sub/deep/a.md"))
    assert inodes("sub/deep/a.md") <= {*steps[:written]}
    assert inodes(".", "sub", "sub/deep", STATE_FILE) <= {*steps[written:-2]}
    assert steps[-2:] == [str(folder / STATE_FILE), *inodes(".")]
