"""The runs as arrays, and the little arithmetic that both models of them share."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from zicato.stats import Floats

Ints = NDArray[np.intp]
Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Failures:
    """Each time that a run showed a mode."""

    run: Ints
    entry: Ints
    mode: Ints
    weight: Floats


@dataclass(frozen=True)
class Observations:
    """Sorted by entry. Losses are in units of a whole failure."""

    entry: Ints  # by run
    edits: Matrix  # run x edit: whether it was in
    modes: Matrix  # run x mode: the loss that it caused
    weights: Floats  # by entry; they sum to 1
    steadiness: float = 1.0  # how many runs of a noisy agent one run is worth

    def by_entry(self, rows: NDArray[np.floating]) -> Floats:
        sums = np.zeros((len(self.weights), *rows.shape[1:]))
        if rows.size:
            present, starts = self._groups
            sums[present] = np.add.reduceat(rows, starts, axis=0)
        return sums

    @cached_property
    def runs(self) -> Floats:
        return np.bincount(self.entry, minlength=len(self.weights)).astype(float)

    @cached_property
    def failure(self) -> Floats:
        return np.asarray(np.minimum(self.modes.sum(axis=1), 1), dtype=float)

    @cached_property
    def sharpness(self) -> float:
        """How many passes or fails one run is worth: more than 1 if scores lie in between."""
        mean = (self.by_entry(self.failure) / np.maximum(self.runs, 1))[self.entry]
        repeated = self.runs[self.entry] > 1
        seen = ((self.failure - mean) ** 2)[repeated].sum()
        return float(
            np.clip(((mean * (1 - mean))[repeated].sum() + 1) / (seen + 1), self.steadiness, 12)
        )

    @cached_property
    def time(self) -> Floats:
        """By run: how long it stood exposed to its hazards. A failure comes halfway, on average."""
        return (1 - self.failure / 2) * self.sharpness

    @cached_property
    def failures(self) -> "Failures":
        run, mode = np.nonzero(self.modes)
        share = self.modes[run, mode] / np.maximum(self.modes.sum(axis=1), 1)[run]
        return Failures(run, self.entry[run], mode, share * self.sharpness)

    @cached_property
    def shown_with(self) -> Matrix:
        """Edit x mode: how often the mode showed while the edit was in."""
        return np.asarray(self.edits.T @ self.modes * self.sharpness)

    @cached_property
    def _groups(self) -> tuple[Ints, Ints]:
        return np.unique(self.entry, return_index=True)


def sum_rows(index: Ints, rows: NDArray[np.floating], size: int) -> Floats:
    """Add up the rows that share an index."""
    width = math.prod(rows.shape[1:])
    flat = (index[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(flat, rows.ravel(), size * width)
    return np.asarray(sums, dtype=float).reshape(size, *rows.shape[1:])


def log_sum(logs: Floats, axis: int) -> Floats:
    top = logs.max(axis=axis, keepdims=True)
    return np.asarray(np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis))


def normalised(logs: Floats) -> Floats:
    """Probabilities along the last axis, from their logarithms."""
    odds = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))
