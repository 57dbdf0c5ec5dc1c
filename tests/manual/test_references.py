"""The manual's references, held against the code."""

import re
import shlex
import tomllib

import click
import msgspec

from alerting.stack import alert_rules
from harness.needs import REPOSITORY
from manual import generate
from manual.pages import DOCS, PAGES, code, prose, rows, section
from sidewatch import cli
from sidewatch.config import sources
from sidewatch.config.export import Alertmanager, Fleet, Forward
from sidewatch.config.settings import Settings
from sidewatch.findings.records import Finding
from sidewatch.findings.rules import RULES
from sidewatch.metrics.catalog import Catalog

ALERTS, SETTINGS = DOCS / "alerts.md", DOCS / "settings.md"
EXAMPLE = REPOSITORY / "config" / "sidewatch.toml"


def defaults():
    remote = {"endpoint": "http://127.0.0.1:1"}
    settings = Settings(alertmanager=Alertmanager(**remote), fleet=Fleet(url="postgresql://"))
    data = msgspec.json.decode(msgspec.json.encode(settings))
    data["forward"] = msgspec.to_builtins(Forward(**remote))
    plain = {name: data.pop(name) for name in list(data) if not isinstance(data[name], dict)}
    return plain | {f"{t}.{key}": v for t, keys in data.items() for key, v in keys.items()}


def test_what_is_generated_is_current():
    for file, text in generate.files().items():
        assert file.read_text() == text, "run `make generate`"


def test_each_metric_that_the_manual_names_exists():
    known = {family.name for family in Catalog(1).families}
    known |= {"sidewatch_runbook_base", "sidewatch_reader", "sidewatch_writer"}  # No metrics.
    for page in PAGES:
        named = re.findall(r"\bsidewatch_\w*[a-z]\b", page.read_text())
        assert {re.sub("_(bucket|sum|count)$", "", name) for name in named} <= known, page.name


def test_each_setting_is_listed_with_its_default_and_how_to_change_it():
    listed = {}
    for name, default, change, _ in [r for r in rows(prose(SETTINGS)) if len(r) == 4]:
        for table in ("forward", "alertmanager"):
            listed[name.strip("`").replace("*", table)] = default, change
    actual = defaults()

    assert listed.keys() == actual.keys()
    for name, (default, change) in listed.items():
        fixed = {name, name.partition(".")[0]} & set(sources.NEED_RESTART)
        assert change == ("restart" if fixed else "reload"), name
        if default.startswith("`"):
            assert tomllib.loads(f"value = {default.strip('`')}")["value"] == actual[name], name


def test_the_variables_in_the_manual_are_accepted():
    lines = re.findall(r"^SIDEWATCH_.*", SETTINGS.read_text(), re.M)
    environ = dict(shlex.split(line)[0].split("=", 1) for line in lines)
    assert sources.load(EXAMPLE, None, environ).memory.read_only == ("policy", "shared-*")


def test_the_example_file_has_the_defaults():
    assert sources.load(EXAMPLE, None, {}) == Settings()


def test_the_example_file_is_valid_with_its_comments_turned_on(tmp_path):
    (file := tmp_path / "all.toml").write_text(re.sub(r"(?m)^#(?=\S)", "", EXAMPLE.read_text()))
    settings = sources.load(file, None, {})
    assert settings.forward and settings.alertmanager and settings.otlp.client_ca_file


def test_each_alert_has_a_runbook_in_the_part_for_its_severity():
    runbooks = {}
    for part in re.split(r"(?m)^## ", prose(ALERTS)):
        severity = "page" if part.startswith("Pages") else "ticket"
        runbooks |= dict.fromkeys(re.findall(r"(?m)^### (Sidewatch\w+)\n\n[^#]", part), severity)
    assert runbooks == {name: rule["labels"]["severity"] for name, rule in alert_rules().items()}


def test_the_runbooks_use_only_commands_options_and_settings_that_exist():
    settings, mentions = defaults(), code(prose(ALERTS))
    commands = [each.split()[1:] for each in mentions if each.startswith("sidewatch ")]
    tables = "|".join({name.partition(".")[0] for name in settings})
    assert commands
    for name, *words in commands:
        command = cli.main.get_command(click.Context(cli.main), name)
        if isinstance(command, click.Group) and words:
            command = command.get_command(click.Context(command), words[0])
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= options, name
    for mention in mentions:
        if named := re.match(rf"({tables})\.(?!yml|tmpl|db)\w+", mention):
            assert named[0] in settings


def test_each_field_of_a_finding_is_listed():
    table = rows(section(DOCS / "findings.md", "Fields"))
    fields = [name for names, _ in table for name in code(names)]
    assert sorted(fields) == sorted(Finding.__struct_fields__)


def test_each_alert_that_a_rule_names_exists():
    assert {r.alert for r in RULES.values() if isinstance(r.alert, str)} <= alert_rules().keys()
