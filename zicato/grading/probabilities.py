"""How likely a model found each verdict, read from the log probabilities of its tokens."""

import bisect
import itertools
import math
import re
from collections.abc import Collection, Sequence

from zicato.models.calls import Token

# Inside a JSON string the quotes would be escaped, so quoted evidence cannot match.
_VERDICT = re.compile(r'"verdict"\s*:\s*"')
# A verdict that no listed token spells gets 0, unless an unlisted token could hold this share.
MOST_HIDDEN = 0.25


def verdict_probabilities(
    tokens: Sequence[Token], offered: Sequence[Collection[str]]
) -> list[dict[str, float] | None]:
    """A distribution for each verdict in a reply, in order; None where the tokens do not tell."""
    text = "".join(token.text for token in tokens)
    starts = [found.end() for found in _VERDICT.finditer(text)]
    if len(starts) != len(offered):
        return [None] * len(offered)
    edges = [0, *itertools.accumulate(len(token.text) for token in tokens)]
    distributions = []
    for start, names in zip(starts, offered, strict=True):
        first = bisect.bisect_right(edges, start) - 1
        distributions.append(_distribution(tokens[first:], text[edges[first] : start], names))
    return distributions


def _distribution(
    tokens: Sequence[Token], lead: str, names: Collection[str]
) -> dict[str, float] | None:
    """Follow the reply until it has settled on a verdict, adding up each alternative's chance.

    `lead` is the part of the first token that comes before the verdict, such as its quote.
    """
    spellings = {name: f'{lead}{name}"'.lower() for name in names}

    def fitting(text: str) -> list[str]:
        return [
            name
            for name, whole in spellings.items()
            if whole.startswith(text.lower()) or text.lower().startswith(whole)
        ]

    mass = dict.fromkeys(names, 0.0)
    written = ""
    so_far = 1.0
    hidden = 0.0
    for token in tokens:
        chances = {text: math.exp(logprob) for text, logprob in token.alternatives.items()}
        for alternative, chance in chances.items():
            if len(fits := fitting(written + alternative)) == 1:
                mass[fits[0]] += so_far * chance
        # A server lists only the likeliest tokens. This is the most that any other could have.
        hidden = max(hidden, so_far * min([*chances.values(), 1 - sum(chances.values())]))
        written += token.text
        so_far *= chances.get(token.text, 1.0)
        if len(fitting(written)) < 2:
            break
    total = sum(mass.values())
    if not total or (hidden > MOST_HIDDEN * total and not all(mass.values())):
        return None
    return {name: share / total for name, share in mass.items()}
