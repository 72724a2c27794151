"""A run's ledger. Grading reads nothing else, so a recorded run grades like a live one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

Role = Literal["agent", "judge", "emulator", "proposer"]
Outcome = Literal["completed", "timeout", "crashed", "unavailable"]


@dataclass(kw_only=True)
class Event:
    kind: str
    ts_ms: int = 0  # stamped, strictly rising, as the event enters the ledger


@dataclass(kw_only=True)
class UserTurn(Event):
    kind: str = "user_turn"
    text: str


@dataclass(kw_only=True)
class Reply(Event):
    kind: str = "reply"
    text: str


@dataclass(kw_only=True)
class Reasoning(Event):
    kind: str = "reasoning"
    text: str


@dataclass(kw_only=True)
class ToolObserved(Event):
    kind: str = "tool_observed"
    tool_name: str
    agent_name: str = ""
    args_preview: str = ""
    result_preview: str = ""
    is_error: bool = False
    error_message: str = ""
    digest: str = ""  # of the whole arguments and result, which the previews may cut short
    mismatch: bool = False  # no such tool, or arguments that its schema refuses


@dataclass(kw_only=True)
class Handoff(Event):
    kind: str = "handoff"
    agent_name: str


@dataclass(kw_only=True)
class Usage(Event):
    kind: str = "usage"
    role: Role = "agent"
    model: str = ""  # as the provider's reply names it; zicato's own calls put provider/ before it
    requested: str = ""  # the model as the request named it
    url: str = ""  # of the server, where zicato saw the request
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0  # those of the writes that are kept for an hour, and cost more
    web_searches: int = 0
    estimated: bool = False  # the provider gave no counts, or its reply broke off
    tools_offered: int = 0
    usd: float | None = None  # None: the price is unknown
    stop: str = "end"  # end, length, refusal or invalid

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(kw_only=True)
class ProviderFailed(Event):
    """A model request failed for a reason that is not the agent's."""

    kind: str = "provider_failed"
    detail: str
    role: Role = "agent"
    permanent: bool = False
    retry_after: float = 0.0


@dataclass(kw_only=True)
class Calling(Event):
    """The agent's own client awaits its provider, or no longer does. It is not recorded."""

    kind: str = "calling"
    call: int
    active: bool = True
    tool: str = ""  # it awaits this tool instead


@dataclass(kw_only=True)
class Noted(Event):
    """Facts that a harness records for its own job to read back. Grading ignores them."""

    kind: str = "noted"
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class FileRead(Event):
    """The agent read the board, a module of the checks, or something in the workspace."""

    kind: str = "file_read"
    path: str  # from the project root: board.jsonl, checks.py, or .zicato for all that is in it


@dataclass(kw_only=True)
class DriftReported(Event):
    kind: str = "drift"
    drift_kind: str
    severity: str
    detail: str = ""


@dataclass(kw_only=True)
class Violation(Event):
    kind: str = "violation"
    judge: str
    severity: str
    detail: str = ""


@dataclass(kw_only=True)
class Checked(Event):
    """The result of the entry's expectation."""

    kind: str = "checked"
    passed: bool
    score: float
    detail: str = ""  # the check's feedback
    metrics: dict[str, Any] = field(default_factory=dict)
    causes: list[str] = field(default_factory=list)  # each fault, in words that entries can share
    answer: str | None = None  # what was compared, where the detail says only that it differs


@dataclass(kw_only=True)
class GradingFailed(Event):
    kind: str = "grading_failed"
    detail: str


@dataclass(kw_only=True)
class Graded(Event):
    """The entry's code checks have given all their findings; only a model's are still to come."""

    kind: str = "graded"


@dataclass(kw_only=True)
class Ended(Event):
    """The harness is done."""

    kind: str = "ended"
    outcome: Outcome
    reason: str = ""
    traceback: str = ""
    output: str = ""  # the end of what it printed
    runtime_ms: int = 0
    loaded: bool = True  # False: the entrypoint failed before it was given a message
    left_state: bool = False  # files or a set-up that its predicate may read, and that do not last


class ToolCall(dict[str, Any]):
    """A tool call as a predicate sees it: `call.name`, `.args`, `.result` and `.error`.

    It is also the ledger's item, so `call["tool_name"]` works as it does in a judge.
    """

    @property
    def name(self) -> str:
        return str(self["tool_name"])

    @property
    def args(self) -> Any:
        return _parsed(self["args_preview"])

    @property
    def result(self) -> Any:
        return _parsed(self["result_preview"])

    @property
    def error(self) -> str:
        return str(self["error_message"])

    def __missing__(self, key: str) -> Any:
        if key not in ("name", "args", "result", "error"):
            raise KeyError(key)
        return getattr(self, key)

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"a tool call has name, args, result and error, but no {key}")
        return self[key]

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default


def _parsed(preview: str) -> Any:
    """The value that a preview shows, or the preview itself if that is not JSON."""
    import json

    try:
        return json.loads(preview)
    except ValueError:
        return preview


_KINDS = {vars(cls)["kind"]: cls for cls in Event.__subclasses__()}
E = TypeVar("E", bound=Event)


def parse_event(fields: Mapping[str, Any]) -> Event:
    return _KINDS[fields["kind"]](**fields)


def only(cls: type[E], events: Iterable[Event]) -> list[E]:
    return [event for event in events if isinstance(event, cls)]


def last(cls: type[E], events: Sequence[Event]) -> E | None:
    for event in reversed(events):
        if isinstance(event, cls):
            return event
    return None


def tool_calls(events: Iterable[Event]) -> tuple[ToolCall, ...]:
    return tuple(ToolCall(vars(event)) for event in only(ToolObserved, events))


def conversation(events: Iterable[Event]) -> list[dict[str, str]]:
    return [
        {"role": "user" if isinstance(event, UserTurn) else "assistant", "content": event.text}
        for event in events
        if isinstance(event, UserTurn | Reply)
    ]
