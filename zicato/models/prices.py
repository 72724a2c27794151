"""What a model call costs, and whether one with no price may cost anything."""

import functools
import ipaddress
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from zicato.base.events import Usage
from zicato.models.calls import ModelSpec, Price

# The counts that Usage and genai-prices both have, under the same names.
COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "web_searches",
)
_LOCAL_DOMAINS = (".localhost", ".local", ".lan", ".internal", ".home.arpa")
_OPEN_WEIGHTS = re.compile(
    r"llama|qwen|gemma|smol|gpt-oss|deepseek-r1|\bphi-?\d"  # common families
    r"|\b\d+b\b|\.gguf$|:latest$",  # a size, llama.cpp's file, Ollama's default tag
    re.I,
)
_BEDROCK_ID = re.compile(r"\b(anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen)\.[a-z]")


def price(usage: Usage, own: Price | None = None) -> float | None:
    """Dollars at the user's own price or the published one; None if they cannot be known."""
    if own == Price(0, 0):
        return 0.0
    if not usage.tokens:
        return None
    if own:
        return (usage.input_tokens * own.input + usage.output_tokens * own.output) / 1e6
    if is_local_model(usage):
        return None
    if not (listed := _listing(usage.model, usage.requested, usage.url)):
        return None
    import genai_prices

    name, provider = listed
    counts = {count: getattr(usage, count) for count in COUNTS}
    # Some servers leave cached tokens out of the input, which genai-prices refuses.
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    counts["input_tokens"] = max(usage.input_tokens, cached)
    counts["cache_write_1h_tokens"] = min(usage.cache_write_1h_tokens, usage.cache_write_tokens)
    published = genai_prices.calc_price(genai_prices.Usage(**counts), name, provider_id=provider)
    return float(published.total_price)


def has_price(spec: ModelSpec, url: str) -> bool:
    """Going by the name alone. A callable reports no tokens, so only a free one has a price."""
    sample = Usage(model=spec.model, url=url, input_tokens=1 if spec.provider else 0)
    return price(sample, spec.price) is not None


def is_hosted(usage: Usage) -> bool:
    """Whether the call went to a server on the internet."""
    return bool(usage.url) and not _is_local_address(usage.url)


def is_local_model(usage: Usage) -> bool:
    """An address nearby is not enough, since it may be a gateway to a hosted model."""
    is_open = _OPEN_WEIGHTS.search(usage.model) or _OPEN_WEIGHTS.search(usage.requested)
    return bool(usage.url and is_open) and _is_local_address(usage.url)


def plain_url(url: object) -> str:
    """A server's address without the login or query, either of which may hold a key."""
    parts = urlsplit(str(url))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _is_local_address(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_DOMAINS)


@functools.lru_cache(maxsize=256)
def _listing(served: str, requested: str, url: str) -> tuple[str, str] | None:
    """The name and provider under which genai-prices lists a model."""
    # Bedrock's price depends on a prefix, such as `us.`, that only the request has.
    names = [requested, served] if _BEDROCK_ID.search(requested) else [served, requested]
    for name in filter(None, names):
        import genai_prices

        for reference, where in _guesses(name, url):
            try:
                found = genai_prices.calc_price(genai_prices.Usage(), reference, **where)
            except LookupError:
                continue
            return reference, found.provider.id
    return None


def _guesses(name: str, url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Best first. A name such as `openai/google/gemini-2.5-pro` may hold several providers."""
    steps = name.split("/")
    tails = ["/".join(steps[start:]) for start in range(len(steps))]
    if url:
        yield from ((tail, {"provider_api_url": url}) for tail in tails)
    for provider, tail in zip(steps, tails[1:], strict=False):
        yield tail, {"provider_id": provider}
    yield steps[-1], {"provider_id": "aws"} if _BEDROCK_ID.search(steps[-1]) else {}
