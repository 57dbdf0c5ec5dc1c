"""Write the packaged prices from the installed genai-prices: python tests/spans/price_table.py

The daemon does not import that package, which would add 16 MiB to it.
"""

import re
from datetime import UTC, datetime

import genai_prices
import msgspec
from genai_prices import types
from genai_prices.data import providers

from sidewatch.traces.prices import PACKAGED, Price, PriceTable, Provider

RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
BY_PREFIX = ("aws", "azure", "groq", "together", "fireworks")
"""Kept though no model's name alone points to them."""


def pattern(clause):
    match clause:
        case types.ClauseOr(or_=parts):
            return "|".join(map(pattern, parts))
        case types.ClauseAnd(and_=parts):
            return "^" + "".join(f"(?=.*(?:{pattern(part)}))" for part in parts)
        case types.ClauseRegex(regex=regex):
            return f"(?:{regex})"
    [(kind, text)] = vars(clause).items()
    form = {"equals": "^{}$", "starts_with": "^{}", "ends_with": "{}$", "contains": "{}"}[kind]
    return form.format(re.escape(text.lower()).replace("\\-", "-"))


def tiers(prices):
    """Empty for a model that is free or is not priced by the token: it then has no cost."""
    rates = {name: getattr(prices, key) for name, key in RATES.items()}
    if not rates["input"]:
        return []
    starts = {0} | {t.start for rate in rates.values() for t in getattr(rate, "tiers", ())}

    def above(rate, start):
        if isinstance(rate, types.TieredPrices):
            return [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
        return rate

    def price(start):
        given = {
            name: float(above(rate, start)) for name, rate in rates.items() if rate is not None
        }
        return Price(**{"output": 0} | given)

    return [(start, price(start)) for start in sorted(starts)]


def names(clause):
    """The names that a clause spells out whole."""
    if isinstance(clause, types.ClauseOr):
        return [name for part in clause.or_ for name in names(part)]
    return [clause.equals] if isinstance(clause, types.ClauseEquals) else []


def by_name(provider, now):
    """For a provider with too many models to try a pattern for each."""
    found = {}
    for model in provider.models:
        for name in [*names(model.match), *[model.id] * model.is_match(model.id.lower())]:
            found.setdefault(name.lower(), tiers(model.get_prices(now)))
    return {name: each for name, each in found.items() if not name.endswith(":free")}


def build(now):
    made = [
        Provider(
            each.id,
            each.model_match and pattern(each.model_match),
            [(pattern(model.match), tiers(model.get_prices(now))) for model in each.models],
        )
        for each in providers
        if each.model_match or each.id in BY_PREFIX
    ]
    source = f"genai-prices {genai_prices.__version__}, by Pydantic, under the MIT licence"
    [openrouter] = [each for each in providers if each.id == "openrouter"]
    return PriceTable(source, now.date().isoformat(), made, by_name(openrouter, now))


if __name__ == "__main__":
    # At noon, as some providers charge less at night. One model a line keeps a diff readable.
    table = build(datetime.now(UTC).replace(hour=12))
    text = msgspec.json.encode(table).replace(b'["', b'\n["').replace(b'{"id"', b'\n{"id"')
    text = text.replace(b']],"', b']],\n"')
    PACKAGED.write_bytes(text + b"\n")
