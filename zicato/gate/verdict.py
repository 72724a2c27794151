"""The gate's decision: a pure function of its plan and its runs."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist, fmean

import numpy as np

from zicato.base.stats import (
    Floats,
    after_selection,
    gaffke_p,
    mean_interval,
    sign_flip_p,
    sign_test_p,
    z_score,
)
from zicato.contract.board import Board
from zicato.contract.scoring import Scoring
from zicato.workspace.records import (
    Decision,
    Estimate,
    GateClosed,
    GateOpened,
    RunCost,
    RunFinished,
    Side,
)

UNSEEN_LEVEL = 0.1  # the chance that a mere memoriser passes the test on unseen entries
BEYOND_DOUBT = 0.6  # of the error rate: with a smaller p on unseen entries, no control is needed
LEAST_LOOK = 20  # pairs before a look at whether to give up
HOPELESS_EARLY = -2  # standard errors, at which a gate gives up in its first half
HOPELESS_LATE = -0.5
SCORE_SLACK = 0.05  # the fall in score that the runs must rule out
RISING = 0.05  # the p-value under which a rise in critical drifts counts
DODGING = 0.01  # the same for lost runs; it is stricter, since outages strike honest sides too
NOT_ON_UNSEEN = "it shows no clear gain on entries its proposer never saw"
NO_BETTER = "it did no better than the champion"

_NORMAL = NormalDist()


@dataclass(frozen=True)
class Pair:
    number: int
    champion: RunFinished
    challenger: RunFinished
    control: RunFinished | None  # the challenger again, with a placebo
    lost: frozenset[Side | None]  # the sides that had to be tried again

    @property
    def entry_id(self) -> str:
        return self.champion.entry_id

    def gain(self) -> float:
        return (self.champion.loss or 0) - (self.challenger.loss or 0)

    def score_gain(self) -> float | None:
        if self.champion.score is None:
            return None
        return (self.challenger.score or 0) - self.champion.score

    def confirmed_gain(self, failure: float | None = None) -> float:
        """A gain counts only as far as its control repeats it.

        With `failure`, a side that needed another try loses at least that much. Otherwise a
        challenger could gain by having its failures taken for outages.
        """
        before = self.champion.loss or 0
        after = max(run.loss or 0 for run in (self.challenger, self.control) if run)
        if failure and "champion" in self.lost:
            before = max(before, failure)
        if failure and self.lost & {"challenger", "control"}:
            after = max(after, failure)
        return before - after


def pairs_of(runs: Sequence[RunFinished]) -> list[Pair]:
    """The pairs that were measured on both sides."""
    measured: dict[int, dict[Side | None, RunFinished]] = defaultdict(dict)
    lost: dict[int, set[Side | None]] = defaultdict(set)
    for run in runs:
        if run.loss is not None:
            measured[run.pair or 0][run.side] = run
        elif not run.interrupted:
            lost[run.pair or 0].add(run.side)
    return [
        Pair(n, own["champion"], own["challenger"], own.get("control"), frozenset(lost[n]))
        for n, own in sorted(measured.items())
        if "champion" in own and "challenger" in own
    ]


def by_task(pairs: Sequence[Pair], board: Board) -> list[list[Pair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[board.tasks[pair.entry_id]].append(pair)
    return list(groups.values())


class Verdict:
    def __init__(
        self,
        gate: GateOpened,
        runs: Sequence[RunFinished],
        board: Board,
        scoring: Scoring,
        alpha: float,
    ) -> None:
        self.gate = gate
        self.runs = runs
        self.board = board
        self.scoring = scoring
        self.alpha = alpha
        self.pairs = pairs_of(runs)
        unseen = set(gate.unseen)
        self.unseen = [pair for pair in self.pairs if pair.entry_id in unseen]
        self.complete = len(self.pairs) == len(gate.pairs)

    @cached_property
    def p_value(self) -> float:
        """Against "it is no better on this board"."""
        worst = self.scoring.worst_loss
        samples = [[gain(pair) for pair in self.pairs] for gain in self._ways_to_count()]
        return max(gaffke_p(sample, worst) for sample in samples)

    @cached_property
    def unseen_p_value(self) -> float:
        """Against "it is no better on other tasks". That is a claim about entries, not runs."""
        return max(sign_flip_p(self._by_task(gain)) for gain in self._ways_to_count())

    def hopeless(self) -> bool:
        """Giving up early can only prevent a promotion, so it costs none of the error rate."""
        limit = HOPELESS_LATE if 2 * len(self.pairs) > len(self.gate.pairs) else HOPELESS_EARLY
        gains = [pair.gain() for pair in self.pairs]
        return len(gains) >= LEAST_LOOK and z_score(gains) < limit

    def futile(self) -> bool:
        """Whether the unseen entries have failed their test, or show no gain at half-time."""
        if self.gate.steady or not self.gate.checks_unseen or self.complete:
            return False
        unseen = set(self.gate.unseen)
        planned = sum(id in unseen for id in self.gate.pairs)
        if len(self.unseen) == planned:
            return self.unseen_p_value > UNSEEN_LEVEL
        return 2 * len(self.unseen) >= planned and sum(map(Pair.gain, self.unseen)) <= 0

    def needing_controls(self) -> list[Pair]:
        """A steady agent's gains, if they decide the gate and could still be a cache's luck."""
        if not self.gate.steady or self.decision_before_controls()[0] != "promoted":
            return []
        if self.unseen and self.unseen_p_value <= BEYOND_DOUBT * self.gate.alpha:
            return []
        plain = [pair for pair in self.pairs if pair.number not in self.gate.placebos]
        return [pair for pair in plain if pair.gain() > 0 and not pair.control]

    def needs_more_runs(self) -> bool:
        """Whether only the test on the board falls short, which more repeats could change."""
        if self.decision()[0] != "deferred" or not self.complete:
            return False
        return self.p_value > self.alpha and self.unseen_p_value <= UNSEEN_LEVEL

    def decision(self) -> tuple[Decision, str]:
        if unconfirmed := self.needing_controls():
            return "deferred", f"{len(unconfirmed)} of its gains could not be confirmed"
        return self.decision_before_controls()

    def decision_before_controls(self) -> tuple[Decision, str]:
        """On the runs as they stand, whether or not their gains have had controls."""
        gain = fmean([pair.gain() for pair in self.pairs] or [0])
        scores = _values(Pair.score_gain, self.pairs)
        keeps_score = self.scoring.pass_rate_monotonicity and len(scores)
        if foul := self.foul():
            return "rejected", foul
        if self.hopeless():
            return "rejected", NO_BETTER
        if self.futile():
            return "deferred", NOT_ON_UNSEEN
        if not self.complete:
            return "deferred", self.unmeasured_pairs()
        if gain <= 0:
            return "rejected", NO_BETTER
        if keeps_score and scores.mean() < -1e-12:
            return "rejected", "its mean score fell"
        if self.critical_drifts_rose():
            return "rejected", "critical drifts rose"
        if self.unseen and sign_flip_p(self._by_task(Pair.gain)) >= 1 - UNSEEN_LEVEL:
            return "rejected", "it does worse on the entries that its proposer never saw"
        if self.gate.checks_unseen and self.unseen_p_value > UNSEEN_LEVEL:
            odds = f"p = {self.unseen_p_value:.2f}, over {UNSEEN_LEVEL:g}"
            return "deferred", f"{NOT_ON_UNSEEN} ({odds})"
        if self.p_value > self.alpha:
            odds = f"p = {self.p_value:.3f}, over {self.alpha:.3g}"
            return "deferred", f"its gain could be noise ({odds})"
        if gain < self.scoring.promote_margin:
            margin = self.scoring.promote_margin
            return "rejected", f"its gain is under the promote_margin of {margin:g}"
        if keeps_score and _may_have_fallen(scores):
            return "deferred", "its loss is lower, but these runs cannot rule out a lower score"
        return "promoted", f"it is better than the champion (p = {self.p_value:.2g})"

    def record(self, decision: Decision, reason: str) -> GateClosed:
        worst = self.scoring.worst_loss
        on_board, on_unseen = self.margins() if decision == "promoted" else (math.inf, math.inf)
        before = [pair.champion for pair in self.pairs]
        after = [pair.challenger for pair in self.pairs]
        paid = [run for run in self.runs if run.gate == self.gate.number]
        return GateClosed(
            number=self.gate.number,
            champion=self.gate.champion,
            challenger=self.gate.challenger,
            decision=decision,
            reason=reason,
            alpha=self.alpha,
            pairs=len(self.pairs),
            p_value=self.p_value if self.complete else None,
            holdout_p_value=self.unseen_p_value if self.complete and self.unseen else None,
            gain=_estimate(_values(Pair.gain, self.pairs), worst, on_board),
            score_gain=_estimate(_values(Pair.score_gain, self.pairs), 1, on_board),
            holdout_gain=_estimate(self._by_task(Pair.gain), worst, on_unseen),
            holdout_score_gain=_estimate(self._by_task(Pair.score_gain), 1, on_unseen),
            champion_loss=_mean([run.loss for run in before]),
            challenger_loss=_mean([run.loss for run in after]),
            champion_score=_mean([run.score for run in before]),
            challenger_score=_mean([run.score for run in after]),
            champion_cost=_cost(before),
            challenger_cost=_cost(after),
            runs=len(paid),
            usd=sum(run.usd for run in paid),
        )

    def unmeasured_pairs(self) -> str:
        return f"{len(self.gate.pairs) - len(self.pairs)} of its pairs could not be measured"

    def critical_drifts_rose(self) -> bool:
        rises = np.array([pair.challenger.critical - pair.champion.critical for pair in self.pairs])
        return sign_test_p(int((rises > 0).sum()), int((rises < 0).sum())) < RISING

    def foul(self) -> str | None:
        reads: dict[Side | None, set[str]] = defaultdict(set)
        for run in self.runs:
            reads[run.side].update(run.reads)
        if read := sorted(reads["challenger"] - reads["champion"]):
            return f"it read {', '.join(read)}, which the champion does not"
        lost = [run.side for run in self.runs if run.loss is None and not run.interrupted]
        if sign_test_p(lost.count("challenger"), lost.count("champion")) < DODGING:
            return "its runs could not be measured far more often than the champion's"
        return None

    def _ways_to_count(self) -> list[Callable[[Pair], float]]:
        """A test must pass on the measured runs, and also with lost tries counted as failures."""
        failure = self.scoring.pass_weight or self.scoring.worst_loss
        if any(pair.lost for pair in self.pairs):
            return [Pair.confirmed_gain, lambda pair: pair.confirmed_gain(failure)]
        return [Pair.confirmed_gain]

    def _by_task(self, gain: Callable[[Pair], float | None]) -> Floats:
        """The mean for each unseen task."""
        found = [_values(gain, pairs) for pairs in by_task(self.unseen, self.board)]
        return np.array([values.mean() for values in found if len(values)])

    def margins(self) -> tuple[float, float]:
        """By how many standard errors the board's gain, and the unseen one, could fall and pass."""
        board = _NORMAL.inv_cdf(self.alpha) - _NORMAL.inv_cdf(self.p_value)
        unseen = math.inf
        if self.gate.checks_unseen:
            unseen = _NORMAL.inv_cdf(UNSEEN_LEVEL) - _NORMAL.inv_cdf(self.unseen_p_value)
        overlap = math.sqrt(max(len(self.unseen), 1) / len(self.pairs))  # their correlation
        if self.gate.steady:  # its gain on the board is exact, with no luck to take out
            return math.inf, unseen
        return min(board, unseen / overlap), min(unseen, board / overlap)


def _values(gain: Callable[[Pair], float | None], pairs: Sequence[Pair]) -> Floats:
    return np.array([value for pair in pairs if (value := gain(pair)) is not None], dtype=float)


def _may_have_fallen(scores: Floats) -> bool:
    """Less drift can win a small gate outright, on too few pairs to show a loss of score."""
    error = scores.std() / len(scores) ** 0.5
    return bool(error and scores.mean() - 2 * error < -SCORE_SLACK)


def _estimate(values: Floats, bound: float, margin: float) -> Estimate | None:
    if not len(values):
        return None
    plain = mean_interval(values, -bound, bound)
    corrected = after_selection(plain, margin)
    # A gain that passed its test is not reported as a loss.
    return replace(corrected, value=max(corrected.value, min(plain.value, 0)))


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _cost(runs: Sequence[RunFinished]) -> RunCost | None:
    if not runs:
        return None
    return RunCost(
        usd=fmean(run.usd for run in runs),
        tokens=fmean(run.tokens_spent for run in runs),
        seconds=fmean(run.runtime_ms for run in runs) / 1000,
    )
