"""Importing this does the work that each Python worker would do up to its first tool call."""

import importlib
from typing import get_args

from anthropic.types.beta.sessions import BetaManagedAgentsStreamSessionEvents

for module in (
    "anthropic.lib.environments",
    "anthropic.lib.tools.agent_toolset",
    "anthropic.resources.beta",
    "anyio._backends._asyncio",
    "httpcore2",
    "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
):
    importlib.import_module(module)

# The SDK builds the schema of every kind of event when it reads its first.
_events, _discriminator = get_args(BetaManagedAgentsStreamSessionEvents)
for event in get_args(_events):
    event.model_rebuild()
