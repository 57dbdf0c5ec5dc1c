"""Every rule. To add one, declare it in a module here, raise it, and run `make generate`."""

import importlib
import pkgutil

from sidewatch.findings.rules import spans
from sidewatch.findings.rules.rule import Rule

RULES: dict[str, Rule] = {
    rule.name: rule
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for rule in vars(importlib.import_module(module.name)).values()
    if isinstance(rule, Rule)
}

SPAN_RULES = tuple(name for name, rule in RULES.items() if rule.counter is spans.VIOLATIONS)
"""The ways to break the convention."""
