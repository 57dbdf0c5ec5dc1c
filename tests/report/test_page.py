"""What the page says about a journal."""

import re
import socket
import stat
import time

import pytest

from harness import spans
from report.journals import Journal, invoke, summary
from sidewatch.findings.rules import RULES, SPAN_RULES

pytestmark = pytest.mark.xdist_group("report")  # The templates are compiled once.

DAY = 86_400


def test_an_empty_journal_is_not_called_healthy(journal):
    page = journal.report()

    assert page.headline == "No run and no store was seen"
    assert "do not reach sidewatch" in page.text("attention")


def test_a_quiet_night_says_so_and_says_what_was_watched(journal):
    journal.add_runs([summary("success")])
    journal.add_store("policy", {"a.md": b"a"}, access="read_only")
    page = journal.report()

    assert page.headline == "Nothing needs attention"
    assert "Stores watched 1 of 1" in page.text("attention")
    assert "Success rate 100%" in page.text("attention")


def test_a_stopped_daemon_needs_attention(journal):
    journal.add_store("policy", {"a.md": b"a"})
    journal.stop()
    page = journal.report()

    assert page.text("attention").startswith("critical The daemon is not running")
    assert "Stores watched 0 of 1" in page.text("attention")
    assert "not watched" in page.text("stores")


def test_a_daemon_that_holds_its_lock_but_does_not_answer_needs_attention(tmp_path, stack):
    deaf = stack.enter_context(socket.socket())
    deaf.bind(("127.0.0.1", 0))
    journal = Journal(tmp_path, metrics={"listen": f"127.0.0.1:{deaf.getsockname()[1]}"})
    stack.callback(journal.close)

    assert "critical The daemon may not be watching" in journal.report().text("attention")


def test_stores_that_are_not_covered_need_attention(journal):
    (journal.root / "unseen").mkdir()
    journal.add_store("this-morning", access="unknown")
    journal.add_store("last-week", access="unknown", updated=time.time() - 7 * DAY)
    text = journal.report().text("attention")

    assert "critical 1 store not fully covered unseen (the daemon has not seen it)" in text
    assert "No write to this-morning, unseen counts as a bypass" in text


def test_a_missing_root_needs_attention(journal):
    journal.root.rmdir()

    assert f"does not exist {journal.root}" in journal.report().text("attention")


def test_no_kind_of_finding_is_passed_over(journal):
    shown_as_state = {"file_unsyncable", "run_abandoned"}
    rules = RULES.keys() - shown_as_state - set(SPAN_RULES)
    found = [journal.add_finding(rule, store="policy", path="/a.md") for rule in rules]
    journal.add_spans(spans.run(root={"run.cycle_count": 9, "task.kind": None}))
    page = journal.report()

    assert [finding.rule for finding in found if finding.id not in page] == []
    assert "critical A store in memory.read_only was attached" in page.text("attention")
    assert "2 convention violations" in page.text("attention")
    assert "says run.cycle_count=9, but has 3 cycles" in page.text("violations")


def test_unknown_outcomes_stay_out_of_the_success_rate(journal):
    journal.add_runs(summary("unknown") for _ in range(6))
    assert "Success rate Unknown" in journal.report().text()

    journal.add_runs(map(summary, ["success", "success", "failure", "abandoned"]))
    assert "Success rate 50% of 4 known outcomes" in journal.report().text()


def test_one_failure_among_many_is_not_rounded_away(journal):
    journal.add_runs([summary("failure"), *(summary("success") for _ in range(2500))])

    assert "Success rate 99.9%" in journal.report().text()


def test_since_bounds_runs_and_findings_but_a_fast_clock_hides_nothing(journal):
    journal.add_runs([summary("failure", ago=2 * DAY), summary("failure", ago=-400 * DAY)])
    journal.add_finding("bypass_write", time=time.time() - 2 * DAY)
    day, month = journal.report().text(), journal.report("--since", "30d").text()

    assert "1 of 1 run failed" in day and "Bypasses none recorded" in day
    assert "2 of 2 runs failed" in month and "1 write bypassed" in month
    assert "The journal keeps 14 days" in month


def test_a_flood_of_one_class_is_capped_and_hides_no_other(journal):
    journal.add_spans(spans.run("the-rare-one", failure="tool_error", start=time.time() - 9000))
    journal.add_runs(summary("failure", failed_cycle=7, failed_tool="fetch") for _ in range(300))
    page = journal.report()

    assert page.count('<article class="card run">') == 20
    text = page.text("failures")
    assert "Run the-rare-one failed in cycle 2, in tool search" in text
    assert "20 of 301 failed runs" in text and "the other 281" in text
    assert "timeout 300 in fetch retry 300" in text
    assert "Cycle 7: 300 retry" in text
    assert "no longer has this run's spans" in text


def test_a_long_run_keeps_its_start_its_end_and_its_slowest_step(journal):
    made = spans.run("long", cycles=300, failure="timeout", tool="fetch_invoice")
    made[150 * 3 + 1].end_time_unix_nano += 20 * 10**9
    journal.add_spans(made)
    page = journal.report()

    rows = re.findall(r'class="depth-\d"><bdi>(.*?)</bdi>', page)
    assert rows == [
        *("run", "cycle 0", "cycle 1", "cycles 2 to 149"),
        *("cycle 150", "plan", "tool search", "cycles 151 to 295"),
        *("cycle 296", "cycle 297", "cycle 298", "cycle 299", "plan", "tool fetch_invoice"),
    ]
    assert "Not drawn one by one: 889 steps" in page.text()
    [last_call] = re.findall(r'<rect class="failure" x="[\d.]+%" width="([\d.]+)%"', page)[-1:]
    assert float(last_call) > 4  # To scale it would be 0.17% of the run.


def test_an_abandoned_run_has_a_waterfall(journal):
    journal.add_spans(spans.run(cycles=5)[:-1])
    page = journal.report()

    assert "1 run went silent" in page.text("attention")
    assert "abandoned after cycle 4" in page.text("failures")
    assert "<bdi>cycle 4</bdi>" in page


def test_a_diff_is_counted_without_the_flag_and_shown_with_it(journal):
    after = b"keep\n++ one\n" + b"more\n" * 100
    found = journal.add_finding("bypass_write", b"keep\n-- gone\n", after, path="/a\nb.md")
    bare, full = journal.report().text("bypasses"), journal.report("--content").text("bypasses")

    assert f"101 lines added, 1 removed. sidewatch findings {found.id}" in bare
    assert "gone" not in bare and "keep" not in bare
    assert "keep --- gone +++ one" in full and "44 more lines" in full


def test_a_bypass_names_its_tool_call_and_with_the_flag_its_arguments(journal):
    call = spans.span("execute_tool bash", None, {"gen_ai.tool.call.arguments": "echo <x> >> a"})
    journal.add_spans([call])
    ids = {"trace_id": call.trace_id.hex(), "span_id": call.span_id.hex(), "tool_call_id": "call_9"}
    journal.add_finding("bypass_write", link="tool_call", tool="bash", cycle_index=2, **ids)
    bare = journal.report()

    assert "tool call bash call_9 in cycle 2" in bare.text("bypasses") and "echo" not in bare
    assert "echo <x> >> a" in journal.report("--content").text("bypasses")


def test_a_flood_of_bypasses_names_the_quieter_store_too(journal):
    journal.add_finding("bypass_write", store="quiet")
    for _ in range(25):
        journal.add_finding("bypass_write", store="loud")
    text = journal.report().text()

    assert "26 writes bypassed read_only In loud (25), quiet (1)" in text
    assert "Showing 20 of 26 writes" in text


def test_a_canary_is_not_a_bypass(journal):
    journal.add_finding("bypass_write", reason="canary")
    text = journal.report().text()

    assert "Bypasses none recorded" in text and "Not counted: 1 test write" in text


def test_recover_is_offered_only_where_there_is_a_copy(journal):
    kept = journal.add_finding("file_lost", after=b"x" * 2048, store="notes", path="/kept.md")
    gone = journal.add_finding("file_lost", after_sha256="ab" * 32, store="notes", path="/gone.md")
    text = journal.report().text("lost")

    assert f"a copy of 2.0 KiB. sidewatch recover {kept.id}" in text
    assert f"has no copy. sidewatch findings {gone.id}" in text


def test_a_growing_store_has_a_chart_and_its_days_left(journal):
    journal.add_store("notes", history=range(5000, 8000 + 1, 25))
    page = journal.report()

    assert "full within 7 days notes is at 80.0%" in page.text("attention")
    assert "+600.0 files a day; full in about 3 days" in page.text("stores")
    assert re.search(r'<polyline points="0.00,50.00 [^"]* 100.00,20.00"', page)


def test_stores_come_by_urgency_and_a_forecast_beyond_a_year_is_left_out(journal):
    journal.add_store("a-slow", history=[100] * 60 + [101] * 61)
    journal.add_store("b-steady", history=range(1000, 1121))
    journal.add_store("c-fast", history=range(5000, 8000 + 1, 25))
    journal.add_store("d-bypassed", {"a.md": b"a"}, access="read_only")
    journal.add_finding("bypass_write", store="d-bypassed", path="/a.md")
    journal.add_store("e-growing", history=range(1000, 1242, 2))
    page = journal.report()
    text = page.text("stores")

    names = re.findall(r"\b[a-e]-[a-z]+\b", text)
    assert names == ["c-fast", "d-bypassed", "e-growing", "a-slow", "b-steady"]
    assert text.count("full in") == 2 and page.count("<b>full in") == 1


def test_files_at_risk_and_stuck_mounts_need_attention(journal):
    files = {"big.md": b"x" * 102_401, "near.md": b"x" * 102_400, "fine.md": b"x"}
    journal.add_store("notes", files, stuck="worker_gone")
    page = journal.report()

    text = page.text("attention")
    assert "/big.md in notes will be lost when the session ends" in text
    assert "near the size limit Split /near.md in notes" in text
    assert "1 stuck mount" in text
    assert "/big.md Cannot be saved" in page.text("stores") and "fine.md" not in page


def test_the_file_is_private_even_where_an_open_one_was(journal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "sidewatch-report.html"
    file.write_text("yesterday")
    file.chmod(0o644)

    assert invoke(journal.config).stdout.startswith("Wrote sidewatch-report.html. No run")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.read_text().startswith("<!doctype html>")
    assert not list(tmp_path.glob(".sidewatch-*"))


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["-o", "missing/report.html"], "cannot write missing/report.html: No such file"),
        (["-o", "link"], "link is not a regular file"),
        (["-o", "memory"], "memory is not a regular file"),
        (["--since", "2999-01-01"], "in the future"),
        (["--since", "lately"], "give an age"),
        (["--state-dir", "elsewhere"], "there is no journal"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(journal, tmp_path, monkeypatch, args, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(journal.config)
    before = sorted(tmp_path.iterdir())
    done = invoke(journal.config, *args)

    assert done.exit_code == 2 and complaint in done.stderr
    assert sorted(tmp_path.iterdir()) == before and (tmp_path / "link").is_symlink()


@pytest.mark.parametrize("since", ["0s", "90m", "9999w", "1901-01-01"])
def test_any_period_can_be_drawn(journal, since):
    journal.add_runs(summary("success", ago=-60) for _ in range(10))

    assert ": 10 success" in journal.report("--since", since).text("failures")


def test_a_wide_run_of_parallel_calls_stays_inside_its_lane(journal):
    start = time.time() - 100
    root = spans.run(cycles=0, failure="timeout", start=start)[-1]
    calls = [
        spans.span("agent.tool_call", root, error=i % 7 == 0, start=start - 1, seconds=i % 50)
        for i in range(400)
    ]
    journal.add_spans([*calls, root])
    lanes = re.findall(r'"lane">.*? x="(.*?)%" width="(.*?)%"', journal.report(), re.S)

    assert 5 < len(lanes) < 40
    assert all(0 <= float(x) <= 100.01 - float(width) for x, width in lanes)
