"""The OTLP messages, and three looser variants with the same encoding."""

from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from sidewatch.traces.spans import Value

Request = trace_service_pb2.ExportTraceServiceRequest
Response = trace_service_pb2.ExportTraceServiceResponse
Field = descriptor_pb2.FieldDescriptorProto

GRPC_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
HTTP_PATH = "/v1/traces"
PROTOBUF, JSON = "application/x-protobuf", "application/json"
STATUS_ERROR = trace_pb2.Status.STATUS_CODE_ERROR


def _variant(stock: Any, change: Callable[[Field], None]) -> Any:
    """Make a class like the `stock` message, in which `change` has been applied to every field."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, trace_service_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        messages = [*file.message_type]
        for message in messages:
            messages += message.nested_type
            for field in message.field:
                change(field)
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(stock.DESCRIPTOR.full_name))


def _make_bytes(field: Field) -> None:
    field.type = Field.TYPE_BYTES
    field.ClearField("type_name")


def _lenient(field: Field) -> None:
    if field.type == Field.TYPE_STRING:
        _make_bytes(field)


def _slim(field: Field) -> None:
    if field.name in ("attributes", "events", "links", "status"):
        _make_bytes(field)


def _merged(field: Field) -> None:
    if field.name == "attributes":
        _make_bytes(field)
    elif field.type == Field.TYPE_MESSAGE:
        field.label = Field.LABEL_OPTIONAL
    elif field.type == Field.TYPE_STRING and not field.HasField("oneof_index"):
        field.label = Field.LABEL_REPEATED


LenientRequest = _variant(Request, _lenient)
LenientKeyValue = _variant(KeyValue, _lenient)
"""Every string is bytes, so that it parses even when one is not UTF-8, and is never decoded."""

SlimRequest = _variant(Request, _slim)
"""Attributes, events, links and the status stay encoded. Making Python objects is the cost of
decoding, and most repeat."""

MergedRequest = _variant(Request, _merged)
"""All spans are merged into one, which lists all their names and all their encoded attributes, and
so are resources, scopes, events and links. A parser merges a message that comes more than once:
https://protobuf.dev/programming-guides/encoding/#last-one-wins"""


def spans_of(request: Any) -> Iterator[Any]:
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            yield from scope.spans[:]  # A slice is made in one call, and an iterator is slow.


def shared_bytes(payload: bytes) -> int:
    """The size of a resource and scope that all spans share, which no split makes smaller."""
    request = SlimRequest.FromString(payload)
    scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
    if len(scopes) != 1:
        return 0
    del scopes[0].spans[:]
    return int(request.ByteSize())


def select(payload: bytes, wanted: Callable[[int], bool]) -> bytes:
    """The request with only the spans at the wanted positions, and no empty envelopes."""
    request, position = SlimRequest.FromString(payload), 0
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            count = len(scope.spans)
            _keep(scope.spans, [wanted(position + offset) for offset in range(count)])
            position += count
        _keep(resource.scope_spans, [bool(scope.spans) for scope in resource.scope_spans])
    _keep(request.resource_spans, [bool(each.scope_spans) for each in request.resource_spans])
    return bytes(request.SerializeToString())


def _keep(items: Any, wanted: list[bool]) -> None:
    if not all(wanted):
        kept = [item for item, keep in zip(items, wanted, strict=True) if keep]
        del items[:]
        items.extend(kept)


def to_value(value: AnyValue) -> Value:
    match kind := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return tuple(map(to_value, value.array_value.values))
        case "kvlist_value":
            return {item.key: to_value(item.value) for item in value.kvlist_value.values}
    scalar: Value = getattr(value, kind)
    return scalar


def key_value(key: str, value: Value) -> KeyValue:
    return KeyValue(key=key, value=_any_value(value))


def _any_value(value: Value) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case tuple():
            return AnyValue(array_value=ArrayValue(values=map(_any_value, value)))
    return AnyValue(string_value=str(value))
