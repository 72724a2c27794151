"""A real agent: MiniLM picks the tool whose description in tools.md is nearest to the message."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from zicato_examples.support_demo import encoder

encoder.CACHE = Path(tempfile.gettempdir(), "zicato-field-embeddings")
embed = functools.cache(encoder.embed)


@functools.lru_cache(maxsize=512)
def _tools(text):
    pairs = [line.split(":", 1) for line in text.splitlines() if ":" in line]
    names = [name.strip() for name, _ in pairs]
    return names, np.array([embed(description.strip()) for _, description in pairs])


def answer(files, message, seed=0, noise=0.0):
    """With `noise`, the tool is sampled at that temperature."""
    names, vectors = _tools(files["tools.md"])
    likeness = vectors @ embed(message)
    if noise:
        likeness = likeness + np.random.default_rng(seed).gumbel(scale=noise, size=len(names))
    return names[likeness.argmax()]
