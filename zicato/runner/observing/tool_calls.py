"""Tool calls read from model traffic: a reply asks for one, and a later request has its result."""

import _thread
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from zicato.models.replies import RequestedTool
from zicato.runner.observing.bodies import RequestBody, ToolResult
from zicato.runner.observing.tally import Tally, parsed

_STRUCTURED_OUTPUT = "final_result"  # pydantic-ai has the model "call" this to give its answer


@dataclass
class _Pending:
    tool: RequestedTool
    since: int  # when the request was sent, in ns
    is_unknown: bool  # the request offered no such tool


class ToolTraffic:
    """Only calls that a model asked for in this run count, so examples in a prompt do not."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._pending: list[_Pending] = []
        self._lock = _thread.RLock()

    def note_reply(self, tools: Sequence[RequestedTool], offered: list[str], since: int) -> None:
        all_are_named = bool(offered) and all(offered)
        with self._lock:
            for tool in tools:
                if not tool.name.startswith(_STRUCTURED_OUTPUT):
                    is_unknown = all_are_named and tool.name not in offered
                    self._pending.append(_Pending(tool, since, is_unknown))
                    self.tally.expect_tool(tool.name)

    def note_request(self, request: RequestBody) -> None:
        with self._lock:
            if not self._pending:
                return
            results: dict[str, list[ToolResult]] = defaultdict(list)
            for result in request.tool_results():
                results[result.call].append(result)
            # Some servers repeat their ids, so the latest call takes the latest result.
            answered = []
            for call in reversed(self._pending):
                if found := results[call.tool.id] or results[call.tool.name]:
                    answered.append((call, found.pop()))
            for call, result in reversed(answered):
                self._pending.remove(call)
                self._record(call, result)

    def end_turn(self) -> None:
        """The last call of a turn, such as a transfer to a person, may never be sent back."""
        with self._lock:
            # Where the agent records its own calls, one that it did not record did not run.
            if not self.tally.records_tools:
                for call in self._pending:
                    self._record(call, ToolResult(call.tool.id, None))
            self._pending.clear()
            self.tally.expect_no_tools()

    def _record(self, call: _Pending, result: ToolResult) -> None:
        arguments = parsed(call.tool.arguments or "{}")
        if not self.tally.claim_for_traffic(call.tool.name, arguments, call.since):
            self.tally.session.observe_tool(
                call.tool.name,
                arguments,
                None if result.is_error else result.content,
                (result.content or "failed") if result.is_error else None,
                mismatch=call.is_unknown or not isinstance(arguments, dict),
            )
