"""Work that libraries put off until first use, done once in the template and not in every run."""

import contextlib
import importlib
import json
import sys
from types import ModuleType
from typing import Any

from zicato.base.events import Usage
from zicato.models.prices import price
from zicato.models.replies import reported_counts


def rehearse() -> None:
    """Only for libraries that are loaded. One that has changed is left to do its own work."""
    for name, rehearsal in REHEARSALS.items():
        if name in sys.modules:
            with contextlib.suppress(Exception):
                rehearsal(sys.modules[name])


def _watched(library: ModuleType) -> None:
    importlib.import_module("wrapt")


def _httpx(httpx: ModuleType) -> None:
    """An agent that uses it probably calls a model, whose tokens genai-prices has to read."""
    _watched(httpx)
    price(Usage(model="gpt-4o", **reported_counts({"prompt_tokens": 1})))


def _anthropic(anthropic: ModuleType) -> None:
    blocks = [{"type": "text", "text": ""}, {"type": "tool_use", "id": "", "name": "", "input": {}}]
    anthropic.types.Message.construct(content=blocks, usage={})
    _read_stream(anthropic, blocks)


def _read_stream(anthropic: ModuleType, blocks: list[Any]) -> None:
    """The SDK builds its event types for a process's first stream. This one needs no network."""
    import httpx2

    message = {"id": "", "type": "message", "role": "assistant", "model": "", "content": []}
    usage = {"input_tokens": 1, "output_tokens": 1}
    deltas = [{"type": "text_delta", "text": ""}, {"type": "input_json_delta", "partial_json": ""}]
    events: list[Any] = [{"type": "message_start", "message": {**message, "usage": usage}}]
    for index, (block, delta) in enumerate(zip(blocks, deltas, strict=True)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})
    events.append({"type": "message_stop"})
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, text=body))
    client = anthropic.Anthropic(
        api_key="none", base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport)
    )
    with client, client.messages.stream(model="none", max_tokens=1, messages=[]) as stream:
        stream.until_done()


def _openai(openai: ModuleType) -> None:
    call = {"type": "function", "id": "", "function": {"name": "", "arguments": ""}}
    chat = importlib.import_module("openai.types.chat")
    chat.ChatCompletion.construct(choices=[{"message": {"tool_calls": [call]}}], usage={})


def _google_adk(adk: ModuleType) -> None:
    importlib.import_module("google.adk.workflow._workflow")
    types = importlib.import_module("google.genai.types")
    for name in ("Part", "Content", "GenerateContentConfig", "FunctionDeclaration", "Tool"):
        getattr(types, name).model_rebuild()


REHEARSALS = {
    "http.client": _watched,
    "opentelemetry.sdk.trace": _watched,
    "httpx": _httpx,
    "httpx2": _httpx,
    "anthropic": _anthropic,
    "openai": _openai,
    "google.adk": _google_adk,
}
