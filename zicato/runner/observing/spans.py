"""The span processor that turns a framework's OpenTelemetry spans into a run's events."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import StatusCode

from zicato.base.drift import failure_in
from zicato.base.events import Calling, Handoff, Usage
from zicato.models.replies import STOPS
from zicato.runner.observing.tally import Tally, parsed
from zicato.sdk.session import Session

# Spans from elsewhere, such as a provider SDK's own, would repeat these.
SCOPES = (
    "pydantic-ai",
    "gcp.vertex.agent",
    "opentelemetry.instrumentation.google_genai",
    "openinference.instrumentation.google_adk",
    "openinference.instrumentation.langchain",
    "openinference.instrumentation.openai_agents",
)
# Each fact under its names: the GenAI conventions, then OpenInference, then older formats.
NAMES = {
    "kind": ("gen_ai.operation.name", "openinference.span.kind"),
    "agent": ("gen_ai.agent.name",),
    "tool": ("gen_ai.tool.name", "tool.name"),
    "args": (
        "gen_ai.tool.call.arguments",
        "input.value",
        "gcp.vertex.agent.tool_call_args",
        "tool_arguments",
    ),
    "result": (
        "gen_ai.tool.call.result",
        "output.value",
        "gcp.vertex.agent.tool_response",
        "tool_response",
    ),
    "model": ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    "output": ("gen_ai.output.messages", "output.value"),
    "offered": ("gen_ai.tool.definitions",),
    "stop": ("gen_ai.response.finish_reasons", "llm.finish_reason"),
    "input_tokens": ("gen_ai.usage.input_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "llm.token_count.completion"),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
}
TOOL_KINDS = ("execute_tool", "TOOL")
MODEL_KINDS = ("chat", "generate_content", "text_completion", "LLM")
RECENT_REQUESTS = 100  # a refusal follows its request within one step

_NOT_FOUND = re.compile(r"Tool not found: \{'tool_name': '(.*?)'")
_MISMATCH = re.compile(
    "no tool with that name|mandatory input parameters|argument validation errors"  # google-adk
    "|Invalid JSON input for tool"  # openai-agents
)


class SpanReader(SpanProcessor):
    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.session = Session(emit=tally.from_span)
        self.hidden_errors: dict[int, Exception] = {}  # by span, where a framework redacts them
        self._requested: list[tuple[str, Any]] = []  # by the model, and not seen to run

    def on_start(self, span: Span, parent_context: object = None) -> None:
        """A call that is killed never ends its span, so tell of it now."""
        named = span.name.startswith("execute_tool ")
        if _scope(span) in SCOPES and (named or _get(span, "kind") in TOOL_KINDS):
            self.session.emit(Calling(call=_id(span), tool=span.name.removeprefix("execute_tool ")))

    def on_end(self, span: ReadableSpan) -> None:
        if _scope(span) not in SCOPES:
            return
        kind = _get(span, "kind")
        if kind in TOOL_KINDS:
            self.session.emit(Calling(call=_id(span), tool=span.name, active=False))
            self._tool(span)
        elif kind in MODEL_KINDS:
            self._model(span)
        else:
            self._refusals(span)

    def _tool(self, span: ReadableSpan) -> None:
        name = _get(span, "tool")
        args = _value(span, "args")
        result = _value(span, "result")
        if span.name.startswith("handoff") and not name:
            return self.session.emit(Handoff(agent_name=str(result)))
        if name == "transfer_to_agent" and isinstance(args, dict):
            return self.session.emit(Handoff(agent_name=str(args.get("agent_name"))))
        if not name or name.startswith("(merged"):  # google-adk's summary of parallel calls
            return None
        error = self._error(span, result)
        match result:
            case {"type": "tool", "data": {"content": content, "status": status}}:  # LangChain
                result = content
                error = error or (content if status == "error" else "")
        mismatch = bool(error) and (
            (span.attributes or {}).get("pydantic_ai.tool.failure_stage") == "validation"
            or bool(_MISMATCH.search(str(error)))
            or bool(re.search(rf"validation errors? for {re.escape(name)}\b", str(error)))
        )
        if not mismatch and self.tally.claim_tool(name, args, span.start_time or 0):
            return None
        if args is None and result is None:  # content is switched off; calls must not look alike
            args = f"(not recorded: span {_id(span)})"
        agent = _get(span, "agent") or ""
        return self.session.observe_tool(
            name, args, None if error else result, error, agent_name=agent, mismatch=mismatch
        )

    def _error(self, span: ReadableSpan, result: object) -> object:
        if hidden := self.hidden_errors.pop(span.context.span_id, None):
            return hidden
        if span.status.status_code is not StatusCode.ERROR:
            return ""
        for event in span.events:
            if event.name == "exception" and (raised := event.attributes):
                kind = str(raised.get("exception.type")).rpartition(".")[2]
                return f"{kind}: {raised.get('exception.message')}"
        return failure_in(result) or span.status.description or "failed"

    def _model(self, span: ReadableSpan) -> None:
        nodes = list(_nodes(_value(span, "output")))
        calls = [node for node in nodes if node.get("type") in ("tool_call", "function_call")]
        thoughts = (text for node in nodes for text in _thoughts(node, narration=bool(calls)))
        for text in dict.fromkeys(thoughts):
            self.session.reason(text)

        definitions = _value(span, "offered") or ()
        offered = {tool.get("name") for tool in definitions if isinstance(tool, dict)}
        counts: dict[str, Any] = {
            key: int(_get(span, key) or 0) for key in NAMES if key.endswith("_tokens")
        }
        if any(counts.values()):
            stop = _get(span, "stop") or ""
            stop = STOPS.get((stop if isinstance(stop, str) else stop[0]).lower(), "end")
            usage = Usage(model=_get(span, "model") or "", stop=stop, **counts)
            usage.tools_offered = len(offered)
            self.tally.count(usage, "span", span.start_time)

        requested = [
            (call.get("name", ""), parsed(call.get("arguments", call.get("args"))))
            for call in calls
            if not call.get("builtin")
        ]
        # Only google-adk gives a tool that does not exist a span.
        if _scope(span) == "pydantic-ai":
            for name, args in requested:
                if name not in offered:
                    self._no_such_tool(name, args)
        else:
            self._requested = [*self._requested[-RECENT_REQUESTS:], *requested]

    def _refusals(self, span: ReadableSpan) -> None:
        """LangGraph and openai-agents tell of an unknown tool in the span of a whole step."""
        if found := _NOT_FOUND.match(span.status.description or ""):
            self._no_such_tool(found[1], dict(self._requested).get(found[1]))
        elif "is not a valid tool" in (output := str(_get(span, "output"))):
            for request in list(self._requested):
                if f"Error: {request[0]} is not a valid tool" in output:
                    self._requested.remove(request)
                    self._no_such_tool(*request)

    def _no_such_tool(self, name: str, args: object) -> None:
        self.session.observe_tool(name, args, error=f"there is no tool {name}", mismatch=True)


def _scope(span: ReadableSpan) -> str:
    return span.instrumentation_scope.name if span.instrumentation_scope else ""


def _id(span: ReadableSpan) -> int:
    return int(span.context.span_id) >> 1  # to fit a signed 64-bit number


def _get(span: ReadableSpan, fact: str) -> Any:
    attributes = span.attributes or {}
    return next((attributes[name] for name in NAMES[fact] if name in attributes), None)


def _value(span: ReadableSpan, fact: str) -> Any:
    return parsed(_get(span, fact))


def _nodes(value: object) -> Iterator[Mapping[str, Any]]:
    """Every object in a model's output, whose nesting differs with the framework."""
    if isinstance(value, dict):
        yield value
        value = [inner for key, inner in value.items() if key not in ("args", "arguments", "input")]
    if isinstance(value, list):
        for inner in value:
            yield from _nodes(inner)


def _thoughts(node: Mapping[str, Any], *, narration: bool) -> Iterator[str]:
    """Text beside a tool call is narration; without one it is the reply."""
    kinds = ["thinking", "reasoning", "reasoning_text", "summary_text"]
    if narration:
        kinds += ["text", "output_text", "ChatGeneration"]
    keys = ["content", "text", "thinking", "reasoning"] if node.get("type") in kinds else []
    for key in (*keys, "reasoning_content"):
        if isinstance(text := node.get(key), str) and text.strip():
            yield text
