"""The commands that a finding gives, in `findings ID` and on the page."""

import html
import json
import re
import subprocess
from pathlib import Path

import click
import msgspec
import pytest

from cli.commands import run
from harness import spans
from report.journals import Journal, finding
from sidewatch.cli import main
from sidewatch.findings.remedies import remedies, runbook
from sidewatch.findings.rules import RULES

pytestmark = pytest.mark.xdist_group("report")
ABOUT = {"store": "notes", "path": "/a  b.md", "session_id": "sesn_a", "line": 1, "kind": "jwt"}


def parsed(command):
    """What sidewatch is given once bash has read the line, and the line is one that it takes."""
    script = f'sidewatch() {{ printf "%s\\0" "$@"; }}; {command}'
    words = subprocess.check_output(["bash", "-c", script]).decode().split("\0")[:-1]
    target = main
    while isinstance(target, click.Group):
        target = target.get_command(click.Context(target), words.pop(0))
    return target.make_parser(click.Context(target)).parse_args(words)[0]


def test_each_command_of_each_rule_parses():
    made = (finding(rule, after_sha256="ab", change_id="c", **ABOUT) for rule in RULES)
    commands = {remedy.command for each in made for remedy in remedies(each)}

    assert "sidewatch memory interrupt sesn_a" in commands
    assert all(map(parsed, commands))


@pytest.mark.parametrize("name", ["Acme's notes", "--yes", "$HOME; `id` *", "a\nb\x1b[2J é"])
def test_a_name_stays_one_word(name):
    made = finding("instruction_in_memory", store=name, path=f"/{name}")
    given = parsed(next(r.command for r in remedies(made) if "rollback" in r.command))

    assert (given["store_name"], given["path"]) == (name, f"/{name}")


@pytest.mark.parametrize("rule", ["secret_in_memory", "bypass_write", "tool_loop"])
def test_the_command_and_the_page_give_the_same(journal, rule):
    made = journal.add_finding(rule, after=b"text\n", **ABOUT)
    told = json.loads(run("findings", "--config", journal.config, made.id, "--json").stdout)
    text = run("findings", "--config", journal.config, made.id).stdout
    on_page = map(html.unescape, re.findall('class="command">(.*?)<', journal.report()))

    assert told["commands"][0] == "sidewatch memory interrupt sesn_a"
    assert set(told["commands"]) <= {*on_page} & {*map(str.strip, text.splitlines())}


def test_a_bypass_with_no_known_session_still_says_where_to_go_on(journal):
    made = journal.add_finding("bypass_write", after=b"text\n")
    text = run("findings", "--config", journal.config, made.id).stdout

    assert re.search(r"runbook +docs/alerts.md#sidewatchbypasswrite\n", text)


def test_each_severity_of_each_rule_has_a_runbook_of_its_own_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/alerts.md").read_text().lower()
    for rule in RULES.values():
        forms = [form for form in rule.forms if form.alert]
        made = [msgspec.structs.replace(finding(rule.name), severity=f.severity) for f in forms]
        anchors = {runbook(each, "").removeprefix("docs/alerts.md#") for each in made}

        assert len(anchors) == len(forms)
        assert all(f"### {anchor}\n" in manual for anchor in anchors)


def test_a_secret_that_was_accepted_leaves_the_page(journal):
    made = journal.add_finding("secret_in_memory", after=b"text\n", **ABOUT)
    assert "1 secret in memory" in journal.report().text("attention")

    run("ack", "--config", journal.config, made.id)
    assert made.id not in journal.report()


def test_users_rules_mask_a_calls_arguments_too(tmp_path, stack):
    journal = Journal(tmp_path, content={"rules": [{"name": "customer", "pattern": r"CUST-\d+"}]})
    stack.callback(journal.close)
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": "CUST-41"}
    journal.add_spans([call := spans.span("execute_tool bash", attributes=attributes)])
    ids = {"trace_id": call.trace_id.hex(), "span_id": call.span_id.hex()}
    made = journal.add_finding("bypass_write", link="tool_call", tool="bash", **ids)

    for shown in (
        run("findings", "--config", journal.config, made.id).stdout,
        journal.report("--content"),
    ):
        assert "[redacted:customer]" in shown and "CUST-41" not in shown
