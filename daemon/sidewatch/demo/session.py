"""Mount stores as a worker does, past the real hook, with canned answers in place of the API."""

import asyncio
import hashlib
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from sidewatch.worker.hook import MemoryHook


class Store(NamedTuple):
    name: str
    access: str
    memories: dict[str, str]

    @property
    def id(self) -> str:
        return f"memstore_{self.name}"


class Session:
    def __init__(self, hook: MemoryHook, root: Path, session_id: str, *stores: Store) -> None:
        self.id, self._hook, self._root, self._stores = session_id, hook, root, stores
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

    def tear_down(self) -> None:
        for store in self._stores:
            shutil.rmtree(self._root / store.name)
        self._call("POST", f"{self._work}/stop", {})

    def _download(self, store: Store) -> None:
        folder = self._root / store.name
        folder.mkdir(0o700)
        (folder / ".anthropic-memory-store").write_text(f"version 1\n{store.id}")
        listing = [
            {"type": "memory", "id": f"mem_{number}", "path": path}
            | {"content_sha256": hashlib.sha256(content.encode()).hexdigest()}
            for number, (path, content) in enumerate(store.memories.items())
        ]
        self._call("GET", f"/v1/memory_stores/{store.id}/memories?view=full", {"data": listing})
        for path, content in store.memories.items():
            (folder / path[1:]).write_text(content)

    def _call(self, method: str, url: str, answer: dict[str, Any]) -> None:
        async def body() -> dict[str, Any]:
            return answer

        async def api(_: object) -> SimpleNamespace:
            return SimpleNamespace(status_code=200, json=body)

        request = SimpleNamespace(method=method, url=url, query_params={}, json=None)
        asyncio.run(self._hook(request, api))
