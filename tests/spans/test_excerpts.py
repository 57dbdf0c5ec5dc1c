"""The pieces of a call's arguments and error that the journal keeps, and where they may go."""

import os
import random

import pytest

from cli import commands
from content import fake_secrets
from sidewatch.otlp import extracts, new_spans
from sidewatch.otlp.reader import Reader
from sidewatch.pipeline import excerpts
from spans.sessions import Session
from worker_rig import Call

ARGUMENT, ERROR = "deploy --to the-moon", "no route to the moon"


def fail_once(pipeline, command=ARGUMENT, error=ERROR, worker_uid=4242):
    session = Session()
    session.worker_uid = worker_uid
    with session.work_item(pipeline):
        session.cycle(Call("bash", {"command": "an honest command"}), text="an honest result")
        session.cycle(Call("bash", {"command": command}), text=error, is_error=True)
        session.end_turn()
    pipeline.settle()
    return session


def stored(pipeline):
    files = pipeline.folder.glob("spans.db*")
    return b"".join(file.read_bytes() for file in files).decode(errors="replace")


def command(pipeline, *args):
    return commands.run(*args, "--state-dir", pipeline.folder).stdout


def test_explain_shows_them_for_a_failed_call_and_no_other_is_kept(pipeline):
    session = fail_once(pipeline)

    told = command(pipeline, "explain", session.id)
    assert f'arguments: {{"command": "{ARGUMENT}"}}' in told and f"error: {ERROR}" in told
    assert "honest" not in stored(pipeline)


@pytest.mark.parametrize(
    ("settings", "worker_uid", "kept"),
    [
        ({"runs": {"excerpts": False}}, 4242, []),
        ({}, 0, [ERROR]),
        ({}, os.geteuid(), [ERROR]),
        ({"journal": {"keep_notes": True}}, 0, [ARGUMENT, ERROR]),
    ],
)
def test_what_is_kept_follows_the_switch_and_who_can_read(build, settings, worker_uid, kept):
    fail_once(pipeline := build(**settings), worker_uid=worker_uid)

    assert [text for text in (ARGUMENT, ERROR) if text in stored(pipeline)] == kept


@pytest.mark.parametrize("before", [0, 380, 4080, 50_000])
@pytest.mark.parametrize("after", [0, 580, 4080])
def test_a_secret_is_masked_wherever_the_text_is_cut(build, before, after):
    pipeline = build(content={"redact_spans": False})
    secret = fake_secrets.SHAPED["github_classic"](random.Random(before + after))
    text = f"{'a' * before} {secret} {'z' * after}"
    session = fail_once(pipeline, text, text)

    journal = stored(pipeline)
    assert not any(secret[at : at + 12] in journal for at in range(len(secret) - 12))
    [story] = commands.records("explain", session.id, "--state-dir", pipeline.folder)
    call = story["tree"]["steps"][1]["steps"][1]
    assert 0 < len(call["exception"]) < 1010 and 0 < len(call["sent"]) < 1010


@pytest.mark.parametrize("is_error", [False, True])
def test_a_finding_has_the_arguments_of_its_call(pipeline, is_error):
    with Session().work_item(pipeline) as session:
        for _ in range(8):
            session.cycle(Call("bash", {"command": ARGUMENT}), is_error=is_error)
    pipeline.settle()

    [loop] = pipeline.findings
    assert ARGUMENT in command(pipeline, "findings", loop.id)
    assert pipeline.downstream().count(ARGUMENT.encode()) == (8 if is_error else 1)
    assert pipeline.value("spans_duplicate_total") == 0


def test_they_leave_the_host_only_where_content_may(pipeline):
    fail_once(pipeline)
    payload, reader = pipeline.downstream(), Reader(pipeline.recorder.traces.convention)
    total = len(pipeline.spans_downstream())

    forwarded, spans = new_spans.without_excerpts(payload, total)
    assert b"moon" not in forwarded and spans == total - 2
    for content in True, False:
        [(_, request)] = extracts.by_trace(payload, reader, content)
        assert (b"moon" in request.SerializeToString()) == content


def test_purge_erases_one_sessions_and_a_repeated_report_does_not_bring_them_back(pipeline):
    session = fail_once(pipeline)
    fail_once(pipeline, "another command", "another error")

    command(pipeline, "purge", "--session", session.id, "--yes")
    session.replay()
    pipeline.settle()

    assert "moon" not in stored(pipeline) and "another error" in stored(pipeline)
    assert "FAILED tool_error" in command(pipeline, "explain", session.id)


@pytest.mark.parametrize(("seconds", "waiting"), [(120, 4), (0, 2)])
def test_arguments_leave_memory_soon_after_their_work_item(pipeline, monkeypatch, seconds, waiting):
    monkeypatch.setattr(excerpts, "AFTER_END_SECONDS", seconds)
    fail_once(pipeline)
    fail_once(pipeline)

    assert len(pipeline.recorder._excerpts._recent) == waiting
