"""The gate's decision under the cost objective: cheaper, with a score that is shown to hold."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import fmean

from zicato.base.stats import gaffke_p, sign_flip_p, z_score
from zicato.contract.scoring import Scoring
from zicato.gate.verdict import LEAST_LOOK, Pair, Verdict
from zicato.workspace.records import Decision, RunFinished

HOPELESS = -1  # standard errors under the margin, at which the gate gives up


def cost_measure(runs: Sequence[RunFinished]) -> Callable[[RunFinished], float]:
    """Dollars if these runs have a price, and otherwise tokens."""
    if any(run.usd for run in runs):
        return lambda run: run.usd
    return lambda run: run.tokens_spent


def quality(run: RunFinished, scoring: Scoring) -> float:
    """The score; on an entry without an expectation, the loss on the score's scale."""
    return 1 - (run.loss or 0) / scoring.worst_loss if run.score is None else run.score


class SavingVerdict(Verdict):
    @cached_property
    def p_value(self) -> float:
        """Against "its score is lower by the margin or more": a non-inferiority test."""
        margin = self.scoring.score_margin
        ways = [False, True] if any(pair.lost for pair in self.pairs) else [False]
        samples = [[self._change(pair, way) + margin for pair in self.pairs] for way in ways]
        return max(gaffke_p(sample, 1 - margin) for sample in samples)

    def hopeless(self) -> bool:
        slack = [self._change(pair) + self.scoring.score_margin for pair in self.pairs]
        return len(slack) >= LEAST_LOOK and z_score(slack) < HOPELESS

    def needing_controls(self) -> list[Pair]:
        return []  # no search run is reused here, and every pair has a placebo of its own

    def decision_before_controls(self) -> tuple[Decision, str]:
        margin = f"{100 * self.scoring.score_margin:g} points"
        if foul := self.foul():
            return "rejected", foul
        if self.hopeless():
            return "rejected", f"its score fell by more than {margin}"
        if not self.complete:
            return "deferred", self.unmeasured_pairs()
        cost = cost_measure([pair.champion for pair in self.pairs])
        savings = [cost(pair.champion) - cost(pair.challenger) for pair in self.pairs]
        share = sum(savings) / (sum(cost(pair.champion) for pair in self.pairs) or math.inf)
        if share < self.scoring.promote_margin:
            return "rejected", "it is no cheaper than the champion"
        if self.critical_drifts_rose():
            return "rejected", "critical drifts rose"
        if self.unseen and fmean(map(self._change, self.unseen)) < -self.scoring.score_margin:
            return "deferred", f"on entries its proposer never saw, it fell by over {margin}"
        if sign_flip_p(savings) > self.alpha:
            return "deferred", f"its saving of {share:.0%} could be noise"
        if self.p_value > self.alpha:
            doubt = f"a fall of {margin} is not ruled out (p = {self.p_value:.2g})"
            return "deferred", f"it costs {share:.0%} less, but {doubt}"
        return "promoted", f"it costs {share:.0%} less, and its score is within {margin}"

    def margins(self) -> tuple[float, float]:
        return math.inf, math.inf  # it passed for holding its score, not for a lucky gain

    def _change(self, pair: Pair, lost_fails: bool = False) -> float:
        before = quality(pair.champion, self.scoring)
        after = quality(pair.challenger, self.scoring)
        if lost_fails:
            before = 0 if "champion" in pair.lost else before
            after = 0 if "challenger" in pair.lost else after
        return after - before
