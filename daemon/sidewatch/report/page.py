"""Facts as HTML. Every value passes through `_as_text`, so no template can forget to escape one."""

import base64
import functools
import hashlib
import math
from datetime import datetime
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from sidewatch import __version__
from sidewatch.content import Scanner
from sidewatch.findings.remedies import remedies
from sidewatch.findings.rules import SPAN_RULES
from sidewatch.report import charts
from sidewatch.report.gathering import Facts
from sidewatch.review import words
from sidewatch.text import plural, printable, shorten

MAX_TEXT = 1500
"""Enough for a sentence about the longest path that the API takes."""
MAX_EXCERPT = 4000
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


def render(facts: Facts) -> str:
    style = (resources.files(__package__) / "templates" / "report.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return (
        _environment()
        .get_template("report.html")
        .render(
            facts=facts,
            style=Markup(style),
            style_hash=digest,
            zone=datetime.fromtimestamp(facts.now).astimezone().tzname(),
            # For the commands on the page, which are run later, and perhaps in another zone.
            since=datetime.fromtimestamp(facts.since).astimezone().isoformat(timespec="seconds"),
        )
    )


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "charts": charts,
        "remedies": remedies,
        "version": __version__,
        "SPAN_RULES": SPAN_RULES,
    }
    environment.filters |= {
        "doer": words.doer,
        "duration": words.duration,
        "excerpt": _excerpt,
        "full_in": words.full_in,
        "minute": lambda when: datetime.fromtimestamp(when).strftime("%Y-%m-%d %H:%M"),
        "moment": words.moment,
        "number": "{:,.0f}".format,
        "period": _period,
        "percent": _percent,
        "plural": plural,
        "shorten": shorten,
        "size": words.size,
    }
    return environment


def _as_text(value: object) -> object:
    if isinstance(value, float):
        return round(value, 2)
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(shorten(Scanner().mask(value), MAX_TEXT))
    return value


def _excerpt(text: str, limit: int = MAX_EXCERPT) -> Markup:
    """Keeps lines, and both ends: a stack trace and a context say most at the bottom."""
    if len(text) > limit:
        gap = f" [{plural(len(text) - limit, 'character')} left out] "
        text = text[: limit // 2] + gap + text[-limit // 2 :]
    return escape(printable(text, "\n\t"))


def _period(seconds: float) -> str:
    unit, length = next((u, n) for u, n in _UNITS.items() if seconds >= n)
    count = round(seconds / length)
    return unit if count == 1 else plural(count, unit)


def _percent(part: float, whole: float) -> str:
    """Format a share, rounded down so that 100% means all."""
    tenths = math.floor(part * 1000 / whole)
    return "<0.1%" if part and not tenths else f"{tenths / 10:g}%"
