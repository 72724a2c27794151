"""What paired runs show, and when they show enough. These are pure functions of the runs.

The pairs are the gate's, so the base is each pair's champion and the other side its challenger.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from zicato.base.estimate import Estimate
from zicato.base.stats import Floats, gaffke_p, mean_interval, sign_flip_p
from zicato.contract.board import Board
from zicato.experiment.outcomes import SAME
from zicato.gate.verdict import Pair, by_task
from zicato.workspace.records import RunFinished

Verdict = Literal["worse", "better", "no_worse", "unclear"]
Measure = Callable[[RunFinished], float | None]

# Of each wrong verdict, over all the looks together. We promise 5%, and the mid-p test can run a
# little over its level on a small board; tests/benchmarks/comparing.py measures the real rate.
ERROR_RATE = 0.03
LAST_SHARE = 0.6  # of the error rate; the last look has the most runs, so it makes the best use
FIRST_LOOK = 50  # pairs; on fewer, only a collapse would show
LAST_LOOK_GAP = 1.2  # an early look this near to the last one would only take from its error rate
STEADY_REPEATS = 40  # if so many repeats all agree, under one in ten would differ (p < 0.02)
STRAY_RUNS = 1  # a timeout or a cache miss can make one run of a deterministic agent differ


@dataclass(frozen=True)
class Look:
    """A point at which the runs so far are tested."""

    pairs: int
    level: float


@dataclass(frozen=True)
class Differences:
    """Independent observations of other less base, with the weight of each."""

    values: Floats
    weights: Floats

    def interval(self, bound: float) -> Estimate:
        return mean_interval(self.values, -bound, bound, self.weights)

    @property
    def weighted(self) -> Floats:
        return self.values * self.weights / float(self.weights.mean())


def score(run: RunFinished) -> float | None:
    return run.score


def loss(run: RunFinished) -> float | None:
    return run.loss


def looks(entries: int, pairs: int) -> list[Look]:
    """Fixed before any run: within the first pass over the board, and as the passes double."""
    within = [size for size in _doubling(FIRST_LOOK, pairs) if 2 * size <= entries]
    fewest = min(FIRST_LOOK, pairs // 4)  # a small plan still has its early looks
    passes = [size for size in _doubling(entries, pairs) if size >= fewest]
    early = [size for size in (*within, *passes) if LAST_LOOK_GAP * size < pairs]
    level = ERROR_RATE * (1 - LAST_SHARE) / max(len(early), 1)
    last = Look(pairs, ERROR_RATE - level * len(early))
    return [*(Look(size, level) for size in early), last]


def differences(pairs: Sequence[Pair], board: Board, measure: Measure) -> Differences:
    """A task's repeats count one by one only if they are seen to vary. Otherwise they are one."""
    values: list[float] = []
    weights: list[float] = []
    for own in by_task(pairs, board):
        found = [
            (pair.entry_id, other - base)
            for pair in own
            if (base := measure(pair.champion)) is not None
            and (other := measure(pair.challenger)) is not None
        ]
        repeats = Counter(id for id, _ in found)
        shares = [board.by_id[id].weight / repeats[id] for id, _ in found]
        changes = [change for _, change in found]
        if _strays(own) > STRAY_RUNS:
            values += changes
            weights += shares
        elif found:
            values.append(float(np.average(changes, weights=shares)))
            weights.append(sum(shares))
    return Differences(np.array(values), np.array(weights))


def is_steady(pairs: Sequence[Pair], board: Board) -> bool:
    """Whether repeats give the same results, so that more of them would tell nothing."""
    repeats = len(pairs) - len({pair.entry_id for pair in pairs})
    return 2 * repeats >= STEADY_REPEATS and not any(map(_strays, by_task(pairs, board)))


def judge(
    pairs: Sequence[Pair], board: Board, *, level: float, margin: float, worst_loss: float
) -> Verdict:
    """Worse, if the score fell or the loss rose; no worse, if a fall of `margin` is ruled out."""
    if not pairs:
        return "unclear"
    scores = differences(pairs, board, score)
    losses = differences(pairs, board, loss)
    gains = [-losses.weighted]
    # Where score and loss always move together, they are one test and need no second share.
    if len(scores.values) and not np.array_equal(np.sign(scores.values), -np.sign(losses.values)):
        gains.append(scores.weighted)
    p_values = [sign_flip_p(-gain) for gain in gains]  # a small one shows a fall
    each = level / len(gains)
    if min(p_values) <= each:
        return "worse"
    if max(p_values) >= 1 - each and min(p_values) >= 0.5:
        return "better"
    held = [(-losses.weighted / worst_loss, losses)]
    if len(scores.values):
        held.append((scores.weighted, scores))
    ruled_out = all(
        gaffke_p(gain + margin, own.weights.max() / own.weights.mean() - margin) <= level
        for gain, own in held
    )
    return "no_worse" if ruled_out else "unclear"


class Sequential:
    """Says how many pairs to have next, until the answer is clear or the plan is done."""

    def __init__(self, board: Board, pairs: int, margin: float, worst_loss: float) -> None:
        self.board = board
        self.margin = margin
        self.worst_loss = worst_loss
        self.verdict: Verdict = "unclear"
        self._looks = looks(len(board.entries), pairs)

    @property
    def wanted(self) -> int | None:
        """None once it is over."""
        return self._looks[0].pairs if self._looks else None

    def look(self, pairs: Sequence[Pair], *, last: bool = False) -> None:
        """A last look, as when a cap is reached, has all of the error rate that is left."""
        whole = self._looks[0].pairs >= len(self.board.entries)
        last = last or len(self._looks) == 1 or (whole and is_steady(pairs, self.board))
        level = sum(look.level for look in self._looks) if last else self._looks[0].level
        self.verdict = judge(
            pairs, self.board, level=level, margin=self.margin, worst_loss=self.worst_loss
        )
        if last and self.verdict == "unclear" and pairs and self._intervals_hold(pairs):
            self.verdict = "no_worse"
        # A fall can be called at once, but an entry that has not been run could be broken.
        clear = self.verdict == "worse" or (whole and self.verdict != "unclear")
        self._looks = [] if last or clear else self._looks[1:]

    def _intervals_hold(self, pairs: Sequence[Pair]) -> bool:
        """At the end the 95% intervals decide it, so that the verdict agrees with what is shown."""
        scores = differences(pairs, self.board, score)
        rise = differences(pairs, self.board, loss).interval(self.worst_loss).high
        fall = -scores.interval(1).low if len(scores.values) else 0
        return max(fall, rise / self.worst_loss) < self.margin


def _doubling(size: int, below: int) -> Iterator[int]:
    while 0 < size < below:
        yield size
        size *= 2


def _strays(pairs: Sequence[Pair]) -> int:
    """How many runs differ from the usual result of their entry and side."""
    losses = defaultdict(list)
    for pair in pairs:
        losses[pair.entry_id, "base"].append(pair.champion.loss or 0.0)
        losses[pair.entry_id, "other"].append(pair.challenger.loss or 0.0)
    return sum(
        len(own) - max(sum(abs(one - other) <= SAME for other in own) for one in set(own))
        for own in losses.values()
    )
