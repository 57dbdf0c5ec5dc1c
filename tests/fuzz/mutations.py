"""Changes that keep an input well formed, so that it gets past its parser and into run assembly."""

import json

from sidewatch.otlp.messages import Request, key_value, spans_of

VALUES = (None, True, -1, 0, 2, 2.5, 2**62, 2**64, 1e308, float("nan"), "", "2", "\ud83d", [], {})
_OF_ATTRIBUTES = (True, -1, 0, 2**63 - 1, 2.0, 1e308, float("nan"), "", "2", "{", (), ("a", 1))


def spans(data, other, dice):
    """Move, repeat, fail or retime a span, or give it something of a span of the other input."""
    request = Request.FromString(data)
    mine = list(spans_of(request))
    span, peer = dice.choice(mine), dice.choice(mine)
    donor = dice.choice([*spans_of(Request.FromString(other)), peer])
    siblings = request.resource_spans[0].scope_spans[0].spans
    match dice.randrange(9):
        case 0:
            span.parent_span_id = dice.choice([peer.span_id, b"", dice.randbytes(8)])
        case 1:
            for _ in range(dice.choice([1, 1, 9])):
                copy = siblings.add()
                copy.CopyFrom(donor)
                copy.trace_id, copy.parent_span_id = span.trace_id, span.span_id
                copy.span_id = dice.randbytes(8)
        case 2:
            del siblings[dice.randrange(len(siblings))]
        case 3:
            span.status.code, span.status.message = 2, dice.choice(["", "Max turns exceeded"])
        case 4:
            field = dice.choice(["start_time_unix_nano", "end_time_unix_nano"])
            setattr(span, field, dice.choice([0, 2**64 - 1, peer.end_time_unix_nano]))
        case 5:
            span.attributes.append(dice.choice(donor.attributes))
        case 6:
            pair = dice.choice(span.attributes)
            pair.CopyFrom(key_value(pair.key, dice.choice(_OF_ATTRIBUTES)))
        case 7:
            del span.attributes[dice.randrange(len(span.attributes))]
        case 8:
            span.name = donor.name
    return request.SerializeToString()


def json_lines(data, other, dice):
    """Replace one value of the JSON in one line, or add the other input's lines."""
    lines = data.split(b"\n")
    if len(lines) > 1 and dice.random() < 0.2:
        return data + b"\n" + other
    number = dice.choice([n for n, line in enumerate(lines) if b"{" in line])
    start = lines[number].index(b"{")
    document = json.loads(lines[number][start:])
    places = list(_places(document))
    (holder, key), (donor, donor_key) = dice.choice(places), dice.choice(places)
    holder[key] = dice.choice([*VALUES, *[json.loads(json.dumps(donor[donor_key]))] * 5])
    lines[number] = lines[number][:start] + json.dumps(document).encode()
    return b"\n".join(lines)


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
