"""What users' predicates, judges and proposers are given, and what they return."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zicato.base.drift import DriftSeverity
from zicato.base.events import ToolCall


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """A finished run, as a predicate sees it."""

    run_id: str = ""
    entry_id: str = ""
    final_output: str = ""
    transcript: Sequence[str] = ()
    messages: Sequence[Mapping[str, str]] = ()
    tool_calls: Sequence[ToolCall] = ()
    context: Mapping[str, Any] = field(default_factory=dict)
    expected: Any = None
    scratch: Path = Path()
    workdir: Path = Path()
    runtime_ms: int = 0
    aborted: bool = False
    abort_reason: str = ""


@dataclass(frozen=True)
class SessionState:
    recent_events: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True, kw_only=True)
class JudgeContext:
    """A run so far. The ledger tells what the agent did; the rest is only what it said."""

    reasoning_text: str = ""
    transcript: Sequence[str] = ()
    session_state: SessionState = field(default_factory=SessionState)


@dataclass(frozen=True)
class JudgeVerdict:
    drift_emitted: bool = False
    detail: str = ""
    severity: DriftSeverity | str | None = None  # None: the severity on the board


@dataclass(frozen=True, kw_only=True)
class ProposalRequest:
    brief: str = ""
    texts: Mapping[str, str] = field(default_factory=dict)
    goal: str = ""  # what kind of revision is wanted
    evidence: str = ""
    profile: Mapping[str, Any] = field(default_factory=dict)
    history: Sequence[Mapping[str, Any]] = ()
    seed: int = 0
    read_runs: Callable[[], Mapping[str, str]] = dict  # every training run of these texts, in full


@dataclass(frozen=True)
class Proposal:
    """The new text of each mutation point that changes."""

    texts: Mapping[str, str]
    hypothesis: str = ""
