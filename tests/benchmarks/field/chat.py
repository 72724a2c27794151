"""A real generative agent: SmolLM2-135M-Instruct, with a system prompt and worked examples.

It decodes greedily, and is held to the words in queues.txt, as a schema would hold it. The model
runs in numpy, and keeps each prompt's attention cache on disk, as a provider would in memory.
"""

import functools
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from tests.support.llama import tensors

CACHE = Path(tempfile.gettempdir(), "zicato-field-chat")
CACHE.mkdir(exist_ok=True)
KEPT_PROMPTS = 60
CHUNK = 96  # tokens at a time, so that attention's scores stay in the processor's cache
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _fetch(name):
    """From the cache if it can: a download leaves threads, and then no run could be forked."""
    return Path(try_to_load_from_cache(MODEL, name) or hf_hub_download(MODEL, name))


_config = json.loads(_fetch("config.json").read_text())
_weights = dict(tensors(_fetch("model.safetensors")))
_tokenizer = Tokenizer.from_file(str(_fetch("tokenizer.json"))).compile()

EMBEDDINGS = _weights["model.embed_tokens.weight"]
LAYERS = _config["num_hidden_layers"]
GROUPS = _config["num_key_value_heads"]
WIDTH = _config["hidden_size"] // _config["num_attention_heads"]


def answer(files, message, seed=0):
    prompt = _turn("system", files["prompt.md"].strip())
    for example in _examples(files["examples.jsonl"]):
        prompt += _turn("user", example["input"]) + _turn("assistant", example["output"])
    request = _turn("user", message) + "<|im_start|>assistant\n"
    queues = files["queues.txt"].split()
    known = CACHE / _digest(prompt, request, *queues)
    if not known.exists() or not known.read_text():
        state, _ = _forward(_tokens(request), _attention_cache(prompt))
        scores = [EMBEDDINGS[_tokens(queue)[0]] @ state for queue in queues]
        known.write_text(queues[np.argmax(scores)])
    return known.read_text()


def _examples(text):
    """A line that is no example is left out, so that one slip does not sink a candidate."""
    for line in text.splitlines():
        try:
            example = json.loads(line)
            yield {"input": str(example["input"]), "output": str(example["output"])}
        except (ValueError, KeyError, TypeError):
            continue


def _turn(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _tokens(text):
    return list(_tokenizer.encode(text).ids)


@functools.lru_cache(maxsize=4)
def _attention_cache(prompt):
    path = CACHE / f"{_digest(prompt)}.npy"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            tokens = _tokens(prompt)
            cache = np.zeros((LAYERS, 2, GROUPS, len(tokens), WIDTH), np.float32)
            for start in range(0, len(tokens), CHUNK):
                _, added = _forward(tokens[start : start + CHUNK], cache[:, :, :, :start])
                cache[:, :, :, start : start + CHUNK] = added
            np.save(path, cache)
            with FileLock(CACHE / "lock"):
                by_age = sorted(CACHE.glob("*.npy"), key=lambda file: file.stat().st_mtime)
                for old in by_age[:-KEPT_PROMPTS]:
                    old.unlink()
        return np.load(path, mmap_mode="r")


def _forward(tokens, past):
    """The last token's final state, and the tokens' keys and values for each layer."""
    size = len(tokens)
    start = past.shape[3]
    rates = _config["rope_theta"] ** (-np.arange(0, WIDTH, 2) / WIDTH)
    angles = np.outer(np.arange(start, start + size), rates).astype(np.float32)
    future = np.triu(np.full((size, size), -np.inf, np.float32), 1)
    state = EMBEDDINGS[tokens]
    added = []
    for layer in range(LAYERS):
        state, keys_and_values = _layer(layer, state, past[layer], angles, future)
        added.append(keys_and_values)
    return _normed(state[-1], _weights["model.norm.weight"]), np.array(added)


def _layer(number, state, past, angles, future):
    def weight(name):
        return _weights[f"model.layers.{number}.{name}.weight"]

    def through(name, values):
        return (weight(name) @ values.T).T

    size = len(state)
    normed = _normed(state, weight("input_layernorm"))
    queries, keys, values = (
        through(f"self_attn.{part}_proj", normed).reshape(size, -1, WIDTH).swapaxes(0, 1)
        for part in "qkv"
    )
    own = np.array([_rotated(keys, angles), values])
    queries = _rotated(queries, angles).reshape(GROUPS, -1, WIDTH) / WIDTH**0.5
    earlier = queries @ past[0].swapaxes(1, 2)
    later = (queries @ own[0].swapaxes(1, 2)).reshape(GROUPS, -1, size, size) + future
    later = later.reshape(GROUPS, -1, size)
    top = np.maximum(later.max(axis=-1), earlier.max(axis=-1, initial=-np.inf))[..., None]
    for scores in (earlier, later):
        scores -= top
        np.exp(scores, out=scores)
    total = earlier.sum(axis=-1, keepdims=True) + later.sum(axis=-1, keepdims=True)
    mixed = (earlier @ past[1] + later @ own[1]) / total
    mixed = mixed.reshape(-1, size, WIDTH).swapaxes(0, 1).reshape(size, -1)
    state = state + through("self_attn.o_proj", mixed)
    normed = _normed(state, weight("post_attention_layernorm"))
    gate = through("mlp.gate_proj", normed)
    gated = gate * (1 + np.tanh(gate / 2)) / 2 * through("mlp.up_proj", normed)
    return state + through("mlp.down_proj", gated), own


def _rotated(heads, angles):
    first, second = np.split(heads, 2, axis=-1)
    cos = np.cos(angles)
    sin = np.sin(angles)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _normed(state, scale):
    size = np.sqrt((state**2).mean(axis=-1, keepdims=True) + _config["rms_norm_eps"])
    return state / size * scale
