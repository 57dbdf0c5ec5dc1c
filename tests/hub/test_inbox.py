"""What a hub makes of parcels, in process."""

import time

import msgspec
import pytest

from harness import spans
from hub import by_hand
from hub.by_hand import OPEN, SESSION, TRACE, Hub, Sandbox, bypass, change, finding, mount, sha
from sidewatch.findings.records import stable_id
from sidewatch.hub import ids, parcel, samples
from sidewatch.hub.parcel import Sample
from sidewatch.otlp.messages import Request, spans_of
from sidewatch.otlp.refusals import JournalUnavailable, Undecodable
from sidewatch.review import diffs
from sidewatch.stores.versions import Holdings


@pytest.fixture
def hub(tmp_path):
    return Hub(tmp_path)


@pytest.fixture
def wait(monkeypatch):
    """Lets seconds pass on both clocks, while a hub works."""
    passed, wall, steady = [0], time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + passed[0])
    monkeypatch.setattr(time, "monotonic", lambda: steady() + passed[0])

    def wait(seconds, hub=None):
        for _ in range(int(seconds)):
            passed[0] += 1
            if hub:
                hub.inbox.work(time.monotonic())

    return wait


def in_trace(some):
    for span in some:
        span.trace_id = bytes.fromhex(TRACE)
    return spans.request(some).SerializeToString()


def shown(gauge):
    return {tuple(each.labels.values()): each.value for each in gauge.collect().samples}


def test_records_are_kept_under_the_senders_name_with_their_diff_and_link(hub):
    assert Sandbox().send(hub, **bypass()).left_out == 0

    [found], [changed] = hub.listed("findings"), hub.listed("changes", trace=TRACE)
    assert (found.host, found.change_id, found.tool) == ("sandbox-1", changed.id, "bash")
    assert diffs.diff(found, hub.archive).lines[-2:] == ["-a", "+b"]
    assert [(run.host, run.trace_id) for run in hub.listed("runs")] == [("sandbox-1", TRACE)]
    assert hub.listed("mounts") and not hub.memory.live_mounts()


def test_a_resend_counts_nothing_twice_even_after_a_restart(tmp_path, hub):
    sandbox = Sandbox()
    data = sandbox.pack(**bypass(), spans=in_trace(spans.run(cycles=1)))
    hub.take(sandbox.key, data)
    hub.take(sandbox.key, data)
    restarted = Hub(tmp_path)
    restarted.take(sandbox.key, data)

    assert (len(hub.reported), hub.metrics.tool_calls.snapshot()) == (1, [(("bash", "ok"), 1)])
    assert (restarted.reported, restarted.metrics.tool_calls.snapshot()) == ([], [])
    assert restarted.spans.last_batch == 1


def test_a_parcel_that_met_a_full_disk_is_taken_whole_the_next_time(hub):
    sandbox = Sandbox()
    data, db = sandbox.pack(**bypass()), hub.spans.db
    db.execute("PRAGMA query_only = ON")
    hub.inbox.add(by_hand.Delivery(sandbox.key, data, (answers := []).append))
    hub.inbox.work(time.monotonic())
    db.execute("PRAGMA query_only = OFF")
    hub.take(sandbox.key, data)

    assert isinstance(answers[0], JournalUnavailable)
    assert len(hub.reported) == len(hub.listed("runs")) == 1


def test_a_parcel_that_the_hub_fails_on_keeps_no_other_out(hub, monkeypatch):
    monkeypatch.setattr(ids.Ids, "spans", None)
    answers = []
    for fields in ({"spans": in_trace([spans.span("a")])}, bypass()):
        sandbox = Sandbox()
        hub.inbox.add(by_hand.Delivery(sandbox.key, sandbox.pack(**fields), answers.append))
    hub.inbox.work(time.monotonic())

    assert [type(each) for each in answers] == [Undecodable, parcel.Receipt]
    assert len(hub.reported) == 1


@pytest.mark.parametrize("order", [1, -1], ids=["afterwards", "beforehand"])
def test_another_sender_with_the_same_name_and_ids_changes_nothing(hub, order):
    honest = bypass() | {"spans": in_trace(spans.run(cycles=1))}
    other = {
        "findings": [finding(message="Nothing.", withdrawn=True, undone=True)],
        "changes": [change(verdict="local")],
        "mounts": [mount(ended=5)],
        "runs": [by_hand.run(status="failure")],
        "copies": {sha(b"b\n"): b"a\n"},
        "spans": in_trace([spans.span("other")]),
        "is_last": True,
    }
    for fields in [honest, other][::order]:
        Sandbox().send(hub, **fields)

    [found] = [each for each in hub.listed("findings") if each.message == "A bypass."]
    assert found.id in [each.id for each in hub.reported] and not found.undone
    assert hub.memory.change(found.change_id).verdict == "bypass"
    assert diffs.diff(found, hub.archive).lines[-1] == "+b"
    assert [run.status for run in hub.listed("runs", trace=found.trace_id)] == ["success"]
    [payload] = hub.archive.payloads(bytes.fromhex(found.trace_id))
    assert "other" not in [span.name for span in spans_of(Request.FromString(payload))]
    assert {each.ended for each in hub.listed("mounts")} == {None, 5}


def test_plain_otlp_cannot_join_a_senders_trace(hub):
    Sandbox().send(hub, **bypass())
    elsewhere = spans.request([spans.span("other")]).SerializeToString()

    [moved] = spans_of(
        Request.FromString(hub.inbox.apart_from_senders(in_trace([spans.span("a")])))
    )
    assert moved.trace_id.hex() != TRACE
    assert hub.inbox.apart_from_senders(elsewhere) is elsewhere


def test_a_sender_adds_to_its_own_finding_and_cannot_take_it_back(hub):
    sandbox = Sandbox()
    sandbox.send(hub, findings=[finding()])
    sandbox.send(hub, findings=[finding(undone=True, withdrawn=True, severity="warning")])

    assert [(f.severity, f.undone) for f in hub.listed("findings")] == [("critical", True)]
    assert len(hub.reported) == 1


@pytest.mark.parametrize("when", [5, 2**32])
def test_a_finding_alerts_from_when_it_came_whatever_the_senders_clock_says(hub, when):
    Sandbox().send(hub, findings=[finding(time=when)])

    assert hub.reported[0].time == pytest.approx(time.time(), abs=60)


def test_a_secret_that_each_sandbox_downloads_is_one_finding_and_a_new_write_another(hub):
    match = {"rule": "secret_in_memory", "fingerprint": "0f" * 8, "line": 1}
    holding = mount(holdings=Holdings(flagged={"00": (stable_id("change"),)}))
    for _ in range(3):
        Sandbox().send(hub, findings=[finding(**match, change_id=None)], mounts=[holding])
    [first] = hub.listed("findings")
    assert [each.holdings.flagged["00"] for each in hub.listed("mounts")] == [(first.id,)] * 3

    Sandbox().send(hub, findings=[finding(**match)])
    assert len(hub.reported) == 2


def test_the_first_write_to_a_store_that_other_sandboxes_had_read_only_is_a_ticket(hub):
    Sandbox().send(hub, mounts=[mount()], is_last=True)
    writable = mount(access="read_write", attached_as="read_write")
    Sandbox().send(hub, mounts=[writable], changes=[change(verdict="local")])

    assert [(each.rule, each.reason) for each in hub.reported] == [
        ("access_mismatch", "first_write")
    ]


@pytest.mark.parametrize("claims", [{}, {"mismatch_reported": True}])
def test_a_writable_mount_with_no_write_does_not_use_up_that_ticket(hub, claims):
    writable = {"access": "read_write", "attached_as": "read_write"}
    Sandbox().send(hub, mounts=[mount()], is_last=True)
    Sandbox("idle").send(hub, mounts=[mount(**writable | claims)], is_last=True)
    for name in ("first", "second"):
        sandbox = Sandbox(name)
        sandbox.send(hub, mounts=[mount(**writable)], changes=[change(verdict="local")])
        sandbox.send(hub, changes=[change(id=stable_id("next"), verdict="local")], is_last=True)

    assert [(each.host, each.reason) for each in hub.reported] == [("first", "first_write")]


def test_only_a_sandbox_that_goes_silent_in_mid_session_is_a_gap(wait, hub):
    killed, ended, idle, alive = map(Sandbox, ("killed", "ended", "idle", "alive"))
    unfinished = [span for span in spans.run(cycles=2) if span.parent_span_id]
    killed.send(hub, sessions=OPEN, mounts=[mount()], spans=in_trace(unfinished))
    ended.send(hub, sessions=OPEN, mounts=[mount()], is_last=True)
    idle.send(hub)
    for _ in range(5):
        alive.send(hub, sessions=OPEN)
        wait(parcel.HEARTBEAT_SECONDS, hub)

    [gap] = hub.reported
    assert (gap.rule, gap.host, gap.session_id) == ("coverage_gap", "killed", SESSION)
    assert all(each.ended for each in hub.listed("mounts"))
    assert [(r.host, r.status, r.cycles) for r in hub.listed("runs")] == [
        ("killed", "abandoned", 2)
    ]
    assert shown(hub.metrics.sandboxes) == {(): 1}


def test_a_hub_that_was_down_gives_senders_time_and_still_misses_none(wait, tmp_path, hub):
    Sandbox().send(hub, sessions=OPEN)
    wait(300)
    restarted = Hub(tmp_path)
    wait(30, restarted)
    assert not restarted.reported

    wait(20, restarted)
    assert [(each.rule, each.store) for each in restarted.reported] == [("coverage_gap", None)]


def test_a_gauge_shows_the_worst_of_all_senders_until_none_gives_it(wait, hub):
    for value in (0.95, 0.1):
        ratio = Sample("sidewatch_memory_limit_ratio", ("notes", "files"), (value,))
        Sandbox().send(hub, samples=[ratio, Sample("sidewatch_loop_up", ("memory",), (0,))])
    wait(2, hub)
    assert shown(hub.metrics.limit_ratio) == {("notes", "files"): 0.95}
    assert not shown(hub.metrics.loop_up)

    wait(2 * samples.GAUGE_SECONDS + 2, hub)
    assert not shown(hub.metrics.limit_ratio)


def test_the_runs_of_many_sandboxes_add_up_to_a_failing_tool(hub):
    for number in range(60):
        failed = 5 * (number >= 40)
        fields = {"agent": "support", "agent_version": "1", "tool_use": {"crm": (5, failed, 9)}}
        Sandbox().send(hub, runs=[by_hand.run(**fields)])
    list(hub.metrics.collect())

    assert [labels[:3] for labels in shown(hub.metrics.tool_failing)] == [("support", "1", "crm")]


@pytest.mark.parametrize(
    "fields",
    [
        {"findings": [b"[" * 100_000]},
        {"findings": [finding(rule="from_a_later_release")]},
        {"findings": [finding(after_sha256="../x")]},
        {"findings": [finding(message="x" * parcel.MAX_RECORD_BYTES)]},
        {"changes": [change(added=((1, 2**40),))]},
        {"changes": [change(window=(0, 1e300))]},
        {"mounts": [mount(files=2**64 - 1)]},
        {"runs": [by_hand.run(trace_id="z" * 32)]},
        {"spans": b"\xff"},
    ],
)
def test_a_bad_record_is_left_out_with_a_reason_and_costs_no_other(hub, fields):
    receipt = Sandbox().send(hub, **fields | {"findings": [*fields.get("findings", ()), finding()]})

    assert receipt.left_out == 1 and receipt.why
    assert len(hub.reported) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"number": 0},
        {"findings": [b""] * (parcel.MAX_RECORDS + 1)},
        {"samples": [["sidewatch_cost_usd_total", ["m", ""], [float("nan")]]]},
        {"samples": [["sidewatch_cost_usd_total", ["m", ""], [-1]]]},
    ],
)
def test_what_is_no_parcel_is_refused(hub, fields):
    data = msgspec.msgpack.encode({"host": "h", "number": 1} | fields)

    assert isinstance(hub.take(b"k" * 32, data), Undecodable)
