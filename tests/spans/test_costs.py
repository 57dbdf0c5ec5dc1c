"""What a run cost: the service's figure, the user's price, the packaged one, or none."""

from datetime import UTC, datetime

import pytest

from cli import commands
from sidewatch.traces import prices, usage
from spans.genai import USAGE, Agent

OWN_PRICES = """
[prices."Model-*"]
input = 1
output = 1
[prices."model-a*"]
input = 2
output = 10
cache_read = 0.2
cache_write = 2.5
"""


@pytest.fixture
def priced(build, tmp_path):
    (tmp_path / "prices.toml").write_text(OWN_PRICES)
    return build(conventions={"files": [str(tmp_path / "prices.toml")]})


def test_cached_tokens_are_priced_as_such(priced):
    agent, counts = Agent(), {"input": 1_000_000, "output": 100_000}
    counts |= {"cache_read.input": 800_000, "cache_write.input": 100_000}
    agent.chat(usage={f"gen_ai.usage.{kind}_tokens": count for kind, count in counts.items()})
    priced.judge(agent.end())

    expected = pytest.approx(0.2 + 1 + 0.16 + 0.25)
    assert [each.cost_usd for each in priced.runs()] == [expected]
    assert priced.value("cost_usd_total", model="model-a", task_kind="billing") == expected


def test_the_services_own_figure_comes_first(priced):
    agent = Agent()
    agent.chat(usage=USAGE | {"gen_ai.usage.cost": 0.5})
    agent.chat("never-heard-of", USAGE | {"gen_ai.usage.cost": "0.25"})
    priced.judge(agent.end())

    assert [each.cost_usd for each in priced.runs()] == [0.75]


def test_an_unknown_model_has_no_cost_and_shows_it(priced):
    agent = Agent()
    agent.chat(), agent.chat("never-heard-of", USAGE | {"gen_ai.usage.cost": 0.0})
    priced.judge(agent.end())

    [only] = priced.runs()
    assert (only.cost_usd, only.unpriced_models) == (None, ("never-heard-of",))
    assert priced.value("unpriced_tokens_total", model="never-heard-of") == 110
    assert [s.labels["model"] for s in priced.metrics.cost.collect().samples] == ["model-a"]
    told = commands.run("explain", only.trace_id, "--state-dir", priced.folder).stdout
    assert "over $0.0003: no price for never-heard-of" in told


def test_a_run_that_closes_again_adds_only_what_is_new(priced):
    agent = Agent()
    priced.send([agent.chat(), agent.tool()])
    priced.abandon()
    assert priced.value("cost_usd_total") == pytest.approx(0.0003)
    priced.restart()
    agent.chat()
    priced.judge(agent.end())

    assert [each.cost_usd for each in priced.runs()] == [pytest.approx(0.0006)]
    assert priced.value("cost_usd_total") == pytest.approx(0.0003)


@pytest.mark.parametrize(
    "name",
    [
        *("claude-sonnet-4-5-20250929", "GPT-4o", "openai/gpt-4o", "anthropic:claude-opus-4-1"),
        *("models/gemini-2.5-flash", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    ],
)
def test_the_packaged_prices_know_a_model_as_frameworks_spell_it(name):
    assert prices.PriceList({}).tiers(name)


@pytest.mark.parametrize("name", ["unknown", "scripted-1", "ollama/mistral-large", ""])
def test_they_do_not_guess(name):
    assert prices.PriceList({}).tiers(name) is None


def test_a_table_made_from_genai_prices_gives_what_that_package_does(monkeypatch):
    import genai_prices
    from genai_prices.data import providers

    from spans import price_table

    now = datetime(2026, 12, 1, 12, tzinfo=UTC)
    table = price_table.build(now)
    monkeypatch.setattr(prices, "_packaged", lambda: table)
    ours, compared = prices.PriceList({}), 0
    makers = [each for each in providers if each.id in ("anthropic", "openai", "google")]
    for name in {model.id for each in makers for model in each.models if ":" not in model.id}:
        for sent in (50_000, 300_000) if ours.tiers(name) else ():
            theirs = genai_prices.Usage(
                input_tokens=sent, output_tokens=900, cache_read_tokens=4000
            )
            expected = genai_prices.calc_price(theirs, name, genai_request_timestamp=now)
            counts = {"input": sent, "output": 900, "cache_read": 4000}
            [found] = usage.by_model([(name, counts)], ours).values()
            assert found.cost_usd == pytest.approx(float(expected.total_price)), name
            compared += 1
    assert compared > 100
