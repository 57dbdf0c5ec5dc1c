"""The shipped files, as the tools of Prometheus see them."""

import re
import subprocess

import pytest

from alerting.stack import SHIPPED, alert_rules, shipped
from harness import needs
from sidewatch.findings.rules.content import SECRET_IN_MEMORY
from sidewatch.metrics.catalog import Catalog


@pytest.mark.parametrize(
    "command",
    [
        "promtool check config prometheus.yml",
        "promtool test rules rules.test.yml",
        "amtool check-config alertmanager.yml",
    ],
)
def test_the_shipped_files_pass(command):
    program, *args = command.split()
    done = subprocess.run([needs.program(program), *args], cwd=SHIPPED, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_each_alert_has_a_case_that_fires_and_one_that_does_not():
    cases = [c for test in shipped("rules.test.yml")["tests"] for c in test["alert_rule_test"]]
    quiet = [case for case in cases if not case["exp_alerts"] and case["eval_time"] != "0m"]

    assert {case["alertname"] for case in cases if case["exp_alerts"]} == alert_rules().keys()
    assert {case["alertname"] for case in quiet} == alert_rules().keys()


def test_each_alert_has_a_route_and_a_link_to_its_runbook():
    for name, rule in alert_rules().items():
        assert rule["labels"]["severity"] in ("page", "ticket")
        assert rule["annotations"]["runbook_url"].endswith(f"docs/alerts.md#{name.lower()}")


def test_each_alert_says_what_to_do():
    for name, rule in alert_rules().items():
        assert rule["annotations"]["description"].endswith("."), name


def test_the_rules_and_their_cases_use_only_metrics_and_labels_that_exist():
    labels = {family.name: set(family.labels) for family in Catalog(10).families}
    for file in ("rules.yml", "rules.test.yml"):
        text = (SHIPPED / file).read_text().replace("sidewatch_runbook_base", "")
        uses = re.findall(r"(?<![:\w])(sidewatch_\w+)(?:\{([^}]*)\})?", text)
        assert uses
        for name, matchers in uses:
            assert set(re.findall(r'(\w+)[=!~]+"', matchers)) <= labels[name] | {"job", "instance"}


def test_the_page_for_a_secret_promises_no_day_on_which_the_server_forgets_it():
    runbook = SECRET_IN_MEMORY.alert.runbook
    assert "for good" in runbook and "days" not in runbook
