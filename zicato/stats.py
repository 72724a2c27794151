"""The statistics that every job shares."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_DRAWS = 20_000


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


def mean_interval(
    values: ArrayLike, low: float, high: float, weights: ArrayLike | None = None
) -> Interval:
    """The mean of values that lie between `low` and `high`.

    A Bayesian bootstrap with half an observation at each bound. It is the Jeffreys interval on
    passes and fails, and does not collapse when a few values happen to agree.
    """
    points = np.asarray(values, dtype=float)
    mass = np.ones(len(points)) if weights is None else np.asarray(weights, dtype=float)
    mean = float(np.average(points, weights=mass))
    mass = mass * mass.sum() / (mass**2).sum()  # uneven weights are worth fewer observations
    support, total = _pooled(points, mass)
    support, total = np.append(support, [low, high]), np.append(total, [0.5, 0.5])
    draws = np.random.default_rng(0).dirichlet(total, 4000) @ support
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return Interval(mean, min(mean, float(lower)), max(mean, float(upper)))


@dataclass(frozen=True)
class Sample:
    """A group of values, known by its summary alone."""

    n: int
    mean: float
    stddev: float


def difference_interval(
    before: Sequence[Sample], after: Sequence[Sample], span: float, level: float = 0.95
) -> Interval:
    """The mean change over matched groups, by Welch's method.

    `span` is the range that a value can take. Each side gets the variance of one imagined value
    that far away, so that a few values which happen to agree prove nothing.
    """
    variance, freedom = 0.0, 0
    for side in (before, after):
        means = [group.mean for group in side]
        # A group of one has no spread of its own, and that among the groups is no smaller.
        among = float(np.var(means, ddof=1)) if len(side) > 1 else span**2 / 4
        variance += sum(g.stddev**2 / g.n if g.n > 1 else among for g in side) / len(side) ** 2
        total = sum(group.n for group in side)
        variance += (span / (total + 2)) ** 2
        freedom += max(total - len(side), len(side) - 1, 1)
    z = NormalDist().inv_cdf((1 + level) / 2)
    t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    change = float(np.mean([b.mean - a.mean for a, b in zip(before, after, strict=True)]))
    return Interval(change, change - t * variance**0.5, change + t * variance**0.5)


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
    support, total = np.append(support, -worst), np.append(total, 1)
    sums = np.random.default_rng(0).standard_gamma(total, (_DRAWS, len(total))) @ support
    return (int((sums <= 0).sum()) + 1) / (_DRAWS + 1)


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
    step = max(float(np.ptp(points)), 1e-9) / 400 if len(points) else 1.0
    _, group = np.unique(np.round(points / step), return_inverse=True)
    total = np.bincount(group, mass).astype(float)
    return np.bincount(group, mass * points) / total, total
