"""One call may be seen on the wire, in a span and by the agent itself. It must count once."""

import contextlib
import threading
import time
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from zicato.events import Event, ToolObserved, Usage
from zicato.models.prices import price
from zicato.session import Session


@dataclass
class _ModelCall:
    usage: Usage | None  # None: it went through zicato's gateway, which counted it
    witnesses: set[str]
    at: int = field(default_factory=time.time_ns)

    def resembles(self, other: Usage) -> bool:
        if self.usage is None or self.usage.output_tokens == other.output_tokens:
            return True
        shorter, longer = sorted((self.usage.model, other.model), key=len)
        return bool(shorter) and shorter in longer


class Tally:
    """Sits between a session and its ledger. `session` here is the way past it."""

    def __init__(self, session: Session) -> None:
        self.session = replace(session)
        self._lock = threading.RLock()
        self._model_calls: list[_ModelCall] = []
        self._tool_calls: deque[tuple[int, ToolObserved]] = deque(maxlen=1000)
        session.emit = self._from_agent
        session.complete = self._through_gateway

    def count(self, usage: Usage, witness: str, since: int | None = None) -> None:
        """Record a model call, unless another witness has seen it at or after `since` (in ns)."""
        with self._lock:
            for call in reversed(self._model_calls):
                if since is None or call.at < since:
                    break
                if witness not in call.witnesses and call.resembles(usage):
                    call.witnesses.add(witness)
                    return
            if usage.input_tokens or usage.output_tokens:
                self._model_calls.append(_ModelCall(usage, {witness}))
        self.session.emit(usage)

    def claim_tool(self, name: str, args: object, since: int) -> bool:
        """Whether the agent has recorded this call itself, perhaps by its function's name."""
        with self._lock:
            # A tool's own `call_llm` is not the model call of a span that surrounds the tool.
            for call in self._model_calls:
                if call.usage is None and call.at >= since:
                    call.witnesses.add("span")
            recent = [item for item in self._tool_calls.copy() if item[0] >= since]
            same = [item for item in recent if item[1].tool_name == name] or [
                item for item in recent if parsed(item[1].args_preview) == args
            ]
            if same:
                self._tool_calls.remove(same[0])
            return bool(same)

    def _through_gateway(self, call: dict[str, Any]) -> dict[str, Any]:
        assert self.session.complete
        answer = self.session.complete(call)
        self._model_calls.append(_ModelCall(None, {"wire", "agent"}))
        return answer

    def _from_agent(self, event: Event) -> None:
        if isinstance(event, ToolObserved):
            self._tool_calls.append((time.time_ns(), event))
        elif isinstance(event, Usage):
            if not (counted := self._already_counted(event)):
                return self.count(event, "agent")
            if event.usd is None:
                return None
            event = Usage(usd=max(0.0, event.usd - sum(price(usage) or 0.0 for usage in counted)))
        return self.session.emit(event)

    def _already_counted(self, reported: Usage) -> list[Usage]:
        """The calls that `record_usage` repeats: one of them, or the total of all."""
        with self._lock:
            open_calls = [call for call in self._model_calls if "agent" not in call.witnesses]
            for calls in (*([call] for call in open_calls), open_calls):
                usages = [call.usage for call in calls if call.usage]
                whole = sum(usage.input_tokens for usage in usages)
                cached = sum(u.cache_read_tokens + u.cache_write_tokens for u in usages)
                same_output = reported.output_tokens == sum(u.output_tokens for u in usages)
                if same_output and reported.input_tokens in (whole, whole - cached):
                    for call in calls:
                        call.witnesses.add("agent")
                    return usages
        return []


def parsed(text: Any) -> Any:
    """The value that JSON text holds; anything else as it is."""
    with contextlib.suppress(ValueError):
        return orjson.loads(text)
    return text
