"""Two hubs on one database give one answer."""

import pytest

from harness.daemon import Daemon
from hub.by_hand import Sandbox, bypass

pytestmark = pytest.mark.xdist_group("fleet")


def test_each_sandbox_is_there_once_whichever_hubs_it_reached(tmp_path, stack, fleet):
    settings = {"fleet": fleet.settings(content=True), "memory": {"root": []}}
    one, two = (stack.enter_context(Daemon(tmp_path / n, host=n, **settings)) for n in ("a", "b"))
    first, second = Sandbox("first"), Sandbox("second")
    sent = first.pack(**bypass(), is_last=True)
    for hub in (one, two):  # The first answer was lost, and the retry went to the other hub.
        assert first.post(hub, sent).status == 200
    assert second.post(two, second.pack(**bypass(b"c\n"), is_last=True)).status == 200
    assert (one.stop(), two.stop()) == (0, 0)

    for kind in ("findings", "changes", "runs"):
        assert sorted(each["host"] for each in fleet.records(kind)) == ["first", "second"]
    [found] = fleet.records("findings", "--host", "second")
    assert "+c" in fleet.run("findings", found["id"]).stdout
    listed = fleet.run("findings", "--host", "second")
    assert "No such host" not in listed.stdout + listed.stderr
    assert sorted(name for [name] in fleet.sql("SELECT host FROM sidewatch.hosts")) == ["a", "b"]
