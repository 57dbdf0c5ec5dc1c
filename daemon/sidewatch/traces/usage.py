"""The tokens of a run, by model, and what they cost."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from sidewatch.traces.prices import PriceList


class Usage(msgspec.Struct, omit_defaults=True, gc=False):
    """The tokens that one model used in one run, and their cost."""

    input: int = 0
    """The input tokens, including the cached ones."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost_usd: float | None = None
    """The cost, or None if the model has no price."""


def by_model(
    calls: Iterable[tuple[str, Mapping[str, Any]]], prices: PriceList, per_call: bool = True
) -> dict[str, Usage]:
    """Add up calls' tokens and costs by model. A call's own cost comes before any price.

    Without `per_call` the counts are totals, which do not show whether any call had a long context.
    """
    totals: dict[str, Usage] = {}
    for model, counts in calls:
        if (total := totals.get(model)) is None:
            total = totals[model] = Usage(cost_usd=0.0)
        sent, received = counts.get("input", 0), counts.get("output", 0)
        read, written = counts.get("cache_read", 0), counts.get("cache_write", 0)
        total.input += sent
        total.output += received
        total.cache_read += read
        total.cache_write += written
        if total.cost_usd is None:
            continue
        # Instrumentation that knows no price for a model writes a cost of 0.
        if cost := counts.get("cost"):
            total.cost_usd += cost
        elif tiers := prices.tiers(model):
            price = tiers[0][1]
            if per_call and len(tiers) > 1:
                price = next((each for above, each in reversed(tiers) if sent > above), price)
            written_1h = counts.get("cache_write_1h", 0)
            total.cost_usd += price.of(sent, received, read, written, written_1h)
        else:
            total.cost_usd = None
    for total in totals.values():
        if total.cost_usd:  # So that the order of the calls does not show in the last digits.
            total.cost_usd = round(total.cost_usd, 9)
    return totals


def fields(usage: dict[str, Usage]) -> dict[str, Any]:
    """What a run says of its usage. With a part that has no price, the whole has no cost."""
    sent = received = 0
    cost, unpriced = 0.0, []
    for model, each in usage.items():
        sent, received = sent + each.input, received + each.output
        if each.cost_usd is None:
            unpriced.append(model)
        else:
            cost += each.cost_usd
    return {
        "usage": usage,
        "input_tokens": sent,
        "output_tokens": received,
        "cost_usd": round(cost, 9) if usage and not unpriced else None,
        "unpriced_models": tuple(sorted(unpriced)),
    }
