"""The search under the cost objective: the cheapest revision whose score seems to hold."""

import itertools
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from zicato.base.errors import InvalidInput
from zicato.base.events import Usage, only
from zicato.base.stats import Floats
from zicato.experiment.baseline import run_baseline
from zicato.experiment.candidates import CHAMPION, Candidate
from zicato.gate.power import DOUBT, Forecast
from zicato.gate.saving import cost_measure, quality
from zicato.proposing.asking import Draft
from zicato.search.racing import draft_results
from zicato.search.search import LEAST_SAMPLE, Search
from zicato.workspace.records import RunFinished, SearchFinished

DRAFTS = 2  # in one step
FLAT_STEPS = 2  # in a row without a saving, after which search stops
PRICING_RUNS = 6  # that tell whether a draft is cheaper at all
SAMPLE_SHARE = 1 / 16  # of a round, for each draft; most runs must go to showing that it holds


class CuttingCost(Search):
    async def run(self, measured: Callable[[], None]) -> None:
        training = self.context.partition.training
        size = max(LEAST_SAMPLE, int(SAMPLE_SHARE * self.pacing.whole))
        self.sample = training[:size]
        await run_baseline(self.outcomes, self.sample, repeat_passes=True)
        if not self.outcomes.steady:
            self.sample = list(itertools.islice(itertools.cycle(training), size))
        await self.outcomes.fill([CHAMPION, self.leader], self.sample)
        measured()
        runs = self.outcomes.training_runs(CHAMPION)
        if runs and not any(run.usd or run.tokens_spent for run in runs):
            raise InvalidInput(
                'scoring.json: "objective": "cost" needs a cost, and zicato sees none of the '
                "agent's tokens or dollars; call session.record_usage in the harness"
            )
        if self.leader.edits and self.pacing.gate_needs_round(self.forecast()):
            return
        flat = 0
        while runs and flat < FLAT_STEPS and self.room() >= len(self.sample):
            count = min(DRAFTS, self.pacing.proposals_left(), self.room() // len(self.sample))
            if count < 1 or not self.asking.can_ask():
                break
            saved = await self._step(await self.asking.savings(self.leader, count))
            flat = 0 if saved else flat + 1
        self.flattened = flat >= FLAT_STEPS
        self.context.backend.record(SearchFinished(chosen=self.leader.edits))

    def forecast(self) -> Forecast:
        """The gate tests the change in score plus the margin, so that is what counts as gain."""
        changes = self._score_changes(self.leader)
        noise = 2 * self.outcomes.noise
        gain = self.context.scoring.score_margin
        square = float(np.mean(changes**2)) - noise if len(changes) else 0
        return Forecast(gain, max(square, gain**2), noise, DOUBT * gain)

    async def _step(self, drafts: Sequence[Draft]) -> bool:
        """Make the cheapest draft the leader, of those whose score holds. True if there is one."""
        old = self.leader
        candidates = list(dict.fromkeys(draft.candidate for draft in drafts))
        await self.outcomes.fill(candidates, self.sample[:PRICING_RUNS])
        least = self.context.scoring.promote_margin
        cheaper = [one for one in candidates if self._is_priced(one) and self._saving(one) > least]
        for candidate in sorted(cheaper, key=self._saving, reverse=True):
            await self.outcomes.fill([candidate], self.sample)
            if self._saving(candidate) > least and self._holds(candidate):
                self.leader = candidate
                break
        kept = self.leader if self.leader != old else None
        self.record_leader(draft_results(self.outcomes, old, drafts, kept, self.sample))
        return kept is not None

    def _saving(self, candidate: Candidate) -> float:
        """The share of the leader's cost that it saves."""
        cost = cost_measure(self.outcomes.training_runs(CHAMPION))
        before, after = self._by_entry(self.leader, candidate, cost)
        return 1 - after.sum() / before.sum() if before.sum() else 0.0

    def _holds(self, candidate: Candidate) -> bool:
        """Within half of the margin, or within a standard error of that on a noisy agent."""
        changes = self._score_changes(candidate)
        error = (2 * self.outcomes.noise / len(self.sample)) ** 0.5
        return bool(changes.mean() >= -self.context.scoring.score_margin / 2 - error)

    def _score_changes(self, candidate: Candidate) -> Floats:
        def measure(run: RunFinished) -> float:
            is_fair = self.outcomes.loss(run) == run.loss
            return quality(run, self.context.scoring) if is_fair else 0.0

        before, after = self._by_entry(CHAMPION, candidate, measure)
        return after - before

    def _by_entry(
        self, old: Candidate, new: Candidate, measure: Callable[[RunFinished], float]
    ) -> tuple[Floats, Floats]:
        both = self.outcomes.difference(new, old, self.sample).entries
        before, after = (
            np.array([fmean(map(measure, runs[entry.id])) for entry in both])
            for runs in map(self.outcomes.runs, (old, new))
        )
        return before, after

    def _is_priced(self, candidate: Candidate) -> bool:
        """A model with no price must not pass for a free one."""
        if unknown := self._unpriced(candidate) - self._unpriced(CHAMPION):
            self.context.note(f"A candidate was passed over: {min(unknown)} has no price.")
        return not unknown

    def _unpriced(self, candidate: Candidate) -> set[str]:
        runs = self.outcomes.training_runs(candidate)[:PRICING_RUNS]
        calls = [call for run in runs for call in only(Usage, self.context.backend.events(run))]
        return {call.model or "its model" for call in calls if call.usd is None}
