"""One call may be seen on the wire, in a span and by the agent itself. It must count once."""

import _thread
import contextlib
import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from zicato.base.events import Event, Handoff, ToolObserved, Usage
from zicato.models.prices import price
from zicato.sdk.session import ROLE, Session

RECENT_TOOLS = 1000  # a second witness comes soon after the first, so older calls are dropped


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


@dataclass
class _ToolCall:
    name: str | None  # None: a hand-off, which the model asks for as a tool of any name
    args: object
    witnesses: set[str]
    at: int = field(default_factory=time.time_ns)


class Tally:
    """Drops repeats between a session and its ledger. `self.session` writes to it directly."""

    def __init__(self, session: Session) -> None:
        self.session = replace(session)
        self.records_tools = False  # the agent or its framework has recorded a tool call
        self._lock = _thread.RLock()
        self._model_calls: list[_ModelCall] = []
        self._tool_calls: deque[_ToolCall] = deque(maxlen=RECENT_TOOLS)
        self._expected_tools: Counter[str] = Counter()  # asked for by a model, with no result yet
        session.emit = self._from_agent
        session.complete = self._through_gateway

    def may_request(self, in_flight: int) -> bool:
        """Whether the dollar cap has room for one more of the agent's own requests."""
        assert self.session.complete
        return not self.session.complete({"in_flight": in_flight}).get("wait")

    def count(self, usage: Usage, witness: str, since: int | None = None) -> None:
        """Record a model call, unless another witness has seen it at or after `since` (in ns)."""
        if witness != "wire":  # which knows the role from the time of the request
            usage.role = ROLE.get()
        with self._lock:
            for call in reversed(self._model_calls):
                if since is None or call.at < since:
                    break
                if witness not in call.witnesses and call.resembles(usage):
                    call.witnesses.add(witness)
                    return
            if usage.tokens:
                self._model_calls.append(_ModelCall(usage, {witness}))
        self.session.emit(usage)

    def claim_tool(self, name: str, args: object, since: int) -> bool:
        """Whether the agent has recorded this call itself, perhaps by its function's name."""
        with self._lock:
            # A tool's own `call_llm` is not the model call of a span that surrounds the tool.
            for call in self._model_calls:
                if call.usage is None and call.at >= since:
                    call.witnesses.add("span")
            return self._claim(name, args, "span", since)

    def from_span(self, event: Event) -> None:
        """Record what a framework's span tells of."""
        if isinstance(event, ToolObserved | Handoff):
            self._remember(event, "span")
        self.session.emit(event)

    def expect_tool(self, name: str) -> None:
        self._expected_tools[name] += 1

    def expect_no_tools(self) -> None:
        self._expected_tools.clear()

    def claim_for_traffic(self, name: str, args: object, since: int) -> bool:
        """Whether a call that the model asked for is recorded already. If not, the caller does."""
        with self._lock:
            self._expected_tools[name] -= 1
            if self._claim(name, args, "wire", since):
                return True
            self._tool_calls.append(_ToolCall(name, args, {"wire"}))
            return False

    def _claim(self, name: str, args: object, witness: str, since: int) -> bool:
        recent = [c for c in self._tool_calls if c.at >= since and witness not in c.witnesses]
        named = [call for call in recent if call.name == name]
        same = (
            [call for call in named if call.args == args]
            or named
            or [call for call in recent if call.args == args]
            or [call for call in recent if call.name is None and witness == "wire"]
        )
        if same:
            same[0].witnesses.add(witness)
        return bool(same)

    def _remember(self, event: ToolObserved | Handoff, witness: str) -> None:
        self.records_tools = True
        call = _ToolCall(None, None, {witness})
        if isinstance(event, ToolObserved):
            call = _ToolCall(event.tool_name, parsed(event.args_preview), {witness})
        with self._lock:
            self._tool_calls.append(call)

    def _repeats_traffic(self, event: ToolObserved) -> bool:
        """A harness may record its calls from the transcript, long after they were sent back."""
        if self._expected_tools[event.tool_name] > 0:
            return False
        args = parsed(event.args_preview)
        with self._lock:
            for call in self._tool_calls:
                is_same = call.name == event.tool_name and args in (call.args, "")
                if is_same and call.witnesses == {"wire"}:
                    call.witnesses.add("agent")
                    return True
        return False

    def _through_gateway(self, call: dict[str, Any]) -> dict[str, Any]:
        assert self.session.complete
        answer = self.session.complete(call)
        self._model_calls.append(_ModelCall(None, {"wire", "agent"}))
        return answer

    def _from_agent(self, event: Event) -> None:
        if isinstance(event, Usage):
            self._usage_from_agent(event)
        elif not isinstance(event, ToolObserved):
            self.session.emit(event)
        elif not self._repeats_traffic(event):
            self._remember(event, "agent")
            self.session.emit(event)

    def _usage_from_agent(self, reported: Usage) -> None:
        if not (counted := self._already_counted(reported)):
            self.count(reported, "agent")
        elif reported.usd is not None:  # its tokens are counted, and perhaps some of its price
            known = sum(usage.usd or price(usage) or 0.0 for usage in counted)
            self.session.emit(Usage(role=counted[0].role, usd=max(0.0, reported.usd - known)))

    def _already_counted(self, reported: Usage) -> list[Usage]:
        """The calls that `record_usage` repeats: one of them, or the total of all."""
        with self._lock:
            open_calls = [call for call in self._model_calls if "agent" not in call.witnesses]
            singly = [[call] for call in open_calls]
            for calls in (*singly, open_calls):
                usages = [call.usage for call in calls if call.usage]
                whole = sum(usage.input_tokens for usage in usages)
                cached = sum(u.cache_read_tokens + u.cache_write_tokens for u in usages)
                same_output = reported.output_tokens == sum(u.output_tokens for u in usages)
                same_input = reported.input_tokens in (whole, whole - cached)
                is_guess = len(usages) == 1 and usages[0].estimated and reported.tokens
                if (same_output and same_input) or is_guess:
                    for call in calls:
                        call.witnesses.add("agent")
                    return usages
        return []


def parsed(text: Any) -> Any:
    """The value that JSON text holds; anything else as it is."""
    with contextlib.suppress(ValueError):
        return orjson.loads(text)
    return text
