"""The API in plain records, with every page of each list."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from sidewatch.api.records import ApiRecord, Dream, Failure, Memory, Page, Session, Store, Version

if TYPE_CHECKING:
    from sidewatch.api.connection import Connection

T = TypeVar("T")
PAGE_SIZE = 100
FULL_PAGE_SIZE = 20
"""The most items on a page that has their texts."""


class Tracker(Protocol):
    def __call__(self, items: Iterable[T], label: str) -> Iterable[T]:
        """Shows progress while the items are gone through."""


class Workspace:
    """The stores, memories, versions, sessions and dreams that one API key can reach."""

    def __init__(self, connection: "Connection", track: Tracker) -> None:
        self.track, self._ask, self._omit = track, connection.ask, connection.omit
        beta = connection.client.beta
        self._stores = beta.memory_stores.with_raw_response
        self._memories = beta.memory_stores.memories.with_raw_response
        self._versions = beta.memory_stores.memory_versions.with_raw_response
        self._sessions = beta.sessions.with_raw_response
        self._events = beta.sessions.events.with_raw_response
        self._dreams = beta.dreams.with_raw_response

    def stores(self) -> list[Store]:
        return list(self._all(Page[Store], self._stores.list, include_archived=True))

    def store(self, store_id: str) -> Store | None:
        return self._find(Store, lambda: self._stores.retrieve(store_id))

    def create_store(self, name: str, description: str, metadata: dict[str, str]) -> Store:
        return self._ask(
            Store,
            lambda: self._stores.create(name=name, description=description, metadata=metadata),
            repeatable=False,
        )

    def set_metadata(self, store: Store, changes: dict[str, str | None]) -> None:
        """Set these keys of the store's metadata, and keep the others. None removes a key."""
        self._ask(ApiRecord, lambda: self._stores.update(store.id, metadata=changes))

    def archive(self, store: Store) -> None:
        self._ask(ApiRecord, lambda: self._stores.archive(store.id))

    def delete_store(self, store: Store) -> None:
        self._ask(ApiRecord, lambda: self._stores.delete(store.id))

    def memories(self, store: Store, folder: str = "/", *, full: bool = False) -> Iterable[Memory]:
        within = {} if folder == "/" else {"path_prefix": folder}
        found = self._all(Page[Memory], self._memories.list, store.id, view=_view(full), **within)
        return self.track(map(_whole, found) if full else found, f"Memories of {store.name}")

    def memory(self, store: Store, memory_id: str) -> Memory | None:
        found = self._find(
            Memory,
            lambda: self._memories.retrieve(memory_id, memory_store_id=store.id, view="full"),
        )
        return found and _whole(found)

    def create(self, store: Store, path: str, content: str) -> Memory:
        """Make a memory. It never overwrites, so a repeat is harmless."""
        return self._ask(
            Memory, lambda: self._memories.create(store.id, path=path, content=content)
        )

    def update(self, store: Store, memory: Memory, path: str, content: str) -> None:
        self._ask(
            ApiRecord,
            lambda: self._memories.update(
                memory.id,
                memory_store_id=store.id,
                content=content,
                path=self._omit if path == memory.path else path,
                precondition={"type": "content_sha256", "content_sha256": memory.content_sha256},
            ),
        )

    def delete(self, store: Store, memory: Memory) -> None:
        self._ask(
            ApiRecord,
            lambda: self._memories.delete(
                memory.id, memory_store_id=store.id, expected_content_sha256=memory.content_sha256
            ),
        )

    def versions(
        self, store: Store, *, full: bool = False, **filters: str | datetime | None
    ) -> Iterable[Version]:
        """Return a store's versions that match the filters, in no order."""
        given = {name: value for name, value in filters.items() if value is not None}
        found = self._all(Page[Version], self._versions.list, store.id, view=_view(full), **given)
        return self.track(map(_whole, found) if full else found, f"Versions of {store.name}")

    def version(self, store: Store, version_id: str) -> Version | None:
        found = self._find(
            Version,
            lambda: self._versions.retrieve(version_id, memory_store_id=store.id, view="full"),
        )
        return found and _whole(found)

    def redact(self, store: Store, version_id: str) -> None:
        self._ask(ApiRecord, lambda: self._versions.redact(version_id, memory_store_id=store.id))

    def session(self, session_id: str) -> Session | None:
        return self._find(Session, lambda: self._sessions.retrieve(session_id))

    def sessions(self, store: Store, **filters: object) -> Iterator[Session]:
        """Yield the sessions that have attached a store, newest first."""
        return self._all(Page[Session], self._sessions.list, memory_store_id=store.id, **filters)

    def interrupt(self, session_id: str) -> None:
        self._ask(
            ApiRecord, lambda: self._events.send(session_id, events=[{"type": "user.interrupt"}])
        )

    def dreams(self, archived: bool = False) -> list[Dream]:
        return list(
            self._all(Page[Dream], self._dreams.list, include_archived=archived or self._omit)
        )

    def dream(self, dream_id: str) -> Dream:
        return self._ask(Dream, lambda: self._dreams.retrieve(dream_id))

    def create_dream(
        self, store: Store, session_ids: Sequence[str], model: str, instructions: str | None
    ) -> Dream:
        return self._ask(
            Dream,
            lambda: self._dreams.create(
                inputs=[
                    {"type": "memory_store", "memory_store_id": store.id},
                    {"type": "sessions", "session_ids": list(session_ids)},
                ],
                model=model,
                instructions=instructions or self._omit,
            ),
            repeatable=False,
        )

    def cancel_dream(self, dream_id: str) -> Dream:
        return self._ask(Dream, lambda: self._dreams.cancel(dream_id))

    def _all(
        self, kind: type[Page[T]], method: Callable[..., Any], *args: str, **query: object
    ) -> Iterator[T]:
        cursors: set[str] = set()
        while True:
            page = self._ask(kind, functools.partial(method, *args, limit=PAGE_SIZE, **query))
            yield from page.data
            if not page.next_page:
                return
            if page.next_page in cursors:
                raise Failure(
                    "the API gave the same page twice, so its list has no end; run this again later"
                )
            cursors.add(page.next_page)
            query["page"] = page.next_page

    def _find(self, kind: type[T], request: Callable[[], Any]) -> T | None:
        try:
            return self._ask(kind, request)
        except Failure as failure:
            if failure.status == 404:
                return None
            raise


def _view(full: bool) -> str:
    return "full" if full else "basic"


Readable = TypeVar("Readable", Memory, Version)


def _whole(item: Readable) -> Readable:
    """Return an item, or raise Failure if its text is missing: it must not pass for empty."""
    if item.content is None and item.content_sha256:
        raise Failure(f"the API did not send the text of {item.id}")
    return item
