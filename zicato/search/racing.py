"""Choosing among whole drafts: race them on the same entries, and prune a part that hurts."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from zicato.contract.entry import Entry
from zicato.experiment.candidates import Candidate, is_example
from zicato.experiment.outcomes import Difference, Outcomes
from zicato.proposing.asking import Draft
from zicato.workspace.records import DraftResult

LOOKS = 6  # in one race; after every second one, the worse half of the drafts drops out
LEAST_LOOK = 6  # runs of a draft between two looks
OUT_OF_REACH = 1.5  # standard errors: a draft this far behind would catch up one time in fifteen
LEAST_BROKEN = 3  # entries, for a part to be cut from a winning draft
LEAST_REPAIRED = 2  # entries, for a draft to be worth pruning
MOST_TRACED = 8  # broken entries
RUNS_TO_TRACE = 4  # one of them, by halving a draft of 16 parts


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


def pruning_runs(sample: Sequence[Entry]) -> int:
    return len(sample) + RUNS_TO_TRACE * MOST_TRACED


async def pruned(
    outcomes: Outcomes, leader: Candidate, draft: Candidate, sample: Sequence[Entry]
) -> Candidate:
    """The draft without the parts that broke entries, if it does better so.

    A draft that wins as it is loses only a part that broke several, since finer pruning only fits
    the board. One that would be dropped whole is rid of every such part.
    """
    lead = outcomes.difference(draft, leader, sample)
    # Worked examples act together, and a verdict on a single one would be noise.
    history = outcomes.context.history
    new = [id for id in draft.edits if id not in leader.edits]
    suspects = [
        id for id in new if not is_example(outcomes.context.champion, history.edits[id].edit)
    ]
    least = LEAST_BROKEN if lead.mean > 0 else 1
    if len(suspects) < 2 or len(lead.broken) < least or len(lead.repaired) < LEAST_REPAIRED:
        return draft
    blamed = await _blame(outcomes, leader, draft, suspects, lead.broken[:MOST_TRACED])
    guilty = [id for id, entries in blamed.items() if entries >= least]
    if not guilty:
        return draft
    if len(guilty) == len(suspects):  # they may hurt only together
        guilty = guilty[:1]
    without = _without(outcomes, leader, draft, guilty)
    await outcomes.fill([without], sample)
    return without if outcomes.difference(without, draft, sample).mean > 0 else draft


async def _blame(
    outcomes: Outcomes,
    leader: Candidate,
    draft: Candidate,
    suspects: Sequence[str],
    broken: Sequence[Entry],
) -> Counter[str]:
    """How many of these entries each suspect breaks, found by leaving out half at a time."""
    if len(suspects) == 1 or not broken:
        return Counter({suspects[0]: len(broken)}) if broken else Counter()
    half = len(suspects) // 2
    trial = _without(outcomes, leader, draft, suspects[:half])
    await outcomes.fill([trial], broken)
    mended = outcomes.difference(trial, draft, broken).repaired
    rest = [entry for entry in broken if entry not in mended]
    first = await _blame(outcomes, leader, draft, suspects[:half], mended)
    return first + await _blame(outcomes, leader, draft, suspects[half:], rest)


def _without(
    outcomes: Outcomes, leader: Candidate, draft: Candidate, dropped: Sequence[str]
) -> Candidate:
    """Where a dropped edit took the place of one of the leader's, that one comes back."""
    edits = outcomes.context.history.edits
    kept = [id for id in draft.edits if id not in dropped]
    gone = [r for id in dropped for r in edits[id].edit.replacements]
    places = {(r.point, r.index) for r in gone if r.old}
    displaced = [
        id
        for id in leader.edits
        if id not in draft.edits
        and any((r.point, r.index) in places for r in edits[id].edit.replacements)
    ]
    return outcomes.candidates.build([*kept, *displaced], first=kept)
