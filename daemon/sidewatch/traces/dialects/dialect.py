"""What a dialect is: a way to tell a span's role, and the names of its attributes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from sidewatch.traces.convention import Fields
from sidewatch.traces.spans import Role, Shape, Value

Attributes = Mapping[str, Value]


class Dialect(NamedTuple):
    """One family of spans: how to tell a span's role, and which attributes hold what."""

    name: str
    role: Callable[[str, Attributes], Role | None]
    """Gives the role for a span's name and attributes, or None if it is of another dialect."""
    fields: Fields = Fields()
    """Its attributes. They are tried before the GenAI ones, which every dialect may use."""
    reads: tuple[str, ...] = ()
    """The other attributes whose values `role` and `adjust` look at. They see no others."""
    adjust: Callable[[Shape, Attributes], None] | None = None
    """Corrects the shape that the role and the fields came to."""
    excerpts: Mapping[str, Callable[[str], str]] = {}
    """For an attribute that differs on every span, how to cut it down to the part that matters.

    Cutting it again must change nothing, as a copy without content holds only that part.
    """
