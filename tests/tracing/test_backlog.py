"""More files than the content checks have room for."""

from memory.by_hand import make_store
from memory.stepped import Stepped
from sidewatch.memory.contents import jobs
from spans.pipeline import total
from tracing.made_up import token


def test_every_file_of_stores_that_come_together_is_checked(tmp_path, stack):
    monitor = Stepped(tmp_path, rescan_seconds=3600)
    stack.callback(monitor.close)
    for store in range(4):
        notes = {f"/{number}.md": f"Note {number} of {store}." for number in range(300)}
        make_store(monitor.root, f"store-{store}", notes | {"/keys.md": token()})

    monitor.step_until(lambda: len(monitor.found) == 4)
    monitor.step_until(lambda: total(monitor.catalog, "memory_content_checks_total") == 4 * 301)


def test_a_file_that_finds_no_room_is_counted_as_unchecked(tmp_path, stack, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_JOBS", 0)
    monitor = Stepped(tmp_path)
    stack.callback(monitor.close)
    make_store(monitor.root, "notes", {"/keys.md": token()})

    def missed():
        return total(monitor.catalog, "memory_content_checks_total", outcome="missed")

    monitor.step_until(lambda: missed() == 1)
