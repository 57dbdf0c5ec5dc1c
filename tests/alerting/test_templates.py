"""The shipped templates, as a real Alertmanager renders them for Slack and as plain text."""

import shlex
import time

import pytest
import urllib3

from alerting.stack import Alertmanager
from sidewatch.config import export
from sidewatch.export.alertmanager import Pusher
from sidewatch.findings.records import Finding
from sidewatch.journal.memory import MemoryJournal
from sidewatch.journal.spans import SpanJournal
from sidewatch.metrics.catalog import Catalog
from sidewatch.runtime.reporter import Reporter

pytestmark = pytest.mark.xdist_group("templates")
PATH = "/<!channel> `a` & <https://example.com|b>.md"
FORMS = {"plain": "sidewatch", "slack": "sidewatch.slack"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Alertmanager(tmp_path_factory.mktemp("templates")) as server:
        yield server.start(templates=FORMS)


def rendered(server, word):
    """The title and text in each form, of the notification whose title has this word."""

    def find():
        shown = {
            each["channel"]: each["attachments"][0]
            for each in server.rendered()[::-1]
            if word in each["attachments"][0]["title"]
        }
        return len(shown) == len(FORMS) and shown

    return {form: (it["title"], it["text"]) for form, it in server.wait(find, word).items()}


def test_a_push_names_the_store_path_and_host_and_the_command(server, tmp_path, stack):
    journals, metrics = (SpanJournal(tmp_path), MemoryJournal(tmp_path)), Catalog(10)
    settings = export.Alertmanager(endpoint=server.url, link_wait_seconds=0)
    pusher = Pusher(settings, *journals, metrics, Reporter(metrics), "pod-7")
    stack.callback(pusher.stop)
    call = {"session_id": "sesn_1", "tool": "bash", "tool_call_id": "toolu_1"}
    what = {"rule": "bypass_write", "severity": "critical", "message": f"{PATH} changed."}
    pusher.offer(Finding(id="f00d", time=time.time(), store="policy", path=PATH, **what, **call))
    pusher.start()

    shown = rendered(server, "policy")

    title, text = shown["plain"]
    assert title == f"Bypass write to the read_only store policy: {PATH} [pod-7]"
    assert text.splitlines()[:6] == [
        f"{PATH} changed.",
        "Session: sesn_1",
        "Tool call: bash toolu_1",
        "Run on pod-7, or with --fleet: sidewatch findings f00d",
        "Then: sidewatch memory interrupt sesn_1",
        "Runbook: docs/alerts.md#sidewatchbypasswrite",
    ]
    title, text = shown["slack"]
    assert "store policy: /&lt;!channel&gt;" in title and title.endswith("[pod-7]")
    assert "`sidewatch findings f00d`" in text
    assert "<" not in title + text and "`a`" not in text


def test_a_rule_gets_a_command_that_fits_it(server):
    store = "it's; $(id)"
    alerts = [
        {"labels": {"alertname": name, "instance": host, "severity": "page", **more}}
        for name, host, more in (
            ("SidewatchBypassWrite", "one", {"store": store}),
            ("SidewatchDown", "two", {}),
        )
    ]
    urllib3.request("POST", f"{server.url}/api/v2/alerts", json=alerts)

    for _, text in rendered(server, "[one]").values():
        command = text.partition("--fleet")[2].splitlines()[0].strip("`: ")
        assert shlex.split(command) == ["sidewatch", "findings", f"--store={store}"]
    for _, text in rendered(server, "[two]").values():
        assert "Run on two: sidewatch doctor" in text.replace("`", "")


@pytest.mark.parametrize(
    ("instance", "host"),
    [
        ("127.0.0.1:19317", "the host of Prometheus"),
        ("worker-3.internal:19317", "worker-3.internal"),
        ("[fd00::7]:19317", "[fd00::7]"),
    ],
)
def test_a_rule_says_what_happened_what_to_do_and_on_which_host(server, instance, host):
    labels = {"alertname": f"SidewatchAt{instance}", "instance": instance, "severity": "page"}
    annotations = {
        "summary": "It is full",
        "description": "Free it.",
        "details": "sidewatch stores",
    }
    alert = {"labels": labels | {"store": "notes"}, "annotations": annotations}
    urllib3.request("POST", f"{server.url}/api/v2/alerts", json=[alert])

    for title, text in rendered(server, f"[{host}]").values():
        assert title == f"It is full [{host}]"
        assert text.replace("`", "").splitlines()[:3] == [
            "It is full.",
            "Free it.",
            f"Run on {host}, or with --fleet: sidewatch stores",
        ]
