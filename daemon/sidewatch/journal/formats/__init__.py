"""The tables of both databases. A `body` column holds the record as JSON."""

from sidewatch.journal.formats.memory import MEMORY
from sidewatch.journal.formats.spans import SPANS

__all__ = ["MEMORY", "SPANS"]
