"""One search: get bold drafts, race them, revise the leader, and stop when gains flatten."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np

from zicato.base.stats import mean_interval, z_score
from zicato.contract.entry import Entry
from zicato.experiment.baseline import CHAMPION, run_baseline
from zicato.experiment.candidates import Candidate, is_example
from zicato.experiment.outcomes import Outcomes
from zicato.gate.power import Forecast
from zicato.proposing.asking import Asking, Draft
from zicato.search.mixing import Mixing
from zicato.search.pacing import Pacing
from zicato.search.racing import draft_results, pruned, pruning_runs, race, race_runs
from zicato.workspace.records import DraftResult, Estimate, LeaderChosen, SearchFinished

FIRST_DRAFTS = 3
LATER_DRAFTS = 1  # with scripted proposers, more steps gained more than wider ones
EXAMPLE_DRAFTS = 2
FLAT_STEPS = 3  # in a row without a gain, after which revising stops
SCRAPS = 0.2  # of the champion's failures; on a real router, revising for those lost 2 points
LEAST_SAMPLE = 20  # runs on which a draft is judged
HOPED_GAIN = 0.15  # for planning, until there is a leader: about what a first revision gains
CARRIES_OVER = 0.7  # of a gain on the training entries, to unseen ones, on the field's routers
SPARING_POWER = 0.99  # that fewer unseen entries must keep, even at half of that gain
BATCHES = 24  # of mixtures in one search; the model is refitted after each
LEAST_BATCH = 12  # runs
REQUESTS_AT_ONCE = 4
RUNS_TO_TRY = 30  # that must be left for each further request to be worth making


class Search:
    def __init__(self, outcomes: Outcomes, asking: Asking, pacing: Pacing) -> None:
        self.outcomes = outcomes
        self.context = outcomes.context
        self.asking = asking
        self.pacing = pacing
        self.leader = outcomes.candidates.build(self.context.history.leader())
        self.sample: list[Entry] = []  # an entry that stands twice gets two runs
        self.mixing: Mixing | None = None
        self.flattened = False
        self._mixed = False

    async def run(self, measured: Callable[[], None]) -> None:
        if any(self.context.history.edits[id].alone for id in self.leader.edits):
            self.mixing = Mixing(self.outcomes, self.leader)
        if self.leader.edits and self.pacing.is_gate_night(self.forecast()):
            return
        await self._measure_leader()
        measured()
        if self._failing():
            await self._revise()
            # Small repairs come last, once no more entries are to come for whole revisions.
            if not (self._has_whole_revision() and self.context.partition.can_release()):
                await self._mix()
        effects = self._effects()
        self.context.backend.record(SearchFinished(effects=effects, chosen=self.leader.edits))

    def forecast(self) -> Forecast:
        """What the leader can be expected to gain at the gate."""
        is_measured = self.outcomes.steady and not self.outcomes.missing(self.leader, self.sample)
        if self.mixing and not (is_measured and self.outcomes.runs(self.leader)):
            small = self.mixing.forecast()
            whole = self._measured(Candidate(tuple(self.mixing.base)))
            gain = small.gain + whole.gain
            return Forecast(gain, small.square + whole.square, small.noise, abs(gain) / 4)
        return self._measured(self.leader)

    def estimate(self) -> Estimate | None:
        """The leader's fall in loss on the training entries. Chosen there, it runs high."""
        if self.mixing and not self.outcomes.steady:
            forecast = self.forecast()
            error = ((forecast.square + forecast.noise) / max(len(self.sample), 1)) ** 0.5
            gain = forecast.gain
            return Estimate(value=gain, low=gain - 2 * error, high=gain + 2 * error)
        lead = self.outcomes.difference(self.leader, CHAMPION, self.context.partition.training)
        if not lead.entries:
            return None
        worst = self.context.scoring.worst_loss
        weights = [entry.weight for entry in lead.entries]
        return Estimate(**asdict(mean_interval(lead.gains, -worst, worst, weights)))

    def _measured(self, candidate: Candidate) -> Forecast:
        partition = self.context.partition
        difference = self.outcomes.difference(candidate, CHAMPION, partition.training)
        noise = 2 * self.outcomes.noise
        if not difference.entries:
            return Forecast(0, noise=noise)
        exact = self.outcomes.steady and not partition.is_large
        gain = difference.mean * (1 if exact else CARRIES_OVER)
        repeats = max(1, len(self.sample) / len(difference.entries))
        square = float(np.mean(difference.gains**2)) - noise / repeats
        doubt = max(abs(gain) / 4, (noise / repeats / len(difference.entries)) ** 0.5)
        return Forecast(gain, max(square, gain**2), noise, 0 if exact else doubt)

    def _room(self) -> int:
        if self.leader.edits:
            return self.pacing.room(self.forecast())
        hoped = Forecast(HOPED_GAIN, 1.5 * HOPED_GAIN, 2 * self.outcomes.noise)
        one_step = min(self.pacing.left, 3 * max(len(self.sample), LEAST_BATCH))
        return max(self.pacing.room(hoped) or self.pacing.left, one_step)

    def _failing(self) -> bool:
        """Whether there is a failure to learn from."""
        return any(run.symptoms for run in self.outcomes.telling_runs(self.leader))

    def _effects(self) -> dict[str, Estimate]:
        """Each edit's own effect, where the runs can tell it."""
        if self.mixing and not self.outcomes.steady:
            return self.mixing.effects()
        # The model takes every run for noisy, and would understate a steady agent's repairs.
        whole = self.estimate() if len(self.leader.edits) == 1 else None
        return {self.leader.edits[0]: whole} if whole else {}

    async def _measure_leader(self) -> None:
        """Choose the sample, as large as leaves room for a few races, and run the leader on it."""
        partition = self.context.partition
        room = self._room()
        self.sample = partition.training[: max(LEAST_SAMPLE, int(room / 2.5))]
        await run_baseline(self.outcomes, self.sample[: max(LEAST_SAMPLE, room // 5)])
        if not self.outcomes.steady:
            size = max(LEAST_SAMPLE, min(len(partition.training), room // 3), room // 12)
            self.sample = list(itertools.islice(itertools.cycle(partition.training), size))
        await run_baseline(self.outcomes, self.sample)
        if self.mixing is None or self.outcomes.steady:
            await self.outcomes.fill([self.leader], self.sample)
        if not self.leader.edits and not self._failing():
            # Look harder before giving up. Running an entry does not show it to a proposer.
            if self.outcomes.steady or self.pacing.left > len(partition.unseen):
                partition.release(keep=0)
            self.sample = partition.training[: max(len(self.sample), self.pacing.left // 2)]
            await run_baseline(self.outcomes, self.sample)

    async def _revise(self) -> None:
        """Race whole revisions, each built on the leader, for as long as they gain."""
        flat = 0
        drafts = self.asking.untried()
        while self._failing() and (drafts or self._affordable(1)):
            before = self.leader
            asked = self.context.budget.proposals
            gained = await self._revise_texts(drafts)
            if self._failing() and (count := self._affordable(EXAMPLE_DRAFTS)):
                gained |= await self._step(self.asking.examples(self.leader, count))
            flat = 0 if gained else flat + 1
            if self.leader == before and self.context.budget.proposals == asked and not drafts:
                return  # nothing is left to ask with
            is_flat = flat >= self._patience()
            if is_flat or self._mixed or self._only_scraps_left():
                self.flattened |= is_flat or not self._mixed
                return
            drafts = []
            await self._use_spare_entries()
        self.flattened |= not self._failing()

    async def _revise_texts(self, drafts: Sequence[Draft]) -> bool:
        """One step. Where the proposer makes only small changes, they are tried in mixtures."""
        before = self.leader
        is_whole = self._has_whole_revision()
        if not drafts:
            wanted = LATER_DRAFTS if before.edits or self.asking.replies else FIRST_DRAFTS
            count = min(self._affordable(wanted), self.pacing.proposals_left())
            drafts = await self.asking.revisions(before, count, whole=is_whole)
        if not is_whole and all(draft.small for draft in drafts) and self.asking.has_small_edits():
            await self._mix()
            if self.leader != before or (self._mixed and not self.outcomes.steady):
                return self.leader != before
        return await self._step(drafts)

    def _patience(self) -> int:
        """The flat steps to sit through. With more entries to come, these have taught enough."""
        has_more = self.context.partition.can_release()
        return 1 if has_more and self._is_only_wording() else FLAT_STEPS

    def _is_only_wording(self) -> bool:
        """Wording can be bent to fit any few failures.

        Each failure of code is a real gap, and an entry is never run with its own example.
        """
        points = [self.context.champion.points[id] for id in self.leader.texts]
        return bool(points) and not any(p.is_code or p.sort == "examples" for p in points)

    def _only_scraps_left(self) -> bool:
        """Whether wording has mended nearly all failures. Chasing the rest only fits the board."""
        if not self._is_only_wording():
            return False
        failing = [
            {run.entry_id for run in self.outcomes.training_runs(candidate) if run.symptoms}
            for candidate in (self.leader, CHAMPION)
        ]
        return len(failing[0]) <= SCRAPS * len(failing[1])

    def _has_whole_revision(self) -> bool:
        records = [self.context.history.edits[id] for id in self.leader.edits]
        whole = [record.edit for record in records if not record.alone]
        return not all(is_example(self.context.champion, edit) for edit in whole)

    def _affordable(self, drafts: int) -> int:
        room = self._room()
        while drafts and race_runs(drafts, len(self.sample)) > room:
            drafts -= 1
        first = not self.leader.edits and self.pacing.left >= len(self.sample)
        return max(drafts, int(first))

    async def _step(self, drafts: Sequence[Draft]) -> bool:
        """Race the drafts, and make the winner the leader unless it does worse. True: a gain."""
        outcomes = self.outcomes
        old = self.leader
        racers = list(dict.fromkeys(d.candidate for d in drafts if d.candidate != old))
        if not racers:
            return False
        winner = await race(outcomes, old, racers, self.sample) or old
        best = winner
        if outcomes.steady and self._room() >= pruning_runs(self.sample):
            best = await pruned(outcomes, old, winner, self.sample)
        lead = outcomes.difference(best, old, self.sample)
        # A revision that ties may still help elsewhere, once the first has shown a gain.
        if lead.mean > 0 or (lead.mean == 0 and self._has_whole_revision()):
            self.leader = best
            self.mixing = None
        kept = winner if self.leader != old else None
        self._record_leader(draft_results(outcomes, old, drafts, kept, self.sample))
        clear = outcomes.steady or z_score(lead.gains) > 0.5
        return lead.mean >= self.context.scoring.promote_margin and clear

    async def _use_spare_entries(self) -> None:
        """A very large gain needs few unseen entries to show it, so search can have the rest."""
        partition = self.context.partition
        if not partition.is_large or not self.outcomes.steady or not self.leader.edits:
            return
        forecast = self.forecast()
        cautious = Forecast(CARRIES_OVER * forecast.gain, forecast.square, forecast.noise)
        needed = self.pacing.planner.unseen_for(cautious, SPARING_POWER)
        grown = len(self.context.board.entries) - needed
        whole_sample = len(self.sample) == len(partition.training)
        if not whole_sample or needed > partition.unseen_tasks * 0.7:
            return
        # Champion and leader would run these at the gate anyway.
        if self._room() >= grown and partition.release(keep=needed):
            self.sample = list(partition.training)
            await self.outcomes.fill([CHAMPION, self.leader], self.sample)

    async def _mix(self) -> None:
        """Try small edits in mixtures, asking for more where a failure mode has none that works."""
        steady = self.outcomes.steady
        if self._mixed:
            return
        if (steady and self._has_whole_revision()) or self._room() < LEAST_BATCH + len(self.sample):
            return
        if not self.asking.can_ask() and not self.asking.has_small_edits():
            return
        before = self.leader
        self.mixing = mixing = Mixing(self.outcomes, before)
        size = max(LEAST_BATCH, self._room() // BATCHES)
        asked = Counter[str]()
        last_pass = len(self.sample) if steady else 0
        while (room := self._room() - last_pass) > 0:
            count = min(REQUESTS_AT_ONCE, self.pacing.proposals_left(), room // RUNS_TO_TRY)
            modes = mixing.modes_to_ask(asked)[: max(count, 0)] if self.asking.can_ask() else []
            planned = mixing.plan(min(size, room))
            if not planned and not modes:
                break
            asked.update(mode.label for mode in modes)
            await self.asking.repairs(self.leader, modes, mixing.runs, mixing.grouping)
            await self.outcomes.run(planned)
            mixing.refit()
            self.leader = mixing.leader
        self._mixed = True
        self.flattened = room > 0
        if steady:
            await self.outcomes.fill([self.leader], self.sample)
            if self._room() >= pruning_runs(self.sample):  # edits may hurt only together
                self.leader = await pruned(self.outcomes, before, self.leader, self.sample)
            if self.outcomes.difference(self.leader, before, self.sample).mean <= 0:
                self.leader = before
        self._record_leader([])

    def _record_leader(self, drafts: Sequence[DraftResult]) -> None:
        champion = self.context.history.champion
        record = LeaderChosen(champion=champion, edits=self.leader.edits, drafts=tuple(drafts))
        self.context.backend.record(record)
