import json

import pytest

from cli.commands import run
from content.examples import filled
from harness import spans
from memory.by_hand import Wire, append
from sidewatch.content import Scanner
from sidewatch.otlp.messages import key_value
from sidewatch.review import diffs
from tracing.made_up import files_holding, token

ARGUMENTS = "gen_ai.tool.call.arguments"


def test_a_diff_shows_that_a_secret_changed_and_not_the_secret():
    password = filled("{alnum:14}")
    old, new = f"key {token(1)}\n{password}\n", f"key {token(2)}\npassword: {password}"
    assert diffs.unified(old, new, "a", "a", Scanner())[3:] == [
        "-key [redacted:github_token]",
        "-[redacted:password]",
        "+key [redacted:github_token]",
        "+password: [redacted:password]",
        "\\ No newline at end of file",
    ]


def session_spans(session, text):
    made = spans.run(f"task-{session}", root={"gen_ai.conversation.id": session})
    made[1].attributes.append(key_value(ARGUMENTS, json.dumps({"content": text})))
    return made


def test_purge_takes_one_sessions_or_one_findings_content_while_the_daemon_runs(daemon):
    secret = token()
    texts = {
        "sesn_a": "Ann Example lives at 12 Harbour Lane.",
        "sesn_b": "Bob Example prefers to be called.",
        "sesn_c": f'The "deploy" key is {secret}',
    }
    daemon.reload(content={"redact_spans": False})  # Or no span would hold the secret.
    with Wire(daemon) as hook:
        for number, (session, text) in enumerate(texts.items()):
            folder = hook.mount(
                daemon,
                session,
                {"/a.md": "start\n"},
                access="read_write",
                mount=number,
                session_id=session,
            )
            append(folder / "a.md", f"{text}\n")
        # One batch for all, as a worker sends them. The last is a run that is still open.
        batch = [span for each in texts.items() for span in session_spans(*each)]
        daemon.export(spans.request([*batch, *session_spans("sesn_d", f"seen: {secret}")[:-1]]))
        daemon.wait(lambda: sum("added" in c for c in daemon.records("changes")) == 3)
        daemon.wait(lambda: len(daemon.records("runs")) == 3)
        [finding] = daemon.records("findings", "--rule", "secret_in_memory")

        assert "1 file" in daemon.cli("purge", "--session", "sesn_a", "--yes")
        assert files_holding(texts["sesn_a"], daemon.state_dir) == []
        assert {"memory.db", "spans.db"} <= set(files_holding(secret, daemon.state_dir))
        assert "2 spans" in daemon.cli("purge", "--finding", finding["id"][:8], "--yes")
        assert files_holding(secret, daemon.state_dir) == []

    assert {"memory.db", "spans.db"} <= set(files_holding(texts["sesn_b"], daemon.state_dir))
    assert "succeeded in 3 cycles" in daemon.cli("explain", "task-sesn_a")
    daemon.export(spans.request(spans.run("later")))
    daemon.wait_value("runs_total", 4)
    assert "whole id" in daemon.cli("purge", "--session", "sesn_", "--yes", status=2)


@pytest.mark.parametrize(
    "flags", [["--session", ""], ["--session", "a", "--store", "b"], ["--finding", "a", "--spans"]]
)
def test_purge_refuses_what_could_erase_more_than_was_meant(flags, tmp_path):
    assert "--session" in run("purge", "--state-dir", tmp_path, "--yes", *flags, status=2).output
