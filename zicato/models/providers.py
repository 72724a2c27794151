"""The three kinds of model: Anthropic's, any OpenAI-compatible server's, and a Python callable."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from zicato.errors import InvalidInput, Unavailable, missing_extra
from zicato.events import Usage
from zicato.imports import call_async, load
from zicato.models.calls import Call, Completion, ModelSpec, Provider, Stop, Token
from zicato.redact import learn_secret, learn_secrets

_ANTHROPIC_STOPS: dict[str | None, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    # The rest leave no usable answer: tool_use, pause_turn, schema_enforcement_failed.
}
_OPENAI_STOPS: dict[str | None, Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
    "tool_calls": "invalid",
    "function_call": "invalid",
    # The rest are compatible servers' many words for a finished reply: stop, eos, eos_token.
}
_OPENAI_BROKEN = ("error", "abort")  # the server gave up midway, and still answered 200
_HOSTED = {"ANTHROPIC": "https://api.anthropic.com", "OPENAI": "https://api.openai.com"}
_NO_KEY = "none"  # the SDKs insist on one


def open_provider(spec: ModelSpec) -> Provider:
    """Raises InvalidInput if its key, its extra or its callable is missing."""
    if spec.model.startswith("anthropic/"):
        return AnthropicProvider(spec)
    if spec.model.startswith("openai/"):
        return OpenAIProvider(spec)
    return CallableProvider(load(spec.model))


class AnthropicProvider:
    def __init__(self, spec: ModelSpec) -> None:
        import anthropic

        self.spec = spec
        try:
            with _credentials(spec, "ANTHROPIC") as key:
                self.client = anthropic.AsyncAnthropic(
                    api_key=key, base_url=spec.base_url, max_retries=0, timeout=spec.timeout_seconds
                )
        except anthropic.AnthropicError as error:  # a profile that is named, and cannot be read
            raise InvalidInput(str(_no_key(spec, "ANTHROPIC_API_KEY")), str(error)) from None
        if not (self.client.api_key or self.client.auth_token or self.client.credentials):
            raise _no_key(spec, "ANTHROPIC_API_KEY")

    async def complete(self, call: Call) -> Completion:
        import anthropic

        options: dict[str, Any] = {}
        system = _with_schema(call) if self.spec.base_url else call.system
        if system.strip():
            cached = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}
            options["system"] = [cached] if call.cache_system else system
        if call.schema:
            schema = anthropic.transform_schema(dict(call.schema))
            options["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        # The API refuses an empty turn, and an agent may well have given one.
        messages: Any = [
            turn if turn["content"].strip() else {**turn, "content": "(empty)"}
            for turn in call.messages
        ]
        with _explaining_refusal(self.client.api_key):
            reply = await self.client.messages.create(
                model=call.model or self.spec.name,
                max_tokens=self.spec.max_tokens or call.max_tokens,
                messages=messages,
                **options,
            )
        if not getattr(reply, "usage", None) or reply.content is None:
            raise Unavailable("the server's reply is not a message")
        read = reply.usage.cache_read_input_tokens or 0
        written = reply.usage.cache_creation_input_tokens or 0
        usage = Usage(
            input_tokens=(reply.usage.input_tokens or 0) + read + written,
            output_tokens=reply.usage.output_tokens or 0,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )
        text = "".join(block.text for block in reply.content if block.type == "text")
        return Completion(text, _ANTHROPIC_STOPS.get(reply.stop_reason, "invalid"), usage)

    async def close(self) -> None:
        await self.client.close()


class OpenAIProvider:
    def __init__(self, spec: ModelSpec) -> None:
        try:
            import openai
        except ImportError:
            raise missing_extra("openai", f"the model {spec.model}") from None

        self.spec = spec
        url = spec.base_url or os.environ.get("OPENAI_BASE_URL") or None
        self.hosted = not url or _same_server(url, _HOSTED["OPENAI"])
        with _credentials(spec, "OPENAI") as named:
            key = named or os.environ.get("OPENAI_API_KEY")
            if self.hosted and not key:
                raise _no_key(spec, "OPENAI_API_KEY")
            self.client = openai.AsyncOpenAI(
                api_key=key or _NO_KEY, base_url=url, max_retries=0, timeout=spec.timeout_seconds
            )

    async def complete(self, call: Call) -> Completion:
        limit = "max_completion_tokens" if self.hosted else "max_tokens"
        options: dict[str, Any] = {limit: self.spec.max_tokens or call.max_tokens}
        if call.schema:
            schema = {"name": "reply", "schema": call.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        if call.logprobs:
            options |= {"logprobs": True, "top_logprobs": 10}
        system = _with_schema(call) if self.spec.base_url else call.system
        opening = [{"role": "system", "content": system}] if system else []
        messages: Any = [*opening, *call.messages]
        with _explaining_refusal(self.client.api_key):
            reply = await self.client.chat.completions.create(
                model=call.model or self.spec.name, messages=messages, **options
            )
        if not getattr(reply, "choices", None):
            raise Unavailable("the server's reply has no choices")
        choice, usage = reply.choices[0], Usage()
        if choice.finish_reason in _OPENAI_BROKEN or not choice.message:
            raise Unavailable("the server did not finish its reply")
        if reply.usage:
            details = reply.usage.prompt_tokens_details
            usage = Usage(
                input_tokens=reply.usage.prompt_tokens or 0,
                output_tokens=reply.usage.completion_tokens or 0,
                cache_read_tokens=(details and details.cached_tokens) or 0,
            )
        tokens = [
            Token(item.token, {t.token: t.logprob for t in [*(item.top_logprobs or ()), item]})
            for item in (choice.logprobs and choice.logprobs.content) or ()
        ]
        stop = _OPENAI_STOPS.get(choice.finish_reason, "end")
        text = choice.message.content or choice.message.refusal or ""
        return Completion(text, "refusal" if choice.message.refusal else stop, usage, tokens)

    async def close(self) -> None:
        await self.client.close()


class CallableProvider:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    async def complete(self, call: Call) -> Completion:
        system, turns = _with_schema(call), call.messages
        user = turns[0]["content"]
        if len(turns) > 1:
            user = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in turns)
        try:
            text = await call_async(self.function, system, user, call.model)
        except (ConnectionError, TimeoutError) as error:
            raise Unavailable(f"{type(error).__name__}: {error}") from error
        if not isinstance(text, str):
            raise TypeError(f"the model callable returned {type(text).__name__}, not a string")
        return Completion(text)

    async def close(self) -> None:
        """A callable holds nothing open."""


def _with_schema(call: Call) -> str:
    """The system prompt for a model that might otherwise never be shown the schema."""
    if not call.schema:
        return call.system
    return f"{call.system}\n\nReply with JSON alone, to this schema:\n{json.dumps(call.schema)}"


@contextlib.contextmanager
def _credentials(spec: ModelSpec, vendor: str) -> Iterator[str | None]:
    """The key to build a client with; None leaves the SDK to find its usual one.

    The usual key and headers are meant for the vendor, or for the URL that the environment gives
    beside them. For any other server they are hidden from the SDK, which reads them by itself.
    """
    key = os.environ.get(spec.api_key_env) if spec.api_key_env else None
    if spec.api_key_env and not key:
        raise _no_key(spec, spec.api_key_env)
    if key:
        learn_secret(key)  # its variable may have any name
    if spec.base_url:
        learn_secrets({}, {"base_url": spec.base_url})  # it may hold a key
    if spec.base_url and urlsplit(spec.base_url).scheme not in ("http", "https"):
        raise InvalidInput(f"{spec.model}: its base_url must start with http:// or https://")
    usual = os.environ.get(f"{vendor}_BASE_URL") or _HOSTED[vendor]
    if not spec.base_url or any(_same_server(spec.base_url, u) for u in (usual, _HOSTED[vendor])):
        yield key
        return
    names = [name for name in os.environ if name.startswith(f"{vendor}_")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield key or _NO_KEY
    finally:
        os.environ.update(hidden)


def _same_server(one: str, other: str) -> bool:
    return urlsplit(one.lower())[:2] == urlsplit(other.lower())[:2]


@contextlib.contextmanager
def _explaining_refusal(key: str | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if key == _NO_KEY and getattr(error, "status_code", None) in (401, 403):
            error.args = (f"no key was sent; set api_key_env beside base_url ({error})",)
        raise


def _no_key(spec: ModelSpec, variable: str) -> InvalidInput:
    return InvalidInput(f"{spec.model} has no key: set {variable}, in the environment or in .env")
