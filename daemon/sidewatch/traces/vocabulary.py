"""Which attributes sidewatch reads, and when two values of one mean the same to it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable

from sidewatch.traces import checks, dialects, hook_spans
from sidewatch.traces.convention import AttributeRule, Convention, Fields
from sidewatch.traces.dialects import anthropic, genai
from sidewatch.traces.spans import Value

VIOLATIONS_KEY = "sidewatch.violations"
EXCEPTION_TYPE = "exception/exception.type"
AGENT_PREFIXES = ("agent.", "agent_", "gen_ai.", "llm.", "tool.", "tool_name", "langgraph")
"""A span that no dialect knows looks like an agent's if it has such an attribute."""
CONTENT_FIELDS = ("context", "response", "arguments", "result")
_FIELDS_BY_VALUE = (
    "task_kind",
    "agent",
    "agent_version",
    "stop_reason",
    "error_type",
    "model",
    "tool",
)


class Vocabulary:
    """The attribute keys that the dialects and the convention read, sorted by how they are read."""

    def __init__(self, convention: Convention) -> None:
        self.keys = {genai.CONVERSATION, genai.CACHE_WRITE_1H, VIOLATIONS_KEY, *anthropic.IDS}
        self.keys.update(
            genai.ANSWERS, hook_spans.HASHES, [hook_spans.THREAD, hook_spans.CALL_CYCLE]
        )
        self.by_value = {EXCEPTION_TYPE}
        """The keys on whose values a shape depends. Of the others, only the type counts."""
        self.unique: set[str] = set(hook_spans.HASHES)
        """The keys whose values differ on every span."""
        content = set(genai.ANSWERS)
        self.excerpts: dict[str, Callable[[str], str]] = {}
        self.rules: defaultdict[str, list[AttributeRule]] = defaultdict(list)
        """The convention's rules for each key whose value it judges."""
        for dialect in dialects.of(convention):
            self.by_value.update(dialect.reads, dialect.excerpts)
            self.excerpts.update(dialect.excerpts)
            for field in Fields.__struct_fields__:
                keys = dialects.keys(dialect, field)
                self.keys.update(keys)
                self.by_value.update(keys if field in _FIELDS_BY_VALUE else ())
                self.unique.update(keys if field in ("call_id", "task_id") else ())
                content.update(keys if field in CONTENT_FIELDS else ())
        self.without_content = (self.keys | self.by_value) - content
        """The keys that a dialect reads, and that hold no prompt, argument or result."""
        for span in convention.spans.values():
            for group in span.any_of.values():
                self.keys.update(group.attributes)
            for key, rule in span.attributes.items():
                self.keys.update((key, *rule.aliases))
                if key in self.by_value:
                    self.by_value.update(rule.aliases)
                    self.without_content.update(rule.aliases)
                if rule.needs_value:
                    for name in (key, *rule.aliases):
                        self.rules[name].append(rule)
        self.keys |= self.by_value
        self.events = {key.partition("/")[0] for key in self.keys if "/" in key}

    def meaning(self, key: str, value: Value) -> Hashable:
        """Return a value that is equal for two attributes that lead to the same shape."""
        rules = self.rules.get(key, ())
        if key in self.by_value or not all(checks.passes(rule, value) for rule in rules):
            return f"{key}={value!r}"
        return f"{key}:{_kind(value)}"


def _kind(value: Value) -> str:
    """All that can be asked of a value that is not read: its type, and whether it is usable."""
    match value:
        case bool() | None | "":
            return repr(value)
        case int():
            return "int" if value >= 0 else "negative int"
        case float():
            whole = value.is_integer() and abs(value) < 2**63
            return "whole" if whole else "float" if math.isfinite(value) else "infinite"
        case tuple():
            return "strings" if all(type(item) is str for item in value) else "list"
    return type(value).__name__
