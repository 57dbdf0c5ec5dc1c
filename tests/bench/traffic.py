"""Seeded agent traffic, in which ids, times, token counts and text differ from span to span."""

import itertools
import random
import secrets
import string
import time
from collections import Counter, deque
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from sidewatch.otlp.messages import Request, key_value

SCOPE = "bench.agent"
FAILING, FLAWED = 0.1, 0.01
"""The shares of runs that fail, and that break the convention."""

_LAP = "<<-lap>>"
"""Part of every trace, task and call id. Replacing it makes new traffic at the cost of a copy."""
_TOOLS = ("bash", "read", "write", "edit", "glob", "grep", "search", "fetch", "sql", "send_mail")
_KINDS = ("invoice", "triage", "review", "research", "refund")
_CLASSES = ("timeout", "rate_limited", "tool_error", "refusal")
_RESOURCE = {"service.name": "bench", "telemetry.sdk.language": "python", "host.name": "worker-1"}


class Mix(NamedTuple):
    runs: int
    batch: int = 512
    senders: int = 4
    at_once: int = 16
    """The runs that each sender has under way."""
    cycles: range = range(3, 13)
    plan_text: int = 0
    other_text: int = 0
    """Bytes of text in each plan span, and in each of the others."""


class Traffic:
    def __init__(self, mix):
        self.mix, self.totals = mix, Counter()
        self._dice = dice = random.Random(0)
        words = ["".join(dice.choices(string.ascii_lowercase, k=n % 9 + 2)) for n in range(2000)]
        self._prose = " ".join(dice.choices(words, k=200_000 * bool(mix.plan_text)))
        self._streams = [self._requests(mix.runs // mix.senders) for _ in range(mix.senders)]
        self.spans = self.totals["spans_received_total"]
        self.bytes = sum(len(request) for stream in self._streams for request in stream)

    def lap(self):
        """Each sender's requests, with ids that no other lap has. `totals` holds for each lap."""
        old, new = _LAP.encode(), secrets.token_hex(4).encode()
        return [[request.replace(old, new) for request in stream] for stream in self._streams]

    def _requests(self, runs):
        spans, requests = self._interleaved(runs), []
        while batch := list(itertools.islice(spans, self.mix.batch)):
            request = Request()
            resource = request.resource_spans.add()
            resource.resource.attributes.extend(key_value(*pair) for pair in _RESOURCE.items())
            resource.scope_spans.add(scope={"name": SCOPE}).spans.extend(batch)
            requests.append(request.SerializeToString())
            self.totals["spans_received_total"] += len(batch)
        return requests

    def _interleaved(self, runs):
        waiting = (self._run() for _ in range(runs))
        under_way = deque(itertools.islice(waiting, self.mix.at_once))
        while under_way:
            run = under_way.popleft()
            spans = next(run)
            yield from spans
            under_way.extend([run] if spans[-1].parent_span_id else itertools.islice(waiting, 1))

    def _run(self):
        """Yields the spans of each cycle as they end, and then the root."""
        dice, totals = self._dice, self.totals
        trace_id, run_id = dice.randbytes(8) + _LAP.encode(), dice.randbytes(8)
        cycles = dice.choice(self.mix.cycles)
        failure = dice.choice(_CLASSES) if dice.random() < FAILING else None
        began = now = time.time_ns() - (600 + 10 * cycles) * 10**9  # So that it has ended.

        def span(name, parent, start, attributes, failed=False, span_id=None):
            if size := name != "agent.plan" and self.mix.other_text:
                attributes["note"] = self._text(size)
            return Span(
                name=name,
                trace_id=trace_id,
                span_id=span_id or dice.randbytes(8),
                parent_span_id=parent,
                kind=Span.SPAN_KIND_INTERNAL,
                flags=256,
                start_time_unix_nano=start,
                end_time_unix_nano=now,
                attributes=[key_value(*pair) for pair in attributes.items()],
                status=Status(code=Status.STATUS_CODE_ERROR if failed else None),
            )

        for index in range(cycles):
            cycle_id, cycle_began, spans = dice.randbytes(8), now, []
            fails = bool(failure) and index == cycles - 1
            for name, attributes, failed in (
                ("agent.plan", self._plan(), False),
                ("agent.tool_call", self._tool_call(), fails or dice.random() < 0.03),
                ("agent.observe", {}, False),
            ):
                start, now = now, now + int(dice.lognormvariate(-1, 1.5) * 1e9)
                spans.append(span(name, cycle_id, start, attributes, failed))
            facts = {"cycle.index": index, "cycle.action_type": "tool_call"}
            yield [*spans, span("agent.cycle", run_id, cycle_began, facts, fails, cycle_id)]
        totals.update(runs_total=1, tool_calls_total=cycles, cycle_duration_seconds_count=cycles)
        yield [span("agent.run", b"", began, self._root(cycles, failure), bool(failure), run_id)]

    def _plan(self):
        dice, size = self._dice, self.mix.plan_text
        tokens = dice.randrange(500, 150_000), dice.randrange(20, 4000)
        self.totals["tokens_total"] += sum(tokens)
        attributes = {
            "gen_ai.request.model": dice.choice(("model-large", "model-small")),
            "gen_ai.usage.input_tokens": tokens[0],
            "gen_ai.usage.output_tokens": tokens[1],
        }
        if size:
            attributes["plan.context"] = self._text(size * 3 // 4)
            attributes["plan.response"] = self._text(size // 4)
        return attributes

    def _tool_call(self):
        call_id = f"toolu_{self._dice.randbytes(8).hex()}{_LAP}"
        return {"tool.name": self._dice.choice(_TOOLS), "gen_ai.tool.call.id": call_id}

    def _root(self, cycles, failure):
        dice = self._dice
        attributes = {
            "task.id": f"{dice.randbytes(8).hex()}{_LAP}",
            "task.kind": dice.choice(_KINDS),
            "agent.policy": dice.choice(("v7", "v8")),
            "agent.tools_available": _TOOLS,
            "run.cycle_count": cycles,
            "result.status": "failure" if failure else "success",
        }
        if failure:
            attributes["result.failure_class"] = failure
        if dice.random() < FLAWED:
            del attributes["agent.policy"]
            self.totals["convention_violations_total"] += 1
        return attributes

    def _text(self, size):
        size = int(size * self._dice.uniform(0.5, 1.5))
        start = self._dice.randrange(len(self._prose) - size)
        return self._prose[start : start + size]
