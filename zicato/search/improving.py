"""The search for a higher score: measure, revise whole texts, then try small edits in mixtures."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable

import numpy as np

from zicato.base.estimate import Estimate
from zicato.base.stats import mean_interval
from zicato.experiment.baseline import run_baseline
from zicato.experiment.candidates import CHAMPION, Candidate
from zicato.experiment.outcomes import Outcomes
from zicato.gate.power import CARRIES_OVER, DOUBT, Forecast
from zicato.proposing.asking import Asking
from zicato.search.mixing import Mixing
from zicato.search.pacing import Pacing
from zicato.search.pruning import pruned, pruning_runs
from zicato.search.revising import Revising
from zicato.search.search import LEAST_SAMPLE, Search
from zicato.workspace.records import SearchFinished

# For planning, until there is a leader: about what a first revision gains on the field's routers.
HOPED = Forecast(gain=0.15, square=0.22)
FIRST_STEP = 3  # passes over the sample: the champion's, and a race

# These were set by hand, on tuning seeds of tests/benchmarks/field and arena.
LEAST_PASSES = 4  # over the training entries, that search must be able to pay for
RELEASED_PASSES = 2
AMPLE_ENTRIES = 100  # beyond these, more steps are worth more than more entries
AMPLE_PASSES = 8
ENOUGH_FAILURES = 25  # of the champion, in a sample that is smaller than search could pay for
NOISY_SAMPLE_SHARE = 1 / 24  # of search's runs; a small board is repeated to fill it
BATCHES = 24  # of mixtures in one search; the model is refitted after each
LEAST_BATCH = 12  # runs
EARLY_BATCH = 50  # at most, or new edits would wait while runs look for harm in the first few
GROWTH = 12  # a batch may be larger by one run for this many that were made before it
LEAST_USEFUL = 0.05  # of a batch: with fewer runs wanted, the questions count as settled
REQUESTS_AT_ONCE = 4
RUNS_TO_TRY = 30  # that must be left for each further request to be worth making


class Improving(Search):
    def __init__(self, outcomes: Outcomes, asking: Asking, pacing: Pacing) -> None:
        super().__init__(outcomes, asking, pacing)
        self._mixing: Mixing | None = None

    async def run(self, measured: Callable[[], None]) -> None:
        if any(self.context.history.edits[id].alone for id in self.leader.edits):
            self._mixing = Mixing(self.outcomes, self.leader, self.pacing.left)
        if self.leader.edits and self.pacing.gate_needs_round(self.forecast()):
            return
        await self._measure()
        measured()
        if self.has_failures():
            await self._improve()
        finished = SearchFinished(effects=self._effects(), chosen=self.leader.edits)
        self.context.backend.record(finished)

    def forecast(self) -> Forecast:
        mixing = self._model()
        is_measured = self.sample and not self.outcomes.missing(self.leader, self.sample)
        if not mixing or (mixing.is_exact and is_measured):
            return self._measured(self.leader)
        small = mixing.forecast()
        whole = self._measured(Candidate(tuple(mixing.base)))
        gain = small.gain + whole.gain
        return Forecast(gain, small.square + whole.square, small.noise, DOUBT * abs(gain))

    def estimate(self) -> Estimate | None:
        """The leader was chosen on these entries, so it runs high."""
        if self._model() and not self.outcomes.steady:
            forecast = self.forecast()
            error = ((forecast.square + forecast.noise) / max(len(self.sample), 1)) ** 0.5
            gain = forecast.gain
            return Estimate(value=gain, low=gain - 2 * error, high=gain + 2 * error)
        lead = self.outcomes.difference(self.leader, CHAMPION, self.context.partition.training)
        if not lead.entries:
            return None
        worst = self.context.scoring.worst_loss
        return mean_interval(lead.gains, -worst, worst, [entry.weight for entry in lead.entries])

    def room(self) -> int:
        if self.leader.edits:
            return super().room()
        hoped = dataclasses.replace(HOPED, noise=2 * self.outcomes.noise)
        one_step = min(self.pacing.left, FIRST_STEP * max(len(self.sample), LEAST_BATCH))
        return max(self.pacing.room(hoped) or self.pacing.left, one_step)

    def _model(self) -> Mixing | None:
        """The model of small edits, while the leader is the one that it chose."""
        return self._mixing if self._mixing and self._mixing.leader == self.leader else None

    def _measured(self, candidate: Candidate) -> Forecast:
        partition = self.context.partition
        difference = self.outcomes.difference(candidate, CHAMPION, partition.training)
        noise = 2 * self.outcomes.noise
        if not difference.entries:
            return Forecast(0, noise=noise)
        repeats = max(1, len(self.sample) / len(difference.entries))
        square = float(np.mean(difference.gains**2)) - noise / repeats
        if self.outcomes.steady and not partition.is_large:  # the gate will see these very runs
            return Forecast(difference.mean, max(square, difference.mean**2), noise)
        gain = CARRIES_OVER * difference.mean
        doubt = max(DOUBT * abs(gain), (noise / repeats / len(difference.entries)) ** 0.5)
        return Forecast(gain, max(square, gain**2), noise, doubt)

    def _effects(self) -> dict[str, Estimate]:
        """Each edit's own effect, where the runs can tell it."""
        mixing = self._model()
        if mixing and not self.outcomes.steady:
            return mixing.effects()
        # The model takes every run for noisy, and would understate a steady agent's repairs.
        whole = self.estimate() if len(self.leader.edits) == 1 else None
        return {self.leader.edits[0]: whole} if whole else {}

    async def _improve(self) -> None:
        revising = Revising(self)
        await revising.run()
        before = self.leader
        mixes = self._should_mix(revising.has_whole_revision())
        if mixes:
            await self._mix()
        if revising.small_drafts:
            if self.leader == before and (self.outcomes.steady or not mixes):
                await revising.race_small_drafts()
            if self.context.adds_examples:
                await revising.run()

    async def _measure(self) -> None:
        """Choose the sample, as large as leaves room for a few races, and run the leader on it."""
        partition = self.context.partition
        room = self.room()
        size = await self._sample_size(room)
        partition.train_on_at_most(size)
        self.sample = partition.training[:size]
        await run_baseline(self.outcomes, self.sample)
        if not self.outcomes.steady:
            size = max(LEAST_SAMPLE, len(self.sample), int(NOISY_SAMPLE_SHARE * room))
            self.sample = list(itertools.islice(itertools.cycle(partition.training), size))
            await run_baseline(self.outcomes, self.sample)
        if not self._model() or self.outcomes.steady:
            await self.outcomes.fill([self.leader], self.sample)
        if not self.leader.edits and not self.has_failures():
            # Look harder before giving up. Running an entry does not show it to a proposer.
            if self.outcomes.steady or self.pacing.left > len(partition.unseen):
                partition.release(keep=0)
            self.sample = partition.training[: max(len(self.sample), self.pacing.left // 2)]
            await run_baseline(self.outcomes, self.sample)

    async def _sample_size(self, room: int) -> int:
        """The entries for each race: few, so that many steps fit, but enough to show failures."""
        training = self.context.partition.training
        if self.context.partition.was_released:  # so that search could learn from more entries
            return max(LEAST_SAMPLE, room // RELEASED_PASSES)
        most = min(room // LEAST_PASSES, max(AMPLE_ENTRIES, room // AMPLE_PASSES))
        least = max(LEAST_SAMPLE, min(most, room // AMPLE_PASSES))
        await run_baseline(self.outcomes, training[:least])
        runs = self.outcomes.training_runs(CHAMPION)
        failures = max(1, sum(bool(run.symptoms) for run in runs))
        telling = min(most, ENOUGH_FAILURES * len(runs) // failures)
        return max(least, telling)

    def _should_mix(self, has_whole_revision: bool) -> bool:
        """After whole revisions, only on a noisy agent that has no more entries to learn from."""
        if has_whole_revision and (self.outcomes.steady or self.context.partition.can_release()):
            return False
        has_edits = self.asking.can_ask() or self.asking.has_small_edits()
        return has_edits and self.room() >= LEAST_BATCH + len(self.sample)

    async def _mix(self) -> None:
        """Try small edits in mixtures, asking for more where a failure mode has none that works."""
        before = self.leader
        mixing = Mixing(self.outcomes, before, self.room())
        self._mixing = mixing
        largest = self.room() // BATCHES
        asked = Counter[str]()
        # A steady agent's leader must run the whole sample, here or at the gate.
        last_pass = len(self.sample) if self.outcomes.steady else 0
        while (room := self.room() - last_pass) > 0:
            size = max(LEAST_BATCH, min(largest, len(mixing.runs) // GROWTH + EARLY_BATCH))
            count = min(REQUESTS_AT_ONCE, self.pacing.proposals_left(), room // RUNS_TO_TRY)
            modes = mixing.modes_to_ask(asked)[: max(count, 0)] if self.asking.can_ask() else []
            planned = mixing.plan(min(size, room))
            if len(planned) < LEAST_USEFUL * size and not modes:
                break
            asked.update(mode.label for mode in modes)
            await self.asking.repairs(self.leader, modes, mixing.runs, mixing.grouping)
            await self.outcomes.run(planned)
            mixing.refit()
            self.leader = mixing.leader
        self.flattened = room > 0
        if last_pass:
            await self._check_mixture(before, mixing)
        self.record_leader()

    async def _check_mixture(self, before: Candidate, mixing: Mixing) -> None:
        """Edits may hurt only together, which the model cannot foresee."""
        await self.outcomes.fill([self.leader], self.sample)
        lead = self.outcomes.difference(self.leader, Candidate(tuple(mixing.base)), self.sample)
        if not mixing.is_exact and not mixing.falls_short(lead):
            return  # the model rests on many runs of each entry, and this pass on one
        if self.room() >= pruning_runs(self.sample):
            self.leader = await pruned(self.outcomes, before, self.leader, self.sample)
        if self.outcomes.difference(self.leader, before, self.sample).mean <= 0:
            self.leader = before
