"""Just enough Markdown to check the manual."""

import re
from collections import Counter

from harness.needs import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(DOCS.glob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return re.findall(r"\]\(([^)\s]+)", text) + re.findall(r'(?:src|srcset|href)="([^"]+)"', text)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    slugs = Counter(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)
    return {slug + (f"-{n}" if n else "") for slug, count in slugs.items() for n in range(count)}


def section(page, heading):
    return re.search(rf"^#+ {heading}\n(.*?)(^#+ |\Z)", prose(page), re.M | re.S)[1]


def rows(text):
    """The cells of each table row that starts with code."""
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]


def code(text):
    return re.findall(r"`([^`]+)`", text)
