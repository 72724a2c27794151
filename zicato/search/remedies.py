"""Does a failure mode come back when an edit is in?

That shows within a few runs, far sooner than any change in the mean loss. Each entry has a hazard
of its own for each mode, mostly none, and an edit leaves a part of it. A mode also turns up by
accident, as the face of a failure that has some other cause.
"""

import math
from dataclasses import dataclass

import numpy as np

from zicato.search.arrays import Ints, Matrix, Observations, log_sum, normalised, sum_rows
from zicato.stats import Floats

HAZARD = np.array([0, 0.15, 0.4, 0.9, 2.0])
HAZARD_PRIOR = np.array([0.9, 0.025, 0.025, 0.025, 0.025])
PRIOR_WEIGHT = 12  # in entries

# The part of a hazard that an edit leaves, and how likely each is.
LEFT = np.array([0.03, 0.12, 0.26, 0.45, 0.75, 1.0])
WORKS = np.array([0.3, 0.32, 0.25, 0.09, 0.04, 0])
IDLE = np.array([0, 0, 0, 0, 0, 1.0])
EXAMPLE = np.array([0.03, 0.04, 0.08, 0.15, 0.4, 0.3])
FIX_RATE = 0.38
BY_CHANCE = 0.04  # that an edit repairs a mode that it was not written for
MISLABELLED = 0.15  # accidents for each failure that shows its true mode


@dataclass(frozen=True)
class Remedies:
    """A row for each edit on its own target, in order, then for what else edits seem to help."""

    edit: Ints
    mode: Ints
    posterior: Floats  # row x LEFT
    left: Floats  # edit x mode: the mean
    unexplored: Floats  # edit x mode: the chance of a repair that no run has looked for
    levels: Floats  # entry x mode x HAZARD: the posterior, with no edit in
    prior: Floats  # mode x HAZARD, after what the entries have shown
    run_hazard: Floats  # by run: of all its modes, with its edits in
    own: Floats  # by failure: its mode's hazard, as the other runs would have predicted it

    @property
    def hazard(self) -> Floats:
        return np.asarray(self.levels @ HAZARD)


def fit_remedies(
    data: Observations,
    target: Ints,
    left_prior: Floats,
    left: Floats,
    prior: Floats,
    accident: Floats,
) -> Remedies:
    """Improve on `left` and `prior`. `accident` has, by failure, the hazard of all other causes."""
    seen, modes = data.failures, left.shape[1]
    observed = data.edits.T @ data.modes * data.sharpness
    chance = min(BY_CHANCE, 0.15 / math.sqrt(max(left.size, 1)))

    entries = _Entries(data, left, prior, accident)
    hazard = entries.timed * (entries.levels @ HAZARD).astype(np.float32)[data.entry]
    expected = data.edits.T @ hazard / left
    surprise = (0.5 * expected - observed) * (target[:, None] != np.arange(modes))
    others = np.argsort(-surprise, axis=None)[: min((surprise > 0.2).sum(), 6 + len(target) // 4)]
    edit, mode = (
        np.append(np.arange(len(target)), others // modes),
        np.append(target, others % modes),
    )
    priors = np.vstack([left_prior, np.tile(chance * WORKS + IDLE, (len(others), 1))])
    posterior = normalised(
        entries.likelihood(edit, mode, left[edit, mode]) + np.log(priors + 1e-12)
    )
    left = np.ones_like(left)
    left[edit, mode] = posterior @ LEFT
    unexplored = chance * np.exp(-expected)
    unexplored[edit, mode] = 0

    entries = _Entries(data, left, prior, accident)
    levels, tried = entries.levels, (data.runs > 0).astype(float)
    prior = (np.tensordot(tried, levels, 1) + PRIOR_WEIGHT * HAZARD_PRIOR) / (
        tried.sum() + PRIOR_WEIGHT
    )
    run_hazard = (entries.exposure * (levels @ HAZARD).astype(np.float32)[data.entry]).sum(axis=1)
    # Leaving the failure itself out keeps it from explaining itself.
    others_say = (
        levels[seen.entry, seen.mode] / entries.intensity ** np.minimum(seen.weight, 1)[:, None]
    )
    own = (others_say * entries.own).sum(axis=1) / others_say.sum(axis=1)
    return Remedies(edit, mode, posterior, left, unexplored, levels, prior, run_hazard, own)


class _Entries:
    """Each entry's posterior hazards, if edits leave this much."""

    def __init__(self, data: Observations, left: Floats, prior: Floats, accident: Floats) -> None:
        self.data, self.accident, seen = data, accident, data.failures
        self.exposure: Matrix = np.exp(data.edits @ np.log(left, dtype=np.float32))
        self.timed = self.exposure * data.time.astype(np.float32)[:, None]
        self.own = self.exposure[seen.run, seen.mode][:, None] * HAZARD
        self.intensity = self.own + accident[:, None]
        self.logs = np.log(prior) - data.by_entry(self.timed)[..., None] * HAZARD
        np.add.at(self.logs, (seen.entry, seen.mode), seen.weight[:, None] * np.log(self.intensity))
        self.logs -= log_sum(self.logs, 2)[..., None]
        self.levels = np.exp(self.logs)

    def likelihood(self, edit: Ints, mode: Ints, now: Floats) -> Floats:
        """Row x LEFT, with each entry's own hazard integrated out."""
        data, seen, scale = self.data, self.data.failures, LEFT / now[:, None]
        exposed = data.by_entry(data.edits[:, edit] * self.timed[:, mode])
        failure, row = np.nonzero((seen.mode[:, None] == mode) * data.edits[seen.run][:, edit])
        # An entry that has never shown the mode needs only a first-order term.
        exact = np.zeros(self.logs.shape[:2], bool)
        exact[seen.entry, seen.mode] = True
        exact = exact[:, mode] & (exposed > 0)
        slope = (exposed * ~exact * (self.levels @ HAZARD)[:, mode]).sum(axis=0)
        cell_entry, cell_row = np.nonzero(exact)
        cell = (np.cumsum(exact) - 1).reshape(exact.shape)[seen.entry[failure], row]

        changed = scale[row, :, None] * self.own[failure, None] + self.accident[failure, None, None]
        gains = seen.weight[failure, None, None] * np.log(changed / self.intensity[failure, None])
        logs = sum_rows(cell, gains, len(cell_row)) + self.logs[cell_entry, mode[cell_row], None]
        logs -= (exposed[exact, None] * (scale[cell_row] - 1))[..., None] * HAZARD
        return np.asarray(sum_rows(cell_row, log_sum(logs, 2), len(edit)) - slope[:, None] * scale)
