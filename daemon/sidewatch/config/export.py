"""Settings for what leaves the host."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from sidewatch.config.tables import Filled, Interval, MessageSize, Seconds, Table, VariableName

_ALERT_LABELS = ("alertname", "source", "finding", "store")


class Access(Table, frozen=True):
    """How a server is called."""

    headers: dict[str, str] = {}
    header_files: dict[str, str] = {}
    header_env: dict[str, VariableName] = {}
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    timeout_seconds: Interval = 10


class Remote(Access, frozen=True, kw_only=True):
    """A server that sidewatch calls."""

    endpoint: str

    def __post_init__(self) -> None:
        url = urlsplit(self.endpoint)
        if "@" in self.endpoint:  # First, as the error for a bad port would quote the password.
            raise ValueError("`endpoint` must not hold credentials; use `header_files`")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("`endpoint` must be a URL that starts with http:// or https://")
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("`cert_file` and `key_file` go together")
        if url.scheme == "http" and (self.ca_file or self.cert_file):
            raise ValueError("`ca_file` and `cert_file` need an https:// endpoint")


class Forward(Remote, frozen=True, kw_only=True):
    """One `[[forward]]`: an OTLP back end that gets the spans."""

    name: str = ""
    protocol: Literal["grpc", "http/protobuf"] = "grpc"
    compression: Literal["none", "gzip"] = "none"
    max_request_bytes: MessageSize = 4_000_000
    excerpts: bool = False

    @property
    def label(self) -> str:
        return self.name or urlsplit(self.endpoint).netloc


class Alertmanager(Access, frozen=True, kw_only=True):
    """The `[alertmanager]` table: where pages are pushed."""

    endpoint: str | tuple[str, ...]
    """The members of a cluster do not share alerts, so each has to be told."""
    labels: dict[str, str] = {}
    link_wait_seconds: Seconds = 6
    runbook_base: str = ""

    def __post_init__(self) -> None:
        if not self.members:
            raise ValueError("`endpoint` must name at least one Alertmanager")
        for name in self.labels:
            # Alertmanager would refuse every push, and nobody would know before the first bypass.
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} is not a valid name for one of `labels`")
            if name in _ALERT_LABELS:
                raise ValueError(f"`labels` cannot set {name}, which sidewatch sets itself")

    @property
    def members(self) -> list[Remote]:
        access = {name: getattr(self, name) for name in Access.__struct_fields__}
        urls = [self.endpoint] if isinstance(self.endpoint, str) else dict.fromkeys(self.endpoint)
        return [Remote(endpoint=url, **access) for url in urls]


class Fleet(Table, frozen=True):
    """The PostgreSQL database that keeps the records of all hosts."""

    url: Filled
    password_file: str = ""
    content: bool = False
    interval_seconds: Annotated[float, Meta(ge=0.01, le=600)] = 5
    timeout_seconds: Interval = 10

    def __post_init__(self) -> None:
        if not self.url.startswith(("postgresql://", "postgres://")):
            raise ValueError("`url` must be a URL that starts with postgresql://")
