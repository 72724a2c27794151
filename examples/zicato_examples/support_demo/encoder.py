"""Sentence embeddings from all-MiniLM-L6-v2, a 21 MB model that runs on a CPU."""

import hashlib
import os
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
CACHE = Path(__file__).parent / ".embeddings"


def _fetch(name: str) -> str:
    cached = try_to_load_from_cache(MODEL, name)
    return cached if isinstance(cached, str) else hf_hub_download(MODEL, name)


_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = 1  # runs are forks, and a thread pool does not survive one
_network = onnxruntime.InferenceSession(_fetch("onnx/model_quantized.onnx"), _options)
_tokenizer = Tokenizer.from_file(_fetch("tokenizer.json")).compile()


def embed(text: str) -> NDArray[np.float32]:
    """A unit vector. Each run is a new process, so the cache is on disk."""
    path = CACHE / hashlib.sha256(f"{MODEL}\n{text}".encode()).hexdigest()
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(_encode(text).tobytes())
        partial.replace(path)
    return np.frombuffer(path.read_bytes(), np.float32)


def _encode(text: str) -> NDArray[np.float32]:
    encoding = _tokenizer.encode(text)
    ids = np.array([encoding.ids[: sum(encoding.attention_mask)]], np.int64)  # without padding
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    mean = _network.run(None, inputs)[0][0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean), np.float32)
