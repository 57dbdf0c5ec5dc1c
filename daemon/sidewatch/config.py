"""Every setting, with its type, range and default. docs/settings.md describes them."""

import ipaddress
import re
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec
import platformdirs
from msgspec import Meta, field

MIB = 1024 * 1024
YEAR = 365 * 86_400

Seconds = Annotated[float, Meta(ge=0, le=YEAR)]
Interval = Annotated[float, Meta(gt=0, le=YEAR)]
Count = Annotated[int, Meta(ge=1)]
Budget = Annotated[int, Meta(ge=0)]
MessageSize = Annotated[int, Meta(ge=1024, le=1024 * MIB)]
Mode = Literal["report", "repair", "reject"]
Filled = Annotated[str, Meta(min_length=1)]
VariableName = Annotated[str, Meta(pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$")]
"""A secret that is put here by mistake is then refused, and not quoted."""

_HOST = re.compile(r"\[?[0-9a-f]*:[0-9a-f:.]+(%[\w.-]+)?\]?|([\w-]{1,63}(\.|$))+", re.I | re.ASCII)
_ALERT_LABELS = ("alertname", "source", "finding", "store")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, setting: str, text: str) -> "Address":
        host, _, port = text.rpartition(":")
        if not (_HOST.fullmatch(host) and re.fullmatch(r"[0-9]{1,5}", port) and int(port) < 65_536):
            raise ValueError(f"`{setting}` must be HOST:PORT, such as 127.0.0.1:4317, not {text!r}")
        return cls(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of a TOML file that refuses keys it does not know."""


class Log(Table, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "console"] = "auto"


class Otlp(Table, frozen=True):
    grpc: str = "127.0.0.1:4317"
    http: str = "127.0.0.1:4318"
    max_request_bytes: MessageSize = 64 * MIB
    cert_file: str = ""
    key_file: str = ""
    client_ca_file: str = ""
    token_file: str = ""
    token_env: VariableName = ""

    def __post_init__(self) -> None:
        for name, address in (("otlp.grpc", self.grpc), ("otlp.http", self.http)):
            if address:
                Address.parse(name, address)
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("`cert_file` and `key_file` go together")
        if self.client_ca_file and not self.cert_file:
            raise ValueError("`client_ca_file` needs `cert_file` and `key_file`")
        if self.token_file and self.token_env:
            raise ValueError("give `token_file` or `token_env`, not both")


class Metrics(Table, frozen=True):
    listen: str = "127.0.0.1:19317"
    max_series: Count = 200
    last_scrape_seconds: Seconds = 0

    def __post_init__(self) -> None:
        Address.parse("metrics.listen", self.listen)


class Conventions(Table, frozen=True):
    mode: Mode = "repair"
    files: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()


class Runs(Table, frozen=True):
    settle_seconds: Seconds = 10
    abandon_seconds: Interval = 3600
    max_open: Count = 100_000


class Journal(Table, frozen=True):
    max_age_days: Annotated[float, Meta(gt=0, le=36_500)] = 14
    max_bytes: Annotated[int, Meta(ge=MIB)] = 1024 * MIB


class Memory(Table, frozen=True):
    root: Filled | tuple[Filled, ...] = "/mnt/memory"
    read_only: tuple[str, ...] = ()
    hook_socket: str | None = None
    writer_identity: Literal["auto", "off", "required"] = "auto"
    require: Literal["shape", "proof"] = "shape"
    rescan_seconds: Interval = 60
    rescan_hash_bytes: Budget = 8 * MIB
    settle_seconds: Seconds = 2
    max_files: Count = 10_000
    max_file_bytes: Count = 102_400
    keep_content_bytes: Budget = 256 * MIB

    @property
    def roots(self) -> tuple[str, ...]:
        return (self.root,) if isinstance(self.root, str) else self.root


class Remote(Table, frozen=True):
    """A server that sidewatch calls."""

    endpoint: str
    headers: dict[str, str] = {}
    header_files: dict[str, str] = {}
    header_env: dict[str, VariableName] = {}
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    timeout_seconds: Interval = 10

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
    name: str = ""
    protocol: Literal["grpc", "http/protobuf"] = "grpc"
    compression: Literal["none", "gzip"] = "none"
    max_request_bytes: MessageSize = 4_000_000

    @property
    def label(self) -> str:
        return self.name or urlsplit(self.endpoint).netloc


class Alertmanager(Remote, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    link_wait_seconds: Seconds = 6
    runbook_base: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.labels:
            # Alertmanager would refuse every push, and nobody would know before the first bypass.
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} is not a valid name for one of `labels`")
            if name in _ALERT_LABELS:
                raise ValueError(f"`labels` cannot set {name}, which sidewatch sets itself")


class Settings(Table, frozen=True):
    state_dir: Filled = field(default_factory=lambda: platformdirs.user_state_dir("sidewatch"))
    log: Log = Log()
    otlp: Otlp = Otlp()
    metrics: Metrics = Metrics()
    conventions: Conventions = Conventions()
    runs: Runs = Runs()
    journal: Journal = Journal()
    memory: Memory = Memory()
    forward: tuple[Forward, ...] = ()
    alertmanager: Alertmanager | None = None

    def __post_init__(self) -> None:
        labels = [destination.label for destination in self.forward]
        for label in labels:
            if labels.count(label) > 1:
                raise ValueError(f"two [[forward]] tables are called {label}; give each a `name`")
