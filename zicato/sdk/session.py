"""What a harness sees of its run."""

import contextlib
import functools
import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast, overload

from zicato.base.drift import DriftKind, DriftSeverity, as_text, failure_in
from zicato.base.errors import Unavailable, nearest
from zicato.base.events import (
    Calling,
    DriftReported,
    Event,
    Reasoning,
    Reply,
    Role,
    ToolObserved,
    Usage,
    UserTurn,
)

F = TypeVar("F", bound=Callable[..., Any])

MAX_FIELD = 100_000
ROLE: ContextVar[Role] = ContextVar("role", default="agent")  # whose model calls are being made
# What frameworks hand to a tool beside the model's arguments.
_HANDED_IN = {"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"}


@dataclass(kw_only=True)
class Session:
    """One run. It shows nothing of how the run will be graded."""

    current: ClassVar["Session | None"] = None  # a process holds one run

    history: list[dict[str, str]] = field(default_factory=list)
    context: Mapping[str, Any] = field(default_factory=dict)
    scratch: Path = Path()
    seed: int = 0
    emit: Callable[[Event], None] = field(default=lambda event: None, repr=False)
    complete: Callable[[dict[str, Any]], dict[str, Any]] | None = field(default=None, repr=False)

    async def call_llm(self, system: str, user: str, model: str = "") -> str:
        """`call_llm_sync`, for async code."""
        import asyncio

        return await asyncio.to_thread(self.call_llm_sync, system, user, model)

    def call_llm_sync(self, system: str, user: str, model: str = "") -> str:
        """Ask the harness model, through zicato's retries, rate limits and ledger."""
        return self.chat(system, [{"role": "user", "content": user}], model)

    def chat(self, system: str, messages: list[dict[str, str]], model: str = "") -> str:
        """Like `call_llm_sync`, with several turns."""
        if self.complete is None:
            raise Unavailable("a model can be called only inside a run")
        call = {"system": system, "messages": messages, "model": model}
        if ROLE.get() != "agent":
            call["role"] = ROLE.get()
        return str(self.complete(call)["text"])

    def record_turn(self, role: str, text: str) -> None:
        """Record a turn of a conversation that the harness runs itself: "user" or "assistant"."""
        if role not in ("user", "assistant"):
            raise ValueError(f'a turn\'s role is "user" or "assistant", not {role!r}')
        if not isinstance(text, str):
            raise TypeError(f"a turn's text is a string, not {type(text).__name__}")
        turn = UserTurn if role == "user" else Reply
        self.emit(turn(text=text[:MAX_FIELD]))

    @contextlib.contextmanager
    def simulating_user(self) -> Iterator[None]:
        """Model calls inside this count towards the cap, but not as the agent's own."""
        token = ROLE.set("emulator")
        try:
            yield
        finally:
            ROLE.reset(token)

    def observe_tool(
        self,
        name: str,
        args: object = None,
        result: object = None,
        error: object = None,
        *,
        agent_name: str = "",
        mismatch: bool = False,
    ) -> None:
        """Record a tool call. `mismatch`: there is no such tool, or it refused its arguments."""
        message = _describe(error) if error else failure_in(result)
        shown_args = "" if args is None else as_text(args)
        shown_result = "" if result is None else as_text(result)
        whole = f"{shown_args}\0{shown_result}\0{message}".encode(errors="replace")
        self.emit(
            ToolObserved(
                tool_name=str(name),
                agent_name=agent_name,
                args_preview=shown_args[:MAX_FIELD],
                result_preview=shown_result[:MAX_FIELD],
                is_error=bool(message) or mismatch,
                error_message=message[:MAX_FIELD],
                digest=f"{zlib.crc32(whole):08x}",
                mismatch=mismatch,
            )
        )

    def reason(self, text: str) -> None:
        """Record the agent's thinking, for judges and detectors."""
        self.emit(Reasoning(text=str(text)[:MAX_FIELD]))

    def drift(self, kind: str, severity: str = "warning", detail: str = "") -> None:
        """Report a fault that the agent itself can see. `kind` is a DriftKind."""
        if kind not in list(DriftKind):
            raise ValueError(
                f"unknown drift kind {kind!r}{nearest(str(kind), map(str, DriftKind))}"
            )
        level = DriftSeverity(severity)
        detail = str(detail)[:MAX_FIELD]
        self.emit(DriftReported(drift_kind=str(kind), severity=level.value, detail=detail))

    def record_usage(self, input_tokens: int, output_tokens: int, usd: float | None = None) -> None:
        """Report a model call. One that zicato has seen for itself still counts once."""
        if not all(0 <= n < float("inf") for n in (input_tokens, output_tokens, usd or 0)):
            raise ValueError("tokens and dollars must be finite and not negative")
        usage = Usage(input_tokens=int(input_tokens), output_tokens=int(output_tokens))
        usage.role = ROLE.get()
        usage.usd = None if usd is None else float(usd)
        self.emit(usage)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str = "") -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, name: str = "") -> F | Callable[[F], F]:
    """Record a sync or async function's calls in a run. Outside a run it changes nothing."""
    if function is None:
        return lambda inner: _recording(inner, name)
    return _recording(function, name)


def _recording(function: F, name: str) -> F:
    if not callable(function) or not (name := name or getattr(function, "__name__", "")):
        raise TypeError('put @zicato.tool or @zicato.tool(name="…") directly above the def')
    signature = inspect.signature(function)

    @contextlib.contextmanager
    def recorded(args: Any, kwargs: Any) -> Iterator[list[object]]:
        """The caller puts the function's result in the list."""
        results: list[object] = []
        if (session := Session.current) is None:
            yield results
            return
        mismatch = False
        try:
            named = _by_name(signature.bind(*args, **kwargs))
        except TypeError:
            named = {str(i): arg for i, arg in enumerate(args)} | kwargs
            mismatch = True
        # Shown now, since the tool may change its arguments.
        shown = as_text({k: v for k, v in named.items() if k != "self" and not _is_handed_in(v)})
        session.emit(Calling(call=id(results), tool=name))
        try:
            yield results
        except Exception as error:
            session.observe_tool(name, shown, error=error, mismatch=mismatch)
            raise
        else:
            session.observe_tool(name, shown, results[0])
        finally:
            session.emit(Calling(call=id(results), tool=name, active=False))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with recorded(args, kwargs) as results:
            results.append(function(*args, **kwargs))
        return results[0]

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with recorded(args, kwargs) as results:
            results.append(await function(*args, **kwargs))
        return results[0]

    return cast(F, call_async if inspect.iscoroutinefunction(function) else call)


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    """The arguments as the model named them, also those that a `**kwargs` has collected."""
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            named |= value
        else:
            named[name] = value
    return named


def _is_handed_in(value: object) -> bool:
    kind = type(value)
    in_adk = kind.__module__.startswith("google.adk.")
    return in_adk or kind is Session or kind.__name__ in _HANDED_IN


def _describe(error: object) -> str:
    if isinstance(error, BaseException):
        return f"{type(error).__name__}: {error}"
    return as_text(error)
