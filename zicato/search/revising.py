"""Whole revisions: get drafts, race them, and revise the winner for as long as that gains."""

from collections.abc import Sequence

from zicato.base.stats import z_score
from zicato.experiment.candidates import CHAMPION, Candidate, is_example
from zicato.experiment.outcomes import Difference
from zicato.gate.power import CARRIES_OVER, Forecast
from zicato.proposing.asking import Draft
from zicato.search.pruning import pruned, pruning_runs
from zicato.search.racing import draft_results, race, race_runs
from zicato.search.search import Search
from zicato.surface.points import Point

# These were set by hand, on tuning seeds of tests/benchmarks/field.
FIRST_DRAFTS = 3
LATER_DRAFTS = 1  # more steps gained more than wider ones
EXAMPLE_DRAFTS = 2
FLAT_STEPS = 3  # in a row without a gain, after which revising stops
FLAT_STEPS_WITH_EXAMPLES = 6  # like sets of examples score far apart, so the next may yet win
SCRAPS = 0.2  # of the champion's failures; on a real router, revising for those lost 2 points
NEAR_MISS = 0.4  # of those failures, that a losing draft must repair to be revised in its turn
LEAST_NEAR_MISS = 3  # entries
NOISE = 0.5  # standard errors, within which a noisy agent's draft ties with the leader
FITTED = 1.2  # standard errors of gain, that wording shows just by being fitted to the failures
SPARING_POWER = 0.99  # that fewer unseen entries must keep, even if the forecast is too high
WORTH_SPARING = 0.3  # of the unseen entries: for fewer, the sample is not enlarged


class Revising:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.outcomes = search.outcomes
        self.context = search.context
        self.asking = search.asking
        self.small_drafts: list[Draft] = []  # mixtures tell more about these than races do
        self._near_miss: Candidate | None = None  # the next request revises it, and not the leader
        self._steps = 0
        self._example_losses = 0
        self._next_examples = 0  # the step at which examples are next offered

    async def run(self) -> None:
        """It ends early if the proposer makes only small changes, and sets those aside."""
        search = self.search
        flat = 0
        drafts = self.asking.untried()
        while search.has_failures() and flat < self._patience():
            asked = self.context.budget.proposals
            if not drafts:
                drafts = await self._revised_texts()
                if drafts and all(draft.small for draft in drafts):
                    self.small_drafts = drafts
                    return
                drafts += self._examples(beside=len(drafts))
            if not drafts and self.context.budget.proposals == asked:
                search.flattened |= self._only_scraps_left()
                return
            flat = 0 if await self._step(drafts) else flat + 1
            drafts = []
            await self._use_spare_entries()
        search.flattened = True

    async def race_small_drafts(self) -> None:
        """For when mixtures could not be paid for, or found nothing."""
        await self._step(self.small_drafts[: self._affordable(len(self.small_drafts))])

    def has_whole_revision(self) -> bool:
        records = [self.context.history.edits[id] for id in self.search.leader.edits]
        whole = [record.edit for record in records if not record.alone]
        return not all(is_example(self.context.champion, edit) for edit in whole)

    async def _revised_texts(self) -> list[Draft]:
        if self.small_drafts or self._only_scraps_left():
            return []
        leader = self.search.leader
        wanted = LATER_DRAFTS if leader.edits or self.context.budget.proposals else FIRST_DRAFTS
        count = min(self._affordable(wanted), self.search.pacing.proposals_left())
        is_whole = bool(self._near_miss) or self.has_whole_revision()
        return await self.asking.revisions(self._near_miss or leader, count, whole=is_whole)

    def _examples(self, beside: int) -> list[Draft]:
        """Drafts of worked examples, to race beside this many revised texts."""
        if beside and self._steps < self._next_examples:
            return []
        wanted = 1 if beside > 1 else EXAMPLE_DRAFTS
        return self.asking.examples(self.search.leader, self._affordable(beside + wanted) - beside)

    def _affordable(self, drafts: int) -> int:
        """How many of them can be raced. A search with no leader yet tries one at any price."""
        search = self.search
        room = search.room()
        least = int(not search.leader.edits and search.pacing.left >= len(search.sample))
        while drafts > least and race_runs(drafts, len(search.sample)) > room:
            drafts -= 1
        return drafts

    async def _step(self, drafts: Sequence[Draft]) -> bool:
        """Race the drafts, and make the winner the leader unless it does worse. True: a gain."""
        search = self.search
        outcomes = self.outcomes
        old = search.leader
        racers = list(dict.fromkeys(d.candidate for d in drafts if d.candidate != old))
        if not racers:
            return False
        winner = await race(outcomes, old, racers, search.sample) or old
        best = winner
        if outcomes.steady and search.room() >= pruning_runs(search.sample):
            best = await pruned(outcomes, old, winner, search.sample)
        lead = outcomes.difference(best, old, search.sample)
        if lead.mean > 0 or self._keeps_a_tie(lead):
            search.leader = best
        kept = winner if search.leader != old else None
        search.record_leader(draft_results(outcomes, old, drafts, kept, search.sample))
        self._pace_examples(drafts, kept)
        self._near_miss = None if search.leader.edits else self._most_promising(racers)
        return lead.mean >= self.context.scoring.promote_margin and self._is_clear(lead)

    def _most_promising(self, losers: Sequence[Candidate]) -> Candidate | None:
        """A draft that repaired much and broke as much. Shown what it broke, a model may mend it.

        Asked about the champion again, it would have nothing new to go on.
        """
        sample = self.search.sample
        leads = {draft: self.outcomes.difference(draft, CHAMPION, sample) for draft in losers}
        best = max(leads, key=lambda draft: len(leads[draft].repaired))
        least = max(LEAST_NEAR_MISS, NEAR_MISS * self._failing_entries(CHAMPION))
        has_run = 2 * len(leads[best].entries) >= len({entry.id for entry in sample})
        return best if has_run and len(leads[best].repaired) >= least else None

    def _is_clear(self, lead: Difference) -> bool:
        if self._is_only_wording():
            return z_score(lead.gains) > FITTED
        return self.outcomes.steady or z_score(lead.gains) > NOISE

    def _keeps_a_tie(self, lead: Difference) -> bool:
        """Once a first revision has gained, one that ties may still help on other tasks."""
        history = self.context.history
        if not self.has_whole_revision() and history.champion == "v0":
            return False
        if self.outcomes.steady:
            return lead.mean == 0
        # A new leader would lose the pairs that this one has from its earlier gates.
        if self.search.pacing.alpha and history.earlier_pairs(self.search.leader.edits):
            return False
        return z_score(lead.gains) > -NOISE

    def _pace_examples(self, drafts: Sequence[Draft], kept: Candidate | None) -> None:
        """Each time that examples lose, they wait twice as long for their next turn."""
        offered = [draft.candidate for draft in drafts if draft.only_examples]
        if kept in offered:
            self._example_losses = 0
        elif offered:
            self._next_examples = self._steps + 2**self._example_losses
            self._example_losses += 1
        self._steps += 1

    def _patience(self) -> int:
        """The flat steps to sit through."""
        has_examples = any(point.sort == "examples" for point in self._changed_points())
        if has_examples and self.asking.can_ask():
            return FLAT_STEPS_WITH_EXAMPLES
        examples_wait = self.context.adds_examples and self._example_losses < EXAMPLE_DRAFTS
        if self._is_only_wording() and self.context.partition.can_release() and not examples_wait:
            return 1  # these entries have taught enough, and more are to come
        return FLAT_STEPS

    def _changed_points(self) -> list[Point]:
        return [self.context.champion.points[id] for id in self.search.leader.texts]

    def _is_only_wording(self) -> bool:
        """Wording can be bent to fit any few failures.

        Each failure of code is a real gap, and an entry is never run with its own example.
        """
        points = self._changed_points()
        return bool(points) and not any(p.is_code or p.sort == "examples" for p in points)

    def _only_scraps_left(self) -> bool:
        """Whether wording has mended nearly all failures. Chasing the rest only fits the board."""
        if not self._is_only_wording() or not self._steps:
            return False
        return self._failing_entries(self.search.leader) <= SCRAPS * self._failing_entries(CHAMPION)

    def _failing_entries(self, candidate: Candidate) -> int:
        runs = self.outcomes.training_runs(candidate)
        return len({run.entry_id for run in runs if run.symptoms})

    async def _use_spare_entries(self) -> None:
        """A very large gain needs few unseen entries to show it, so search can have the rest."""
        search = self.search
        partition = self.context.partition
        if not partition.is_large or not self.outcomes.steady or not search.leader.edits:
            return
        forecast = search.forecast()
        cautious = Forecast(CARRIES_OVER * forecast.gain, forecast.square, forecast.noise)
        needed = search.pacing.planner.unseen_for(cautious, SPARING_POWER)
        is_whole_sample = len(search.sample) == len(partition.training)
        if not is_whole_sample or needed > (1 - WORTH_SPARING) * partition.unseen_tasks:
            return
        # Champion and leader would run these at the gate anyway.
        grown = len(self.context.board.entries) - needed
        if search.room() >= grown and partition.release(keep=needed):
            search.sample = list(partition.training)
            await self.outcomes.fill([CHAMPION, search.leader], search.sample)
