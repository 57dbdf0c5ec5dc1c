"""Undo destroys nothing, and clears away only a folder whose worker is gone."""

import os
import tempfile
import time
from pathlib import Path

import pytest

from sidewatch.worker.undo import leftovers
from worker.hooked import on_disk

MEMORIES = {"/f.md": "one\n"}


@pytest.mark.parametrize("filesystem", [None, "/dev/shm"])
def test_what_undo_takes_away_is_kept_whole(hooked, tmp_path, filesystem):
    with tempfile.TemporaryDirectory(dir=filesystem or tmp_path) as workdir:
        worker = hooked(undo=True, workdir=workdir).start(MEMORIES)
        files = {"/f.md": "one\nmore\n", "/big": "x" * 3_000_000, "/a/b/c.md": "deep"}
        (worker.folder / "a/b").mkdir(parents=True)
        for path, text in files.items():
            (worker.folder / path[1:]).write_text(text)
        (worker.folder / "a/link").symlink_to("/etc/hostname")
        note = worker.tool()

        [aside] = Path(workdir).glob("sidewatch-aside/*/*/store")
        assert on_disk(worker.folder) == MEMORIES
        assert on_disk(aside) == files | {"/a/link": None}
        assert f'"{aside.parent}"' in note


def test_with_no_workdir_to_write_in_it_is_kept_in_the_temporary_folder(
    hooked, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    worker = hooked(undo=True, workdir=tmp_path / "gone").start(MEMORIES)
    (worker.folder / "f.md").write_text("edited")
    note = worker.tool()

    [aside] = tmp_path.glob("sidewatch-aside/*/*/store")
    assert (on_disk(worker.folder), on_disk(aside)) == (MEMORIES, {"/f.md": "edited"})
    assert f'"{aside.parent}"' in note


def test_what_cannot_be_put_aside_stays(hooked, tmp_path):
    (tmp_path / "sidewatch-aside").touch()
    worker = hooked(undo=True).start(MEMORIES)
    (worker.folder / "f.md").write_text("edited")
    (worker.folder / "new.md").write_text("the only copy")

    assert "Could not be put back" in worker.tool()
    assert on_disk(worker.folder) == {"/f.md": "edited", "/new.md": "the only copy"}


def kept(tmp_path, pattern):
    (private := tmp_path / "state/sidewatch-aside").chmod(0o700)
    return [file.read_text() for file in private.glob(pattern)]


def test_a_folder_is_moved_only_once_its_claim_has_lapsed(hooked, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.md").write_text("unsaved")

    leftovers.clear(str(tmp_path), [str(folder)])  # Its worker has no hook.
    claim = leftovers.claim(str(folder))
    leftovers.clear(str(tmp_path), [str(folder)])
    assert on_disk(folder) == {"/a.md": "unsaved"}
    os.close(claim)
    leftovers.clear(str(tmp_path), [str(folder)])
    assert kept(tmp_path, "*/notes/a.md") == ["unsaved"] and not folder.exists()


def test_what_was_put_aside_leaves_the_workdir_with_its_session(hooked, tmp_path, caplog):
    worker = hooked(undo=True).start(MEMORIES)
    (worker.folder / "new.md").write_text("one customer's")
    worker.tool()
    leftovers.clear(str(tmp_path))  # As when another session begins.
    assert "one customer's" in on_disk(tmp_path / "sidewatch-aside").values()

    worker.stop()

    assert os.listdir(tmp_path / "sidewatch-aside") == [".gitignore"]
    assert (tmp_path / "state/sidewatch-aside").stat().st_mode & 0o777 == 0o300
    assert kept(tmp_path, "**/store/new.md") == ["one customer's"]
    assert f"to {tmp_path}/state/sidewatch-aside/" in caplog.text


def test_what_a_dead_worker_put_aside_is_moved_unmentioned_and_kept_30_days(hooked, tmp_path):
    (folder := tmp_path / "sidewatch-aside/earlier").mkdir(parents=True)
    (folder / "a.md").write_text("old")
    os.utime(folder, (0, 0))

    assert hooked(undo=True).start(MEMORIES).tool() is None and not folder.exists()

    for days, left in (29, ["old"]), (31, []):
        [moved] = (tmp_path / "state/sidewatch-aside").glob("2*")
        os.utime(moved, (time.time() - days * 86400,) * 2)
        leftovers.clear(str(tmp_path))
        assert kept(tmp_path, "*/earlier/a.md") == left
