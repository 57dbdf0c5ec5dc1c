"""The fuzz target for what a sandbox sends to a hub."""

import functools
import tempfile
from pathlib import Path

import msgspec

from fuzz import mutations
from hub import by_hand
from sidewatch.hub import parcel
from sidewatch.otlp import finding_spans
from sidewatch.otlp.refusals import Refusal
from sidewatch.review import diffs, words
from sidewatch.stores.versions import Holdings

_KINDS = ("findings", "changes", "mounts", "runs")
_TABLES = {
    "memory": ("findings", "changes", "mounts", "sightings"),
    "spans": ("findings", "runs", "batches", "trace_batches", "senders", "trace_owners"),
}


@functools.cache
def _shared():
    """The folder lasts as long as it is referred to."""
    folder = tempfile.TemporaryDirectory(prefix="sw-fuzz-")
    return folder, by_hand.Hub(Path(folder.name))


def check(data):
    """A parcel is refused, or can be read back and shown. A second time it changes nothing."""
    _, hub = _shared()
    for journal, tables in _TABLES.items():
        for table in tables:
            getattr(hub, journal).db.execute(f"DELETE FROM {table}")
    hub.reported.clear()
    key = by_hand.Sandbox().key
    if isinstance(answer := hub.take(key, data), Refusal):
        assert "failed on this parcel" not in str(answer)
        return
    reported, listed = len(hub.reported), {kind: hub.listed(kind) for kind in _KINDS}
    for record in listed["findings"] + listed["changes"]:
        diffs.diff(record, hub.archive)
        words.moment(record.time)
    finding_spans.encode(listed["findings"])
    list(hub.metrics.collect())
    hub.take(key, data)
    assert (len(hub.reported), {kind: hub.listed(kind) for kind in _KINDS}) == (reported, listed)


def seeds(requests):
    use = {"tool_use": {"bash": (5, 4, 9)}, "tool_errors": {"bash": {"exit 1": 4}}, "agent": "a"}
    match = {"rule": "secret_in_memory", "fingerprint": "0f" * 8, "line": 1, "operation": None}
    holdings = Holdings(bytes(10), flagged={"00": ("0f" * 8,)})
    fields = by_hand.bypass() | {"sessions": by_hand.OPEN, "runs": [by_hand.run(**use)]}
    fields["findings"] += [by_hand.finding(**match, id="0f" * 8, paths=("/a",), files=2)]
    fields["changes"] = [by_hand.change(added=((1, 1),), kept=((1, 2, 1),), verdict="local")]
    fields["mounts"] = [by_hand.mount(holdings=holdings, ended=5)]
    return [
        by_hand.Sandbox().pack(**fields, spans=each.SerializeToString()) for each in requests[:4]
    ]


def mutate(data, other, dice):
    """Change one value in one record, or the spans."""
    sent = msgspec.msgpack.decode(data, type=parcel.Parcel)
    if dice.random() < 0.2:
        sent.spans = mutations.spans(sent.spans, parcel.decode(other).spans, dice)
    else:
        records = getattr(sent, dice.choice(_KINDS))
        at = dice.randrange(len(records))
        records[at] = mutations.json_lines(records[at], b"", dice)
    return msgspec.msgpack.encode(sent)
