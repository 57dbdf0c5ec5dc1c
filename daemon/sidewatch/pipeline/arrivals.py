"""What new spans show while their run is still going: calls told of twice, and loops."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from sidewatch.traces import calls, run_rules
from sidewatch.traces.calls import Repeats, Twins
from sidewatch.traces.loops import Loop, SessionWatch, TraceWatch
from sidewatch.traces.spans import Role, Shape, Span, end_order
from sidewatch.traces.trace import Trace

Fresh = Mapping[bytes, dict[bytes, Span]]
"""By trace id and span id."""
Groups = Mapping[Shape, list[Span]]


def repeats(
    fresh: Fresh, groups: Groups, traces: Mapping[bytes, Trace], twins: Twins
) -> dict[int, Set[str]]:
    """By `id()`, each span whose call another tells of, with the counts that the other has too."""
    found: dict[int, Set[str]] = {}
    inner = {s.trace_id for shape in groups if calls.may_repeat(shape) for s in groups[shape]}
    for trace_id, spans in fresh.items():
        if (trace := traces.get(trace_id)) and (trace.repeats or trace_id in inner):
            trace.repeats = trace.repeats or Repeats()
            among = trace.repeats.among(spans, trace.spans)
            found |= {id(spans[each]): among[each] for each in among.keys() & spans.keys()}
    apart = [s for shape in groups if calls.may_have_twin(shape) for s in groups[shape]]
    for span in sorted(apart, key=end_order):
        if id(span) not in found and span.has_usage and twins.is_second(span):
            found[id(span)] = calls.COUNTS
    return found


def loops(
    fresh: Fresh, groups: Groups, traces: Mapping[bytes, Trace], sessions: SessionWatch, limit: int
) -> Iterator[Loop]:
    suspects: defaultdict[bytes, list[Span]] = defaultdict(list)
    alone: list[Span] = []
    for shape, spans in groups.items():
        if shape.role is not Role.TOOL:
            continue
        if shape.failed or shape.has_content:
            for span in spans:
                suspects[span.trace_id].append(span)
        if run_rules.is_session_call(spans[0]):
            alone += [span for span in spans if not span.parent_id]
    for trace_id, some in suspects.items():
        if trace := traces.get(trace_id):
            trace.watch = trace.watch or TraceWatch()
            yield from trace.watch.loops(some, trace.spans, len(fresh[trace_id]), limit)
    if alone:
        yield from sessions.loops(alone, limit)
