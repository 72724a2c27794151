"""The statistics that every job shares."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from zicato.base.estimate import Estimate

Floats = NDArray[np.float64]

_DRAWS = 20_000  # for a p-value, whose error near 0.05 is then 0.0015
_INTERVAL_DRAWS = 4000  # which puts 100 draws beyond each end of a 95% interval
_BINS = 400  # values nearer than their range over this are resampled as one
_Z_95 = 1.96  # standard errors from the middle to each end of a 95% interval
_T_STEPS = 20_001  # of the integral of Student's density
_T_WIDTH = 12  # standard deviations, beyond which that density is nil
_SHIFT_STEPS = 331  # 0.02 standard errors apart
_LEAST_MARGIN = 0.1  # standard errors: passes and fails move a mean in steps of about twice this
CLEAR_PASS = 2  # standard errors over a threshold, from where selection moves an estimate under 3%
FARTHEST_SHIFT = 3.3  # standard errors: a correction stays within the plain 99.9% interval


def mean_interval(
    values: ArrayLike, low: float, high: float, weights: ArrayLike | None = None
) -> Estimate:
    """The mean of values that lie between `low` and `high`.

    A Bayesian bootstrap with half an observation at each bound. It is the Jeffreys interval on
    passes and fails, and does not collapse when a few values happen to agree.
    """
    points = np.asarray(values, dtype=float)
    mass = np.ones(len(points)) if weights is None else np.asarray(weights, dtype=float)
    mean = float(np.average(points, weights=mass))
    mass = mass * mass.sum() / (mass**2).sum()  # uneven weights are worth fewer observations
    support, total = _pooled(points, mass)
    support = np.append(support, [low, high])
    total = np.append(total, [0.5, 0.5])
    draws = np.random.default_rng(0).dirichlet(total, _INTERVAL_DRAWS) @ support
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return Estimate(mean, min(mean, float(lower)), max(mean, float(upper)))


@dataclass(frozen=True)
class Sample:
    """A group of values, known by its summary alone."""

    n: int
    mean: float
    stddev: float


def difference_interval(
    before: Sequence[Sample], after: Sequence[Sample], span: float, level: float = 0.95
) -> Estimate:
    """The mean change over matched groups, by Welch's method.

    `span` is the range that a value can take. Each side gets the variance of one imagined value
    that far away, so that a few values which happen to agree prove nothing.
    """
    variance = 0.0
    freedom = 0
    for side in (before, after):
        means = [group.mean for group in side]
        # A group of one has no variance of its own, so it is given that of the groups' means.
        among = float(np.var(means, ddof=1)) if len(side) > 1 else span**2 / 4
        variance += sum(g.stddev**2 / g.n if g.n > 1 else among for g in side) / len(side) ** 2
        total = sum(group.n for group in side)
        variance += (span / (total + 2)) ** 2
        freedom += max(total - len(side), len(side) - 1, 1)
    t = t_quantile(level, freedom)
    change = float(np.mean([b.mean - a.mean for a, b in zip(before, after, strict=True)]))
    return Estimate(change, change - t * variance**0.5, change + t * variance**0.5)


@functools.lru_cache(maxsize=1024)
def t_quantile(level: float, freedom: int) -> float:
    """The value that Student's t stays within, on both sides, with a chance of `level`."""
    # With t = sqrt(freedom) * tan(angle), the angle's density is cos(angle) ** (freedom - 1).
    widest = min(np.pi / 2, _T_WIDTH / freedom**0.5)
    angles = np.linspace(0, widest, _T_STEPS)
    density = np.cos(angles) ** (freedom - 1)
    below = np.cumsum(density) - (density + density[0]) / 2
    return float(freedom**0.5 * np.tan(np.interp(level * below[-1], below, angles)))


def after_selection(observed: Estimate, margin: float) -> Estimate:
    """Correct an estimate that is shown only because it passed a test, by `margin` errors.

    Gains that pass are more often lucky than not. This is the median-unbiased estimate of a
    normal mean that is truncated at the test's threshold, with its interval.
    """
    if margin > CLEAR_PASS:
        return observed
    margin = max(margin, _LEAST_MARGIN)
    error = (observed.high - observed.low) / (2 * _Z_95)
    # For each place that the truth could have, the chance that a gain which passes is larger.
    shifts = np.linspace(-FARTHEST_SHIFT, FARTHEST_SHIFT, _SHIFT_STEPS)
    beyond = [
        math.erfc(-shift / 2**0.5) / math.erfc((-shift - margin) / 2**0.5) for shift in shifts
    ]
    low, value, high = observed.value + error * np.interp([0.025, 0.5, 0.975], beyond, shifts)
    return Estimate(float(value), float(low), float(high))


def cohen_kappa(pairs: Sequence[tuple[str, str]]) -> float | None:
    """Agreement of (label, verdict) pairs beyond chance. None unless the labels differ."""
    labels = Counter(label for label, _ in pairs)
    if len(labels) < 2:
        return None
    observed = sum(label == verdict for label, verdict in pairs) / len(pairs)
    chance = sum(labels[verdict] for _, verdict in pairs) / len(pairs) ** 2
    return (observed - chance) / (1 - chance)


def gaffke_p(gains: ArrayLike, worst: float) -> float:
    """Gaffke's p-value against "the mean gain is at most zero", for gains of at least `-worst`.

    It assumes nothing else about them: the sample is joined by one imagined worst case, which
    stands for a rare disaster that the sample happened to miss.
    """
    points = np.asarray(gains, dtype=float)
    support, total = _pooled(points, np.ones(len(points)))
    support = np.append(support, -worst)
    total = np.append(total, 1)
    sums = np.random.default_rng(0).standard_gamma(total, (_DRAWS, len(total))) @ support
    return (int((sums <= 0).sum()) + 1) / (_DRAWS + 1)


def sign_flip_p(gains: ArrayLike) -> float:
    """The mid-p-value of the paired permutation test against "a gain is as likely as a loss"."""
    points = np.asarray(gains, dtype=float)
    sizes = np.abs(points[points != 0])
    if not len(sizes):
        return 0.5
    support, total = _pooled(sizes, np.ones(len(sizes)))
    ups = np.random.default_rng(0).binomial(total.astype(int), 0.5, (_DRAWS, len(total)))
    excess = np.round((2 * ups - total) @ support - points.sum(), 9)
    return float(((excess > 0).sum() + (excess == 0).sum() / 2 + 1) / (_DRAWS + 1))


def sign_test_p(ups: int, downs: int) -> float:
    """The chance of at least this many ups, if ups and downs are equally likely."""
    total = ups + downs
    return sum(math.comb(total, fewer) for fewer in range(downs + 1)) / (1 << total)


def z_score(values: ArrayLike) -> float:
    """How many standard errors the mean lies above zero."""
    points = np.asarray(values, dtype=float)
    if len(points) < 2:
        return 0.0
    return float(points.mean() / max(points.std(ddof=1) / len(points) ** 0.5, 1e-12))


def allot(weights: Sequence[float], total: int, rng: np.random.Generator) -> list[int]:
    """Draw `total` indices in proportion to weight, each within one of its share, shuffled."""
    order = rng.permutation(len(weights))
    edges = np.cumsum(np.asarray(weights, dtype=float)[order])
    marks = (rng.random() + np.arange(total)) * edges[-1] / total
    return [int(index) for index in rng.permutation(order[np.searchsorted(edges, marks)])]


def _pooled(points: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """Equal values with their summed mass, which keeps resampling quick on large samples."""
    step = max(float(np.ptp(points)), 1e-9) / _BINS if len(points) else 1.0
    _, group = np.unique(np.round(points / step), return_inverse=True)
    total = np.bincount(group, mass).astype(float)
    return np.bincount(group, mass * points) / total, total
