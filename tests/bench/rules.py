"""The convention's rules for one span, written out. Rotel loads this file as its processor."""

VIOLATIONS_KEY = "sidewatch.violations"
REQUIRED = {
    "agent.run": {
        "task.id": (str, int),
        "task.kind": str,
        "agent.policy": str,
        "result.status": str,
        "run.cycle_count": int,
    },
    "agent.cycle": {"cycle.index": int},
}


def violations(name, attributes):
    """The rule and the attribute of each."""
    found = []
    for key, kind in REQUIRED.get(name, {}).items():
        if key not in attributes:
            found.append(("attribute_missing", key))
        elif not isinstance(attributes[key], kind):
            found.append(("attribute_type", key))
        elif kind is int and attributes[key] < 0:
            found.append(("attribute_value", key))
    if name == "agent.run":
        status = attributes.get("result.status")
        if status not in (None, "success", "failure"):
            found.append(("attribute_value", "result.status"))
        if status == "failure" and "result.failure_class" not in attributes:
            found.append(("attribute_missing", "result.failure_class"))
    return found


def process_spans(resource_spans):
    from rotel_sdk.open_telemetry.common.v1 import KeyValue  # Exists only inside Rotel.

    for scope in resource_spans.scope_spans:
        for span in scope.spans:
            if span.name in REQUIRED:
                attributes = {pair.key: pair.value.value for pair in span.attributes}
                if found := violations(span.name, attributes):
                    span.attributes.append(KeyValue.new_string_value(VIOLATIONS_KEY, str(found)))
