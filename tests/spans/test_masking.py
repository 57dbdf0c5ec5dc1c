"""A secret in a span reaches neither the journal nor a back end, and no cut lets part of one by."""

import json

import pytest

from cli.commands import run as command
from content.examples import filled
from harness import spans
from harness.backend import Backend
from harness.daemon import Daemon
from sidewatch.config.content import Content, OwnRule
from sidewatch.content import Rule, Scanner
from sidewatch.content.patterns import Patterns
from sidewatch.content.rules import built_in
from sidewatch.journal import known_patterns
from sidewatch.journal.known_patterns import KnownPatterns
from sidewatch.otlp.masking import Masker
from sidewatch.otlp.messages import Request, key_value, spans_of
from tracing.made_up import files_holding, token

ARGUMENTS = "gen_ai.tool.call.arguments"
SECRET, MARK = token(), "[redacted:github_token]"


def texts_of(message, depth=0):
    """Give a message every part that it can have, and yield a setter for each of its texts."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and depth < 11:
            yield from texts_of(value.add() if field.is_repeated else value, depth + 1)
        elif field.type == field.TYPE_STRING and field.is_repeated:
            yield value.append
        elif field.type == field.TYPE_STRING:
            yield lambda text, name=field.name: setattr(message, name, text)
        elif field.name == "bytes_value":
            yield lambda text: setattr(message, "bytes_value", text.encode())


def test_a_secret_is_masked_in_any_one_text_that_otlp_has():
    masker, places = Masker(Content()), len(list(texts_of(Request())))
    assert places > 100
    for place in range(places):
        request = Request()
        next(put for n, put in enumerate(texts_of(request)) if n == place)(f"a {SECRET} b")
        payload = spans.request(spans.run()).SerializeToString() + request.SerializeToString()

        masked = masker.mask(payload)

        assert SECRET.encode() not in masked and f"a {MARK} b".encode() in masked, request


def test_json_stays_json_and_a_key_gives_its_value_away_each_time():
    given = {ARGUMENTS: json.dumps({"content": f"a\n{SECRET}\nb"}), "n": 3}
    span = spans.span("step", attributes=given | {"db.password": filled("{alnum:14}")})
    masker, payload = Masker(Content()), spans.request([span, span]).SerializeToString()

    for each in spans_of(Request.FromString(masker.mask(payload) + masker.mask(payload))):
        masked = spans.attributes_of(each)
        assert json.loads(masked[ARGUMENTS]) == {"content": f"a\n{MARK}\nb"}
        assert (masked["db.password"], masked["n"]) == ("[redacted:password]", 3)


@pytest.mark.slow
def test_what_each_rule_finds_is_masked_among_the_other_texts_of_a_request():
    rules = [rule for rule in built_in() if rule.mask]
    honest = [
        filled(rule.miss) for rule in rules if not Scanner().to_mask(filled(rule.miss).encode())
    ]
    others = spans.request([spans.span(text) for text in honest]).SerializeToString()
    for rule in rules:
        payload = others + spans.request([spans.span(filled(rule.hit))]).SerializeToString()

        assert b"[redacted:" in Masker(Content()).mask(payload), rule.kind


def test_a_users_rule_that_is_tied_to_the_ends_of_a_text_masks_it():
    masker = Masker(Content(rules=(OwnRule(name="patient", pattern=r"^PAT-\d+$"),)))
    payload = spans.request([*spans.run(), spans.span("PAT-123456")]).SerializeToString()

    assert b"PAT-1" not in masker.mask(payload)


def test_a_write_rule_masks_values_and_errors_after_a_restart_and_leaves_ids(tmp_path):
    KnownPatterns(tmp_path).add(Patterns([Rule("pin", r"\b\d{6}\b")]))
    masker = Masker(Content(), KnownPatterns(tmp_path).current)
    kept = {"anthropic.session.id": "sesn-123456", "gen_ai.request.model": "large-250101"}
    span = spans.span("step", attributes=kept | {ARGUMENTS: json.dumps("pin\n654321")})
    failed = spans.span("step")
    failed.status.message = "no file 654321"

    payloads = [masker.mask(spans.request([each]).SerializeToString()) for each in (span, failed)]
    span, failed = spans_of(Request.FromString(b"".join(payloads)))
    assert spans.attributes_of(span) == kept | {ARGUMENTS: json.dumps("pin\n[redacted:pin]")}
    assert failed.status.message == "no file [redacted:pin]"


def test_a_pattern_that_no_mount_has_had_for_a_week_is_forgotten(tmp_path, monkeypatch):
    known, today = KnownPatterns(tmp_path), known_patterns._today()
    for days, name in (0, "old"), (0, "kept"), (5, "kept"), (8, "new"):
        monkeypatch.setattr(known_patterns, "_today", lambda days=days: today + days)
        known.add(Patterns([Rule(name, name)]))

    assert [rule.kind for rule in KnownPatterns(tmp_path).current.rules] == ["kept", "new"]


def test_a_request_with_no_secret_keeps_its_bytes():
    payload = spans.request(spans.run()).SerializeToString()

    assert Masker(Content()).mask(payload) is payload


def test_by_default_no_secret_reaches_the_journal_or_a_back_end(tmp_path, stack):
    backend = stack.enter_context(Backend())
    daemon = stack.enter_context(Daemon(tmp_path, forward=[backend.start().settings()]))
    made = spans.run()
    made[1].attributes.append(key_value(ARGUMENTS, json.dumps({"command": f"echo {SECRET}"})))

    daemon.export(spans.request(made))
    daemon.wait(lambda: len(backend.spans()) == len(made))

    assert SECRET not in str(backend.spans()) and MARK in str(backend.spans())
    assert not files_holding(SECRET, daemon.state_dir)


def test_the_setting_leaves_spans_as_they_came(build):
    pipeline = build(content={"redact_spans": False})
    pipeline.send([spans.span("step", attributes={"note": SECRET})])

    assert SECRET.encode() in pipeline.downstream()


def runs_named_with_secrets():
    """Failed runs whose names and ids end in a secret: whole, and across each limit of length."""
    made = []
    for length in (0, 30, 50, 100, 180, 230):
        text = f"{'n' * length} {SECRET}"
        names = {"task.kind": text, "gen_ai.conversation.id": text, "run.cycle_count": text}
        made += spans.run(text, failure=text, tool=text, root=names)
        made.append(spans.span(f"agent.{text}", made[-1]))
        made += spans.run(root={"result.status": text})
    return made


@pytest.mark.parametrize("redact", [True, False])
def test_no_part_of_a_secret_at_the_end_of_a_name_is_shown(tmp_path, redact):
    with Daemon(tmp_path, content={"redact_spans": redact}) as daemon:
        daemon.export(spans.request(runs_named_with_secrets()))
        daemon.wait_value("runs_total", 12)
        shown = {"log": daemon.log(), "metrics": daemon.scrape()}
    page = tmp_path / "report.html"
    for line in ("runs", "runs --json", "findings --json", "summary", f"report --output {page}"):
        shown[line] = command(*line.split(), "--config", daemon.config).output
    shown["page"] = page.read_text()

    assert MARK in shown["runs --json"]
    assert [place for place, text in shown.items() if SECRET[:8] in text] == []


def test_check_shows_no_part_of_a_secret():
    saved = spans.to_json(spans.request(runs_named_with_secrets()))

    shown = command("check", "-", input=saved, status=1).output

    assert MARK in shown and SECRET[:8] not in shown
