"""Spans of the GenAI conventions, one after another in time."""

import time

from harness.spans import span

USAGE = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}


class Agent:
    """`spans` are in the order in which they end, without the root until `end`."""

    def __init__(self, name="billing", parent=None, start=None):
        self.name, self.spans = name, []
        self.now = self._began = time.time() - 500 if start is None else start
        self.root = span("", parent)

    def add(self, name, attributes=None, parent=None, seconds=1, **options):
        made = span(
            name, parent or self.root, attributes, start=self.now, seconds=seconds, **options
        )
        self.now += seconds
        self.spans.append(made)
        return made

    def chat(self, model="model-a", usage=USAGE, **options):
        facts = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
        return self.add(f"chat {model}", facts | usage, **options)

    def tool(self, name="lookup", arguments=None, result=None, more=None, **options):
        facts = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        content = {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
        return self.add(f"execute_tool {name}", facts | content | (more or {}), **options)

    def end(self, attributes=None, **options):
        facts = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": self.name}
        ids = {key: getattr(self.root, key) for key in ("trace_id", "span_id")}
        times = {"start": self._began, "seconds": self.now - self._began}
        root = span(
            f"invoke_agent {self.name}", None, facts | (attributes or {}), **ids | times | options
        )
        root.parent_span_id = self.root.parent_span_id
        self.root = root
        return [*self.spans, root]


def with_event(made, name, **attributes):
    """Dots in the attributes' names are written as two underscores."""
    pairs = span("", None, {key.replace("__", "."): v for key, v in attributes.items()}).attributes
    made.events.add(name=name).attributes.extend(pairs)
    return made
