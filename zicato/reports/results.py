"""What `evolve` and `run` return."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

from pydantic import Field

from zicato.contract.board import Board
from zicato.contract.scoring import Scoring
from zicato.runner.budget import Budget
from zicato.search.rounds import Stop
from zicato.stats import mean_interval
from zicato.workspace.history import History
from zicato.workspace.records import Estimate, EvolveStarted, GateClosed, RunFinished, Stored


class Change(Stored):
    id: str
    hypothesis: str
    mode: str
    diff: str
    effect: Estimate | None


class EvolveResult(Stored):
    epoch: str
    rolled: list[str]
    champion: str
    promoted: bool
    runs: int
    proposals: int
    unmeasured: int
    usd: float
    seconds: float
    stop_reason: str
    detail: str
    gates: list[GateClosed]
    changes: list[Change]  # those that this evolve promoted


class Measurement(Stored):
    epoch: str
    candidate: str
    loss: Estimate | None
    score: Estimate | None
    runs: int
    aborted: int
    unmeasured: int
    usd: float
    seconds: float
    outage: bool  # whether an outage, rather than grading, left runs unmeasured
    results: list[RunFinished] = Field(repr=False)  # asyncio and notebooks both take the repr


def changes(history: History, ids: Sequence[str]) -> list[Change]:
    records = [history.edits[id] for id in ids]
    return [
        Change(
            id=r.id,
            hypothesis=r.hypothesis,
            mode=r.mode,
            diff=r.edit.diff(),
            effect=history.effects.get(r.id),
        )
        for r in records
    ]


def evolve_result(
    epoch: str, rolled: list[str], history: History, budget: Budget, stop: Stop
) -> EvolveResult:
    """The latest evolve, over all its restarts."""
    gates: list[GateClosed] = []
    for record in history.records:
        if isinstance(record, EvolveStarted) and not record.resumes:
            gates = []
        elif isinstance(record, GateClosed):
            gates.append(record)
    winners = [history.generations[g.challenger] for g in gates if g.decision == "promoted"]
    return EvolveResult(
        epoch=epoch,
        rolled=rolled,
        champion=history.champion,
        promoted=bool(winners),
        runs=budget.runs,
        proposals=budget.proposals,
        unmeasured=budget.unmeasured,
        usd=budget.usd,
        seconds=round(budget.seconds, 2),
        stop_reason=stop.reason,
        detail=stop.detail,
        gates=gates,
        changes=changes(history, [id for winner in winners for id in winner.edits]),
    )


def measurement(
    epoch: str,
    candidate: str,
    runs: Sequence[RunFinished],
    board: Board,
    scoring: Scoring,
    budget: Budget,
) -> Measurement:
    def over_entries(field: str, bound: float) -> Estimate | None:
        values: dict[str, list[float]] = {}
        for run in runs:
            if (value := getattr(run, field)) is not None:
                values.setdefault(run.entry_id, []).append(value)
        means, weights = list(map(fmean, values.values())), [board.by_id[i].weight for i in values]
        return Estimate(**asdict(mean_interval(means, 0, bound, weights))) if values else None

    return Measurement(
        epoch=epoch,
        candidate=candidate,
        loss=over_entries("loss", scoring.worst_loss),
        score=over_entries("score", 1),
        runs=len(runs),
        aborted=sum(run.status == "aborted" for run in runs),
        unmeasured=sum(run.status == "unmeasured" for run in runs),
        usd=budget.usd,
        seconds=round(budget.seconds, 2),
        outage=budget.runs > len(runs),  # only an outage makes a run be tried again
        results=list(runs),
    )
