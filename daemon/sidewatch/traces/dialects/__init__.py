"""The families of spans, one file each. To add one, declare a `Dialect` and list it here."""

from sidewatch.traces.convention import Convention
from sidewatch.traces.dialects import (
    anthropic,
    claude_code,
    genai,
    openinference,
    openllmetry,
    own,
    users,
    vercel,
)
from sidewatch.traces.dialects.dialect import Dialect

_BUILT_IN = (anthropic, claude_code, vercel, openinference, openllmetry, genai)
"""The frameworks' dialects. GenAI is last, as the others write some of its attributes too."""


def of(convention: Convention) -> list[Dialect]:
    """Return all dialects, in the order in which they are asked whether a span is theirs."""
    theirs = [users.dialect(name, names) for name, names in convention.dialects.items()]
    return [own.DIALECT, *theirs, *(module.DIALECT for module in _BUILT_IN)]


def keys(dialect: Dialect | None, field: str) -> tuple[str, ...]:
    """The attributes that may hold one of the `Fields` in this dialect, best first."""
    particular: tuple[str, ...] = getattr(dialect.fields, field) if dialect else ()
    on_span = tuple(key for key in particular if "/" not in key)
    return (*on_span, *getattr(genai.FIELDS, field), *(key for key in particular if "/" in key))
