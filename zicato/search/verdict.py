"""The gate's decision: a pure function of its plan and its runs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from zicato.contract.board import LARGE_BOARD, Board
from zicato.contract.scoring import Scoring
from zicato.search.power import UNQUOTED_Z
from zicato.stats import Floats, gaffke_p, mean_interval, z_score
from zicato.workspace.records import Decision, Estimate, GateClosed, GateOpened, RunFinished

NO_BETTER = "it did no better than the champion"
SCORE_SLACK = 0.05
RISING = 0.05  # the chance under which a rise in critical drifts or lost runs counts as evidence


@dataclass(frozen=True)
class Pair:
    champion: RunFinished
    challenger: RunFinished

    @property
    def entry_id(self) -> str:
        return self.champion.entry_id


def pairs_of(runs: Sequence[RunFinished]) -> list[Pair]:
    """The pairs that were measured on both sides."""
    measured = {(run.pair, run.side): run for run in runs if run.loss is not None}
    return [
        Pair(run, measured[pair, "challenger"])
        for (pair, side), run in measured.items()
        if side == "champion" and (pair, "challenger") in measured
    ]


def gains(pairs: Sequence[Pair], examples: Collection[str], *, score: bool = False) -> Floats:
    """Each pair's fall in loss, or rise in score. A worked example can lose but not gain."""
    values = []
    for pair in pairs:
        old, new = pair.champion, pair.challenger
        gain = (new.score or 0) - (old.score or 0) if score else (old.loss or 0) - (new.loss or 0)
        if not score or old.score is not None:
            values.append(min(gain, 0) if pair.entry_id in examples else gain)
    return np.array(values, dtype=float)


def hopeless(gate: GateOpened, runs: Sequence[RunFinished]) -> bool:
    """Giving up early can only prevent a promotion, so it costs none of the error rate."""
    values = gains(pairs_of(runs), set(gate.examples))
    return len(values) >= 20 and z_score(values) < (
        -0.5 if 2 * len(values) > len(gate.pairs) else -2
    )


def decide(
    gate: GateOpened, runs: Sequence[RunFinished], board: Board, scoring: Scoring, alpha: float
) -> GateClosed:
    pairs, examples, worst = pairs_of(runs), set(gate.examples), scoring.worst_loss
    holdout = board.holdout(scoring.holdout_fraction)
    held_out = [pair for pair in pairs if pair.entry_id in holdout]
    values = gains(pairs, examples)
    p_value = gaffke_p(values, worst) if len(pairs) == len(gate.pairs) else None
    decision, reason = _rule(gate, runs, pairs, board, scoring, p_value, alpha)
    return GateClosed(
        number=gate.number,
        champion=gate.champion,
        challenger=gate.challenger,
        decision=decision,
        reason=reason,
        alpha=alpha,
        pairs=len(pairs),
        p_value=p_value,
        gain=_estimate(values, worst),
        score_gain=_estimate(gains(pairs, examples, score=True), 1),
        holdout_gain=_across_entries(held_out, examples, worst, score=False),
        holdout_score_gain=_across_entries(held_out, examples, 1, score=True),
        champion_loss=float(np.mean([p.champion.loss or 0 for p in pairs])) if pairs else None,
        challenger_loss=float(np.mean([p.challenger.loss or 0 for p in pairs])) if pairs else None,
        runs=len(runs),
        usd=sum(run.usd for run in runs),
    )


def _rule(
    gate: GateOpened,
    runs: Sequence[RunFinished],
    pairs: Sequence[Pair],
    board: Board,
    scoring: Scoring,
    p_value: float | None,
    alpha: float,
) -> tuple[Decision, str]:
    examples, quoted = set(gate.examples), set(gate.quoted)
    values, scores = gains(pairs, examples), gains(pairs, examples, score=True)
    lost = [run.side for run in runs if run.status == "unmeasured" and not run.interrupted]
    # Retrying until a run is measured would let a challenger dodge the runs that it is losing.
    if _rising(lost.count("challenger"), lost.count("champion")):
        return "rejected", "its runs could not be measured far more often than the champion's"
    if p_value is not None and values.mean() <= 0:
        return "rejected", NO_BETTER
    if p_value is None:
        return "deferred", f"{len(gate.pairs) - len(pairs)} of its pairs could not be measured"
    if scoring.pass_rate_monotonicity and len(scores) and scores.mean() < -1e-12:
        return "rejected", "its mean score fell"
    critical = [pair.challenger.critical - pair.champion.critical for pair in pairs]
    if _rising(sum(change > 0 for change in critical), sum(change < 0 for change in critical)):
        return "rejected", "critical drifts rose"
    if p_value > alpha:
        return "deferred", f"its gain could be noise (p = {p_value:.3f}, over {alpha:.3g})"
    if values.mean() < scoring.promote_margin:
        return "rejected", f"its gain is under the promote_margin of {scoring.promote_margin:g}"
    fresh = gains([pair for pair in pairs if pair.entry_id not in quoted], examples)
    if len(board.entries) >= LARGE_BOARD and z_score(fresh) <= UNQUOTED_Z:
        decision: Decision = "deferred" if fresh.sum() > 0 else "rejected"
        return decision, "its gain does not show on the entries that its proposer never saw"
    if scoring.pass_rate_monotonicity and _may_have_fallen(scores):
        return "deferred", "its loss is lower, but these runs cannot rule out a lower score"
    return "promoted", f"it is better than the champion (p = {p_value:.2g})"


def _may_have_fallen(scores: Floats) -> bool:
    """Less drift can win a small gate outright, on too few pairs to show a loss of score."""
    error = scores.std() / len(scores) ** 0.5 if len(scores) else 0.0
    return bool(error and scores.mean() - 2 * error < -SCORE_SLACK)


def _rising(ups: int, downs: int) -> bool:
    """A one-sided sign test."""
    total = ups + downs
    return sum(math.comb(total, fewer) for fewer in range(downs + 1)) / (1 << total) < RISING


def _estimate(values: Floats, bound: float) -> Estimate | None:
    return Estimate(**asdict(mean_interval(values, -bound, bound))) if len(values) else None


def _across_entries(
    pairs: Sequence[Pair], examples: Collection[str], bound: float, *, score: bool
) -> Estimate | None:
    """An interval that counts entries, not repeats, since it speaks of tasks beyond the board."""
    by_entry: dict[str, list[Pair]] = {}
    for pair in pairs:
        by_entry.setdefault(pair.entry_id, []).append(pair)
    groups = [found for own in by_entry.values() if len(found := gains(own, examples, score=score))]
    if not groups:
        return None
    means, sizes = [group.mean() for group in groups], [len(group) for group in groups]
    return Estimate(**asdict(mean_interval(means, -bound, bound, sizes)))
