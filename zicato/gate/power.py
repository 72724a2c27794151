"""How likely a gate of a given size is to see a given gain. Used for planning, never to decide."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from zicato.contract.scoring import Scoring
from zicato.gate.verdict import UNSEEN_LEVEL

MAX_PAIRS = 20_000
USUAL_POWER = 0.8  # at which the user is told what a gate can show, or would need
CARRIES_OVER = 0.7  # of a gain on the training entries, to unseen ones, on the field's routers
DOUBT = 0.25  # of a forecast gain: the least standard error that planning gives it

_NORMAL = NormalDist()


@dataclass(frozen=True)
class Forecast:
    """The expected fall in loss from the champion's run to the challenger's."""

    gain: float
    square: float = 0.0  # the mean over entries of its square
    noise: float = 0.0  # its variance among the pairs of one entry
    doubt: float = 0.0  # the standard error of `gain`

    @classmethod
    def of_failures(cls, gain: float, flaky: float, loss: float) -> "Forecast":
        """Failures that cost `loss` are repaired; a share `flaky` of pairs differ by luck."""
        return cls(gain, square=gain * loss, noise=flaky * loss**2)


@dataclass(frozen=True)
class Planner:
    scoring: Scoring
    alpha: float
    entries: int
    unseen: int | None  # None: the board is too small to have any

    def power(self, forecast: Forecast, pairs: int) -> float:
        if pairs < 1:
            return 0.0
        on_board = self._on_board(forecast, pairs)
        if self.unseen is None:
            return on_board
        on_unseen = self._on_unseen(forecast, pairs, self.unseen)
        # The tests share their runs, so they pass together more often than by chance.
        return min(on_board, on_unseen) * (1 + max(on_board, on_unseen)) / 2

    def pairs_for(self, forecast: Forecast, power: float) -> int:
        pairs = 8
        while pairs < MAX_PAIRS and self.power(forecast, pairs) < power:
            pairs += max(2, pairs // 16)
        return pairs

    def ceiling(self, forecast: Forecast) -> float:
        """The power with any number of runs, which the number of unseen entries limits."""
        return self.power(forecast, MAX_PAIRS)

    def unseen_for(self, forecast: Forecast, power: float) -> int:
        """How many unseen entries, run once each, would give their test this power."""
        unseen = 4
        while unseen < MAX_PAIRS and _paired_power(forecast, unseen, repeats=1) < power:
            unseen += max(1, unseen // 16)
        return unseen

    def smallest_gain(self, pairs: int, flaky: float, loss: float) -> float | None:
        """The least gain that this many pairs find four times in five."""
        gains = (step / 500 * loss for step in range(1, 501))
        forecasts = (Forecast.of_failures(gain, flaky, loss) for gain in gains)
        return next((one.gain for one in forecasts if self.power(one, pairs) >= USUAL_POWER), None)

    def _on_board(self, forecast: Forecast, pairs: int) -> float:
        worst = self.scoring.worst_loss
        # Gaffke's threshold, roughly: the sample's own spread, and the imagined worst case.
        spread = math.sqrt(pairs * (forecast.square + forecast.noise))
        z = _NORMAL.inv_cdf(1 - self.alpha)
        margin = math.hypot(z * spread, worst * (-math.log(self.alpha) - 1))
        needed = max((worst + margin) / pairs, self.scoring.promote_margin)
        left_out = max(0.0, 1 - pairs / self.entries)
        among = left_out * max(0.0, forecast.square - forecast.gain**2)
        return _above(forecast.gain - needed, (forecast.noise + among) / pairs + forecast.doubt**2)

    def _on_unseen(self, forecast: Forecast, pairs: int, unseen: int) -> float:
        repeats = pairs / self.entries
        return _paired_power(forecast, unseen * min(1.0, repeats), max(1.0, repeats))


def _paired_power(forecast: Forecast, entries: float, repeats: float) -> float:
    if entries < 3:  # the permutation test cannot pass
        return 0.0
    square = forecast.square + forecast.noise / repeats
    needed = _NORMAL.inv_cdf(1 - UNSEEN_LEVEL) * math.sqrt(square / entries)
    variance = max(0.0, square - forecast.gain**2) / entries + forecast.doubt**2
    return _above(forecast.gain - needed, variance)


def _above(mean: float, variance: float) -> float:
    return _NORMAL.cdf(mean / math.sqrt(variance + 1e-12))
