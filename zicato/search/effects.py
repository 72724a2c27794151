"""What each edit does, learnt from all runs at once. Pure arithmetic on arrays.

Two questions are asked of an edit. Does the mode that it targets come back? That shows within a
few runs, since little else causes that very mode. And what else does it do to the loss? That is a
regression on whatever the first answer leaves unexplained, so an edit that only swaps one failure
for another earns nothing. Losses are in units of a typical failure.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zicato.stats import Floats

Ints = NDArray[np.intp]

# The part of its mode that an edit leaves, and how likely each is for one that works at all.
LEFT = np.array([0.04, 0.15, 0.3, 0.45, 0.65, 0.85, 1.0, 1.3])
WORKS = np.array([0.3, 0.27, 0.22, 0.11, 0.06, 0.04, 0, 0])
IDLE = np.array([0, 0, 0, 0, 0, 0, 0.97, 0.03])
EXAMPLE = np.array([0.03, 0.04, 0.06, 0.1, 0.2, 0.3, 0.25, 0.02])
FIX_RATE = 0.38

# What an edit adds to the loss everywhere else: mostly next to nothing, sometimes harm.
SIDE = np.array([-0.4, -0.2, -0.1, -0.05, -0.02, 0.003, 0.02, 0.04, 0.06, 0.09, 0.14, 0.25, 0.6])
SIDE_PRIOR = np.array([0.1, 0.2, 0.5, 1.2, 3, 64, 7, 9, 8, 4.5, 1.2, 0.7, 0.6]) / 100
EXAMPLE_SIDE = np.array([0, 0.05, 0.2, 1, 8, 88, 1.5, 0.5, 0.3, 0.2, 0.1, 0.1, 0.05]) / 100 + 1e-9

SHAPE = 3.0  # of the gamma prior on how often an entry that is prone to a mode shows it
ENTRY_SPREAD = 0.12

_lgamma = np.frompyfunc(math.lgamma, 1, 1)


@dataclass(frozen=True)
class Observations:
    entry: Ints  # by run
    edits: NDArray[np.float32]  # run x edit: whether it was in
    modes: NDArray[np.float32]  # run x mode: the loss that it caused
    weights: Floats  # by entry; they sum to 1
    target: Ints  # by edit: its mode
    left_prior: Floats  # edit x LEFT
    side_prior: Floats  # edit x SIDE


@dataclass(frozen=True)
class Effects:
    left: Floats  # edit x LEFT: posterior
    side: Floats  # edit x SIDE: posterior
    prone: Floats  # entry x mode: the loss that it would cause without any edit
    background: Floats  # by entry: the rest of its loss
    noise: float  # of a run, relative to passes and fails at the same mean

    @property
    def mean_left(self) -> Floats:
        return np.asarray(self.left @ LEFT)

    @property
    def mean_side(self) -> Floats:
        return np.asarray(self.side @ SIDE)


def fit(data: Observations, start: Floats | None = None) -> Effects:
    """`start` has each edit's mean remainder from the last fit, which saves iterations."""
    entries = len(data.weights)
    by_entry = _Summer(data.entry, entries)
    counts = by_entry(data.modes)
    runs = np.bincount(data.entry, minlength=entries)[:, None].astype(float)
    mean_left = data.left_prior @ LEFT if start is None else start
    left = data.left_prior
    for _ in range(2):
        exposure = _exposure(data, mean_left)
        proneness = _Proneness(counts, by_entry(exposure), runs)
        left = _remainders(data, by_entry, exposure, mean_left, proneness)
        mean_left = left @ LEFT
    exposure = _exposure(data, mean_left)
    prone = _Proneness(counts, by_entry(exposure), runs).rates()
    predicted = np.einsum("rm,rm->r", exposure, prone.astype(np.float32)[data.entry])
    side, background, noise = _side_effects(data, by_entry, predicted)
    return Effects(left, side, prone, background, noise)


class _Summer:
    """Sums rows by entry. Runs arrive sorted by entry."""

    def __init__(self, entry: Ints, entries: int) -> None:
        self.present, self.starts = np.unique(entry, return_index=True)
        self.entries = entries

    def __call__(self, rows: NDArray[np.floating]) -> Floats:
        sums = np.zeros((self.entries, *rows.shape[1:]))
        if rows.size:
            sums[self.present] = np.add.reduceat(rows, self.starts, axis=0)
        return sums


def _exposure(data: Observations, mean_left: Floats) -> NDArray[np.float32]:
    """Run x mode: how much of the mode the run's edits leave."""
    logs = np.zeros((len(data.target), data.modes.shape[1]), np.float32)
    logs[np.arange(len(data.target)), data.target] = np.log(mean_left)
    return np.asarray(np.exp(data.edits @ logs))


class _Proneness:
    """An entry either is prone to a mode, or shows it only now and then by accident."""

    def __init__(self, counts: Floats, exposure: Floats, runs: Floats) -> None:
        self.counts, self.exposure = counts, exposure
        self.gamma = np.zeros_like(counts)
        self.gamma[counts > 0] = _lgamma(SHAPE + counts[counts > 0]) - math.lgamma(SHAPE)
        seen = runs[:, 0] > 0
        self.share = np.clip(1.2 * (counts[seen] > 0).mean(axis=0), 0.01, 0.9)
        self.rate = np.full(counts.shape[1], 0.5)
        stray = np.full(counts.shape[1], 0.01)
        for _ in range(4):
            self.by_accident = counts * np.log(stray) - stray * runs
            self.belief = 1 / (1 + np.exp(np.clip(self._odds_against(), -30, 30)))
            believed, doubted = self.belief[seen], 1 - self.belief[seen]
            self.share = (believed.sum(axis=0) + 0.2) / (seen.sum() + 2)
            self.rate = ((believed * counts[seen]).sum(0) + 2) / (
                (believed * exposure[seen]).sum(0) + 4
            )
            stray = ((doubted * counts[seen]).sum(0) + 1) / ((doubted * runs[seen]).sum(0) + 100)
            stray = np.minimum(stray, 0.1 * self.rate)

    def if_prone(self, entry: Ints | slice, mode: Ints | slice, exposure: Floats) -> Floats:
        """The log odds of being prone, with the likelihood of the counts if so."""
        scale, share = SHAPE / self.rate[mode], self.share[mode]
        fixed = np.log(share / (1 - share)) + SHAPE * np.log(scale) + self.gamma[entry, mode]
        return np.asarray(fixed - (SHAPE + self.counts[entry, mode]) * np.log(scale + exposure))

    def rates(self) -> Floats:
        return np.asarray(self.belief * (SHAPE + self.counts) / (SHAPE / self.rate + self.exposure))

    def _odds_against(self) -> Floats:
        return np.asarray(self.by_accident - self.if_prone(slice(None), slice(None), self.exposure))


def _remainders(
    data: Observations,
    by_entry: _Summer,
    exposure: NDArray[np.float32],
    mean_left: Floats,
    proneness: _Proneness,
) -> Floats:
    """Each edit's posterior over LEFT, with every entry's own rate integrated out."""
    exposed = by_entry(data.edits * exposure[:, data.target])
    shown = by_entry(data.edits * data.modes[:, data.target])
    entry, edit = np.nonzero(exposed)
    mode, exposed, shown = data.target[edit], exposed[entry, edit], shown[entry, edit]
    without = np.maximum(proneness.exposure[entry, mode] - exposed, 0)
    total = without + exposed / mean_left[edit] * LEFT[:, None]
    prone = proneness.if_prone(entry, mode, total) + shown * np.log(LEFT)[:, None]
    fits = np.logaddexp(prone, proneness.by_accident[entry, mode])
    logs = np.stack([np.bincount(edit, row, len(data.target)) for row in fits], axis=1)
    return _normalised(np.log(data.left_prior + 1e-12) + logs)


def _side_effects(
    data: Observations, by_entry: _Summer, predicted: NDArray[np.float32]
) -> tuple[Floats, Floats, float]:
    """Bayesian regression with an intercept for each entry, by expectation propagation."""
    residual = data.modes.sum(axis=1) - predicted
    expected = np.clip(predicted + max(float(residual.mean()), 0.03), 0.08, 0.7)
    spread = expected * (1 - expected)
    runs = np.bincount(data.entry, minlength=by_entry.entries)
    within = residual - (by_entry(residual) / np.maximum(runs, 1))[data.entry]
    freedom = len(residual) - len(by_entry.present)
    noise = float(((within**2 / spread).sum() + 20) / (freedom + 20))
    weight = (1 / (max(noise, 0.25) * spread)).astype(np.float32)

    design = np.column_stack([data.edits, np.ones(len(residual), np.float32)])
    weighted = design * weight[:, None]
    sums, pooled = by_entry(weighted), by_entry(weight) + ENTRY_SPREAD**-2
    totals = by_entry(weight * residual)
    gram = weighted.T @ design - (sums / pooled[:, None]).T @ sums
    pull = weighted.T @ residual - sums.T @ (totals / pooled)

    prior_mean = data.side_prior @ SIDE
    precision = np.append(1 / (data.side_prior @ SIDE**2 - prior_mean**2), 4.0)
    shift = np.append(prior_mean, 0) * precision
    for _ in range(6):
        covariance = np.linalg.inv(gram + np.diag(precision))
        mean, variance = covariance @ (pull + shift), np.diag(covariance)
        others = np.maximum(1 / variance - precision, 0)[:-1]
        others_shift = (mean / variance - shift)[:-1]
        logs = np.outer(others_shift, SIDE) - np.outer(others, SIDE**2) / 2
        side = _normalised(logs + np.log(data.side_prior))
        moment = side @ SIDE
        wanted = np.maximum(1 / (side @ SIDE**2 - moment**2 + 1e-5) - others, 10)
        precision[:-1] += 0.6 * (wanted - precision[:-1])
        shift[:-1] += 0.6 * (moment * (wanted + others) - others_shift - shift[:-1])
    return side, mean[-1] + (totals - sums @ mean) / pooled, noise


def _normalised(logs: Floats) -> Floats:
    odds = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
