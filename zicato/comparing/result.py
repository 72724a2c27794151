"""What `compare` returns."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from zicato.base.estimate import Estimate
from zicato.comparing import evidence
from zicato.comparing.evidence import Measure, Verdict
from zicato.contract.board import Board
from zicato.experiment.outcomes import SAME
from zicato.gate.verdict import Pair
from zicato.workspace.records import RunFinished, Stored


class Figure(Stored):
    """The mean for one run on each side, and other less base."""

    base: float
    other: float
    change: Estimate


class EntryChange(Stored):
    id: str
    pairs: int
    base_loss: float
    other_loss: float
    base_score: float | None
    other_score: float | None
    run_id: str  # the worst run of the worse side, for `zicato show`
    symptom: str


class Comparison(Stored):
    base: str
    other: str
    verdict: Verdict
    regressed: bool
    margin: float  # the fall in score that "no_worse" rules out
    score: Figure | None
    loss: Figure | None
    usd: Figure | None
    tokens: Figure | None
    seconds: Figure | None
    worse: list[EntryChange]  # the largest change first; one entry's change can be luck
    better: list[EntryChange]
    entries: int
    pairs: int
    observations: int  # the repeats of a task that always ends alike count as one
    stop_reason: str  # clear, steady, max_runs, max_usd or max_wall_clock_seconds
    identical: bool  # the sides have the same source, harness and model
    incomplete: str  # why the runs cannot clear the other side, if they cannot
    outage: bool
    runs: int
    unmeasured: int
    spent_usd: float
    uncounted: list[str]  # what `spent_usd` leaves out
    spent_seconds: float


def figures(pairs: Sequence[Pair], board: Board, worst_loss: float) -> dict[str, Figure | None]:
    return {
        "score": _figure(pairs, board, evidence.score, 1),
        "loss": _figure(pairs, board, evidence.loss, worst_loss),
        "usd": _figure(pairs, board, lambda run: run.usd),
        "tokens": _figure(pairs, board, lambda run: run.tokens_spent),
        "seconds": _figure(pairs, board, lambda run: run.runtime_ms / 1000),
    }


def entry_changes(pairs: Sequence[Pair]) -> tuple[list[EntryChange], list[EntryChange]]:
    """The entries that did worse, and those that did better."""
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.entry_id].append(pair)
    changes = [_entry_change(id, own) for id, own in groups.items()]
    changes.sort(key=lambda change: (-abs(change.other_loss - change.base_loss), change.id))
    worse = [change for change in changes if change.other_loss > change.base_loss + SAME]
    better = [change for change in changes if change.other_loss < change.base_loss - SAME]
    return worse, better


def _figure(
    pairs: Sequence[Pair], board: Board, measure: Measure, bound: float | None = None
) -> Figure | None:
    """Cost and time have no bound but the largest difference that was seen."""
    found = evidence.differences(pairs, board, measure)
    if not len(found.values):
        return None
    change = found.interval(bound or float(np.abs(found.values).max()))
    values = defaultdict(list)
    for pair in pairs:
        if (value := measure(pair.champion)) is not None and measure(pair.challenger) is not None:
            values[pair.entry_id].append(value)
    base = fmean(map(fmean, values.values()), [board.by_id[id].weight for id in values])
    return Figure(base=base, other=max(0, base + change.value), change=change)


def _entry_change(id: str, pairs: Sequence[Pair]) -> EntryChange:
    base = [pair.champion for pair in pairs]
    other = [pair.challenger for pair in pairs]
    shown = max(max(other, base, key=_loss), key=lambda run: run.loss or 0)
    symptom = shown.main_symptom
    return EntryChange(
        id=id,
        pairs=len(pairs),
        base_loss=_loss(base),
        other_loss=_loss(other),
        base_score=_score(base),
        other_score=_score(other),
        run_id=shown.run_id,
        symptom=shown.abort_reason or (f"{symptom.kind}: {symptom.text}" if symptom else ""),
    )


def _loss(runs: Sequence[RunFinished]) -> float:
    return fmean(run.loss or 0 for run in runs)


def _score(runs: Sequence[RunFinished]) -> float | None:
    scores = [run.score for run in runs if run.score is not None]
    return fmean(scores) if scores else None
