"""Reading the bytes of a model request that the agent sends, and of the reply that it gets."""

import base64
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from zicato.models.replies import ModelReply
from zicato.runner.observing.tally import parsed

_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_FRAME_START = struct.Struct("!III")
_CHECKSUM_BYTES = 4
_MODEL_IN_PATH = re.compile(r"/(?:models/([^/:]+):|model/(.+)/[a-z-]+$|deployments/([^/]+)/)")
# Where the APIs nest the tools that a request offers.
_TOOL_HOLDERS = ("function", "functionDeclarations", "function_declarations", "toolSpec", "tools")


@dataclass(frozen=True)
class ToolResult:
    call: str  # the call's id; or the tool's name, where Gemini gave the call none
    content: object
    is_error: bool = False


class RequestBody:
    def __init__(self, path: str, content: bytes) -> None:
        self.content = content
        fields = parsed(content)
        self.fields: dict[str, Any] = fields if isinstance(fields, dict) else {}
        in_path = _MODEL_IN_PATH.search(path)
        named = unquote(in_path[in_path.lastindex or 0]) if in_path else ""
        self.model = str(self.fields.get("model") or named)

    def offered_tools(self) -> list[str]:
        """An empty name stands for a tool, or a set of them, that the request does not name."""
        return list(_tool_names(self.fields.get("tools") or self.fields.get("toolConfig") or []))

    def tool_results(self) -> Iterator[ToolResult]:
        """Those of the whole conversation, oldest first."""
        for key in ("messages", "input", "contents"):
            for message in _items(self.fields, key):
                for part in (message, *_items(message, "content"), *_items(message, "parts")):
                    if result := _tool_result(part):
                        yield result


class ReplyBody:
    """Fed a reply's bytes as they arrive."""

    def __init__(self, content_type: str, *, hide_usage: bool = False) -> None:
        self.reply = ModelReply()
        self._has_events = "text/event-stream" in content_type
        self._has_aws_frames = "amazon.eventstream" in content_type
        self.is_streamed = self._has_events or self._has_aws_frames
        self._hide_usage = hide_usage and self._has_events
        self._unread: list[bytes] = []

    def feed(self, chunk: bytes) -> bytes:
        """Returns what the agent should get: all, but for a usage chunk that it did not ask for."""
        self._unread.append(chunk)
        if self._has_aws_frames:
            self._read_frames()
        if not self._has_events:
            return chunk
        *events, rest = _EVENT_END.split(b"".join(self._unread))
        self._unread = [rest]
        shown = [event for event in events if not self._read_event(event)]
        return b"".join(shown) if self._hide_usage else chunk

    def end(self) -> bytes:
        """Returns whatever `feed` still held back."""
        rest = b"".join(self._unread)
        self._unread = []
        if self._has_events:
            self._read_event(rest)
        else:
            self.reply.read(parsed(rest))
        return rest if self._hide_usage else b""

    def _read_event(self, text: bytes) -> bool:
        """True for one that holds nothing but usage."""
        lines = (line for line in text.splitlines() if line.startswith(b"data:"))
        data = [line.removeprefix(b"data:").strip() for line in lines]
        event = parsed(b"\n".join(data))
        if not isinstance(event, dict):
            self.reply.is_complete |= event == b"[DONE]"
            return False
        self.reply.read(event)
        return bool(event.get("usage")) and event.get("choices") == []

    def _read_frames(self) -> None:
        """Bedrock's frames: two lengths, then headers, then JSON, with checksums between."""
        data = b"".join(self._unread)
        while len(data) >= _FRAME_START.size:
            length, headers_length, _ = _FRAME_START.unpack_from(data)
            if not _FRAME_START.size < length <= len(data):
                break
            headers_end = _FRAME_START.size + headers_length
            event = parsed(data[headers_end : length - _CHECKSUM_BYTES])
            if b":exception-type" in data[:headers_end]:
                event = {"error": event}
            elif isinstance(event, dict) and "bytes" in event:  # it wraps the model's own event
                event = parsed(base64.b64decode(event["bytes"]))
            self.reply.read(event)
            data = data[length:]
        self._unread = [data]


def _items(fields: object, key: str) -> list[Any]:
    items = fields.get(key) if isinstance(fields, dict) else None
    return items if isinstance(items, list) else []


def _tool_names(tools: object) -> Iterator[str]:
    if isinstance(tools, list):
        for tool in tools:
            yield from _tool_names(tool)
    elif isinstance(tools, dict):
        inner = [tools[key] for key in _TOOL_HOLDERS if key in tools]
        yield from _tool_names(inner) if inner else [str(tools.get("name") or "")]


def _tool_result(part: object) -> ToolResult | None:
    match part:
        case {"role": "tool", **rest}:  # Chat Completions
            return ToolResult(str(rest.get("tool_call_id") or ""), _content(rest.get("content")))
        case {"type": "function_call_output", "call_id": str(call), "output": output}:  # Responses
            return ToolResult(call, _content(output))
        case {"type": "tool_result", "tool_use_id": str(call), **rest}:  # Messages
            return ToolResult(call, _content(rest.get("content")), bool(rest.get("is_error")))
        case {"toolResult": {"toolUseId": str(call), **rest}}:  # Converse
            return ToolResult(call, _content(rest.get("content")), rest.get("status") == "error")
        case {"functionResponse": dict(answer)} | {"function_response": dict(answer)}:  # Gemini
            call = str(answer.get("id") or answer.get("name"))
            return ToolResult(call, _unwrapped(answer.get("response")))
    return None


def _content(content: object) -> object:
    """A list of blocks as the text or the value that the model reads in it."""
    match content:
        case [{"json": value}]:
            return value
        case list(blocks) if all(isinstance(block, dict) for block in blocks):
            texts = [block.get("text", f"[{block.get('type', 'file')}]") for block in blocks]
            return "\n".join(map(str, texts))
    return content


def _unwrapped(response: object) -> object:
    """Gemini takes only objects, so libraries put any other result under one key."""
    if isinstance(response, dict) and set(response) in ({"result"}, {"output"}, {"content"}):
        return next(iter(response.values()))
    return response
