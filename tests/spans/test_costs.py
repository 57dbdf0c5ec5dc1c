"""What a run cost: the service's figure, the user's price, the packaged one, or none."""

from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from cli import commands
from sidewatch.traces import prices, usage
from spans import price_table
from spans.genai import USAGE, Agent

NOW = datetime(2026, 12, 1, 12, tzinfo=UTC)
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


@pytest.fixture(scope="module")
def table():
    return price_table.build(NOW)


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


def test_a_table_made_from_genai_prices_gives_what_that_package_does(monkeypatch, table):
    monkeypatch.setattr(prices, "_packaged", lambda: table)
    ours, compared = prices.PriceList({}), 0
    makers = [each for each in providers if each.id in ("anthropic", "openai", "google")]
    for name in {model.id for each in makers for model in each.models if ":" not in model.id}:
        for sent in (50_000, 300_000) if ours.tiers(name) else ():
            theirs = genai_prices.Usage(
                input_tokens=sent, output_tokens=900, cache_read_tokens=4000
            )
            expected = genai_prices.calc_price(theirs, name, genai_request_timestamp=NOW)
            counts = {"input": sent, "output": 900, "cache_read": 4000}
            [found] = usage.by_model([(name, counts)], ours).values()
            assert found.cost_usd == pytest.approx(float(expected.total_price)), name
            compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    ("name", "provider", "theirs"),
    [
        ("claude-opus-5[1m]", "anthropic", "claude-opus-5"),
        ("claude-opus-4@20250514", "google", None),
        ("claude-opus-5@default", "google", None),
        ("vertex_ai/claude-opus-5@default", "google", "claude-opus-5@default"),
        ("gpt-5.2-20251211", "openai", None),
        ("deepseek/deepseek-r1:free", "openrouter", None),
        ("deepseek-r1:free", "openrouter", None),
        ("deepseek/deepseek-chat", "openrouter", None),
        ("openai/gpt-oss-120b", "openrouter", None),
        ("meta-llama/llama-3.3-70b-instruct", "openrouter", None),
        ("openrouter/anthropic/claude-sonnet-4.5", "openrouter", "anthropic/claude-sonnet-4.5"),
        ("openrouter:openai/gpt-oss-120b:nitro", "openrouter", "openai/gpt-oss-120b"),
        ("deepseek:deepseek-chat", "deepseek", "deepseek-chat"),
    ],
)
def test_a_gateways_name_has_the_price_that_genai_prices_gives(name, provider, theirs, table):
    used = genai_prices.Usage(input_tokens=50_000, output_tokens=900)
    expected = genai_prices.calc_price(
        used, theirs or name, provider_id=provider, genai_request_timestamp=NOW
    )

    [(_, price), *_] = prices.look_up(name, table)
    assert price.of(50_000, 900, 0, 0) == pytest.approx(float(expected.total_price))


def test_model_calls_under_no_run_are_paid_for_once(priced):
    server = Agent()
    server.chat(parent=server.chat()), server.chat("never-heard-of")
    server.root.name = "POST /chat"
    assert priced.judge([*server.spans, server.root]) == []
    priced.judge([server.chat()])

    assert priced.runs() == []
    assert priced.value("cost_usd_total", task_kind="") == pytest.approx(0.0006)
    assert priced.value("unpriced_tokens_total") == 110


def test_they_are_not_paid_for_again_when_their_run_comes_after_all(priced):
    agent = Agent()
    priced.send([agent.chat()])
    priced.abandon()
    agent.chat()
    priced.judge(agent.end())

    assert priced.value("cost_usd_total") == pytest.approx(0.0006)
