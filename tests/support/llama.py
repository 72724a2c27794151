"""A real small model on loopback: SmolLM2 behind llama.cpp's `llama-server`.

It needs the `gguf` package, and `llama-server` on PATH. Converted models are kept in
$ZICATO_GGUF_DIR (default ~/.cache/zicato-tests). To serve one until Ctrl-C:

    python -m tests.support.llama 360M
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np


def model_file(size):
    """The Q8_0 file of the 135M, 360M or 1.7B model, downloaded and converted on first use."""
    folder = Path(os.environ.get("ZICATO_GGUF_DIR", "~/.cache/zicato-tests")).expanduser()
    path = folder / f"SmolLM2-{size}-Instruct-Q8_0.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        wanted = ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"]
        source = snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=wanted)
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        _convert(Path(source), partial)
        partial.replace(path)
    return path


@contextlib.contextmanager
def llama_server(size="135M", threads=1, context=8192):
    """Yields the URL. That is the Anthropic API's base; the OpenAI API's has /v1 after it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", model_file(size), "--host", "127.0.0.1", "--port", port]
    command += ["--threads", threads, "--ctx-size", context, "--parallel", 1, "--log-disable"]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 120
            while not _healthy(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not start (exit code {process.poll()})")
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


def _healthy(url):
    try:
        with urllib.request.urlopen(f"{url}/health", timeout=5):
            return True
    except OSError:
        return False


def _convert(source, target):
    import gguf

    config, writer = _json(source / "config.json"), gguf.GGUFWriter(target, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, source, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in tensors(source / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):
            # Within a head, transformers rotates two halves and llama.cpp rotates adjacent pairs.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if weights.ndim == 2 else "F32"]
        renamed = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, source, config):
    from gguf import TokenType

    tokenizer = _json(source / "tokenizer.json")
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType["CONTROL" if t in special else "NORMAL"] for t in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_json(source / "tokenizer_config.json")["chat_template"])


def tensors(path):
    """numpy has no bfloat16, but one is just the upper half of a float32."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    for name, about in header.items():
        assert about["dtype"] == "BF16"
        raw = np.asarray(data[start:][slice(*about["data_offsets"])]).view(np.uint16)
        yield name, (raw.astype(np.uint32) << 16).view(np.float32).reshape(about["shape"])


def _json(path):
    return json.loads(path.read_bytes())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), llama_server(*sys.argv[1:2]) as address:
        print(address, flush=True)
        signal.pause()
