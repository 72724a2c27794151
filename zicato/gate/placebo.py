"""A meaningless edit. It changes a cache's key and a chaotic agent's luck, and no steady result."""

import re

from zicato.base.text import word_count
from zicato.surface.checks import problem
from zicato.surface.points import Point, Surface

SENTENCE = 3  # words; a shorter line may be a label that the agent compares exactly
ZERO_WIDTH_SPACE = "\u200b"

_GAP = re.compile(r"(?<=[^\W\d_]) (?=[^\W\d_])|(?<=[\u3001\u3002\uff0c])(?=.)")


def placebo(surface: Surface, number: int) -> dict[str, str]:
    """The texts with `number` more spaces, put where a harness that strips them keeps them."""
    texts = {}
    for id, text in surface.texts.items():
        spaced = _spaced(surface.points[id], text, " " * number) if number else text
        if spaced != text and not problem(surface, {id: spaced}, surface.texts):
            texts[id] = spaced
    return texts


def _spaced(point: Point, text: str, spaces: str) -> str:
    if point.is_prose:
        lines = re.finditer(".+", text)
        end = next((line.end() for line in lines if word_count(line[0]) >= SENTENCE), None)
        if end is not None and not text[end:].strip():
            spaces += ZERO_WIDTH_SPACE
    elif point.is_code and point.sort != "examples":
        end = None  # a space in one of its strings could change what it does
    else:
        gap = _GAP.search(text)  # a parser drops the spaces at the end of a line
        end = gap.end() if gap else None
    return text if end is None else text[:end] + spaces + text[end:]
