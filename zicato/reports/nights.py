"""Every evolve of a workspace, with the champion's score as it ended."""

from collections.abc import Sequence
from dataclasses import dataclass

from zicato.diagnosis.profile import profile
from zicato.reports.evolves import Evolve, cause, evolves
from zicato.reports.samples import generation_runs
from zicato.workspace.carrying import carry_runs
from zicato.workspace.history import History
from zicato.workspace.store import Epoch

SCORED_NIGHTS = 90  # a quarter; a night's score needs all its runs to be read


@dataclass(frozen=True, kw_only=True)
class Night:
    epoch: str
    started_at: float
    champion: str
    outcome: str  # promoted, fell, unproven, failed, cut short, running or unchanged
    why: str
    score: float | None  # from all the champion's runs since it last changed
    loss: float | None
    runs: int
    unmeasured: int
    usd: float
    uncounted: tuple[str, ...]  # what `usd` leaves out


def nights(epochs: Sequence[Epoch], holder: str | None = None) -> list[Night]:
    """Oldest first. It leaves the last epoch's history with the runs that carry over to it."""
    told = [evolves(epoch, holder if epoch is epochs[-1] else None) for epoch in epochs]
    left = sum(map(len, told))
    found: list[Night] = []
    previous: list[Epoch] = []
    for epoch, own in zip(epochs, told, strict=True):
        left -= len(own)
        history = None
        if left < SCORED_NIGHTS:
            # An earlier epoch's runs are read into a copy, so that they are let go of afterwards.
            loaded = epoch if epoch is epochs[-1] else Epoch(epoch.folder, epoch.generations)
            carry_runs([*previous, loaded], depth=1)
            previous = [loaded]
            history = loaded.history
        for number, evolve in enumerate(own, 1):
            is_scored = left + len(own) - number < SCORED_NIGHTS and evolve.runs > evolve.unmeasured
            found.append(_night(epoch, evolve, history if is_scored else None))
    return found


def _night(epoch: Epoch, evolve: Evolve, history: History | None) -> Night:
    runs = generation_runs(history, evolve.ended_at)[evolve.champion] if history else []
    plain = [run.model_copy(update={"symptoms": ()}) for run in runs]  # grouping them is slow
    result = profile(plain, epoch.board.by_id) if runs else None
    return Night(
        epoch=epoch.id,
        started_at=evolve.started_at,
        champion=evolve.champion,
        outcome=_outcome(evolve),
        why=cause(evolve),
        score=result.score if result else None,
        loss=result.loss if result else None,
        runs=evolve.runs,
        unmeasured=evolve.unmeasured,
        usd=evolve.usd,
        uncounted=evolve.uncounted,
    )


def _outcome(evolve: Evolve) -> str:
    if evolve.change and evolve.change.regressed:
        return "fell"
    if evolve.promoted:
        return "promoted"
    if evolve.failed:
        return "failed"
    if evolve.state != "finished":
        return "running" if evolve.state == "running" else "cut short"
    return "unproven" if evolve.unproven else "unchanged"
