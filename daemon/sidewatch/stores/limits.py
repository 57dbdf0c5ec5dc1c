"""What the server takes, and how soon a store will be full."""

import statistics
import unicodedata
from collections.abc import Sequence

from sidewatch.disk.layout import is_temporary
from sidewatch.stores.files import Entry, Problem

MAX_FILE_BYTES = 102_400
MAX_STORES = 8
MAX_INSTRUCTIONS = 4096
MAX_PATH_BYTES = 1024
MAX_SEGMENTS = 20
NEAR = 0.9
GROWTH_WINDOW_HOURS = 14 * 24

_FORBIDDEN_CATEGORIES = ("Cc", "Cf", "Zl", "Zp", "Cs")


def path_fault(path: str) -> str | None:
    plain = path.isascii() and path.isprintable()
    if not plain and any(unicodedata.category(c) in _FORBIDDEN_CATEGORIES for c in path):
        return "holds a control or format character, or bytes that are not UTF-8"
    if not plain and not unicodedata.is_normalized("NFC", path):
        return "is not in Unicode form NFC"
    if path.count("/") > MAX_SEGMENTS:
        return f"has more than {MAX_SEGMENTS} segments"
    if len(path.encode()) > MAX_PATH_BYTES:
        return f"is over {MAX_PATH_BYTES:,} bytes long"
    return None


def problem(path: str, entry: Entry, max_file_bytes: int) -> Problem | None:
    """Why this file could never be a memory."""
    if path_fault(path):
        return "bad_path"
    if entry.kind != "file":
        return "not_regular"
    if entry.size > max_file_bytes:
        return "too_large"
    if not entry.is_text:
        return "not_utf8"
    return "temporary_name" if is_temporary(path) else None


def files_per_day(history: Sequence[tuple[int, int]]) -> float | None:
    """The trend of (hour, files) samples. None with under three samples or under a day of them."""
    # After a clean-up, what came before says nothing about the pace.
    drops = [i for i in range(1, len(history)) if history[i][1] < history[i - 1][1] * NEAR]
    recent = history[drops[-1] if drops else 0 :]
    if len(recent) < 3 or recent[-1][0] - recent[0][0] < 24:
        return None
    hours, files = zip(*recent, strict=True)
    return statistics.linear_regression(hours, files).slope * 24


def days_left(files: int, max_files: int, per_day: float | None) -> float | None:
    return max(0, max_files - files) / per_day if per_day and per_day > 0.01 else None
