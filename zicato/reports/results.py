"""What `evolve` and `run` return."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from zicato.base.estimate import Estimate
from zicato.base.stats import mean_interval
from zicato.contract.board import Board
from zicato.contract.scoring import Scoring
from zicato.runner.budget import Budget
from zicato.search.ending import Stop
from zicato.workspace.history import EvolveRecords, History
from zicato.workspace.records import (
    CUT_OFF,
    ChampionChanged,
    GateClosed,
    ProposalFinished,
    ProposalStarted,
    RunFinished,
    Stored,
    Unproven,
)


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
    best: str  # the champion, or a generation that looks better and is unproven
    unproven: Unproven | None  # about `best`, if it is not the champion
    regressed: bool  # whether the champion did worse than on earlier nights
    champion_changed: ChampionChanged | None
    notes: list[str]
    proposer_error: str  # its last error, if it never gave a usable reply
    runs: int
    proposals: int
    unmeasured: int
    usd: float
    uncounted: list[str]  # what `usd` leaves out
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
    uncounted: list[str]  # what `usd` leaves out
    seconds: float
    not_run: int  # because the dollar cap was reached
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
    epoch: str,
    rolled: list[str],
    history: History,
    budget: Budget,
    stop: Stop,
    notes: Sequence[str] = (),
    *,
    begun: bool = True,
) -> EvolveResult:
    """The latest evolve, over all its restarts. The records are its own once it has `begun`."""
    own = history.evolve if begun else EvolveRecords(history.champion)
    left = [record for record in own.all(Unproven) if record.champion == history.champion]
    winners = [history.generations[gate.challenger] for gate in own.promotions()]
    return EvolveResult(
        epoch=epoch,
        rolled=rolled,
        champion=history.champion,
        promoted=bool(winners),
        best=left[-1].generation if left else history.champion,
        unproven=left[-1] if left else None,
        regressed=any(change.regressed for change in own.all(ChampionChanged)),
        champion_changed=own.last(ChampionChanged),
        notes=list(notes),
        proposer_error=_proposer_error(own),
        runs=budget.runs,
        proposals=budget.proposals,
        unmeasured=budget.unmeasured,
        usd=budget.usd,
        uncounted=list(budget.uncounted),
        seconds=round(budget.seconds, 2),
        stop_reason=stop.reason,
        detail=stop.detail,
        gates=own.all(GateClosed),
        changes=changes(history, [id for winner in winners for id in winner.edits]),
    )


def _proposer_error(evolve: EvolveRecords) -> str:
    asked = {start.number for start in evolve.all(ProposalStarted) if start.proposer != "examples"}
    replies = [reply for reply in evolve.all(ProposalFinished) if reply.number in asked]
    errors = [reply.error for reply in replies if reply.error != CUT_OFF]
    return errors[-1] if errors and all(errors) else ""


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
        means = list(map(fmean, values.values()))
        weights = [board.by_id[i].weight for i in values]
        return mean_interval(means, 0, bound, weights) if values else None

    expected = budget.expected or len(runs)
    return Measurement(
        epoch=epoch,
        candidate=candidate,
        loss=over_entries("loss", scoring.worst_loss),
        score=over_entries("score", 1),
        runs=len(runs),
        aborted=sum(run.status == "aborted" for run in runs),
        unmeasured=sum(run.status == "unmeasured" for run in runs),
        usd=budget.usd,
        uncounted=list(budget.uncounted),
        seconds=round(budget.seconds, 2),
        not_run=expected - len(runs),
        outage=budget.runs > expected,  # only an outage makes a run be tried again
        results=list(runs),
    )
