"""The types that settings are made of."""

import ipaddress
import re
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

MIB = 1024 * 1024
YEAR = 365 * 86_400

Seconds = Annotated[float, Meta(ge=0, le=YEAR)]
Interval = Annotated[float, Meta(gt=0, le=YEAR)]
Count = Annotated[int, Meta(ge=1)]
Budget = Annotated[int, Meta(ge=0)]
MessageSize = Annotated[int, Meta(ge=1024, le=1024 * MIB)]
Filled = Annotated[str, Meta(min_length=1)]
VariableName = Annotated[
    str, Meta(pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$", description="the name of a variable")
]
"""The name of an environment variable. A secret put here by mistake is refused, unquoted."""

_HOST = re.compile(r"\[?[0-9a-f]*:[0-9a-f:.]+(%[\w.-]+)?\]?|([\w-]{1,63}(\.|$))+", re.I | re.ASCII)


class Address(NamedTuple):
    """A host and a port to listen on."""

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
