"""What a model's reply holds, whole or streamed, in each of the APIs that zicato knows.

They are Anthropic's Messages, OpenAI's Chat Completions and Responses, Gemini's generateContent
and Bedrock's Converse. A part with an unknown shape is passed over.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from zicato.base.events import Usage
from zicato.models.prices import COUNTS

Fields = Mapping[str, Any]

# The stop reasons that mark a poor reply, in lower case.
STOPS = {
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "model_length": "length",
    "length": "length",
    "refusal": "refusal",
    "content_filter": "refusal",
    "content_filtered": "refusal",
    "guardrail_intervened": "refusal",
    "safety": "refusal",
    "prohibited_content": "refusal",
}
CHARACTERS_PER_TOKEN = 4  # the usual rule of thumb for English
# A key that only one API's usage has; then genai-prices' provider and flavour for that API, and
# the counts that it insists on.
_USAGE_SHAPES = (
    ("prompt_tokens", "openai", "chat", ("prompt_tokens", "completion_tokens")),
    ("input_tokens_details", "openai", "responses", ("input_tokens", "output_tokens")),
    ("promptTokenCount", "google", "default", ()),
    ("inputTokens", "aws", "default", ("inputTokens", "outputTokens")),
    ("input_tokens", "anthropic", "default", ("input_tokens", "output_tokens")),
)
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_ENCODED_FILE = re.compile(rb"[A-Za-z0-9+/=]{1000,}")


@dataclass
class RequestedTool:
    """A tool call that the model asked for."""

    id: str = ""  # Gemini may give none
    name: str = ""
    arguments: str = ""  # JSON, unless the model got it wrong


class ModelReply:
    """`read` it the whole reply, or each event of a stream in turn."""

    def __init__(self) -> None:
        self.model = ""  # as the provider names the model that answered
        self.text = ""
        self.stop_reason = ""  # in the provider's words
        self.refusal = ""  # the model's reason for refusing
        self.error = ""
        self.logprobs: list[Fields] = []
        self.is_answer = False  # False for a body that is something else, such as a web page
        self.is_complete = False  # a stream's last event has come
        self._tools: dict[object, RequestedTool] = defaultdict(RequestedTool)
        self._usage: dict[str, Any] = {}
        self._other_characters = 0  # of output that is neither text nor a tool call

    @property
    def tools(self) -> list[RequestedTool]:
        return [tool for tool in self._tools.values() if tool.name]

    def read(self, fields: object) -> None:
        if isinstance(fields, list):  # Gemini's stream, when it is not sent as events
            for event in fields:
                self.read(event)
        if not isinstance(fields, dict):
            return
        if fields.get("error") or fields.get("type") == "error":
            self.error = str(fields.get("error") or fields)
        self.is_complete |= fields.get("type") in _LAST_EVENTS or bool(self.error)
        self.model = str(fields.get("model") or fields.get("modelVersion") or self.model)
        if isinstance(usage := fields.get("usage") or fields.get("usageMetadata"), dict):
            for name, count in usage.items():  # a stream's later events may leave a count empty
                if count is not None and (count or name not in self._usage):
                    self._usage[name] = count
        self._read_messages(fields)
        self._read_chat(fields)
        self._read_responses(fields)
        self._read_gemini(fields)
        self._read_converse(fields)

    def usage(self, request: bytes, *, cut_off: bool = False) -> Usage:
        """Counts that the provider did not give are estimated, since they are billed too."""
        usage = Usage(model=self.model, **reported_counts(self._usage))
        usage.stop = "refusal" if self.refusal else STOPS.get(self.stop_reason.lower(), "end")
        if isinstance(cost := self._usage.get("cost"), float) and cost > 0:  # OpenRouter gives it
            usage.usd = cost
        if not usage.tokens:
            usage.input_tokens = len(_ENCODED_FILE.sub(b"", request)) // CHARACTERS_PER_TOKEN
            usage.estimated = True
        if usage.estimated or (cut_off and not self.stop_reason):
            written = len(self.text) + self._other_characters
            written += sum(len(tool.arguments) for tool in self.tools)
            usage.output_tokens = max(usage.output_tokens, written // CHARACTERS_PER_TOKEN)
            usage.estimated = True
        return usage

    def _read_messages(self, fields: Fields) -> None:
        match fields:
            case {"type": "message_start", "message": message}:
                self.read(message)
            case {"type": "content_block_start", "index": int(index), "content_block": block}:
                self._read_block(index, block)
            case {"type": "content_block_delta", "index": int(index), "delta": delta}:
                self._read_block(index, delta)
            case {"type": "message_delta", "delta": delta}:
                self.read(delta)
            case {"content": list(blocks)}:
                self.is_answer = True
                for index, block in enumerate(blocks):
                    self._read_block(index, block)
        self._note_stop(fields.get("stop_reason"))
        match fields:
            case {"stop_reason": "refusal", "stop_details": dict(details)}:
                reasons = [details.get("category"), details.get("explanation")]
                self.refusal = ": ".join(str(reason) for reason in reasons if reason)

    def _read_block(self, index: int, block: object) -> None:
        match block:
            case {"type": "text" | "text_delta", "text": str(text)}:
                self.text += text
            case {"thinking": str(text)}:
                self._other_characters += len(text)
            case {"type": "tool_use", "id": id, "name": name, **rest}:
                self._add_to_tool(index, id, name, rest.get("input"))
            case {"type": "input_json_delta", "partial_json": arguments}:
                self._add_to_tool(index, arguments=arguments)

    def _read_chat(self, fields: Fields) -> None:
        match fields:
            case {"choices": [dict(choice), *_]} if not choice.get("index"):
                self._note_stop(choice.get("finish_reason"))
                if isinstance(message := choice.get("message") or choice.get("delta"), dict):
                    self._read_chat_message(message)
                match choice:
                    case {"logprobs": {"content": list(tokens)}}:
                        self.logprobs += tokens

    def _read_chat_message(self, message: Fields) -> None:
        self.is_answer = True
        match message.get("content"):
            case str(text):
                self.text += text
            case list(blocks):  # Mistral's reasoning models
                for index, block in enumerate(blocks):
                    self._read_block(index, block)
        self.refusal += str(message.get("refusal") or "")
        thinking = message.get("reasoning_content") or message.get("reasoning")
        self._other_characters += len(str(thinking or ""))
        for call in message.get("tool_calls") or ():
            match call:
                case {"function": dict(function)}:
                    key = self._chat_tool_key(call, function)
                    arguments = function.get("arguments")
                    self._add_to_tool(key, call.get("id"), function.get("name"), arguments)

    def _chat_tool_key(self, call: Fields, function: Fields) -> object:
        """The pieces of a streamed call share an index. Some servers give whole calls none."""
        index = call.get("index")
        is_another = function.get("name") and index in self._tools and self._tools[index].name
        if is_another and call.get("id") != self._tools[index].id:
            return object()
        return object() if index is None else index

    def _read_responses(self, fields: Fields) -> None:
        match fields:
            case {"response": dict(response)}:  # a stream's last event repeats all of it
                self.read(response)
            case {"type": "response.output_text.delta", "delta": str(text)}:
                self._other_characters += len(text)
            case {"output": list(items)}:
                for item in items:
                    match item:
                        case {"type": "function_call", "call_id": str(id), "name": str(name)}:
                            self._tools[id] = RequestedTool(id, name, item.get("arguments") or "")
        match fields:
            case {"incomplete_details": {"reason": reason}}:
                self._note_stop(reason)

    def _read_gemini(self, fields: Fields) -> None:
        match fields:
            case {"candidates": [dict(candidate), *_]}:
                self._note_stop(candidate.get("finishReason"))
                match candidate:
                    case {"content": {"parts": list(parts)}}:
                        for part in parts:
                            self._read_part(part)

    def _read_converse(self, fields: Fields) -> None:
        self._note_stop(fields.get("stopReason"))
        match fields:
            case {"output": {"message": {"content": list(parts)}}}:
                for part in parts:
                    self._read_part(part)
            case {"contentBlockIndex": int(index)}:
                self._read_part(fields.get("start") or fields.get("delta"), index)

    def _read_part(self, part: object, index: int | None = None) -> None:
        """One part of a Gemini or Converse reply. Only pieces of a streamed call have an index."""
        key = object() if index is None else index
        match part:
            case {"text": str(text)}:
                self.text += text
            case {"functionCall": dict(call)}:
                self._add_to_tool(key, call.get("id"), call.get("name"), call.get("args"))
            case {"toolUse": dict(call)}:
                self._add_to_tool(key, call.get("toolUseId"), call.get("name"), call.get("input"))

    def _add_to_tool(
        self, key: object, id: object = None, name: object = None, arguments: object = None
    ) -> None:
        tool = self._tools[key]
        tool.id = str(id or tool.id)
        tool.name = str(name or tool.name)
        if isinstance(arguments, str):
            tool.arguments += arguments
        elif arguments:
            tool.arguments = orjson.dumps(arguments).decode()

    def _note_stop(self, reason: object) -> None:
        self.stop_reason = str(reason or self.stop_reason)


def reported_counts(usage: Fields) -> dict[str, Any]:
    """The counts in a reply's `usage`, under the names that Usage has for them."""
    for telling_key, provider, flavour, required in _USAGE_SHAPES:
        if telling_key in usage:
            import genai_prices

            whole = {**dict.fromkeys(required, 0), **usage}
            reply = {"usage": whole, "usageMetadata": whole}
            try:
                found = genai_prices.extract_usage(reply, provider_id=provider, api_flavor=flavour)
            except ValueError:
                break
            counts = {count: getattr(found.usage, count) or 0 for count in COUNTS}
            # Gemini and Grok count thinking only in the total of a chat completion.
            if flavour == "chat" and isinstance(total := usage.get("total_tokens"), int):
                output = total - counts["input_tokens"]
                counts["output_tokens"] = max(counts["output_tokens"], output)
            return counts
    return {}
