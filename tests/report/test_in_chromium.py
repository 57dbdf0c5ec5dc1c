"""The report of a real daemon that was fed hostile text, as a browser shows it."""

import shutil
import time
from types import SimpleNamespace

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from harness import needs, spans
from harness.daemon import Daemon
from report.browser import Browser
from report.journals import Journal, report, summary
from sidewatch.findings.records import LinkedCall, Writer
from sidewatch.otlp.messages import key_value

pytestmark = pytest.mark.xdist_group("report in chromium")

HOSTILE = "\"'><img src=x><script>alert(1)<\\script>{{7*7}}&amp;\u202e\x1b[2J"
AS_TEXT = "\"'><img src=x><script>alert(1)<\\script>{{7*7}}&amp;\\u202e\\x1b[2J"
NAMES = ("task", "kind", "class", "tool", "span", "store", "edited", "lost")
CONTENT = ("context", "response", "arguments", "result", "message", "stack", "old", "new", "value")
ELEMENTS = (
    "html head meta title style body header main footer section article h1 h2 h3 p a b bdi span"
    " small ul li dl dt dd div code pre details summary table tbody tr th td figure figcaption"
    " svg rect text polygon polyline line"
)
LONG = "W" * 3000


def name(field):
    return field + HOSTILE


def secret(field):
    return f"SECRET-{field}{HOSTILE}</pre></style></title>"


def hostile_run():
    root = {"task.kind": name("kind")}
    made = spans.run(name("task"), 1, name("class"), name("tool"), root, start=time.time() - 5)
    plan, tool, cycle, _ = made
    del plan.attributes[-2:]
    plan.attributes.extend(key_value(f"plan.{key}", secret(key)) for key in ("context", "response"))
    for key in ("arguments", "result"):
        tool.attributes.append(key_value(f"gen_ai.tool.call.{key}", secret(key)))
    thrown = {"exception.message": secret("message"), "exception.stacktrace": secret("stack")}
    attributes = [key_value(*pair) for pair in thrown.items()]
    tool.events.append(Span.Event(name="exception", attributes=attributes))
    foreign = spans.span(name("span"), cycle, error=True, start=time.time() - 6)
    return [foreign, *made, *spans.run("careless", 1, root={"result.status": secret("value")})]


def mount(folder, files):
    folder.mkdir()
    (folder / ".anthropic-memory-store").write_text(f"version 1\nmemstore_{len(folder.name)}")
    for path, text in files.items():
        (folder / path).write_text(text)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = needs.program("chromium", "chromium-browser", "google-chrome")
    with Browser(program, tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    memory = {"read_only": ["store*"], "settle_seconds": 0.2, "require": "proof"}
    with Daemon(folder, memory=memory) as daemon:
        guarded, notes = daemon.root / name("store"), daemon.root / "notes"
        mount(guarded, {name("edited"): secret("old") + "\n"})
        mount(notes, {name("lost"): secret("lost")})
        daemon.wait_value("memory_files", 2)
        daemon.wait(lambda: daemon.findings("file_unsyncable"))
        with (guarded / name("edited")).open("a") as file:
            file.write(secret("new") + "\n")
        shutil.rmtree(notes)
        daemon.export(spans.request(hostile_run()))
        daemon.wait_value("runs_total", 2)
        daemon.wait(lambda: daemon.findings("bypass_write") and daemon.findings("file_lost"))
        made = SimpleNamespace(bare=folder / "bare.html", full=folder / "full.html")
        made.bare.write_text(report(daemon.config))
        made.full.write_text(report(daemon.config, "--content"))
    made.wide = folder / "wide.html"
    made.wide.write_text(long_text_everywhere(tmp_path_factory.mktemp("long")))
    return made


def long_text_everywhere(folder):
    """With the fields that only a hook or a privileged daemon fills."""
    journal, text = Journal(folder), HOSTILE + LONG
    journal.add_spans(spans.run(text, 2, text, text, {"task.kind": text}))
    journal.add_runs(summary("failure", session_id=text, failed_tool=text) for _ in range(10))
    journal.add_store(text, history=[3000, 4000], store_id=text)
    journal.add_store("notes", {"W" * 250: b"\xff"})
    call = LinkedCall(text, "", "", text, text)
    fields = dict.fromkeys(("store", "path", "message", "session_id", "tool", "tool_call_id"), text)
    for rule in ("bypass_write", "unverified_write", "file_lost", "hook_conflict"):
        data = text.encode()
        journal.add_finding(rule, b"", data, link="tool_call", writer=Writer(1, text), **fields)
        journal.add_finding(rule, link="overlap", candidates=(call, call), **fields)
    page = journal.report("--content")
    journal.close()
    return page


@pytest.mark.parametrize("page", ["full", "wide"])
def test_hostile_text_makes_no_element_no_request_and_no_error(browser, pages, page):
    path = getattr(pages, page)
    browser.open(path)

    elements = browser.ask("[...document.querySelectorAll('*')].map(e => e.localName)")
    assert set(elements) <= set(ELEMENTS.split()) and elements.count("style") == 1
    assert [r["request"]["url"] for r in browser.seen("Network.requestWillBeSent")] == [
        path.as_uri()
    ]
    assert browser.seen("Log.entryAdded") == []
    assert browser.ask("[...document.links].every(a => document.querySelector(a.hash))")
    assert all(c.isprintable() or c in "\n\t" for c in browser.ask("document.body.textContent"))


def test_each_field_is_shown_as_the_text_it_is(browser, pages):
    browser.open(pages.full)
    text = browser.ask("document.body.textContent")

    assert [field for field in NAMES if field + AS_TEXT not in text] == []
    assert [field for field in CONTENT if f"SECRET-{field}" not in text] == []
    assert f"+SECRET-new{AS_TEXT}</pre></style></title>" in text


def test_no_content_is_in_the_file_without_the_flag(pages):
    html = pages.bare.read_text()

    assert "SECRET" not in html
    assert "1 line added, 0 removed" in html and "result.status on agent.run must be" in html


def test_the_daemons_own_blind_spots_are_named(browser, pages):
    browser.open(pages.bare)
    text = browser.ask("document.querySelector('#attention').textContent")

    assert "1 store not fully covered" in text and "(weak_evidence)" in text
    assert "and its health check passes" in text


def test_the_policy_would_stop_markup_that_got_through(browser, pages, tmp_path):
    markup = "<script>document.title = 'ran'</script><img src='x.png'><p id=p style='top: 1px'>"
    broken = tmp_path / "broken.html"
    broken.write_text(pages.bare.read_text().replace("<main>", markup + "<main>"))
    browser.open(broken)

    assert browser.ask("[document.title == 'ran', getComputedStyle(p).top]") == [False, "auto"]
    assert [each["blockedReason"] for each in browser.seen("Network.loadingFailed")] == ["csp"]


@pytest.mark.parametrize("width", [340, 760])
def test_nothing_reaches_past_the_edge_of_a_small_screen(browser, pages, width):
    browser.open(pages.wide, width)
    beyond = (
        "[...document.querySelectorAll('body *')]"
        ".filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.localName)"
    )

    assert browser.ask(beyond) == []


@pytest.mark.parametrize(
    ("scheme", "media", "is_light"),
    [("light", "screen", True), ("dark", "screen", False), ("dark", "print", True)],
)
def test_all_text_has_enough_contrast(browser, pages, scheme, media, is_light):
    browser.open(pages.full, scheme=scheme, media=media)
    pairs = browser.ask("""(() => {
        const rgb = color => color.match(/[\\d.]+/g).map(Number);
        const behind = e => {
            const color = rgb(getComputedStyle(e).backgroundColor);
            return color[3] === 0 ? behind(e.parentElement) : color;
        };
        const all = [...document.querySelectorAll('body, body *')];
        return all.map(e => [rgb(getComputedStyle(e).color), behind(e)]);
    })()""")

    assert (luminance(pairs[0][1]) > 0.5) == is_light
    for pair in pairs:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_print_opens_what_the_screen_folds(browser, pages):
    visible = "document.querySelector('details pre').checkVisibility()"
    browser.open(pages.full)
    assert not browser.ask(visible)

    browser.open(pages.full, media="print")
    assert browser.ask(visible)


def luminance(rgb):
    """As WCAG defines it."""
    parts = [c / 255 / 12.92 if c <= 10 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in rgb]
    return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2]
