import json
import re
import runpy
import subprocess
from string import Template

import pytest

from harness import needs
from harness.daemon import PROGRAM, environment

FOLDER = needs.REPOSITORY / "config" / "grafana"
FILE = FOLDER / "dashboards" / "sidewatch.json"
VARIABLES = {
    "instance": ".*",
    "store": ".*",
    "__range": "1h",
    "__range_s": "3600",
    "__rate_interval": "1m",
}


def panels():
    return [panel for panel in json.loads(FILE.read_text())["panels"] if panel["type"] != "row"]


def test_the_dashboard_is_what_its_code_builds():
    built = runpy.run_path(str(FOLDER / "build_dashboard.py"))["build"]()
    assert FILE.read_text() == built, "run `make generate`"


def test_each_panel_has_a_unit_a_description_and_a_place_of_its_own():
    cells = []
    for panel in panels():
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"], panel["title"]
        assert all("$instance" in target["expr"] for target in panel["targets"]), panel["title"]
        x, y, w, h = map(panel["gridPos"].get, "xywh")
        assert x + w <= 24
        cells += [(x + i, y + j) for i in range(w) for j in range(h)]
    assert len(cells) == len(set(cells))


@pytest.mark.slow
def test_every_query_gets_data_from_the_demo(prometheus, stack):
    needs.program("prometheus")  # Skip before the demo has been paid for.
    command = [*PROGRAM, "demo", "--keep", "--json"]
    demo = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()))
    stack.callback(demo.terminate)
    address = next(line["metrics"] for line in map(json.loads, demo.stdout) if "metrics" in line)
    prometheus.start(address).wait_for_scrapes(2)

    def ask(expression):
        return prometheus.query(Template(expression).substitute(VARIABLES))

    answers = {(p["title"], t["refId"]): ask(t["expr"]) for p in panels() for t in p["targets"]}
    assert [query for query, series in answers.items() if not series] == []
    lights = {p["title"]: answers[p["title"], "A"] for p in panels() if p["type"] == "stat"}
    lit = {title for title, [series] in lights.items() if series["value"][1] != "0"}
    assert lit - {"Files at risk"} == {"Stores bypassed", "Stores with losses"}
    for variable in json.loads(FILE.read_text())["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert ask(selector)[0]["metric"][label]
