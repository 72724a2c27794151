"""Switching on the tracing of whichever agent frameworks a run imports."""

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from zicato.runner.observing.openai_agents import see_past_spans
from zicato.runner.observing.patching import when_imported, wrap
from zicato.runner.observing.rehearsals import rehearse
from zicato.runner.observing.tally import Tally

if TYPE_CHECKING:
    from zicato.runner.observing.spans import SpanReader

_READER = "zicato.runner.observing.spans"
_SDK = "opentelemetry.sdk.trace"
# What each framework's tracing needs from the `otel` extra.
NEEDS = {
    "pydantic_ai": _SDK,
    "google.adk": _SDK,
    "agents": "openinference.instrumentation.openai_agents",
    "langchain_core": "openinference.instrumentation.langchain",
}
_ADK_CONTENT = {
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    "ADK_EXPERIMENTAL_TELEMETRY_FEATURES": "reasoning",
}
_IMPORT = re.compile(
    rb"^\s*(?:from|import) (pydantic_ai|google\.adk|agents\b|langchain|langgraph)", re.MULTILINE
)


def untraceable(sources: Iterable[bytes]) -> list[str]:
    """The installed frameworks that this code imports, but that cannot be traced here."""
    names = {name.decode() for source in sources for name in _IMPORT.findall(source)}
    names = {"langchain_core" if name.startswith("lang") else name for name in names}
    used = [name for name in sorted(names) if _installed(name.replace("agents", "agents.tracing"))]
    return [name for name in used if not _installed(NEEDS[name])]


def warm() -> None:
    """Import in the template what `tracing` would otherwise import in every run."""
    for framework, need in NEEDS.items():
        if _is_framework(sys.modules.get(framework)):
            with contextlib.suppress(Exception):
                importlib.import_module(need)
                importlib.import_module(_READER)
    rehearse()


@contextlib.contextmanager
def tracing(tally: Tally) -> Iterator[None]:
    """Import the agent inside this, so that any tracing that it sets up for itself comes first."""
    tracer = _Tracing(tally)
    when_imported(_SDK, tracer.join_providers)
    yield
    for framework in NEEDS:
        when_imported(framework, tracer.switch_on)


class _Tracing:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally

    @functools.cached_property
    def reader(self) -> "SpanReader":
        from zicato.runner.observing.spans import SpanReader

        return SpanReader(self.tally)

    def join_providers(self, sdk: ModuleType) -> None:
        """Join every provider, since an agent's own need not be the global one."""
        from opentelemetry import trace

        def join(provider: Any) -> None:
            provider.sampler = sdk.sampling.ALWAYS_ON  # a dropped span would be a lost tool call
            provider.add_span_processor(self.reader)

        def create_and_join(create: Any, provider: Any, args: Any, options: Any) -> None:
            create(*args, **options)
            join(provider)

        wrap(sdk.TracerProvider, "__init__", create_and_join)
        if hasattr(existing := trace.get_tracer_provider(), "add_span_processor"):
            join(existing)

    def switch_on(self, framework: ModuleType) -> None:
        if not _is_framework(framework):
            return
        try:
            needed = importlib.import_module(NEEDS[framework.__name__])
        except ImportError:
            return  # the coordinator has named the extra to install
        _ensure_provider()
        match framework.__name__:
            case "pydantic_ai":
                framework.Agent.instrument_all()
            case "google.adk":
                os.environ.update(_ADK_CONTENT)
            case "langchain_core":
                _instrument(needed.LangChainInstrumentor())
            case "agents":
                # This replaces the SDK's exporter, so tracing is safe to turn on again.
                if _instrument(needed.OpenAIAgentsInstrumentor()):
                    framework.set_tracing_disabled(False)
                see_past_spans(framework, self.reader)


def _ensure_provider() -> None:
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        os.environ.pop("OTEL_SDK_DISABLED", None)  # this provider exports nothing
        trace.set_tracer_provider(TracerProvider(resource=Resource({}), shutdown_on_exit=False))


def _instrument(instrumentor: Any) -> bool:
    """False if the agent has done it already."""
    if instrumentor.is_instrumented_by_opentelemetry:
        return False
    instrumentor.instrument(skip_dep_check=True)
    return True


def _is_framework(module: ModuleType | None) -> bool:
    """Many projects have an `agents` package of their own."""
    return module is not None and (
        module.__name__ != "agents" or hasattr(module, "set_trace_processors")
    )


def _installed(name: str) -> bool:
    return any(Path(folder, *name.split(".")).is_dir() for folder in sys.path)
