"""Choosing among whole drafts: race them on the same entries, and prune a part that hurts."""

from collections.abc import Sequence

from zicato.contract.entry import Entry
from zicato.search.candidates import Candidate
from zicato.search.outcomes import Outcomes
from zicato.stats import z_score

FAR_BEHIND = -2  # standard errors behind the leader, at which even the last draft is dropped
LEAST_BROKEN = 3  # entries that one edit must break; pruning for fewer only fits the board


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


def pruning_runs(sample: Sequence[Entry]) -> int:
    return len(sample) + 16 * LEAST_BROKEN


async def pruned(
    outcomes: Outcomes, leader: Candidate, draft: Candidate, sample: Sequence[Entry]
) -> Candidate:
    """The draft without the edit that broke several entries, if one did and it does better so."""
    broken = outcomes.difference(draft, leader, sample).broken[: 2 * LEAST_BROKEN]
    suspects = [id for id in draft.edits if id not in leader.edits]
    if len(suspects) < 2:
        return draft
    without = draft
    while len(suspects) > 1 and len(broken) >= LEAST_BROKEN:
        halves = [suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]]
        trials = [_without(outcomes, leader, draft, half) for half in halves]
        await outcomes.fill(trials, broken)
        mended = [outcomes.difference(trial, draft, broken).repaired for trial in trials]
        guilty = int(len(mended[1]) > len(mended[0]))
        suspects = halves[guilty]
        without = trials[guilty]
        broken = mended[guilty]
    if len(broken) < LEAST_BROKEN:
        return draft
    await outcomes.fill([without], sample)
    return without if outcomes.difference(without, draft, sample).mean > 0 else draft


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
