"""OpenLLMetry, the Traceloop SDK. Its newer versions also write the GenAI conventions."""

from sidewatch.traces.convention import Fields
from sidewatch.traces.dialects.dialect import Attributes, Dialect
from sidewatch.traces.spans import Role, Shape

_KIND, _REQUEST = "traceloop.span.kind", "llm.request.type"
_PROPERTY = "traceloop.association.properties."
_ROLES = {"workflow": Role.RUN, "agent": Role.RUN, "task": Role.STEP, "tool": Role.TOOL}
_REQUESTS = {"chat": Role.MODEL, "completion": Role.MODEL, "embedding": Role.FOREIGN}


def _role(_: str, attributes: Attributes) -> Role | None:
    return _REQUESTS.get(str(attributes.get(_REQUEST))) or _ROLES.get(str(attributes.get(_KIND)))


def _adjust(shape: Shape, values: Attributes) -> None:
    if values.get(_KIND) == "agent":
        shape.agent = shape.task_kind


DIALECT = Dialect(
    "openllmetry",
    _role,
    Fields(
        task_kind=("gen_ai.agent.name", "traceloop.entity.name"),
        session_id=(f"{_PROPERTY}session_id", f"{_PROPERTY}thread_id"),
        stop_reason=("gen_ai.completion.0.finish_reason",),
        tool=("gen_ai.tool.name", "traceloop.entity.name"),
        call_id=(f"{_PROPERTY}lc_tool_call_id",),
        arguments=("traceloop.entity.input",),
        result=("traceloop.entity.output",),
    ),
    reads=(_KIND, _REQUEST),
    adjust=_adjust,
)
