from urllib.parse import unquote, urlsplit

import pytest

from manual.pages import PAGES, anchors, links


def resolves(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    if link.fragment and target.suffix == ".md":
        return target.exists() and link.fragment in anchors(target)
    return target.exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    relative = [link for link in map(urlsplit, links(page)) if not link.scheme]
    assert [link.geturl() for link in relative if not resolves(page, link)] == []
