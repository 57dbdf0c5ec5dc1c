"""Hold saves a note with its secrets masked, whether the worker uploads first or writes first."""

import secrets
import tempfile

import pytest

from sidewatch.worker import served
from sidewatch.worker.rules.decision import Context, Write, decide
from sidewatch.worker.rules.results import Results
from sidewatch.worker.rules.rule import SECRETS
from worker.hooked import on_disk

KEY, OTHER_KEY = (f"ghp_{secrets.token_hex(18)}" for _ in range(2))
MARK = "[redacted:github_token]"


def without_secrets(path, earlier, text):
    return decide([SECRETS], Write(path, earlier, text), Context(Results(())))


def upload(worker, path, content):
    return worker.hook.begin(
        "POST", "/v1/memory_stores/memstore/memories", {"path": path, "content": content}
    )


@pytest.mark.parametrize(
    "text",
    [f"a\r\n{KEY}\r\nメモ {KEY}", f"postgres://app:{secrets.token_hex(9)}X7@db.internal/x\n"],
    ids=["token", "url"],
)
def test_masked_text_is_allowed_as_it_is(text):
    allowed = without_secrets("/a.md", None, text.encode())

    assert not any(match.value in allowed.text for match in allowed.breaches[0].in_text)
    assert allowed.text.count(b"\n") == text.count("\n")
    assert not without_secrets("/a.md", None, allowed.text).breaches


def test_only_what_the_server_lacks_is_masked():
    earlier = f"{KEY}\n".encode()

    assert not without_secrets(f"/{KEY}", earlier, earlier + b"honest\n").breaches
    assert (
        without_secrets("/a", earlier, earlier + OTHER_KEY.encode()).text == earlier + MARK.encode()
    )


def test_a_worker_that_uploads_later_tells_the_agent_in_the_same_result(hooked, listener):
    worker = hooked(hold_secrets=True).start({"/a.md": "one\n"}, "read_write")
    with (worker.folder / "a.md").open("a", buffering=1) as job:
        job.write(f"honest\n{KEY}\n")
        note = worker.tool()
        job.write("later\n")

    assert "github_token on line 3" in note and KEY not in note
    assert on_disk(worker.folder) == {"/a.md": f"one\nhonest\n{MARK}\nlater\n"}
    assert worker.tool() is None
    assert [message["path"] for message in listener.heard("held")] == ["/a.md"]


def test_names_that_are_masked_alike_keep_both_texts(hooked, listener):
    worker = hooked(hold_secrets=True).start({}, "read_write")
    (worker.folder / f"{KEY}.md").write_text("one")
    worker.tool()

    assert upload(worker, f"/{OTHER_KEY}.md", "two").refusal
    assert on_disk(worker.folder) == {f"/{MARK}.md": "one", f"/{MARK}-2.md": "two"}
    assert "ghp_" not in str(listener.heard())


def test_a_file_outside_that_is_linked_into_the_store_keeps_its_secret(hooked, tmp_path):
    worker = hooked(hold_secrets=True).start({}, "read_write")
    (tmp_path / "env").write_text(KEY)
    (worker.folder / "env").hardlink_to(tmp_path / "env")
    worker.tool()

    assert (on_disk(worker.folder), (tmp_path / "env").read_text()) == ({"/env": MARK}, KEY)


def test_an_append_is_saved_when_the_temporary_folder_takes_no_copy(hooked, monkeypatch, caplog):
    monkeypatch.setattr(served, "COPIES_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", "/dev/full")
    worker = hooked(hold_secrets=True).start({"/a.md": f"{KEY}\n"}, "read_write")
    appended = upload(worker, "/a.md", f"{KEY}\nhonest\n")
    rewritten = upload(worker, "/a.md", f"honest\n{KEY}\n")

    assert not (appended.refusal or appended.body)
    assert not rewritten.refusal and rewritten.body["content"] == f"honest\n{MARK}\n"
    assert "no more copies" in caplog.text
    caplog.clear()
