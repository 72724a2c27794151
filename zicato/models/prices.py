"""What tokens cost."""

from zicato.events import Usage
from zicato.models.calls import Price


def price(usage: Usage, own: Price | None = None) -> float | None:
    """Dollars at the user's own price or the published one; None if neither is known."""
    if own:
        return (usage.input_tokens * own.input + usage.output_tokens * own.output) / 1e6
    provider, _, name = usage.model.rpartition("/")
    if not name or ":" in name:
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        published = genai_prices.calc_price(tokens, name, provider_id=provider or None)
    except (LookupError, ValueError):
        return None
    return float(published.total_price)
