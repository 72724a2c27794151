"""A run's status and loss, as a pure function of its events."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from zicato.base.drift import DriftKind
from zicato.base.events import (
    Checked,
    Ended,
    Event,
    FileRead,
    GradingFailed,
    ProviderFailed,
    Reply,
    ToolObserved,
    Usage,
    last,
    only,
)
from zicato.base.text import clip, without_thinking
from zicato.contract.scoring import Scoring
from zicato.grading.detectors import Drift, detect
from zicato.workspace.records import DriftCount, Loss, RunLabel, Status, Symptom

HALF_DRIFT = 10  # the drift loss at which its term reaches half of drift_weight
SYMPTOM_LENGTH = 300
MAX_SYMPTOMS = 6


def status_of(events: Sequence[Event]) -> tuple[Status, str]:
    """How a run counts, and why if it did not complete."""
    ended = last(Ended, events)
    if ended is None:
        return "unmeasured", "interrupted"
    if ended.outcome == "unavailable":
        return "unmeasured", ended.reason
    if failure := _outage(events, ended):
        return "unmeasured", failure.detail
    if ended.outcome != "completed":
        return "aborted", ended.reason
    if failed := last(GradingFailed, events):
        return "unmeasured", failed.detail
    return "completed", ""


def _outage(events: Sequence[Event], ended: Ended) -> ProviderFailed | None:
    """A failure that took the agent's time, or that left one of its turns without a model."""
    standing = None
    for event in events:
        if isinstance(event, ProviderFailed) and event.role == "agent":
            standing = event
        elif isinstance(event, Usage) and event.role == "agent" and ended.outcome != "timeout":
            standing = None
        elif standing and isinstance(event, Reply):  # it swallowed the error, and answered anyway
            break
    return standing


def grade(
    run: RunLabel,
    events: Sequence[Event],
    *,
    epoch_id: str,
    scoring: Scoring,
    disabled: Collection[str] = (),
    has_expectation: bool = True,
) -> Loss:
    status, reason = status_of(events)
    ended = last(Ended, events)
    usage = only(Usage, events)
    reply = last(Reply, events)
    fields: dict[str, Any] = {name: getattr(run, name) for name in RunLabel.model_fields}
    fields |= {
        "epoch_id": epoch_id,
        "status": status,
        "abort_reason": reason,
        "interrupted": ended is None,
        "reply": clip(without_thinking(reply.text), SYMPTOM_LENGTH) if reply else "",
        "tools": _tools(events),
        "reads": sorted({read.path for read in only(FileRead, events)}),
        "models": sorted({item.model for item in usage if item.role == "agent" and item.model}),
        "runtime_ms": ended.runtime_ms if ended else 0,
        "tokens_spent": _tokens(usage),
        "usd": sum(item.usd or 0.0 for item in usage),
    }
    if status == "unmeasured":
        return Loss(**fields)

    drifts = [drift for drift in detect(events) if drift.kind not in disabled]
    costs = [_cost(drift, scoring) for drift in drifts]
    drift_loss = (
        sum(costs)
        + scoring.plan_revision_weight * sum(d.kind == DriftKind.PLAN_DIVERGENCE for d in drifts)
        + scoring.runtime_weight * fields["runtime_ms"] / 1000
        + scoring.token_weight * _tokens([item for item in usage if item.role == "agent"]) / 1000
    )
    checked = last(Checked, events) if status == "completed" else None
    missed = scoring.pass_weight * (1 - checked.score) if checked else 0.0
    loss = missed + scoring.drift_weight * drift_loss / (drift_loss + HALF_DRIFT)
    if checked:
        result = {key: getattr(checked, key) for key in ("passed", "score", "detail", "metrics")}
        fields |= {"score": checked.score, "pass_fail": checked.passed, "metrics": checked.metrics}
        fields["expectation_result"] = result
    if status == "aborted":
        loss = scoring.worst_loss
        if has_expectation:
            fields |= {"score": 0.0, "pass_fail": False}

    by_judge: dict[str, float] = defaultdict(float)
    for drift, cost in zip(drifts, costs, strict=True):
        if drift.kind.startswith("custom:"):
            by_judge[drift.kind.removeprefix("custom:")] += cost
    if not loss:
        symptoms = []
    elif status == "aborted":
        symptoms = [Symptom(kind="aborted", text=clip(reason, SYMPTOM_LENGTH), loss=loss)]
    else:
        symptoms = _symptoms(loss, missed, drifts, costs, checked, fields["reply"])
    counts = Counter((str(drift.kind), str(drift.severity)) for drift in drifts)
    return Loss(
        **fields,
        loss=loss,
        drift_loss=drift_loss,
        drift_counts=tuple(DriftCount(kind=k, severity=s, count=n) for (k, s), n in counts.items()),
        per_judge_loss=by_judge,
        symptoms=tuple(symptoms),
    )


def interrupted_loss(run: RunLabel, events: Sequence[Event], epoch_id: str) -> Loss:
    """No score, but all that the run spent."""
    return grade(run, only(Usage, events), epoch_id=epoch_id, scoring=Scoring())


def _tokens(usage: Sequence[Usage]) -> int:
    return sum(item.tokens for item in usage)


def _tools(events: Sequence[Event]) -> list[str]:
    """Every journal line holds these, so a tool's calls after its second are left out."""
    times: Counter[str] = Counter()
    names = []
    for call in only(ToolObserved, events):
        if not call.is_error and times[call.tool_name] < 2:
            times[call.tool_name] += 1
            names.append(call.tool_name)
    return names


def _cost(drift: Drift, scoring: Scoring) -> float:
    severity: float = getattr(scoring.severity_weights, drift.severity)
    if (judge := drift.kind.removeprefix("custom:")) != drift.kind:
        return severity * scoring.per_judge_weights.get(judge, scoring.default_judge_weight)
    return severity * scoring.per_kind_weights.get(DriftKind(drift.kind), 1.0)


def _symptoms(
    loss: float,
    missed: float,
    drifts: Sequence[Drift],
    costs: Sequence[float],
    checked: Checked | None,
    reply: str,
) -> list[Symptom]:
    """Share a completed run's loss among the things that point at its cause."""
    shares: dict[tuple[str, str, str], float] = defaultdict(float)
    for drift, cost in zip(drifts, costs, strict=True):
        # A drift that the agent recovered from is a poor explanation of a failure.
        if cost and (drift.severity != "info" or not missed):
            shares[str(drift.kind), drift.tool, clip(drift.detail, SYMPTOM_LENGTH)] += cost
    if not (checked and missed):
        return _shared(loss, shares) or [Symptom(kind="cost", text="time or tokens", loss=loss)]
    if not shares:
        return _failures(loss, checked, reply)
    if checked.causes or (checked.detail and checked.answer is None):
        return _failures(missed, checked, reply) + _shared(loss - missed, shares)
    return _shared(loss, shares)  # the check says only that the run failed


def _failures(loss: float, checked: Checked, reply: str) -> list[Symptom]:
    causes = checked.causes[:MAX_SYMPTOMS] or [""]
    return [
        Symptom(
            kind="failed",
            source=clip(checked.detail, SYMPTOM_LENGTH),
            text=clip(checked.answer or reply, SYMPTOM_LENGTH),
            cause=clip(cause, SYMPTOM_LENGTH),
            loss=loss / len(causes),
        )
        for cause in causes
    ]


def _shared(loss: float, shares: dict[tuple[str, str, str], float]) -> list[Symptom]:
    top = sorted(shares.items(), key=lambda share: -share[1])[:MAX_SYMPTOMS]
    total = sum(cost for _, cost in top)
    return [
        Symptom(kind=kind, source=tool, text=text, loss=loss * cost / total)
        for (kind, tool, text), cost in top
        if loss
    ]
