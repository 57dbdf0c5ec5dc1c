"""The variables that point a worker at the proxy, and its spans at the daemon."""

import os
from collections.abc import Mapping

LOOPBACK = "127.0.0.1"


def behind_proxy(base: Mapping[str, str], url: str) -> dict[str, str]:
    environment = {**base, "ANTHROPIC_BASE_URL": url}
    # Or the worker would send its credentials to the site's proxy, in clear text.
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in base):
        for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
            hosts = base.get(name) or base.get(other)
            environment[name] = hosts if hosts == "*" else ",".join(filter(None, (hosts, LOOPBACK)))
    return environment


def tracing(base: Mapping[str, str], program: str, grpc: str, http: str) -> dict[str, str]:
    """Those of the OTEL_* variables that are unset. The endpoints are the daemon's, or empty."""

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
