"""What the API answers, cut down to the fields that the commands use."""

import hashlib
import re
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

import msgspec

from sidewatch.errors import SidewatchError
from sidewatch.stores.identity import folder_for

T = TypeVar("T")


class Failure(SidewatchError):
    """A request that did not succeed. Without a status, there was no usable answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_have_landed(self) -> bool:
        return self.status is None or self.status == 408 or self.status >= 500

    @property
    def ends_the_run(self) -> bool:
        """Whether the next request would fare no better."""
        return self.may_have_landed or self.status in (401, 429)


class ApiRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The base of the API's records. Fields that the API adds later are passed over."""


class Page(ApiRecord, Generic[T], frozen=True):
    data: list[T]
    next_page: str | None = None


class State(NamedTuple):
    """All that a write can change about a memory."""

    path: str
    sha256: str


def sha256_of(text: str) -> str:
    """The hash by which the API knows a memory's text."""
    return hashlib.sha256(text.encode()).hexdigest()


class Store(ApiRecord, frozen=True):
    """A memory store on the server."""

    id: str
    name: str
    description: str | None = None
    metadata: dict[str, str] | None = None
    archived_at: datetime | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"

    @property
    def folder(self) -> str:
        """What a worker's folder for it is usually called."""
        return folder_for(self.name) or self.name

    @property
    def names(self) -> tuple[str, ...]:
        """All that the settings may call it."""
        in_any_script = re.sub(r"[\W_]+", "-", self.name.lower()).strip("-") or self.name
        return self.id, self.name, self.folder, in_any_script


class Memory(ApiRecord, frozen=True):
    """One live file of a store on the server."""

    id: str
    path: str
    content_sha256: str
    memory_version_id: str
    content_size_bytes: int = 0
    content: str | None = None

    @property
    def state(self) -> State:
        return State(self.path, self.content_sha256)


class Actor(ApiRecord, frozen=True):
    type: str
    session_id: str | None = None
    api_key_id: str | None = None
    user_id: str | None = None
    service_account_id: str | None = None

    def __str__(self) -> str:
        ids = self.session_id, self.api_key_id, self.user_id, self.service_account_id
        return next(filter(None, ids), self.type)


class Version(ApiRecord, frozen=True):
    """One creation, change or deletion of a memory, and who made it."""

    id: str
    memory_id: str
    operation: str
    created_at: datetime
    created_by: Actor | None = None
    path: str | None = None
    content: str | None = None
    content_sha256: str | None = None
    redacted_at: datetime | None = None

    @property
    def state(self) -> State | None:
        """The memory's path and hash after this version, or None if deleted or redacted."""
        return State(self.path, self.content_sha256) if self.path and self.content_sha256 else None

    @property
    def author(self) -> str:
        return str(self.created_by or "an unknown author")

    @property
    def session_id(self) -> str | None:
        return self.created_by.session_id if self.created_by else None

    @property
    def is_by_operator(self) -> bool:
        return self.created_by is not None and self.session_id is None


class Resource(ApiRecord, frozen=True):
    """Something that a session has attached, or that a dream reads or writes."""

    memory_store_id: str | None = None
    access: str | None = None
    session_ids: tuple[str, ...] = ()


class Session(ApiRecord, frozen=True):
    """A session on the server, with the stores that it has attached."""

    id: str
    status: str
    resources: tuple[Resource, ...] = ()
    created_at: datetime | None = None
    updated_at: datetime | None = None
    archived_at: datetime | None = None

    @property
    def is_live(self) -> bool:
        return self.status != "terminated" and not self.archived_at

    def is_active_since(self, time: datetime) -> bool:
        """Whether it is at work, or was after `time`. A finished one stays `idle` for good."""
        last = self.updated_at or self.created_at
        return self.status != "idle" or last is None or last > time

    def access(self, store_id: str) -> str | None:
        attached = (each for each in self.resources if each.memory_store_id == store_id)
        return next((each.access or "read_write" for each in attached), None)


class Model(ApiRecord, frozen=True):
    id: str


class Usage(ApiRecord, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0


class DreamError(ApiRecord, frozen=True):
    type: str
    message: str = ""


class Dream(ApiRecord, frozen=True):
    """A job on the server that reads a store and sessions, and writes a store."""

    id: str
    status: str
    created_at: datetime
    inputs: tuple[Resource, ...] = ()
    outputs: tuple[Resource, ...] = ()
    model: Model | None = None
    instructions: str | None = None
    session_id: str | None = None
    usage: Usage = Usage()
    error: DreamError | None = None

    @property
    def is_active(self) -> bool:
        return self.status not in ("completed", "failed", "canceled")

    @property
    def input_id(self) -> str | None:
        return next(filter(None, (each.memory_store_id for each in self.inputs)), None)

    @property
    def output_id(self) -> str | None:
        return next(filter(None, (each.memory_store_id for each in self.outputs)), None)

    @property
    def session_ids(self) -> set[str]:
        return {session_id for each in self.inputs for session_id in each.session_ids}
