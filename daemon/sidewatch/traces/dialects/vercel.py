"""The Vercel AI SDK up to version 6. From version 7 it writes the GenAI conventions."""

from sidewatch.traces.convention import Fields
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.spans import Role

_OPERATION = "ai.operationId"
_METADATA = "ai.telemetry.metadata."
_RUNS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_ROLES = {
    **dict.fromkeys(_RUNS, Role.RUN),
    **{f"{run}.{call}": Role.MODEL for run in _RUNS for call in ("doGenerate", "doStream")},
    "ai.toolCall": Role.TOOL,
}


def _role(name: str, attributes: Attributes) -> Role | None:
    if isinstance(operation := attributes.get(_OPERATION), str):
        return _ROLES.get(operation, Role.FOREIGN)
    return _ROLES.get(name)


DIALECT = Dialect(
    "vercel",
    _role,
    Fields(
        task_kind=("ai.telemetry.functionId",),
        session_id=tuple(_METADATA + key for key in ("sessionId", "session_id", "session.id")),
        stop_reason=("ai.response.finishReason",),
        model=("ai.response.model", "ai.model.id"),
        input_tokens=("ai.usage.inputTokens", "ai.usage.promptTokens"),
        output_tokens=("ai.usage.outputTokens", "ai.usage.completionTokens"),
        cache_read_tokens=(
            "ai.usage.inputTokenDetails.cacheReadTokens",
            "ai.usage.cachedInputTokens",
        ),
        cache_write_tokens=("ai.usage.inputTokenDetails.cacheWriteTokens",),
        context=("ai.prompt.messages",),
        response=("ai.response.text", "ai.response.toolCalls", "ai.response.object"),
        tool=("ai.toolCall.name",),
        call_id=("ai.toolCall.id",),
        arguments=("ai.toolCall.args", "ai.toolCall.input"),
        result=("ai.toolCall.result", "ai.toolCall.output"),
    ),
    reads=(_OPERATION,),
)
