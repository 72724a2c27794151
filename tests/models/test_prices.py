import genai_prices
import pytest

from zicato.base.events import Usage
from zicato.models.calls import Price
from zicato.models.prices import is_hosted, is_local_model, plain_url, price
from zicato.models.replies import ModelReply

NEARBY = "http://127.0.0.1:4000/v1"
BEDROCK_ID = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


def cost(model, own=None, **fields):
    return price(Usage(model=model, input_tokens=10**5, **fields), own)


def listed(name, provider):
    tokens = genai_prices.Usage(input_tokens=10**5)
    return float(genai_prices.calc_price(tokens, name, provider_id=provider).total_price)


def test_published_and_own_prices():
    claude = "anthropic/claude-haiku-4-5"
    assert cost(claude, output_tokens=10**5) == pytest.approx(0.6)
    assert cost(claude, cache_read_tokens=10**5) < cost(claude)
    assert cost(claude, Price(20, 30), output_tokens=10**5) == 5
    assert cost("openai/local", Price(0, 0)) == 0
    for unknown in ("openai/llama3:8b", "openai/acme/own-model", "models:call", ""):
        assert cost(unknown) is None


def test_a_call_with_no_tokens_has_no_price_unless_its_model_is_free():
    assert price(Usage(model="models:call"), Price(2, 3)) is None
    assert price(Usage(model="models:call"), Price(0, 0)) == 0


@pytest.mark.parametrize(
    ("model", "url", "name", "provider"),
    [
        ("openai/gemini-2.5-flash", NEARBY, "gemini-2.5-flash", "google"),
        ("models/gemini-2.5-flash", "https://x.googleapis.com/v1", "gemini-2.5-flash", "google"),
        ("gemini/gemini-2.5-flash", "", "gemini-2.5-flash", "google"),
        ("openai/deepseek-chat", "https://api.deepseek.com", "deepseek-chat", "deepseek"),
        (f"bedrock/{BEDROCK_ID}", NEARBY, BEDROCK_ID, "aws"),
        ("amazon.nova-pro-v1:0", "", "amazon.nova-pro-v1:0", "aws"),
        ("vertex/claude-haiku-4-5@20251001", "", "claude-haiku-4-5", "google"),
        ("azure/gpt-4o-2024-08-06", "https://x.openai.azure.com/openai", "gpt-4o", "azure"),
        (
            "openai/anthropic/claude-haiku-4.5",
            "https://openrouter.ai/api/v1",
            "anthropic/claude-haiku-4.5",
            "openrouter",
        ),
    ],
)
def test_other_vendors_models_are_priced(model, url, name, provider):
    assert cost(model, url=url) == listed(name, provider) > 0


def test_an_alias_is_priced_as_the_model_that_answered_and_the_reverse():
    assert cost("gpt-4o", requested="prod") == cost("own", requested="gpt-4o") == cost("gpt-4o")
    assert cost("claude-haiku-4-5", requested=BEDROCK_ID) == listed(BEDROCK_ID, "aws")


def read(model, usage):
    reply = ModelReply()
    reply.read({"model": model, "usage": usage})
    return reply.usage(b"")


def test_cache_writes_cost_more():
    written = {"output_tokens": 0, "input_tokens": 0, "cache_creation_input_tokens": 10**6}
    for_an_hour = written | {"cache_creation": {"ephemeral_1h_input_tokens": 10**6}}
    assert price(read("claude-haiku-4-5", written)) == pytest.approx(1.25)
    assert price(read("claude-haiku-4-5", for_an_hour)) == pytest.approx(2)
    chat = {"prompt_tokens": 10**5, "prompt_tokens_details": {"cache_write_tokens": 10**5}}
    responses = {"input_tokens": 10**5, "input_tokens_details": {"cache_write_tokens": 10**5}}
    for usage in (chat, responses):
        assert price(read("gpt-5.6", usage)) == pytest.approx(1.25 * cost("gpt-5.6"))


def test_thinking_that_only_the_total_shows_and_a_routers_own_figure_count():
    usage = read("m", {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 90, "cost": 0.5})
    assert (usage.output_tokens, usage.usd) == (85, 0.5)


@pytest.mark.parametrize(
    ("model", "url", "hosted", "local"),
    [
        ("llama3:8b", "http://localhost:11434/v1", False, True),
        ("Qwen/Qwen3-8B", "http://192.168.1.7:8000/v1", False, True),
        ("deepseek-r1", "http://host.docker.internal:11434/v1", False, True),
        ("our-opus", NEARBY, False, False),
        ("llama3:8b", "https://llm.example.com/v1", True, False),
        ("llama3:8b", "", False, False),
    ],
)
def test_where_a_model_runs(model, url, hosted, local):
    usage = Usage(model=model, url=url, input_tokens=9)
    assert (is_hosted(usage), is_local_model(usage), price(usage)) == (hosted, local, None)


def test_a_recorded_url_holds_no_key():
    assert plain_url("https://me:pw@example.com:8/v1?key=k") == "https://example.com:8/v1"
