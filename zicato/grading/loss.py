"""A run's status and loss, as a pure function of its events."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from zicato.contract.scoring import Scoring
from zicato.drift import DriftKind
from zicato.events import (
    Checked,
    Ended,
    Event,
    GradingFailed,
    ProviderFailed,
    Reply,
    Usage,
    last,
    only,
)
from zicato.grading.detectors import Drift, detect
from zicato.text import clip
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
    ended, usage, reply = last(Ended, events), only(Usage, events), last(Reply, events)
    fields: dict[str, Any] = {name: getattr(run, name) for name in RunLabel.model_fields}
    fields |= {
        "epoch_id": epoch_id,
        "status": status,
        "abort_reason": reason,
        "interrupted": ended is None,
        "reply": clip(reply.text, SYMPTOM_LENGTH) if reply else "",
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
        fields |= {"score": 0.0, "pass_fail": False} if has_expectation else {}

    by_judge: dict[str, float] = defaultdict(float)
    for drift, cost in zip(drifts, costs, strict=True):
        if drift.kind.startswith("custom:"):
            by_judge[drift.kind.removeprefix("custom:")] += cost
    counts = Counter((str(drift.kind), str(drift.severity)) for drift in drifts)
    return Loss(
        **fields,
        loss=loss,
        drift_loss=drift_loss,
        drift_counts=tuple(DriftCount(kind=k, severity=s, count=n) for (k, s), n in counts.items()),
        per_judge_loss=by_judge,
        symptoms=_symptoms(loss, drifts, costs, _outcome(reason, missed, checked, fields["reply"])),
    )


def interrupted_loss(run: RunLabel, events: Sequence[Event], epoch_id: str) -> Loss:
    """No score, but all that the run spent."""
    return grade(run, only(Usage, events), epoch_id=epoch_id, scoring=Scoring())


def _tokens(usage: Sequence[Usage]) -> int:
    return sum(item.tokens for item in usage)


def _cost(drift: Drift, scoring: Scoring) -> float:
    severity: float = getattr(scoring.severity_weights, drift.severity)
    if (judge := drift.kind.removeprefix("custom:")) != drift.kind:
        return severity * scoring.per_judge_weights.get(judge, scoring.default_judge_weight)
    return severity * scoring.per_kind_weights.get(DriftKind(drift.kind), 1.0)


def _outcome(abort_reason: str, missed: float, checked: Checked | None, reply: str) -> Symptom:
    if abort_reason:
        return Symptom(kind="aborted", text=clip(abort_reason, SYMPTOM_LENGTH))
    if checked and missed:
        return Symptom(kind="failed", source=clip(checked.detail, SYMPTOM_LENGTH), text=reply)
    return Symptom(kind="cost", text="time or tokens")


def _symptoms(
    loss: float, drifts: Sequence[Drift], costs: Sequence[float], outcome: Symptom
) -> tuple[Symptom, ...]:
    """Share a run's loss among its drifts, which point at a cause; without any, its outcome."""
    shares: dict[tuple[str, str, str], float] = defaultdict(float)
    for drift, cost in zip(drifts, costs, strict=True):
        # A drift that the agent recovered from is a poor explanation of a failure.
        if cost and (drift.severity != "info" or outcome.kind == "cost"):
            shares[str(drift.kind), drift.tool, clip(drift.detail, SYMPTOM_LENGTH)] += cost
    if not shares or outcome.kind == "aborted":
        return (outcome.model_copy(update={"loss": loss}),) if loss else ()
    top = sorted(shares.items(), key=lambda share: -share[1])[:MAX_SYMPTOMS]
    total = sum(cost for _, cost in top)
    return tuple(
        Symptom(kind=kind, source=tool, text=text, loss=loss * cost / total)
        for (kind, tool, text), cost in top
    )
