"""What the text around a value says about it: where it ends, and whether it is part of a blob."""

import re
import string

_WINDOW_BYTES = 256
_MIN_BLOB_BYTES = 64
"""A match with this much base64 attached to it is a chance piece of that base64."""
_MAX_FIELDS_BYTES = 1024
"""A longer value is not cut into fields, since each cut means reading the rest of it again."""
_ALNUM = (string.ascii_letters + string.digits).encode()
_ESCAPED_SIGN = re.compile(rb"%2[BF]|\\/")
_NEXT_FIELD = re.compile(rb"[&;,](?:amp;)?[A-Za-z][a-zA-Z_]{1,30}=[^=]")


def is_inside_encoded_data(data: bytes, start: int, end: int) -> bool:
    """Whether the span is a piece of a longer run of base64, such as an image or an archive."""
    before = _ESCAPED_SIGN.sub(b"/", data[max(0, start - _WINDOW_BYTES) : start])
    after = _ESCAPED_SIGN.sub(b"/", data[end : end + _WINDOW_BYTES])
    for alphabet in (_ALNUM + b"+/", _ALNUM + b"-_"):
        if data[start:end].rstrip(b"=").translate(None, alphabet):
            continue
        lead, rest = before.rstrip(alphabet), after.lstrip(alphabet)
        attached = before[len(lead) :] + after[: len(after) - len(rest)]
        capitals = sum(map(attached.count, string.ascii_uppercase.encode()))  # A path has few.
        is_blob = len(attached) >= _MIN_BLOB_BYTES and capitals > len(attached) / 5
        if is_blob or lead.endswith(b";base64,"):
            return True
    return False


def end_of_field(data: bytes, start: int, end: int) -> int:
    """Where a value without quotes ends: before the next table cell or the next `&name=`."""
    if end - start > _MAX_FIELDS_BYTES:
        return end
    line = data[max(0, start - _WINDOW_BYTES) : start].rpartition(b"\n")[2]
    if line.endswith((b'"', b"'", b"`")):
        return end
    is_tight_row = (line.startswith(b"|") or line.endswith(b"|")) and data[end : end + 2] != b" |"
    if is_tight_row and (bar := data.find(b"|", start, end)) >= 0:
        end = bar
    field = _NEXT_FIELD.search(data, start, end)
    return field.start() if field else end
