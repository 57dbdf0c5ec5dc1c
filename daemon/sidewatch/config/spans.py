"""Settings for taking spans, and for the runs made of them."""

from typing import Annotated, Literal

from msgspec import Meta

from sidewatch.config.tables import (
    MIB,
    Address,
    Count,
    Interval,
    MessageSize,
    Seconds,
    Table,
    VariableName,
)

Mode = Literal["report", "repair", "reject"]


class Otlp(Table, frozen=True):
    """The `[otlp]` table: the receivers' addresses, size limit, TLS and token."""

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


class Conventions(Table, frozen=True):
    mode: Mode = "repair"
    files: tuple[str, ...] = ()
    redact: tuple[str, ...] = ()


class Runs(Table, frozen=True):
    settle_seconds: Seconds = 10
    abandon_seconds: Interval = 3600
    max_open: Count = 100_000
    loop_calls: Annotated[int, Meta(ge=2, le=100)] = 8
    excerpts: bool = True
