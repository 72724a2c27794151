"""Python judges, following a run's events as they come."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from zicato.base.drift import DriftSeverity
from zicato.base.events import Event, Reasoning, Reply, ToolObserved, Violation
from zicato.base.imports import call_sync, load
from zicato.base.text import clip
from zicato.sdk.plugins import JudgeContext, JudgeVerdict, SessionState

DETAIL_LENGTH = 2000  # characters of a verdict's detail that are recorded


class Follower:
    """One judge on one run. It raises whatever the judge raises."""

    def __init__(self, judge: Mapping[str, Any]) -> None:
        self.name = judge["name"]
        self.severity = judge["severity"]
        found = load(judge["body"])
        found = found() if inspect.isclass(found) else found
        self.evaluate: Any = getattr(found, "evaluate", found)
        self.ledger: list[dict[str, Any]] = []
        self.replies: list[str] = []
        self.reasoning = ""
        self.violations: dict[str, Violation] = {}

    def see(self, event: Event) -> None:
        self.ledger.append({"kind": event.kind, **vars(event)})
        if isinstance(event, Reply):
            self.replies.append(event.text)
        elif isinstance(event, Reasoning):
            self.reasoning = event.text
        elif not isinstance(event, ToolObserved):
            return
        context = JudgeContext(
            reasoning_text=self.reasoning,
            transcript=tuple(self.replies),
            session_state=SessionState(list(self.ledger)),
        )
        verdict = call_sync(self.evaluate, context)
        if verdict is not None and not isinstance(verdict, JudgeVerdict):
            raise TypeError(
                f"contract error: it returned {clip(repr(verdict), 80)}; "
                "return zicato.JudgeVerdict(drift_emitted=…) or None"
            )
        if verdict and verdict.drift_emitted:
            severity = DriftSeverity(verdict.severity or self.severity).value
            detail = clip(str(verdict.detail), DETAIL_LENGTH)
            self.violations.setdefault(
                detail, Violation(judge=self.name, severity=severity, detail=detail)
            )


def replay(judge: Mapping[str, Any], events: Iterable[Event]) -> list[Violation]:
    """What a judge makes of a recorded run."""
    follower = Follower(judge)
    for event in events:
        follower.see(event)
    return list(follower.violations.values())
