"""Choosing among whole drafts: race them on the same entries, and prune a part that hurts."""

from collections import Counter
from collections.abc import Sequence

from zicato.base.stats import z_score
from zicato.contract.entry import Entry
from zicato.experiment.candidates import Candidate, is_example
from zicato.experiment.outcomes import Outcomes
from zicato.proposing.asking import Draft
from zicato.workspace.records import DraftResult

FAR_BEHIND = -2  # standard errors behind the leader, at which even the last draft is dropped
LEAST_BROKEN = 3  # entries, for a part to be cut from a winning draft
LEAST_REPAIRED = 2  # entries, for a draft to be worth pruning
MOST_TRACED = 8  # broken entries


def race_runs(drafts: int, entries: int) -> int:
    """The most that a race takes."""
    stages = max(drafts, 2)
    return sum(max(drafts - stage, 1) * -(-entries // stages) for stage in range(stages))


async def race(
    outcomes: Outcomes, leader: Candidate, drafts: Sequence[Candidate], sample: Sequence[Entry]
) -> Candidate | None:
    """The best draft, run on the whole sample. After each part of it, the worst one drops out."""
    order = [sample[row] for row in outcomes.context.rng.permutation(len(sample))]
    running = list(drafts)
    stages = max(len(running), 2)
    for stage in range(1, stages + 1):
        part = order[: -(-len(order) * stage // stages)]
        await outcomes.fill([leader, *running], part)
        lead = {draft: outcomes.difference(draft, leader, part) for draft in running}
        running.sort(key=lambda draft: -lead[draft].mean)
        running = running[: max(1, stages - stage)]
        running = [draft for draft in running if z_score(lead[draft].gains) > FAR_BEHIND]
        if not running:
            return None
    return running[0]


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
    return len(sample) + 4 * MOST_TRACED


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
