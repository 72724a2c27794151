"""Going on from wherever an earlier evolve was stopped."""

import time
from collections.abc import Sequence

from zicato.contract.scoring import Scoring
from zicato.grading.loss import interrupted_loss
from zicato.runner.budget import RESUME_SECONDS, latest_spending
from zicato.workspace.history import History
from zicato.workspace.records import (
    CUT_OFF,
    Caps,
    EvolveStarted,
    GateClosed,
    GateOpened,
    ProposalFinished,
    ProposalStarted,
)
from zicato.workspace.store import Epoch


def evolve_start(epochs: Sequence[Epoch], caps: Caps, seed: int) -> EvolveStarted:
    """It takes what an interrupted evolve left of its budget, even across a change of epoch."""
    for epoch in reversed(epochs):
        if any(epoch.journal.read(EvolveStarted)):
            budget, stopped_at = latest_spending(epoch.journal.tail())
            if stopped_at is not None and time.time() - stopped_at < RESUME_SECONDS:
                return EvolveStarted(caps=caps, seed=seed, resumes=True, spent=budget.spending())
            break
    return EvolveStarted(caps=caps, seed=seed)


def still_allowed(history: History, rounds: int, scoring: Scoring) -> tuple[int, float]:
    """The rounds and the error rate that the current evolve has left after its earlier gates."""
    own = history.current_evolve()
    gates = sum(isinstance(record, GateOpened) for record in own)
    closed = [record for record in own if isinstance(record, GateClosed)]
    used = sum(gate.alpha for gate in closed if gate.decision != "promoted")
    return max(0, rounds - gates), scoring.false_promotion_rate - used


def close_proposals(epoch: Epoch) -> None:
    """Give an end to each proposal that was cut off. It still counts against the cap."""
    history = epoch.history
    ended = {record.number for record in history.all(ProposalFinished)}
    for started in history.all(ProposalStarted):
        if started.number not in ended:
            epoch.record(ProposalFinished(number=started.number, error=CUT_OFF))


def close_runs(epoch: Epoch) -> None:
    """Before an epoch closes, account for the runs that it will now never finish."""
    journal = epoch.journal
    for started in list(epoch.history.unfinished.values()):
        if not (loss := journal.loss(started)):
            loss = interrupted_loss(started, journal.events(started), epoch.id)
            journal.write_loss(loss)
        epoch.record(loss.summary())
