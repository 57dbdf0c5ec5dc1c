"""Real frameworks with a scripted model, exporting to the daemon. A run's session is its name."""

import asyncio
import contextlib
import dataclasses
import json

import agents
import httpx2
import openai
import pydantic_ai
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

MODEL, MAX_TURNS = "gpt-4o", 10
# What the model does in each turn: call a tool, answer with an HTTP status, or finish.
SCRIPTS = {
    "ok": ["lookup", "lookup", None],
    "tool-fails": ["lookup", "fetch", None],
    "loop": ["lookup"] * 20,
    "model-fails": ["lookup", 429],
    "sub-agent": ["delegate", "lookup", None, None],
}


def client(script):
    turns = enumerate(script)

    def answer(_):
        number, turn = next(turns)
        if isinstance(turn, int):
            return httpx2.Response(turn, json={"error": {"message": "slow down"}})
        function = {"name": turn, "arguments": json.dumps({"input": "A1"})}
        calls = [{"id": f"call_{number}", "type": "function", "function": function}]
        message = {"role": "assistant"} | ({"tool_calls": calls} if turn else {"content": "done"})
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if turn else "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        usage["prompt_tokens_details"] = {"cached_tokens": 40}
        head = {"id": "c", "object": "chat.completion", "created": 1, "model": MODEL}
        return httpx2.Response(200, json=head | {"choices": [choice], "usage": usage})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    return openai.AsyncOpenAI(
        base_url="http://127.0.0.1:9", api_key="none", http_client=http, max_retries=0
    )


def lookup(input: str) -> str:
    """Look up an order."""
    return "shipped"


def fetch(input: str) -> str:
    """Fetch an invoice."""
    raise TimeoutError("the invoice service timed out")


async def with_pydantic_ai(session, script):
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client(script)))

    async def delegate(input: str) -> str:
        return (await pydantic_ai.Agent(model, name="helper", tools=[lookup]).run(input)).output

    agent = pydantic_ai.Agent(model, name="billing", tools=[lookup, fetch, delegate])
    limits = pydantic_ai.UsageLimits(request_limit=MAX_TURNS)
    await agent.run("Find the invoice.", conversation_id=session, usage_limits=limits)


async def with_openai_agents(session, script):
    model = agents.OpenAIChatCompletionsModel(MODEL, client(script))
    tools = [agents.function_tool(lookup), agents.function_tool(fetch)]
    helper = agents.Agent("helper", model=model, tools=tools).as_tool("delegate", "Delegate.")
    agent = agents.Agent("billing", model=model, tools=[*tools, helper])
    with using_session(session):
        await agents.Runner.run(agent, "Find the invoice.", max_turns=MAX_TURNS)


async def ending_in_a_tool():
    """The model's last word is a tool call, on purpose."""
    answer = dataclasses.make_dataclass("Answer", [("input", str)])
    for content in (True, False):
        provider = OpenAIProvider(openai_client=client(["lookup", "final_result"]))
        model = OpenAIChatModel(MODEL, provider=provider)
        agent = pydantic_ai.Agent(model, name="billing", tools=[lookup], output_type=answer)
        agent.instrument = pydantic_ai.InstrumentationSettings(include_content=content)
        await agent.run("Find the invoice.", conversation_id=f"pydantic typed {content}")
    model = agents.OpenAIChatCompletionsModel(MODEL, client(["lookup"]))
    tools = [agents.function_tool(lookup)]
    agent = agents.Agent(
        "billing", model=model, tools=tools, tool_use_behavior="stop_on_first_tool"
    )
    with using_session("openai first-tool"):
        await agents.Runner.run(agent, "Find the invoice.")


async def main():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    pydantic_ai.Agent.instrument_all()
    agents.set_trace_processors([])
    OpenAIAgentsInstrumentor().instrument()
    ends = pydantic_ai.AgentRunError, agents.MaxTurnsExceeded, openai.RateLimitError, TimeoutError
    for framework, play in (("pydantic", with_pydantic_ai), ("openai", with_openai_agents)):
        for name, script in SCRIPTS.items():
            with contextlib.suppress(*ends):
                await play(f"{framework} {name}", script)
    await ending_in_a_tool()
    provider.shutdown()


asyncio.run(main())
