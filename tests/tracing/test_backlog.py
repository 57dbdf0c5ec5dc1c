"""More files than the content checks have room for."""

from memory.by_hand import make_store
from memory.stepped import Stepped
from sidewatch.memory.contents import backlog
from spans.pipeline import total
from tracing.made_up import token


def test_each_store_that_found_no_room_gets_its_turn_before_any_rescan(
    tmp_path, stack, monkeypatch
):
    monkeypatch.setattr(backlog, "MAX_JOBS", 10)
    monitor = Stepped(tmp_path, rescan_seconds=3600)
    stack.callback(monitor.close)
    for store in range(4):
        notes = {f"/{number}.md": f"Note {number} of {store}." for number in range(40)}
        make_store(monitor.root, f"store-{store}", notes | {"/keys.md": token()})

    monitor.step_until(lambda: len(monitor.found) == 4)
    monitor.step_until(lambda: total(monitor.catalog, "memory_content_checks_total") == 4 * 41)
