"""The three kinds of model: Anthropic's, any OpenAI-compatible server's, and a Python callable."""

import json
import os
from collections.abc import Callable
from typing import Any

from zicato.errors import InvalidInput, Unavailable, missing_extra
from zicato.events import Usage
from zicato.imports import call_async, load
from zicato.models.calls import Call, Completion, ModelSpec, Provider, Stop, Token

_ANTHROPIC_STOPS: dict[str | None, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    # The rest leave no usable answer: tool_use, pause_turn, schema_enforcement_failed.
}
_OPENAI_STOPS: dict[str | None, Stop] = {
    "stop": "end",
    None: "end",
    "length": "length",
    "content_filter": "refusal",
}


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
        self.client = anthropic.AsyncAnthropic(
            api_key=_named_key(spec),
            base_url=spec.base_url,
            max_retries=0,
            timeout=spec.timeout_seconds,
        )
        if not (self.client.api_key or self.client.auth_token or self.client.credentials):
            raise _no_key(spec, "ANTHROPIC_API_KEY")

    async def complete(self, call: Call) -> Completion:
        import anthropic

        options: dict[str, Any] = {}
        if call.system.strip():
            cached = {"type": "text", "text": call.system, "cache_control": {"type": "ephemeral"}}
            options["system"] = [cached] if call.cache_system else call.system
        if call.schema:
            schema = anthropic.transform_schema(dict(call.schema))
            options["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        # The API refuses an empty turn, and an agent may well have given one.
        messages: Any = [
            turn if turn["content"].strip() else {**turn, "content": "(empty)"}
            for turn in call.messages
        ]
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
            input_tokens=reply.usage.input_tokens + read + written,
            output_tokens=reply.usage.output_tokens,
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
        self.hosted = not (spec.base_url or os.environ.get("OPENAI_BASE_URL"))
        key = _named_key(spec) or os.environ.get("OPENAI_API_KEY")
        if self.hosted and not key:
            raise _no_key(spec, "OPENAI_API_KEY")
        self.client = openai.AsyncOpenAI(
            api_key=key or "none",
            base_url=spec.base_url,
            max_retries=0,
            timeout=spec.timeout_seconds,
        )

    async def complete(self, call: Call) -> Completion:
        limit = "max_completion_tokens" if self.hosted else "max_tokens"
        options: dict[str, Any] = {limit: self.spec.max_tokens or call.max_tokens}
        if call.schema:
            schema = {"name": "reply", "schema": call.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        if call.logprobs:
            options |= {"logprobs": True, "top_logprobs": 10}
        system = [{"role": "system", "content": call.system}] if call.system else []
        messages: Any = [*system, *call.messages]
        reply = await self.client.chat.completions.create(
            model=call.model or self.spec.name, messages=messages, **options
        )
        if not getattr(reply, "choices", None):
            raise Unavailable("the server's reply has no choices")
        choice, usage = reply.choices[0], Usage()
        if reply.usage:
            details = reply.usage.prompt_tokens_details
            usage = Usage(
                input_tokens=reply.usage.prompt_tokens,
                output_tokens=reply.usage.completion_tokens,
                cache_read_tokens=(details and details.cached_tokens) or 0,
            )
        tokens = [
            Token(item.token, {other.token: other.logprob for other in [*item.top_logprobs, item]})
            for item in (choice.logprobs and choice.logprobs.content) or ()
        ]
        stop = _OPENAI_STOPS.get(choice.finish_reason, "invalid")
        text = choice.message.content or choice.message.refusal or ""
        return Completion(text, "refusal" if choice.message.refusal else stop, usage, tokens)

    async def close(self) -> None:
        await self.client.close()


class CallableProvider:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    async def complete(self, call: Call) -> Completion:
        system, turns = call.system, call.messages
        if call.schema:
            system += f"\n\nReply with JSON alone, to this schema:\n{json.dumps(call.schema)}"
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


def _named_key(spec: ModelSpec) -> str | None:
    if spec.api_key_env and not os.environ.get(spec.api_key_env):
        raise _no_key(spec, spec.api_key_env)
    return os.environ[spec.api_key_env] if spec.api_key_env else None


def _no_key(spec: ModelSpec, variable: str) -> InvalidInput:
    return InvalidInput(f"{spec.model} has no key: set {variable}, in the environment or in .env")
