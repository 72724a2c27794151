"""Taking out of a steady agent's draft the parts that break more entries than they repair."""

from collections import Counter
from collections.abc import Sequence

from zicato.contract.entry import Entry
from zicato.experiment.candidates import Candidate, is_example
from zicato.experiment.outcomes import Outcomes

LEAST_REPAIRED = 2  # entries, for a draft to be worth pruning
MOST_TRACED = 8  # broken entries
RUNS_TO_TRACE = 4  # one of them, by halving a draft of 16 parts


def pruning_runs(sample: Sequence[Entry]) -> int:
    """The most that pruning takes, with the pass that its result will need by the gate."""
    return len(sample) + RUNS_TO_TRACE * MOST_TRACED


async def pruned(
    outcomes: Outcomes, leader: Candidate, draft: Candidate, sample: Sequence[Entry]
) -> Candidate:
    """The draft without its harmful parts, if it does better so on the entries that it changed."""
    lead = outcomes.difference(draft, leader, sample)
    # Worked examples act together, and a verdict on a single one would be noise.
    context = outcomes.context
    new = [id for id in draft.edits if id not in leader.edits]
    parts = [id for id in new if not is_example(context.champion, context.history.edits[id].edit)]
    if len(parts) < 2 or not lead.broken or len(lead.repaired) < LEAST_REPAIRED:
        return draft
    blame = _Blame(outcomes, leader, draft)
    broke = await blame.causes(parts, lead.broken[:MOST_TRACED])
    suspects = list(broke)
    repaired = await blame.causes(suspects, await blame.changed_by(suspects, lead.repaired))
    stands_for = len(lead.broken) / broke.total()  # broken entries, for each that was traced
    guilty = [id for id in suspects if stands_for * broke[id] > repaired[id]]
    if lead.mean <= 0 and not guilty:  # it would be dropped whole, so nothing is lost by trying
        guilty = suspects
    if len(guilty) == len(parts):  # they may hurt only together
        guilty = guilty[:1]
    if not guilty:
        return draft
    without = blame.without(guilty)
    changed = [*lead.broken, *lead.repaired]
    await outcomes.fill([without], changed)
    if outcomes.difference(without, draft, changed).mean <= 0:
        return draft
    # It lies between two candidates that agree on all other entries, so those need no run yet.
    outcomes.presume(without, like=draft)
    return without


class _Blame:
    """Which parts of a draft make it differ from the leader."""

    def __init__(self, outcomes: Outcomes, leader: Candidate, draft: Candidate) -> None:
        self.outcomes = outcomes
        self.leader = leader
        self.draft = draft

    async def causes(self, parts: Sequence[str], entries: Sequence[Entry]) -> Counter[str]:
        """How many of these entries each part changes, found by leaving out half at a time."""
        if len(parts) == 1 or not entries:
            return Counter({parts[0]: len(entries)}) if entries else Counter()
        half = len(parts) // 2
        own = await self.changed_by(parts[:half], entries)
        rest = [entry for entry in entries if entry not in own]
        return await self.causes(parts[:half], own) + await self.causes(parts[half:], rest)

    async def changed_by(self, parts: Sequence[str], entries: Sequence[Entry]) -> list[Entry]:
        trial = self.without(parts)
        await self.outcomes.fill([trial], entries)
        difference = self.outcomes.difference(trial, self.draft, entries)
        return [*difference.repaired, *difference.broken]

    def without(self, dropped: Sequence[str]) -> Candidate:
        """Where a dropped edit took the place of one of the leader's, that one comes back."""
        edits = self.outcomes.context.history.edits
        kept = [id for id in self.draft.edits if id not in dropped]
        gone = [r for id in dropped for r in edits[id].edit.replacements]
        places = {(r.point, r.index) for r in gone if r.old}
        displaced = [
            id
            for id in self.leader.edits
            if id not in self.draft.edits
            and any((r.point, r.index) in places for r in edits[id].edit.replacements)
        ]
        return self.outcomes.candidates.build([*kept, *displaced], first=kept)
