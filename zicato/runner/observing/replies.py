"""The tokens, stop reason and errors in an Anthropic or OpenAI reply, whole or streamed."""

import re
from collections.abc import Mapping
from typing import Any

from zicato.events import Usage
from zicato.runner.observing.tally import parsed

STOPS = {
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "length": "length",
    "refusal": "refusal",
    "content_filter": "refusal",
}
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


class Reply:
    """Fed a reply's bytes as they arrive."""

    def __init__(self, *, streamed: bool, hide_usage: bool) -> None:
        self.streamed, self._hide_usage = streamed, hide_usage
        self.complete, self.error = False, ""
        self._unread: list[bytes] = []
        self._model, self._stop = "", "end"
        self._tokens: dict[str, Any] = {}

    def feed(self, chunk: bytes) -> bytes:
        """Returns what the agent should get: all, but for a usage chunk that it did not ask for."""
        self._unread.append(chunk)
        if not self.streamed:
            return chunk
        *events, rest = _EVENT_END.split(b"".join(self._unread))
        self._unread = [rest]
        shown = [event for event in events if not self._read_event(event)]
        return b"".join(shown) if self._hide_usage else chunk

    def end(self) -> bytes:
        """Returns whatever `feed` still held back."""
        rest, self._unread = b"".join(self._unread), []
        if self.streamed:
            self._read_event(rest)
        else:
            self._read(parsed(rest))
        return rest if self.streamed and self._hide_usage else b""

    def usage(self) -> Usage:
        tokens = self._tokens
        if not tokens:
            return Usage(stop=self._stop)  # with no model, since its cost is unknown rather than 0
        details = tokens.get("prompt_tokens_details") or tokens.get("input_tokens_details") or {}
        read = tokens.get("cache_read_input_tokens", 0)
        written = tokens.get("cache_creation_input_tokens", 0)
        # Anthropic leaves cached tokens out of its input count; OpenAI does not.
        whole = tokens.get("prompt_tokens") or tokens.get("input_tokens", 0) + read + written
        return Usage(
            model=self._model,
            input_tokens=whole,
            output_tokens=tokens.get("completion_tokens") or tokens.get("output_tokens", 0),
            cache_read_tokens=read or details.get("cached_tokens") or 0,
            cache_write_tokens=written,
            stop=self._stop,
        )

    def _read_event(self, text: bytes) -> bool:
        """True for one that holds nothing but usage."""
        data = [line[5:].strip() for line in text.splitlines() if line.startswith(b"data:")]
        event = parsed(b"\n".join(data))
        if not isinstance(event, dict):
            self.complete |= event == b"[DONE]"
            return False
        self._read(event)
        self.complete |= event.get("type") in _LAST_EVENTS or bool(self.error)
        return bool(event.get("usage")) and event.get("choices") == []

    def _read(self, fields: object) -> None:
        if not isinstance(fields, Mapping):
            return
        if fields.get("error") or fields.get("type") == "error":
            self.error = str(fields.get("error") or fields)
        self._model = fields.get("model") or self._model
        self._tokens |= {name: n for name, n in (fields.get("usage") or {}).items() if n}
        for key in ("stop_reason", "finish_reason", "reason"):
            self._stop = STOPS.get(str(fields.get(key)), self._stop)
        for key in ("message", "delta", "response", "incomplete_details"):
            self._read(fields.get(key))
        for choice in fields.get("choices") or ():
            self._read(choice)
