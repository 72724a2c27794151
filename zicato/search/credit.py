"""What each small edit repairs and breaks, worked out from runs that hold several at once.

A *cell* is one failure mode on one entry. A run of entry e fails in mode m at the rate

    own[e, m] * product of left[edit, e, m]  +  share[e, m] * sum of harm[edit, e]  +  stray

over the edits in it. A repair shows within a few runs, since little else causes that very mode on
that entry. Each edit's posterior is computed in turn, with the others at their expected values.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zicato.base.stats import Floats

Ints = NDArray[np.intp]
Flags = NDArray[np.bool_]

# The priors are round guesses, made with the arena in view but not fitted to it.
OWN = np.array([0, 0.25, 0.6, 1.2, 2.5])  # a cell fails never, in 1 run of 5, … or nearly always
PRONE = 0.16  # the chance that a cell fails at all
MOST_CELLS = 2.25  # that fail on one entry, on average, however many modes there are
STRAY = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3])  # of failures that belong to no cell or edit
LEFT = np.array([1, 0.03, 0.2, 0.4, 0.65])  # of a cell's rate, by an edit
WORKS = 0.4  # the chance that an edit repairs what it was aimed at
MISAIMED = 0.1  # of repairs are of another mode
HOW_IT_WORKS = np.array([0.35, 0.3, 0.1, 0.1, 0.15])  # at each level of LEFT, or in part
IN_PART = 0.3  # of a mode's cells, for an edit that works in part
HARM = np.array([0, 0.25, 0.7, 2.0])  # the rate that an edit adds to an entry
HARM_PRIOR = np.array([0.8, 0.09, 0.08, 0.03])  # for an edit that does harm
HARMFUL = 0.2  # the chance that it does
MISSED = 0.02  # of failures: the standard deviation of what the model misses of an effect
RUN_VARIANCE = 0.18  # of a run that fails about one time in four
SWEEPS = 3  # over all edits; in the arena, the third changed little


@dataclass(frozen=True)
class Observations:
    """A row for each run."""

    entry: Ints
    present: Flags  # run x edit
    failed: Floats  # from 0 to 1
    mode: Ints
    weights: Floats  # by entry, adding up to 1
    aims: Floats  # edit x mode: where a repair is expected; each row adds up to 1 at most


class Credit:
    def __init__(self, data: Observations) -> None:
        self.data = data
        edits, self.modes = data.aims.shape
        prone = min(PRONE, MOST_CELLS / self.modes)
        levels = len(OWN) - 1
        self._own_prior = np.log([1 - prone, *[prone / levels] * levels])
        self._failures = np.flatnonzero(data.failed > 0)
        keys = data.entry[self._failures] * self.modes + data.mode[self._failures]
        cells, self._cell = np.unique(keys, return_inverse=True)
        self.cell_entry, self.cell_mode = np.divmod(cells, self.modes)
        # Each cell is exposed in every run of its entry; a run that fails, for about half as long.
        self._exposed_cell, self._exposed_run = _matches(self.cell_entry, data.entry)
        self._time = 1 - data.failed / 2
        self._share = self._shares()
        self.left = np.ones((edits, len(cells)))  # edit x cell
        self.harm = np.zeros((edits, len(data.weights)))  # edit x entry
        self.harm_doubt = np.zeros_like(self.harm)  # its variance
        self.works = np.zeros(edits)
        self.harmful = np.zeros(edits)
        self.target = np.zeros(edits, np.intp)  # the mode that each most likely repairs
        self._log_left = np.zeros(len(self._exposed_run))  # by exposure, of all its edits
        self._log_left_at_failure = np.zeros(len(self._failures))
        self._harm_at_failure = np.zeros(len(self._failures))
        self.stray = 0.0
        for _ in range(SWEEPS):
            self.stray = max(STRAY, key=self._fit_of_stray)
            for edit in range(edits):
                self._refit(edit)
        nothing = np.zeros(len(data.entry), bool)
        own = self._likelihood(nothing, LEFT[:1], HARM[:1])[:, 0]
        self.own = _normalised(own) @ OWN  # by cell
        self.errors = self._errors()
        self.missed_harm = self._missed_harm()

    def failure_rates(self, edits: list[int]) -> Floats:
        """By entry, with these edits."""
        left = self.left[edits].prod(axis=0)
        own = np.bincount(self.cell_entry, self.own * left, len(self.data.weights))
        return np.asarray(1 - np.exp(-own - self.harm[edits].sum(axis=0) - self.stray))

    def failures(self, edits: list[int]) -> float:
        return float(self.data.weights @ self.failure_rates(edits) + self.missed_harm[edits].sum())

    def best(self, allowed: list[int], fixed: list[int], upkeep: float) -> list[int]:
        """Add the edit that is expected to save most, for as long as one saves its `upkeep`."""
        chosen: list[int] = []
        while rest := [edit for edit in allowed if edit not in chosen]:
            after = [self.failures([*fixed, *chosen, edit]) for edit in rest]
            if min(after) > self.failures([*fixed, *chosen]) - upkeep:
                break
            chosen.append(rest[int(np.argmin(after))])
        return chosen

    def mode_savings(self, fixed: list[int], chosen: list[int]) -> Floats:
        """By mode: the failures that its whole repair would save, beside the other modes' edits."""
        rates = self.own * self.left[fixed].prod(axis=0)
        remaining = rates * self.left[chosen].prod(axis=0)
        passing = 1 - self.failure_rates(fixed + chosen)[self.cell_entry]
        saved = passing * np.exp(remaining) * (1 - np.exp(-rates))
        weighted = self.data.weights[self.cell_entry] * saved
        return np.bincount(self.cell_mode, weighted, self.modes).astype(float)

    def _errors(self) -> Floats:
        """By run: how much more it failed than the model expects."""
        data = self.data
        rates = self.own[self._exposed_cell] * np.exp(self._log_left)
        own = np.bincount(self._exposed_run, rates, len(data.entry))
        harm = (data.present * self.harm[:, data.entry].T).sum(axis=1)
        return np.asarray(data.failed - 1 + np.exp(-own - harm - self.stray))

    def _missed_harm(self) -> Floats:
        """By edit: the rise in failures that the model leaves unexplained.

        It takes mild harm on many entries for stray failures. A ridge regression of its errors,
        within each entry, finds that, and has more say the more runs there are.
        """
        data = self.data
        entries = len(data.weights)
        runs = np.maximum(np.bincount(data.entry, minlength=entries), 1)
        present = data.present.astype(float)
        present -= (_sum_by(data.entry, present, entries) / runs[:, None])[data.entry]
        ridge = np.eye(present.shape[1]) * RUN_VARIANCE / MISSED**2
        rises = np.linalg.solve(present.T @ present + ridge, present.T @ self.errors)
        return np.maximum(rises, 0)  # a fall of no known cause is too often luck

    def _fit_of_stray(self, stray: float) -> float:
        self.stray = stray
        logs = self._likelihood(np.zeros(len(self._time), bool), LEFT[:1], HARM[:1])
        return float(_log_sum(logs).sum() - stray * self._time.sum())

    def _refit(self, edit: int) -> None:
        present = self.data.present[:, edit]
        self._account_for(edit, -1)
        # Its repairs are weighed beside its expected harm, and its harms beside its repairs.
        self._add_harm(edit, 1)
        self._fit_repair(edit, _log_sum(self._likelihood(present, LEFT, 0 * LEFT)))
        self._add_harm(edit, -1)
        self._add_repair(edit, 1)
        self._fit_harm(edit, _log_sum(self._likelihood(present, 1 + 0 * HARM, HARM)))
        self._add_harm(edit, 1)

    def _account_for(self, edit: int, sign: int) -> None:
        self._add_repair(edit, sign)
        self._add_harm(edit, sign)

    def _add_repair(self, edit: int, sign: int) -> None:
        logs = sign * np.log(self.left[edit])
        present = self.data.present[:, edit]
        self._log_left += present[self._exposed_run] * logs[self._exposed_cell]
        self._log_left_at_failure += present[self._failures] * logs[self._cell]

    def _add_harm(self, edit: int, sign: int) -> None:
        present = self.data.present[self._failures, edit]
        self._harm_at_failure += sign * present * self.harm[edit, self.data.entry[self._failures]]

    def _likelihood(self, present: Flags, left: Floats, harm: Floats) -> Floats:
        """Cell x case x OWN, in logs, if the runs marked `present` had each `left` and `harm`."""
        cells = len(self.cell_entry)
        exposure = self._time[self._exposed_run] * np.exp(self._log_left)
        total = np.bincount(self._exposed_cell, exposure, cells)
        changed = np.bincount(self._exposed_cell, exposure * present[self._exposed_run], cells)
        exposed = total[:, None] + changed[:, None] * (left - 1)
        inside = present[self._failures, None]
        own = np.exp(self._log_left_at_failure)[:, None] * np.where(inside, left, 1)
        harms = np.maximum(self._harm_at_failure, 0)[:, None] + inside * harm
        other = self._share[:, None] * harms + self.stray / self.modes
        logs = np.log(own[..., None] * OWN + other[..., None])
        logs *= self.data.failed[self._failures, None, None]
        prior_and_passes = self._own_prior - exposed[..., None] * OWN
        return np.asarray(_sum_by(self._cell, logs, cells) + prior_and_passes)

    def _fit_repair(self, edit: int, logs: Floats) -> None:
        ratios = logs[:, 1:] - logs[:, :1]  # cell x level, against no effect
        partly = np.logaddexp(np.log(IN_PART) + ratios[:, 0], np.log(1 - IN_PART))
        by_mode = _sum_by(self.cell_mode, np.column_stack([ratios, partly]), self.modes)
        aims = (1 - MISAIMED) * self.data.aims[edit] + MISAIMED / self.modes
        weighed = by_mode + np.log(WORKS * np.outer(aims, HOW_IT_WORKS))
        posterior = _normalised(np.append(weighed, np.log(1 - WORKS)))
        ways = posterior[:-1].reshape(self.modes, -1)
        reached = np.exp(np.log(IN_PART) + ratios[:, 0] - partly)
        saved = ways[self.cell_mode, :-1] @ (1 - LEFT[1:])
        saved += ways[self.cell_mode, -1] * reached * (1 - LEFT[1])
        self.left[edit] = 1 - saved
        self.target[edit] = ways.sum(axis=1).argmax()
        self.works[edit] = ways[self.target[edit]].sum()

    def _fit_harm(self, edit: int, logs: Floats) -> None:
        data = self.data
        entries = len(data.weights)
        time = np.bincount(data.entry, self._time * data.present[:, edit], entries)
        ratios = _sum_by(self.cell_entry, logs - logs[:, :1], entries) - np.outer(time, HARM)
        weighed = ratios + np.log(HARM_PRIOR)
        odds = np.log(HARMFUL / (1 - HARMFUL)) + _log_sum(weighed).sum()
        self.harmful[edit] = (1 + np.tanh(odds / 2)) / 2
        levels = self.harmful[edit] * _normalised(weighed)
        self.harm[edit] = levels @ HARM
        lost = 1 - np.exp(-HARM)
        self.harm_doubt[edit] = levels @ lost**2 - (levels @ lost) ** 2

    def _shares(self) -> Floats:
        """By failure: the chance that harm takes its mode, going by its entry's other failures."""
        entry = self.data.entry[self._failures]
        alike = np.bincount(self._cell)[self._cell] - 1
        others = np.bincount(entry)[entry] - 1
        return np.asarray(np.maximum((alike + 1) / (others + self.modes), 1 / self.modes))


def _matches(cell_entry: Ints, run_entry: Ints) -> tuple[Ints, Ints]:
    """Every cell with every run of its entry. `cell_entry` is sorted."""
    first = np.searchsorted(cell_entry, run_entry)
    counts = np.searchsorted(cell_entry, run_entry, side="right") - first
    runs = np.repeat(np.arange(len(run_entry)), counts)
    within = np.arange(len(runs)) - np.repeat(np.cumsum(counts) - counts, counts)
    return first[runs] + within, runs


def _sum_by(group: Ints, values: Floats, groups: int) -> Floats:
    width = int(np.prod(values.shape[1:]))
    index = (group[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(index, values.ravel(), groups * width)
    return sums.astype(float, copy=False).reshape(groups, *values.shape[1:])


def _log_sum(logs: Floats) -> Floats:
    top = logs.max(axis=-1)
    return np.asarray(top + np.log(np.exp(logs - top[..., None]).sum(axis=-1)))


def _normalised(logs: Floats) -> Floats:
    return np.asarray(np.exp(logs - _log_sum(logs)[..., None]))
