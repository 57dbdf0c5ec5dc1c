"""The rules that one span can break by itself, and the safe fixes for them."""

import math
import re
from collections.abc import Mapping

from sidewatch.findings.failure_classes import UNCLASSIFIED
from sidewatch.findings.rules.spans import (
    ATTRIBUTE_MISSING,
    ATTRIBUTE_TYPE,
    ATTRIBUTE_VALUE,
    SDK_DROPPED_ATTRIBUTES,
)
from sidewatch.text import shorten
from sidewatch.traces.convention import (
    AttributeRule,
    Convention,
    Level,
    SpanRule,
    TypeName,
)
from sidewatch.traces.spans import Problem, Shape, Value

FAILURE_CLASS = "result.failure_class"
_TYPE_WORDS: dict[TypeName, str] = {
    "string": "a string",
    "int": "a whole number",
    "number": "a number",
    "bool": "true or false",
    "strings": "a list of strings",
}


def check(
    shape: Shape,
    rules: SpanRule,
    convention: Convention,
    attributes: Mapping[str, Value],
    dropped: bool,
) -> dict[str, Value]:
    """Fill in the shape's problems and fixes. Returns the attributes as they would be repaired."""
    repaired = dict(attributes)
    # Rules that hang on failure go last, since `result.status` may itself need a repair.
    for key, rule in sorted(rules.attributes.items(), key=lambda item: item[1].when == "failed"):
        source = next((k for k in (key, *rule.aliases) if _present(attributes.get(k))), None)
        failed = shape.failed or repaired.get("result.status") == "failure"
        if source is not None:
            if source != key:
                shape.copies[key] = source
            repaired[key] = _check_value(shape, key, rule, attributes[source])
        elif rule.level != "optional" and (rule.when == "always" or failed):
            _note(shape, rule.level, _missing(shape.name, key, rule, dropped))
            if key == FAILURE_CLASS:
                repaired[key] = shape.fixes[key] = UNCLASSIFIED
    if FAILURE_CLASS in rules.attributes:
        _check_class(shape, convention, repaired.get(FAILURE_CLASS))
    shape.parent = rules.parent
    shape.unmet = tuple(
        group
        for group in rules.any_of.values()
        if group.level != "optional"
        and not any(_present(v := repaired.get(k)) and v is not False for k in group.attributes)
    )
    return repaired


def _present(value: Value) -> bool:
    return value is not None and value != ""


def _note(shape: Shape, level: Level, problem: Problem) -> None:
    if level == "advice":
        shape.advice += (problem,)
    else:
        shape.violations += (problem,)


def _missing(name: str, key: str, rule: AttributeRule, dropped: bool) -> Problem:
    lacks = "failed but has no" if rule.when == "failed" else "has no"
    hint = SDK_DROPPED_ATTRIBUTES if dropped else ""
    return Problem.of(ATTRIBUTE_MISSING, key, span=name, lacks=lacks, wanted=key, hint=hint)


def passes(rule: AttributeRule, value: Value) -> bool:
    """Whether the rule has nothing to say of this value."""
    shape = Shape(name="")
    _check_value(shape, "", rule, value)
    return not (shape.violations or shape.advice)


def _check_value(shape: Shape, key: str, rule: AttributeRule, value: Value) -> Value:
    """Returns the value to go on with: the given one, a repaired one, or None."""
    broken, wanted = None, ""
    usable = value
    if rule.type and not any(_is(kind, value) for kind in rule.type):
        broken, wanted = ATTRIBUTE_TYPE, " or ".join(_TYPE_WORDS[kind] for kind in rule.type)
        usable = _coerced(value, rule) if rule.needs_value else None
    elif type(value) is float and rule.needs_value and rule.type == ("int",):
        usable = int(value)  # JavaScript has one kind of number, so 2.0 is no fault.
    if usable is not None and rule.values and usable not in rule.values:
        broken, wanted = ATTRIBUTE_VALUE, "one of " + ", ".join(map(str, rule.values))
        folded = str(usable).strip().lower()
        usable = next((v for v in rule.values if str(v).lower() == folded), None)
    if rule.minimum is not None and isinstance(usable, int | float) and usable < rule.minimum:
        broken, wanted, usable = ATTRIBUTE_VALUE, f"{rule.minimum} or more", None
    if broken:
        found = shorten(repr(value), 60) if rule.needs_value else f"of type {type(value).__name__}"
        problem = Problem.of(broken, key, span=shape.name, wanted=wanted, found=found)
        _note(shape, rule.level, problem)
        if usable is not None:
            shape.fixes[key] = usable
    return usable


def _is(kind: TypeName, value: Value) -> bool:
    match kind:
        case "string":
            return type(value) is str
        case "int":
            whole = type(value) is float and value.is_integer() and abs(value) < 2**63
            return type(value) is int or whole
        case "number":
            return type(value) is int or (type(value) is float and math.isfinite(value))
        case "bool":
            return type(value) is bool
        case "strings":
            return type(value) is tuple and all(type(item) is str for item in value)


def _coerced(value: Value, rule: AttributeRule) -> Value:
    text = value.strip().lower() if isinstance(value, str) else ""
    if "int" in rule.type and re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    if "bool" in rule.type and text in ("true", "false"):
        return text == "true"
    return None


def _check_class(shape: Shape, convention: Convention, name: Value) -> None:
    if isinstance(name, str) and name and name not in convention.classes:
        problem = Problem.of(
            ATTRIBUTE_VALUE,
            FAILURE_CLASS,
            span=shape.name,
            wanted="listed under [classes] in the convention, with its disposition",
            found=repr(shorten(name, 60)),
        )
        _note(shape, "required" if convention.closed_classes else "advice", problem)
