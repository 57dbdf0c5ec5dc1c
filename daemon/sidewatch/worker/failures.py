"""Name the failure class of an exception."""

import contextlib
from collections.abc import Mapping

from sidewatch.findings import failure_classes
from sidewatch.findings.failure_classes import UNCLASSIFIED

Classes = Mapping[type[BaseException], str]


class CycleBudgetExceeded(Exception):
    """Raised by `Run.cycle` once the run has used its `max_cycles`."""


def classify(error: BaseException, own: Classes) -> str:
    """Return the failure class of an error, or else that of what caused it.

    The user's `own` classes come before the built-in ones.
    """
    pending = [error]
    seen: set[int] = set()
    while pending and len(seen) < 100:
        error = pending.pop(0)
        seen.add(id(error))
        kinds = type(error).__mro__
        names = [own.get(kind) for kind in kinds]
        with contextlib.suppress(Exception):  # Its __str__ is the user's code.
            names.append(failure_classes.of_message(str(error)))
        names += [failure_classes.of_name(kind.__name__) for kind in kinds]
        if name := next(filter(None, names), None):
            return name
        inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
        pending += [cause for cause in inner if cause is not None and id(cause) not in seen]
    return UNCLASSIFIED
