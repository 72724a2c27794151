"""What openai-agents keeps out of its spans: a custom model's tokens, and tools' errors."""

import inspect
from types import ModuleType
from typing import TYPE_CHECKING, Any

from zicato.base.events import Usage
from zicato.runner.observing.patching import wrap
from zicato.runner.observing.tally import Tally

if TYPE_CHECKING:
    from zicato.runner.observing.spans import SpanReader

RUN_METHODS = ("run", "run_sync", "run_streamed")  # of the public Runner; each takes `hooks`
# Not public. The public `RunConfig.tool_error_formatter` is not told of the errors of MCP tools or
# of agents used as tools. tests/runner/observing/test_patched_names.py fails when this name moves.
ERROR_HANDLER = "maybe_invoke_function_tool_failure_error_function"


def see_past_spans(agents: ModuleType, reader: "SpanReader") -> None:
    _count_tokens(agents, reader.tally)
    _keep_tool_errors(agents, reader)


def _count_tokens(agents: ModuleType, tally: Tally) -> None:
    """Give every run an `on_llm_end` hook, in front of any hooks that the agent passes."""
    import wrapt

    class CountingHooks(wrapt.ObjectProxy[Any]):
        async def on_llm_end(self, context: object, agent: object, response: Any) -> None:
            used = response.usage
            usage = Usage(input_tokens=used.input_tokens, output_tokens=used.output_tokens)
            if usage.tokens:
                tally.count(usage, "hook", since=0)
            await self.__wrapped__.on_llm_end(context, agent, response)

    def run_with_hooks(run: Any, _: object, args: Any, options: Any) -> Any:
        call = inspect.signature(run).bind(*args, **options)
        hooks = call.arguments.get("hooks") or agents.RunHooks()
        if not isinstance(hooks, CountingHooks):
            call.arguments["hooks"] = CountingHooks(hooks)
        return run(*call.args, **call.kwargs)

    for method in RUN_METHODS:
        wrap(agents.Runner, method, run_with_hooks)


def _keep_tool_errors(agents: ModuleType, reader: "SpanReader") -> None:
    from opentelemetry import trace

    def keep_error(handle: Any, _: object, args: Any, options: Any) -> Any:
        span_id = trace.get_current_span().get_span_context().span_id
        reader.hidden_errors[span_id] = options["error"]
        return handle(*args, **options)

    if hasattr(agents.tool, ERROR_HANDLER):  # a newer version must not crash the agent
        wrap(agents.tool, ERROR_HANDLER, keep_error)
