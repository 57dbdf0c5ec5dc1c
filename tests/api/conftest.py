import os
import threading
from pathlib import Path

import pytest

from sidewatch.api.pacing import Rate
from worker_rig import StandInAPI, Store
from worker_rig.api import API_KEY, Refusal
from worker_rig.memory_stores import by_session


@pytest.fixture
def aim(monkeypatch, tmp_path):
    """Points the commands at a stand-in, and at nothing else."""

    def aim(api):
        for name in list(os.environ):
            if name.startswith("ANTHROPIC_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))  # Loading them is most of a run's time.
        monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.base_url)
        monkeypatch.setattr("sidewatch.api.connection.FIRST_WAIT_SECONDS", 0.001)
        monkeypatch.setattr("sidewatch.api.dreams.FIRST_POLL_SECONDS", 0.001)
        for kind in ("READS", "WRITES"):
            monkeypatch.setattr(f"sidewatch.api.pacing.{kind}", Rate(10**9, 1))

    return aim


class Api(StandInAPI):
    """With one store, `notes`, and short ways to write to it and to get in a command's way."""

    def __init__(self):
        super().__init__()
        self.notes = self.add_store("notes")

    def session(self, status="terminated", access="read_write"):
        session_id, _ = self.open_session([Store("notes", access, id=self.notes)], Path("/mnt"))
        self.emit(session_id, f"session.status_{status}")
        return session_id

    def write(self, path, content, session=None, **options):
        """Content of None deletes. Returns the id of the version."""
        by = {"by": by_session(session)} if session else {}
        if content is None:
            self.remove(self.notes, path, **by)
        else:
            self.put(self.notes, path, content, **by, **options)
        return self.versions[self.notes][-1]["id"]

    def texts(self):
        return self.contents(self.notes)

    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def at_write(self, number, action, when="before", lasting=False):
        """Call `action`, or answer with it if it is a status, at that write from now, from 1."""
        due = len(self.writes()) + number

        def function(request):
            count = len(self.writes())
            if request.method != "GET" and (count == due or (lasting and count > due)):
                if not callable(action):
                    raise Refusal(action, "not now")
                action()

        getattr(self, when).append(function)


@pytest.fixture
def api(stack, aim):
    api = stack.enter_context(Api())
    threading.Thread(target=api.serve_forever, args=(0.005,), daemon=True).start()
    stack.callback(api.shutdown)
    aim(api)
    return api
