"""Mount stores and run tools as a guarded worker does, with canned answers in place of the API.

The hook, the undo and the confinement are the real ones.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from sidewatch.worker import confined
from sidewatch.worker.exchange import Exchange
from sidewatch.worker.hook import MemoryHook


class Store(NamedTuple):
    name: str
    access: str
    memories: dict[str, str]

    @property
    def id(self) -> str:
        return f"memstore_{self.name}"


class DemoSession:
    """One session of the demo's worker, which shows its made-up requests to the real hook."""

    def __init__(self, hook: MemoryHook, root: Path, session_id: str, *stores: Store) -> None:
        self.id, self.root, self._hook, self._stores = session_id, root, hook, stores
        self.workdir = root.with_name("workspace")
        self.env: dict[str, str] | None = None
        """The environment of the session's shell."""
        self.told: list[str] = []
        """The result of each tool call, as the agent got it."""
        self._work = f"/v1/environments/env_demo/work/work_{session_id}"
        resources = [
            {"type": "memory_store", "memory_store_id": store.id, "name": store.name}
            | {"access": store.access, "mount_path": str(root / store.name)}
            for store in stores
        ]
        self._call("POST", f"{self._work}/heartbeat", {})
        self._call("GET", f"/v1/sessions/{session_id}", {"resources": resources})
        for store in stores:
            self._download(store)
        self._stream = self._call("GET", f"/v1/sessions/{session_id}/events/stream", {})

    def confine(self) -> None:
        """Raises ConfinementError on a host that allows no mechanism."""
        read_only = [self.root / s.name for s in self._stores if s.access == "read_only"]
        context = SimpleNamespace(
            session=self, env=None, workdir=self.workdir, read_only_roots=read_only
        )
        confined(lambda _: [], required=True)(context)
        self.env = context.env

    def use(self, tool: str, call_id: str, argument: str, run: Callable[[], str]) -> str:
        """Announce a tool call, run it and post its result."""
        kind = "tool" if tool == "bash" else "custom_tool"
        use = {"type": f"agent.{kind}_use", "id": call_id, "name": tool}
        use_json = json.dumps(use | {"input": {"command": argument}})
        self._stream.streamed(f"event: message\ndata: {use_json}\n\n".encode())
        result = {"type": f"user.{kind}_result", f"{kind}_use_id": call_id}
        body: Any = {"events": [result | {"content": [{"type": "text", "text": run()}]}]}
        posted = self._call("POST", f"/v1/sessions/{self.id}/events", {}, body).body or body
        self.told.append("".join(block["text"] for block in posted["events"][0]["content"]))
        return self.told[-1]

    def tear_down(self) -> None:
        for store in self._stores:
            shutil.rmtree(self.root / store.name)
        self._call("POST", f"{self._work}/stop", {})

    def _download(self, store: Store) -> None:
        folder = self.root / store.name
        folder.mkdir(0o700)
        _write(folder / ".anthropic-memory-store", f"version 1\n{store.id}")
        listing = [
            {"type": "memory", "id": f"mem_{number}", "path": path, "content": content}
            | {"content_sha256": hashlib.sha256(content.encode()).hexdigest()}
            for number, (path, content) in enumerate(store.memories.items())
        ]
        self._call("GET", f"/v1/memory_stores/{store.id}/memories?view=full", {"data": listing})
        for path, content in store.memories.items():
            _write(folder / path[1:], content)

    def _call(self, method: str, url: str, answer: dict[str, Any], body: Any = None) -> Exchange:
        exchange = self._hook.begin(method, url, body)
        exchange.answered(200, answer)
        return exchange


def _write(file: Path, content: str) -> None:
    file.touch(0o600)
    file.write_text(content)
