"""The whole settings file, with types, ranges and defaults. docs/settings.md describes it."""

import socket
from typing import Annotated, Literal

import platformdirs
from msgspec import Meta, field

from sidewatch.config.content import Content
from sidewatch.config.export import Alertmanager, Fleet, Forward
from sidewatch.config.memory import Memory
from sidewatch.config.spans import Conventions, Otlp, Runs
from sidewatch.config.tables import MIB, Address, Count, Filled, Seconds, Table


class Log(Table, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "console"] = "auto"


class Metrics(Table, frozen=True):
    listen: str = "127.0.0.1:19317"
    max_series: Count = 200
    last_scrape_seconds: Seconds = 0

    def __post_init__(self) -> None:
        Address.parse("metrics.listen", self.listen)


class Journal(Table, frozen=True):
    max_age_days: Annotated[float, Meta(gt=0, le=36_500)] = 14
    max_bytes: Annotated[int, Meta(ge=MIB)] = 1024 * MIB
    keep_notes: bool = False


class Settings(Table, frozen=True):
    """All settings: the top level of the file, and each of its tables."""

    state_dir: Filled = field(default_factory=lambda: platformdirs.user_state_dir("sidewatch"))
    host: Filled = field(default_factory=socket.gethostname)
    drain_seconds: Annotated[float, Meta(ge=0, le=3600)] = 3
    log: Log = Log()
    otlp: Otlp = Otlp()
    metrics: Metrics = Metrics()
    conventions: Conventions = Conventions()
    runs: Runs = Runs()
    journal: Journal = Journal()
    memory: Memory = Memory()
    content: Content = Content()
    forward: tuple[Forward, ...] = ()
    alertmanager: Alertmanager | None = None
    fleet: Fleet | None = None

    def __post_init__(self) -> None:
        labels = [destination.label for destination in self.forward]
        for label in labels:
            if labels.count(label) > 1:
                raise ValueError(f"two [[forward]] tables are called {label}; give each a `name`")
