"""Make a span's name fit to be a metric's label."""

import functools
import re

_ID = re.compile(
    r"[ _:#/.-]?(?<![a-z\d])(?:"
    r"[\da-f]{8}(?:[-_][\da-f]{4}){3}[-_][\da-f]{12}"  # A UUID.
    r"|(?=[a-f]*\d)[\da-f]{8,}"  # A hash, a serial number or a time stamp.
    r"|(?=(?:[a-z]*\d+(?!\d)){3})[a-z\d]{20,}"  # A ULID, or an API's random id.
    r")(?![a-z\d])",
    re.IGNORECASE,
)


@functools.lru_cache(1000)
def without_ids(name: str) -> str:
    """Return `name` with its ids cut out: `Crew_<uuid>.kickoff` becomes `Crew.kickoff`.

    An id differs from run to run, so each run would get a series of its own.
    """
    return _ID.sub("", name).lstrip(" _:#/.-") if _ID.search(name) else name
