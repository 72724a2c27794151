"""Work that libraries put off until first use, done once in the template and not in every run."""

import contextlib
import importlib
import sys
from types import ModuleType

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
