"""The variables that point a worker at the proxy, and its spans at the daemon."""

import os
from collections.abc import Mapping
from pathlib import Path

from sidewatch.errors import SidewatchError
from sidewatch.worker.outer_wrap import GUARDS, PROXY, UPSTREAM, WRITE_RULES

LOOPBACK = "127.0.0.1"


def named_base_url(base: Mapping[str, str]) -> str:
    """ANTHROPIC_BASE_URL or, where that is another wrap's proxy, the URL that it relays to.

    So the wrap nearest to the worker is the only one that sees a session, and speaks for it.
    """
    named = base.get("ANTHROPIC_BASE_URL", "").strip()
    return base.get(UPSTREAM, named) if named.rstrip("/") == base.get(PROXY) else named


def guards(base: Mapping[str, str], asked: Mapping[str, bool]) -> list[str]:
    """The names of the guards that are asked for here, or by a wrap around this one."""
    inherited = base.get(GUARDS, "").split()
    return [name for name, is_asked in asked.items() if is_asked or name in inherited]


def write_rules(base: Mapping[str, str], asked: Path | None) -> str | None:
    """The file of write rules that is named here, or by a wrap around this one."""
    own, inherited = str(asked.absolute()) if asked else None, base.get(WRITE_RULES)
    if own and inherited and own != inherited:
        raise SidewatchError(
            f"a wrap around this one has the write rules {inherited}; give only one of them rules"
        )
    return own or inherited or None


def behind_proxy(base: Mapping[str, str], url: str, upstream: str) -> dict[str, str]:
    """The environment of a worker that is to reach `upstream` through the proxy at `url`."""
    environment = {**base, "ANTHROPIC_BASE_URL": url, PROXY: url, UPSTREAM: upstream}
    # Loopback must bypass the site's proxy, which would get the credentials in clear text.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in base):
        for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
            hosts = base.get(name) or base.get(other)
            environment[name] = hosts if hosts == "*" else ",".join(filter(None, (hosts, LOOPBACK)))
    return environment


def tracing(base: Mapping[str, str], program: str, grpc: str, http: str) -> dict[str, str]:
    """Return the unset OTEL_* variables that send a worker's spans to the daemon.

    `grpc` and `http` are the daemon's endpoints. Either may be empty.
    """

    def exporter(setting: str) -> str | None:
        names = (f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}")
        return next(filter(None, map(base.get, names)), None)

    # A bypass gets its tool call when that span arrives. The default holds spans for 5 s.
    wanted = {"OTEL_BSP_SCHEDULE_DELAY": "1000"}
    if "service.name=" not in base.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        wanted["OTEL_SERVICE_NAME"] = os.path.basename(program)
    protocol = exporter("PROTOCOL") or ("grpc" if grpc else "http/protobuf")
    endpoint = grpc if protocol == "grpc" else http and f"{http}/v1/traces"
    if endpoint and not exporter("ENDPOINT"):
        wanted["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = endpoint
        wanted["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = protocol
    return {name: value for name, value in wanted.items() if not base.get(name)}
