"""Choosing among whole drafts: race them on the same entries."""

import math
from collections.abc import Sequence

import numpy as np

from zicato.contract.entry import Entry
from zicato.experiment.candidates import Candidate
from zicato.experiment.outcomes import Difference, Outcomes
from zicato.proposing.asking import Draft
from zicato.workspace.records import DraftResult

LOOKS = 6  # in one race; after every second one, the worse half of the drafts drops out
LEAST_LOOK = 6  # runs of a draft between two looks
OUT_OF_REACH = 1.5  # standard errors: a draft this far behind would catch up one time in fifteen


def race_runs(drafts: int, entries: int) -> int:
    """The most that a race takes."""
    return math.ceil(entries * sum(_still_running(drafts, look) for look in range(LOOKS)) / LOOKS)


async def race(
    outcomes: Outcomes, leader: Candidate, drafts: Sequence[Candidate], sample: Sequence[Entry]
) -> Candidate | None:
    """The best draft, run on the whole sample. None if all fell too far behind the leader."""
    order = _evenly_mixed(outcomes, leader, sample)
    running = list(drafts)
    for look in range(1, LOOKS + 1):
        part = order[: max(LEAST_LOOK, math.ceil(len(order) * look / LOOKS))]
        await outcomes.fill([leader, *running], part)
        lead = {draft: outcomes.difference(draft, leader, part).mean for draft in running}
        running.sort(key=lambda draft: -lead[draft])
        if len(part) == len(order):
            break
        rivals = [leader, running[0]]
        done = len(part) / len(order)
        running = [
            draft
            for draft in running[: _still_running(len(drafts), look)]
            if all(_can_catch_up(outcomes.difference(draft, rival, part), done) for rival in rivals)
        ]
        if not running:
            return None
    return running[0]


def _still_running(drafts: int, look: int) -> int:
    halvings = look // 2
    return math.ceil(drafts / (1 << halvings))


def _can_catch_up(lead: Difference, done: float) -> bool:
    """`done` is the share of the sample that has run. The less is left, the less can change."""
    squares = lead.gains**2
    spread = np.sqrt(squares.sum() + squares.max(initial=0))  # one more, or one loss would decide
    return bool(lead.gains.sum() >= -OUT_OF_REACH * spread * math.sqrt(1 - done))


def _evenly_mixed(outcomes: Outcomes, leader: Candidate, sample: Sequence[Entry]) -> list[Entry]:
    """In random order, with the leader's failures spread so that every part has its share."""
    failing = {run.entry_id for run in outcomes.training_runs(leader) if run.symptoms}
    fails = np.array([entry.id in failing for entry in sample], bool)
    places = np.zeros(len(sample))
    for kind in (fails, ~fails):
        places[kind] = outcomes.context.rng.permutation(kind.sum()) / max(kind.sum(), 1)
    return [sample[row] for row in np.argsort(places).tolist()]


def draft_results(
    outcomes: Outcomes,
    leader: Candidate,
    drafts: Sequence[Draft],
    kept: Candidate | None,
    sample: Sequence[Entry],
) -> tuple[DraftResult, ...]:
    leads = [outcomes.difference(draft.candidate, leader, sample) for draft in drafts]
    return tuple(
        DraftResult(
            proposal=draft.proposal,
            entries=len(lead.entries),
            repaired=len(lead.repaired),
            broke=len(lead.broken),
            gain=lead.mean,
            kept=draft.candidate == kept,
        )
        for draft, lead in zip(drafts, leads, strict=True)
    )
