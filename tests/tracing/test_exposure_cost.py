"""`exposure` reads each record a few times at most, however its sessions are spread in time."""

import contextlib
import time

import pytest
from msgspec.structs import replace

from report.journals import Journal, summary
from sidewatch.findings.records import Change
from sidewatch.journal.archive import Archive
from sidewatch.journal.memory import Update
from sidewatch.review import exposure
from sidewatch.stores.mounts import MountRecord

SESSIONS = 40


@pytest.mark.parametrize("hooked", [True, False])
def test_sessions_that_come_back_days_later_cost_no_more(tmp_path, stack, monkeypatch, hooked):
    journal = stack.enter_context(contextlib.closing(Journal(tmp_path)))
    began, store = time.time() - 5 * 86_400, {"store": "notes", "store_id": "memstore_1"}
    secret = journal.add_finding("secret_in_memory", time=began - 1, path="/a.md", **store)
    for item in range(2 * SESSIONS):
        start, session = began + item * 3600, f"sesn_{item % SESSIONS}"
        named = store | {"session_id": session if hooked else None}
        mount = MountRecord(id=f"m{item}", root="/", started=start, ended=start + 9, **named)
        what = {"path": f"/{item}.md", "operation": "create", "verdict": "local"}
        change = Change(id=f"c{item}", time=start + 5, window=(start, start + 5), **what, **named)
        journal.memory.apply(Update(mounts={mount.id: mount}, changes={change.id: change}), 2**30)
        run = summary("success", session_id=session, store_ids=("memstore_1",))
        journal.add_runs([replace(run, started=start, ended=start + 9)])
    records = stack.enter_context(contextlib.closing(Archive(tmp_path / "state")))
    read, link = [], records.spans.link  # It is called for each change that is read.
    monkeypatch.setattr(records.spans, "link", lambda key: read.append(key) or link(key))

    found = exposure.who_had(records, secret)
    exposure.add_writes(records, found)

    assert {key: [w.id for w in each.wrote] for key, each in found.sessions.items()} == {
        f"sesn_{n}": [f"c{n}", f"c{n + SESSIONS}"] for n in range(SESSIONS)
    }
    assert len(read) <= 4 * 2 * SESSIONS
