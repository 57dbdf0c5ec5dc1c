"""The stand-in's stores, memories, versions and dreams, in the shapes of the SDK's types.

Where the service's behaviour is not documented, this takes the awkward choice: lists come in no
order, and a second redaction is refused.
"""

from __future__ import annotations

import hashlib
import secrets
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

Json = dict[str, Any]
MAX_MEMORY_BYTES = 102_400
OPERATOR = {"type": "api_actor", "api_key_id": "apikey_rig"}
OWNER = {"type": "user_actor", "user_id": "user_rig"}
NO_CONTENT = {"content": None, "content_sha256": None, "content_size_bytes": None}


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def by_session(session_id: str) -> Json:
    return {"type": "session_actor", "session_id": session_id}


class Refusal(Exception):
    """Raised with (HTTP status, message), and perhaps the error's type."""


def page(items: Iterable[Json], query: Mapping[str, str], key: str = "id") -> Json:
    """Ids are random, so a list in their order is in no order that a client could rely on."""
    return _page_of_sorted(sorted(items, key=itemgetter(key)), query, key)


def _page_of_sorted(items: list[Json], query: Mapping[str, str], key: str) -> Json:
    full, limit = query.get("view") == "full", int(query.get("limit", 20))
    if not 1 <= limit <= 100:
        raise Refusal(400, "limit must be from 1 to 100")
    size, after = min(limit, 20) if full else limit, query.get("page", "")
    rest = items[(start := bisect_right(items, after, key=itemgetter(key))) : start + size + 1]
    shown = [
        item if full or "content" not in item else item | {"content": None} for item in rest[:size]
    ]
    return {"data": shown, "next_page": rest[size - 1][key] if len(rest) > size else None}


class MemoryStores:
    def __init__(self, max_memories: int) -> None:
        self.max_memories = max_memories
        self.stores: dict[str, Json] = {}
        self.memories: dict[str, dict[str, Json]] = {}  # store id -> path -> memory
        self.versions: dict[str, list[Json]] = {}  # by store id, oldest first
        self._listed: dict[str, list[Json]] = {}
        self.dreams: dict[str, Json] = {}
        self.dream_error: str | None = None  # the type of error that dreams end with
        self.dream_writes: dict[str, str | None] = {}  # what they change; None deletes
        self.dreams_wait = False  # whether they stay `running`

    def add_store(self, name: str, store_id: str | None = None, **fields: Any) -> str:
        store_id = store_id or new_id("memstore")
        self.stores[store_id] = {
            "type": "memory_store",
            "id": store_id,
            "name": name,
            "description": "",
            "metadata": {},
            "created_at": now(),
            "updated_at": now(),
            "archived_at": None,
            **fields,
        }
        self.memories[store_id], self.versions[store_id] = {}, []
        return store_id

    def contents(self, store_id: str) -> dict[str, str]:
        return {path: memory["content"] for path, memory in self.memories[store_id].items()}

    def put(
        self, store_id: str, path: str, content: str, by: Json = OWNER, old_path: str | None = None
    ) -> Json:
        """Create or change a memory. With `old_path`, that memory moves to `path`."""
        store, data, old_path = self.memories[store_id], content.encode(), old_path or path
        too_long = path.count("/") > 20 or len(path.encode()) > 1024
        if too_long or not (path.isprintable() and unicodedata.is_normalized("NFC", path)):
            raise Refusal(400, "the path is not valid")
        if len(data) > MAX_MEMORY_BYTES:
            raise Refusal(400, f"content is over {MAX_MEMORY_BYTES} bytes")
        if self.stores[store_id]["archived_at"]:
            raise Refusal(400, "the store is archived")
        if old_path not in store and len(store) >= self.max_memories:
            raise Refusal(400, f"the store already has {self.max_memories} memories")
        if old_path != path:
            self._refuse_if_taken(store_id, path)
            store[path] = store.pop(old_path)
        operation = "modified" if path in store else "created"
        memory = store.setdefault(path, {"id": new_id("mem"), "created_at": now()})
        if (memory.get("path"), memory.get("content")) != (path, content):
            memory.update(type="memory", memory_store_id=store_id, path=path, content=content)
            memory.update(content_sha256=hashlib.sha256(data).hexdigest(), updated_at=now())
            memory.update(content_size_bytes=len(data))
            memory.update(memory_version_id=self._add_version(memory, operation, by))
        return memory

    def remove(self, store_id: str, path: str, by: Json = OWNER) -> Json:
        memory = self.memories[store_id].pop(path)
        self._add_version(memory | NO_CONTENT, "deleted", by)
        return {"type": "memory_deleted", "id": memory["id"]}

    def redact(self, store_id: str, version_id: str, by: Json = OWNER) -> Json:
        version = self._version(store_id, version_id)
        if any(m["memory_version_id"] == version_id for m in self.memories[store_id].values()):
            raise Refusal(400, "the head version cannot be redacted")
        if version["redacted_at"]:
            raise Refusal(400, "the version is redacted already")
        version.update(NO_CONTENT, path=None, redacted_at=now(), redacted_by=by)
        return version

    def route(self, method: str, parts: list[str], query: Json, body: Json, by: Json) -> Json:
        match method, parts:
            case "GET", ["memory_stores"]:
                everything = query.get("include_archived") == "true"
                stores = self.stores.values()
                return page((s for s in stores if everything or not s["archived_at"]), query)
            case "POST", ["memory_stores"]:
                return self.stores[self.add_store(**body)]
            case "GET", ["memory_stores", store_id]:
                return self.stores[store_id]
            case "POST", ["memory_stores", store_id]:
                return self._update_store(self.stores[store_id], body)
            case "DELETE", ["memory_stores", store_id]:
                del self.stores[store_id], self.memories[store_id], self.versions[store_id]
                self._listed.pop(store_id, None)
                return {"type": "memory_store_deleted", "id": store_id}
            case "POST", ["memory_stores", store_id, "archive"]:
                store = self.stores[store_id]
                store["archived_at"] = store["archived_at"] or now()
                return store
            case _, ["memory_stores", store_id, "memories", *memory_id]:
                return self._memory(method, store_id, "".join(memory_id), query, body, by)
            case "GET", ["memory_stores", store_id, "memory_versions"]:
                if "page" not in query or store_id not in self._listed:  # Later pages reuse it.
                    self._listed[store_id] = sorted(self.versions[store_id], key=itemgetter("id"))
                versions = self._listed[store_id]
                if query.keys() - {"beta", "limit", "page", "view"}:
                    versions = [version for version in versions if _fits(version, query)]
                return _page_of_sorted(versions, query, "id")
            case "GET", ["memory_stores", store_id, "memory_versions", version_id]:
                return self._version(store_id, version_id)
            case "POST", ["memory_stores", store_id, "memory_versions", version_id, "redact"]:
                return self.redact(store_id, version_id, by)
            case "GET", ["dreams"]:
                return page(self.dreams.values(), query)
            case "POST", ["dreams"]:
                return self._new_dream(body)
            case "GET", ["dreams", dream_id]:
                return self._advance(self.dreams[dream_id])
            case "POST", ["dreams", dream_id, "cancel"]:
                dream = self.dreams[dream_id]
                if dream["status"] in ("completed", "failed"):
                    raise Refusal(400, "the dream has ended")
                dream.update(status="canceled", ended_at=now())
                return dream
        raise Refusal(404, f"no route for {method} /v1/{'/'.join(parts)}")

    def _update_store(self, store: Json, body: Json) -> Json:
        if store["archived_at"]:
            raise Refusal(400, "the store is archived")
        merged = store["metadata"] | (body.get("metadata") or {})
        metadata = {key: value for key, value in merged.items() if value is not None}
        if len(metadata) > 16 or any(len(k) > 64 or len(v) > 512 for k, v in metadata.items()):
            raise Refusal(400, "metadata holds 16 pairs, of up to 64 and 512 characters")
        store.update(body, metadata=metadata, updated_at=now())
        return store

    def _memory(
        self, method: str, store_id: str, memory_id: str, query: Json, body: Json, by: Json
    ) -> Json:
        store = self.memories[store_id]
        full = query.get("view", "full" if memory_id and method == "GET" else "basic") == "full"
        hidden = {} if full else {"content": None}
        if not memory_id and method == "GET":
            prefix = query.get("path_prefix", "/")
            return page((m for p, m in store.items() if p.startswith(prefix)), query, "path")
        if not memory_id:
            self._refuse_if_taken(store_id, body["path"])
            return self.put(store_id, body["path"], body["content"], by) | hidden
        memory = {m["id"]: m for m in store.values()}[memory_id]
        expected = body.get("precondition", {}).get("content_sha256")
        expected = expected or query.get("expected_content_sha256")
        if expected not in (None, memory["content_sha256"]):
            why = "the memory has other content by now"
            raise Refusal(409, why, "memory_precondition_failed_error")
        if method == "DELETE":
            return self.remove(store_id, memory["path"], by)
        if method == "POST":
            new = memory | body
            self.put(store_id, new["path"], new["content"], by, memory["path"])
        return memory | hidden

    def _refuse_if_taken(self, store_id: str, path: str) -> None:
        if path in self.memories[store_id]:
            raise Refusal(409, "a memory already has this path", "memory_path_conflict_error")

    def _add_version(self, memory: Json, operation: str, by: Json) -> str:
        version = {key: memory[key] for key in ("memory_store_id", "path", *NO_CONTENT)}
        version.update(type="memory_version", id=new_id("memver"), memory_id=memory["id"])
        version.update(operation=operation, created_at=now(), created_by=by)
        version.update(redacted_at=None, redacted_by=None)
        self.versions[memory["memory_store_id"]].append(version)
        return version["id"]

    def _version(self, store_id: str, version_id: str) -> Json:
        return {version["id"]: version for version in self.versions[store_id]}[version_id]

    def _new_dream(self, body: Json) -> Json:
        store, sessions = sorted(body["inputs"], key=lambda given: given["type"])
        ids = sessions["session_ids"]
        if self.stores[store["memory_store_id"]]["archived_at"]:
            raise Refusal(400, "the input store is archived")
        if not 1 <= len(ids) <= 100 or len(set(ids)) < len(ids):
            raise Refusal(400, "a dream takes 1 to 100 different sessions")
        counts = ("input", "output", "cache_read_input", "cache_creation_input")
        dream = {"type": "dream", "id": new_id("drm"), "status": "pending", "created_at": now()}
        dream.update(inputs=[store, sessions], outputs=[], model={"id": body["model"]})
        dream.update(instructions=body.get("instructions"), output_behavior={"type": "create_new"})
        dream.update(usage={f"{name}_tokens": 0 for name in counts}, error=None, session_id=None)
        self.dreams[dream["id"]] = dream
        return dream

    def _advance(self, dream: Json) -> Json:
        """Each look at a dream takes it one step further."""
        if dream["status"] == "pending":
            source = dream["inputs"][0]["memory_store_id"]
            output = self.add_store(f"{self.stores[source]['name']} (dreamt)")
            for path, content in (self.contents(source) | self.dream_writes).items():
                if content is not None:
                    self.put(output, path, content)
            dream.update(status="running", session_id=new_id("sesn"))
            dream.update(outputs=[{"type": "memory_store", "memory_store_id": output}])
            dream["usage"].update(input_tokens=12_000, output_tokens=800)
        elif dream["status"] == "running" and not self.dreams_wait:
            error = self.dream_error and {"type": self.dream_error, "message": "it went wrong"}
            dream.update(status="failed" if error else "completed", error=error, ended_at=now())
        return dream


def _fits(version: Json, query: Mapping[str, str]) -> bool:
    fields = version | (version["created_by"] or {}) if "session_id" in query else version
    if any(
        query.get(k, fields.get(k)) != fields.get(k)
        for k in ("memory_id", "session_id", "operation")
    ):
        return False
    bounds = query.get("created_at[gte]"), query.get("created_at[lte]")
    low, high = (bound and datetime.fromisoformat(bound) for bound in bounds)
    made = (low or high) and datetime.fromisoformat(version["created_at"])
    return not (low and made < low) and not (high and made > high)
