"""Changes wait by session and by time, which must hide none from the call that made it."""

import random

from msgspec.structs import replace

from harness import spans
from sidewatch.config.spans import Conventions
from sidewatch.findings.records import Change
from sidewatch.otlp.reader import Reader
from sidewatch.traces import convention
from sidewatch.traces.attribution import Attribution

READER = Reader(convention.load(Conventions()))


def call(session, second):
    attributes = {"session.id": session, "tool.call_id": f"{session} {second}"}
    made = spans.span("agent.tool_call", None, attributes, start=second, seconds=0.5)
    return READER.read(spans.request([made]).SerializeToString()).spans


def change(name, session, at):
    fields = {"store": "policy", "path": "/a.md", "operation": "modify", "verdict": "bypass"}
    return Change(id=name, time=at, window=(at, at), session_id=session, **fields)


def test_each_change_finds_its_call_in_whatever_order_they_come():
    # A change with no session fits a call of any, so only one session is at work in its second.
    cases = [(session, second) for session in "ab" for second in range(1000, 1010)]
    cases += [(None, second) for second in range(1010, 1020)]
    steps = [(kind, *case) for kind in ("call", "change") for case in cases]
    for seed in range(20):
        random.Random(seed).shuffle(steps)
        attribution = Attribution({})
        for kind, session, second in steps:
            name = f"{session or 'a'} {second}"
            if kind == "call":
                attribution.saw_calls(call(session or "a", second))
            else:
                attribution.expect([(change(name, session, second + 0.2), None)], now=0)

        links = {c.id: [x.tool_call_id for x in link.calls] for c, link in attribution.links(0)}
        assert len(links) == len(cases)
        assert links == {name: [name] for name in links}


def test_a_flood_in_one_store_costs_no_other_store_its_link():
    attribution = Attribution({})
    quiet = replace(change("quiet", "b", 1000.2), store="notes", verdict="local")
    flood = [replace(change(str(n), "a", 1000.2), finding_id="0") for n in range(10_000)]
    for start in range(0, len(flood), 1000):
        some = [quiet] * (start == 0) + flood[start : start + 1000]
        attribution.expect([(each, None) for each in some], now=0)
    attribution.saw_calls(call("a", 1000) + call("b", 1000))

    assert {"quiet", "0"} <= {linked.id for linked, _ in attribution.links(0)}


def test_a_change_that_has_its_call_is_let_go_long_before_one_that_has_none():
    attribution = Attribution({})
    attribution.expect([(change(name, name, 1000.2), None) for name in "ab"], now=0)
    attribution.saw_calls(call("a", 1000))
    assert [[linked.id for linked, _ in attribution.links(now)] for now in (0, 700)] == [["a"], []]

    attribution.saw_calls(call("a", 1000.1) + call("b", 1000))
    assert [linked.id for linked, _ in attribution.links(701)] == ["b"]
