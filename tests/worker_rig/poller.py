"""A poller that starts a process with the hook for each work item. Both export spans."""

import asyncio
import os
import subprocess
import sys

from anthropic import Anthropic, AsyncAnthropic
from anthropic.lib.environments import EnvironmentWorker, iter_work
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from sidewatch.worker import memory_hook

KEY = os.environ["ANTHROPIC_ENVIRONMENT_KEY"]


def poll() -> None:
    work = Anthropic(auth_token=KEY).beta.environments.work
    for item in iter_work(work, environment_id=os.environ["ANTHROPIC_ENVIRONMENT_ID"]):
        named = {"ANTHROPIC_WORK_ID": item.id, "ANTHROPIC_SESSION_ID": item.data.id}
        subprocess.run([sys.executable, __file__], env=os.environ | named, check=True)


async def handle() -> None:
    async with AsyncAnthropic(auth_token=KEY, middleware=[memory_hook()]) as client:
        await EnvironmentWorker(client, environment_key=KEY).handle_item()


if __name__ == "__main__":
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    if "ANTHROPIC_WORK_ID" in os.environ:
        asyncio.run(handle())
    else:
        poll()
