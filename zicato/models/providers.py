"""The ways to reach a model: the Messages API, the Chat Completions API, and a Python callable.

A provider that speaks one of the two APIs needs a row in `PROVIDERS`, its name in calls.py's
`PROVIDER_NAMES`, and a client and a row of `_HOMES` in clients.py.
"""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from zicato.base.errors import Unavailable
from zicato.base.events import Usage
from zicato.base.imports import call_async, load
from zicato.models import clients
from zicato.models.calls import Call, Completion, ModelSpec, Provider, Stop, Token
from zicato.models.failures import Failure, ProviderError, stream_failure
from zicato.models.prices import plain_url
from zicato.models.replies import ModelReply

Body = dict[str, Any]

TIMEOUT_SECONDS = 300  # for a whole reply, or between two parts of a streamed one
SILENT_THINKING_SECONDS = 1800  # for a long call, where the API sends nothing while a model thinks
STREAM_SECONDS = 3 * 3600  # ends a stream that never would; 128,000 tokens at 12 a second fit
TOP_LOGPROBS = 10
_BAD_REQUEST = (400, 422)
_TOO_LONG = re.compile("context[ _](length|window|size|limit)|too (long|large)", re.I)


class _ApiProvider(ABC):
    """What the two APIs share: sending, streaming, counting, and fitting a request to a server."""

    # Options that zicato adds by itself and can do without, if a server turns them down.
    optional: tuple[str, ...]
    silence_seconds: float

    def __init__(self, spec: ModelSpec, client: Any) -> None:
        self.spec = spec
        self.client = client
        self.url = plain_url(client.base_url)
        self._refused: set[str] = set()
        self._is_slow = False

    async def complete(self, call: Call, count: Callable[[Usage], None]) -> Completion:
        while True:
            body = self._body(call)
            try:
                return await self._send(call, body, count)
            except Exception as error:
                self._note_refused_option(error, body)
                if self._body(call) == body:
                    self._explain(error)
                    raise

    async def close(self) -> None:
        await self.client.close()

    @abstractmethod
    def _body(self, call: Call) -> Body:
        """The request, without the user's own parameters."""

    @abstractmethod
    def _endpoint(self) -> Any:
        """The SDK's resource that takes the request."""

    @abstractmethod
    def _stop(self, reply: ModelReply) -> Stop:
        """Raises Unavailable if the server gave up midway."""

    def _streams(self, call: Call) -> bool:
        """Short calls are not streamed, since reading hundreds of streams would take a core."""
        return (call.is_long or self._is_slow) and "stream" not in self._refused

    async def _send(self, call: Call, body: Body, count: Callable[[Usage], None]) -> Completion:
        usual = self.silence_seconds if call.is_long else TIMEOUT_SECONDS
        seconds = self.spec.timeout_seconds or usual
        is_streamed = bool(body.get("stream"))
        request = self._endpoint().with_streaming_response.create(
            **body, extra_body=_parameters(self.spec, body), timeout=seconds
        )
        reply = ModelReply()
        cut_off = True
        try:
            async with asyncio.timeout(STREAM_SECONDS if is_streamed else seconds), request as sent:
                await _read(sent, reply, is_streamed)
            cut_off = False
        except Exception as error:
            self._is_slow |= "Timeout" in type(error).__name__
            raise
        finally:
            if reply.is_answer:  # a reply that breaks off is billed as far as it got
                usage = reply.usage(_encoded(body), cut_off=cut_off)
                usage.url = self.url
                count(usage)
        if reply.error:
            failure = stream_failure(reply.error)
            raise ProviderError(failure) if failure else ValueError(reply.error)
        if not reply.is_answer:
            raise Unavailable("the server's reply is not a model's answer")
        stop = "refusal" if reply.refusal else self._stop(reply)
        tokens = [_token(fields) for fields in reply.logprobs]
        return Completion(reply.text or reply.refusal, stop, usage, tokens, reply.refusal)

    def _note_refused_option(self, error: Exception, body: Body) -> None:
        """Later requests go without it."""
        if getattr(error, "status_code", None) in _BAD_REQUEST:
            sent = [option for option in self.optional if option in body]
            self._refused.update([option for option in sent if _names(error, option)][:1])

    def _explain(self, error: Exception) -> None:
        """Raise a clearer error where the settings are at fault."""
        status = getattr(error, "status_code", None)
        key = getattr(self.client, "access_token", None) or getattr(self.client, "api_key", None)
        if key == clients.NO_KEY and status in (401, 403):
            error.args = (f"no key was sent; set api_key_env beside base_url ({error})",)
        named = [name for name in self.spec.params if _names(error, name)]
        if named and status in _BAD_REQUEST:
            detail = f"{self.spec.model} does not take params.{named[0]} as it is set: {error}"
            raise ProviderError(Failure(detail, permanent=True)) from error

    def _system(self, call: Call, schema_option: str) -> str:
        """A server of the user's own may ignore the schema, so it is also given in words."""
        in_words = self.spec.base_url or schema_option in self._refused
        return _with_schema(call) if in_words else call.system


class MessagesProvider(_ApiProvider):
    """Anthropic's API, from Anthropic, Bedrock or Vertex."""

    optional = ("output_config", "stream")
    silence_seconds = TIMEOUT_SECONDS  # its streams keep sending while the model thinks

    def _endpoint(self) -> Any:
        return self.client.messages

    def _body(self, call: Call) -> Body:
        import anthropic

        # The API refuses an empty turn, and an agent may well have given one.
        messages = [
            turn if turn["content"].strip() else {**turn, "content": "(empty)"}
            for turn in call.messages
        ]
        body: Body = {
            "model": call.model or self.spec.name,
            "max_tokens": self.spec.max_tokens or call.max_tokens,
            "messages": messages,
        }
        system = self._system(call, "output_config")
        if system.strip():
            cached = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}
            body["system"] = [cached] if call.cache_system else system
        if call.schema and "output_config" not in self._refused:
            schema = anthropic.transform_schema(dict(call.schema))
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        if self._streams(call):
            body["stream"] = True
        return body

    def _stop(self, reply: ModelReply) -> Stop:
        match reply.stop_reason:
            case "end_turn" | "stop_sequence":
                return "end"
            case "max_tokens" | "model_context_window_exceeded":
                return "length"
            case "refusal":
                return "refusal"
        return "invalid"  # such as tool_use, pause_turn or schema_enforcement_failed


class ChatProvider(_ApiProvider):
    """OpenAI's Chat Completions API, from OpenAI, Azure or any compatible server."""

    optional = (
        "stream_options",
        "stream",
        "response_format",
        "max_completion_tokens",
        "max_tokens",
    )
    silence_seconds = SILENT_THINKING_SECONDS

    def _endpoint(self) -> Any:
        return self.client.chat.completions

    def _body(self, call: Call) -> Body:
        system = self._system(call, "response_format")
        opening = [{"role": "system", "content": system}] if system else []
        body: Body = {
            "model": call.model or self.spec.name,
            "messages": [*opening, *call.messages],
            self._limit_option(): self.spec.max_tokens or call.max_tokens,
        }
        if call.schema and "response_format" not in self._refused:
            schema = {"name": "reply", "schema": call.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if call.logprobs:
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        if self._streams(call):
            body["stream"] = True
            if "stream_options" not in self._refused:
                body["stream_options"] = {"include_usage": True}
        return body

    def _limit_option(self) -> str:
        """OpenAI's reasoning models take only the newer name; many other servers only the older."""
        is_openais = (
            self.spec.provider == "azure"
            or clients.is_vendors("openai", self.url)
            or clients.is_vendors("azure", self.url)
        )
        names = ["max_completion_tokens", "max_tokens"]
        first, second = names if is_openais else reversed(names)
        return second if first in self._refused else first

    def _stop(self, reply: ModelReply) -> Stop:
        match reply.stop_reason:
            case "error" | "abort":  # and it still answered 200
                raise Unavailable("the server did not finish its reply")
            case "length" | "model_length":
                return "length"
            case "content_filter":
                return "refusal"
            case "tool_calls" | "function_call":
                return "invalid"
        return "end"  # servers have many words for it: stop, eos, eos_token


class CallableProvider:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.function = load(spec.model)
        self.url = ""

    async def complete(self, call: Call, count: Callable[[Usage], None]) -> Completion:
        turns = call.messages
        user = turns[0]["content"]
        if len(turns) > 1:
            user = "\n\n".join(f"{turn['role']}: {turn['content']}" for turn in turns)
        usual = SILENT_THINKING_SECONDS if call.is_long else TIMEOUT_SECONDS
        async with asyncio.timeout(self.spec.timeout_seconds or usual):
            try:
                text = await call_async(self.function, _with_schema(call), user, call.model)
            except (ConnectionError, TimeoutError) as error:
                raise Unavailable(f"{type(error).__name__}: {error}") from error
        if not isinstance(text, str):
            raise TypeError(f"the model callable returned {type(text).__name__}, not a string")
        completion = Completion(text)
        count(completion.usage)
        return completion

    async def close(self) -> None:
        """A callable holds nothing open."""


PROVIDERS: dict[str, tuple[Callable[[ModelSpec, Any], Provider], Callable[[ModelSpec], Any]]] = {
    "anthropic": (MessagesProvider, clients.anthropic_client),
    "bedrock": (MessagesProvider, clients.bedrock_client),
    "vertex": (MessagesProvider, clients.vertex_client),
    "openai": (ChatProvider, clients.openai_client),
    "azure": (ChatProvider, clients.azure_client),
}


def open_provider(spec: ModelSpec) -> Provider:
    """Raises InvalidInput if its key, its extra or its callable is missing."""
    if not spec.provider:
        return CallableProvider(spec)
    provider, open_client = PROVIDERS[spec.provider]
    return provider(spec, open_client(spec))


async def _read(response: Any, reply: ModelReply, is_streamed: bool) -> None:
    # Some servers answer whole even when they are asked for a stream.
    if is_streamed and "stream" in response.headers.get("content-type", ""):
        async for event in await response.parse():
            reply.read(event.to_dict(warnings=False))
        if not (reply.stop_reason or reply.error):
            raise Unavailable("the stream ended before the reply did")
        return
    try:
        reply.read(json.loads(await response.read()))
    except ValueError:
        raise Unavailable("the server's reply is not JSON") from None


def _parameters(spec: ModelSpec, body: Body) -> Body:
    """The user's own. A table that zicato also sends, such as output_config, is merged."""
    return {
        name: {**body.get(name, {}), **value} if isinstance(value, dict) else value
        for name, value in spec.params.items()
    }


def _names(error: Exception, option: str) -> bool:
    """Whether the error is about this option, and not about the length of one input."""
    text = str(error)
    return bool(re.search(rf"\b{re.escape(option)}\b", text)) and not _TOO_LONG.search(text)


def _encoded(body: Body) -> bytes:
    return json.dumps(body, ensure_ascii=False, default=dict).encode(errors="replace")


def _token(fields: Mapping[str, Any]) -> Token:
    options = [*(fields.get("top_logprobs") or ()), fields]
    return Token(fields["token"], {option["token"]: option["logprob"] for option in options})


def _with_schema(call: Call) -> str:
    """The system prompt for a model that might otherwise never be shown the schema."""
    if not call.schema:
        return call.system
    return f"{call.system}\n\nReply with JSON alone, to this schema:\n{json.dumps(call.schema)}"
