"""How likely a gate of a given size is to see a given gain. Used for planning, never to decide."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from zicato.contract.scoring import Scoring

UNQUOTED_Z = 1.28
MAX_PAIRS = 20_000

_NORMAL = NormalDist()


@dataclass(frozen=True)
class Outlook:
    """The expected difference in loss between the two runs of a pair."""

    gain: float
    doubt: float = 0.0  # the standard error of `gain`
    scatter: float = 0.0  # the variance among pairs of one entry
    square: float = 0.0  # the mean square over all pairs
    unquoted_share: float = 1.0
    unquoted_gain: float | None = None

    @classmethod
    def of_failures(cls, gain: float, flaky: float, loss: float) -> "Outlook":
        """Failures that cost `loss` are repaired; a share `flaky` of pairs differ by luck."""
        return cls(gain, scatter=flaky * loss**2, square=flaky * loss**2 + gain * loss)


@dataclass(frozen=True)
class Planner:
    scoring: Scoring
    alpha: float
    checks_unquoted: bool

    def power(self, outlook: Outlook, pairs: int) -> float:
        if pairs < 1:
            return 0.0
        worst, z = self.scoring.worst_loss, _NORMAL.inv_cdf(1 - self.alpha)
        # Gaffke's threshold, roughly: the sample's own noise, and the imagined worst case.
        margin = math.hypot(
            z * math.sqrt(pairs * outlook.square), worst * (-math.log(self.alpha) - 1)
        )
        needed = max((worst + margin) / pairs, self.scoring.promote_margin)
        chance = _above(outlook.gain - needed, outlook.scatter / pairs + outlook.doubt**2)
        if not self.checks_unquoted:
            return chance
        fresh = max(pairs * outlook.unquoted_share, 1)
        gain = outlook.gain if outlook.unquoted_gain is None else outlook.unquoted_gain
        needed = UNQUOTED_Z * math.sqrt(outlook.square / fresh)
        second = _above(gain - needed, outlook.scatter / fresh + outlook.doubt**2)
        return min(chance, second) * (1 + max(chance, second)) / 2  # the two share their runs

    def pairs_for(self, outlook: Outlook, power: float) -> int:
        pairs = 8
        while pairs < MAX_PAIRS and self.power(outlook, pairs) < power:
            pairs += max(2, pairs // 16)
        return pairs

    def smallest_gain(self, pairs: int, flaky: float, loss: float) -> float | None:
        """The least gain that this many pairs find four times in five."""
        gains = (step / 500 * loss for step in range(1, 501))
        outlooks = (Outlook.of_failures(gain, flaky, loss) for gain in gains)
        return next((o.gain for o in outlooks if self.power(o, pairs) >= 0.8), None)


def _above(mean: float, variance: float) -> float:
    return _NORMAL.cdf(mean / math.sqrt(variance + 1e-12))
