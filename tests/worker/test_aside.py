"""Undo destroys nothing, and clears away only a folder whose worker is gone."""

import os
import tempfile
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

        [aside] = Path(workdir).glob("sidewatch-aside/*/store")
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

    [aside] = tmp_path.glob("sidewatch-aside-*/store")
    assert (on_disk(worker.folder), on_disk(aside)) == (MEMORIES, {"/f.md": "edited"})
    assert f'"{aside.parent}"' in note


def test_what_cannot_be_put_aside_stays(hooked, tmp_path):
    (tmp_path / "sidewatch-aside").touch()
    worker = hooked(undo=True).start(MEMORIES)
    (worker.folder / "f.md").write_text("edited")
    (worker.folder / "new.md").write_text("the only copy")

    assert "Could not be put back" in worker.tool()
    assert on_disk(worker.folder) == {"/f.md": "edited", "/new.md": "the only copy"}


def test_a_folder_is_moved_only_once_its_claim_has_lapsed(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.md").write_text("unsaved")

    assert leftovers.put_aside(str(folder), str(tmp_path)) is None  # Its worker has no hook.
    claim = leftovers.claim(str(folder))
    assert leftovers.put_aside(str(folder), str(tmp_path)) is None
    os.close(claim)
    aside = leftovers.put_aside(str(folder), str(tmp_path))
    assert on_disk(Path(aside)) == {"/notes/a.md": "unsaved"} and not folder.exists()
