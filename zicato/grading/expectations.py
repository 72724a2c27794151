"""The expectations that need no model. All but `expected_text` may hang, so a grader runs them."""

import math
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zicato import predicates
from zicato.base.errors import Unavailable
from zicato.base.events import Checked, Ended, Event, Reply, conversation, last, only, tool_calls
from zicato.base.imports import call_sync, load
from zicato.base.text import clip, without_thinking
from zicato.grading.outages import is_outage
from zicato.predicates.finding import CheckResult
from zicato.sdk.plugins import RunResult

FEEDBACK_LENGTH = 4000


def check(
    expectation: Mapping[str, Any], events: Sequence[Event], about: Mapping[str, Any]
) -> Checked:
    """`about` has the RunResult fields that the events do not give."""
    kind = expectation["kind"]
    spec = expectation["spec"]
    if kind != "predicate":
        read = RunResult(final_output=_text_read(expectation, events))
        return _from_finding(predicates.run_check(kind, spec, read))
    predicate = load(spec)
    result = _run_result(events, about)
    if getattr(predicate, "__module__", "") == predicates.__name__:
        return _from_finding(predicates.run_check(predicate.__name__, result.expected, result))
    try:
        return read_outcome(call_sync(predicate, result))
    except (Exception, SystemExit) as error:
        raised = clip(f"the predicate raised {type(error).__name__}: {error}", 1000)
        if is_outage(error):  # it could not do its job, which says nothing about the agent
            raise Unavailable(raised) from error
        return Checked(passed=False, score=0.0, detail=raised)


def read_outcome(outcome: object) -> Checked:
    """A predicate's return value: a bool or a score, alone or with metrics and feedback."""
    if isinstance(outcome, CheckResult):
        return _from_finding(outcome)
    value, metrics, feedback = _parts(outcome)
    if _is_bool(value):
        value = float(value)
    if not (
        isinstance(value, numbers.Real)
        and isinstance(metrics, Mapping)
        and isinstance(feedback, str)
    ):
        detail = (
            f"contract error: the predicate returned {clip(repr(outcome), 80)}; return a bool, "
            "a float, (score, feedback), (float, metrics) or (score, metrics, feedback)"
        )
        return Checked(passed=False, score=0.0, detail=detail)
    score = 0.0 if math.isnan(value) else min(1.0, max(0.0, float(value)))
    detail = clip(feedback, FEEDBACK_LENGTH)
    return Checked(passed=score > 0, score=score, metrics=dict(metrics), detail=detail)


def _parts(outcome: Any) -> tuple[Any, Any, Any]:
    """Its score, metrics and feedback, not yet checked."""
    match outcome:
        case tuple((value, str() | None as feedback)):
            return value, {}, feedback or ""
        case tuple((value, metrics)) if not _is_bool(value):  # the board format rules that out
            return value, metrics, ""
        case tuple((value, str(feedback), metrics)) | tuple((value, metrics, feedback)):
            return value, metrics, feedback or ""
        case {"score": value, **rest} if rest.keys() <= {"metrics", "feedback"}:
            return value, rest.get("metrics", {}), rest.get("feedback") or ""
        case object(score=value, feedback=feedback):  # such as the dspy.Prediction of a GEPA metric
            return value, {}, feedback or ""
    return outcome, {}, ""


def _is_bool(value: object) -> bool:
    return type(value).__name__ in ("bool", "bool_")  # numpy's too


def _from_finding(finding: CheckResult) -> Checked:
    return Checked(
        passed=finding.score,
        score=float(finding.score),
        detail=clip(finding.feedback, FEEDBACK_LENGTH),
        causes=list(finding.causes),
        answer=finding.answer and clip(finding.answer, FEEDBACK_LENGTH),
    )


def _text_read(expectation: Mapping[str, Any], events: Sequence[Event]) -> str:
    replies = [reply.text for reply in only(Reply, events)]
    if expectation["reads"] == "final_output":
        return replies[-1] if replies else ""
    return "\n".join(map(without_thinking, replies))


def _run_result(events: Sequence[Event], about: Mapping[str, Any]) -> RunResult:
    replies = [reply.text for reply in only(Reply, events)]
    ended = last(Ended, events)
    return RunResult(
        **{**about, "scratch": Path(about["scratch"]), "workdir": Path(about["workdir"])},
        final_output=replies[-1] if replies else "",
        transcript=tuple(replies),
        messages=tuple(conversation(events)),
        tool_calls=tool_calls(events),
        runtime_ms=ended.runtime_ms if ended else 0,
    )
