"""Does a failure mode come back when an edit is in?

That shows within a few runs, far sooner than any change in the mean loss. Each entry has a hazard
of its own for each mode, mostly none, and an edit leaves a part of it: the same part everywhere,
or none on some entries and all on the rest. A mode also turns up by accident, as the face of a
failure that has some other cause.
"""

import math
from dataclasses import dataclass

import numpy as np

from zicato.search.arrays import Ints, Matrix, Observations, log_sum, normalised, sum_rows
from zicato.stats import Floats

HAZARD = np.array([0, 0.15, 0.4, 0.9, 2.0])
HAZARD_PRIOR = np.array([0.9, 0.025, 0.025, 0.025, 0.025])
PRIOR_WEIGHT = 12  # in entries

# The part of a hazard that an edit leaves; and how those parts are spread over entries, by type.
LEFT = np.array([0.03, 0.12, 0.26, 0.5, 1.0])
TYPES = np.vstack([np.eye(len(LEFT)), [0.5, 0, 0, 0, 0.5], [0.15, 0, 0, 0, 0.85]])
WORKS = np.array([0.3, 0.33, 0.25, 0.09, 0, 0.025, 0.005])
WORKS_IN_PART = np.array([0.2, 0.18, 0.12, 0.06, 0, 0.3, 0.14])  # on a mode that may mix causes
IDLE = np.array([0, 0, 0, 0, 1.0, 0, 0])
EXAMPLE = np.array([0.04, 0.01, 0.01, 0.02, 0.4, 0.17, 0.35])
FIX_RATE = 0.38
BY_CHANCE = 0.04  # that an edit repairs a mode that it was not written for
MISLABELLED = 0.15  # accidents for each failure that shows its true mode


@dataclass(frozen=True)
class Cover:
    """What edits leave of modes. A row is one edit on one mode; on any other it leaves all."""

    edit: Ints
    mode: Ints
    left: Floats  # entry x row

    def of(self, edit: Ints, mode: Ints) -> Floats:
        """Entry x row, for these other rows."""
        same = (edit[:, None] == self.edit) & (mode[:, None] == self.mode)
        padded = np.column_stack([self.left, np.ones(len(self.left))])
        return padded[:, np.column_stack([same, np.ones(len(edit), bool)]).argmax(axis=1)]

    def leaves(self, present: Matrix, entry: Ints, modes: int) -> Matrix:
        """Run x mode, for runs of these entries with these edits present."""
        logs = present[:, self.edit] * np.log(self.left, dtype=np.float32)[entry]
        return np.asarray(np.exp(logs @ np.eye(modes, dtype=np.float32)[self.mode]))


@dataclass(frozen=True)
class Remedies:
    cover: Cover  # each edit on its own target, in order; then what else edits seem to help
    types: Floats  # row x type: the posterior
    fits: Floats  # entry x row x LEFT: the likelihood
    unexplored: Floats  # edit x mode: the chance of a repair that no run has looked for
    levels: Floats  # HAZARD x entry x mode: the posterior, with no edit in
    prior: Floats  # HAZARD x mode, after what the entries have shown
    run_hazard: Floats  # by run: of all its modes, with its edits in
    own: Floats  # by failure: its mode's hazard, as the other runs would have predicted it


def fit_remedies(
    data: Observations,
    target: Ints,
    type_prior: Floats,
    cover: Cover,
    prior: Floats,
    accident: Floats,
) -> Remedies:
    """Improve on `cover` and `prior`. `accident` has, by failure, the hazard of other causes."""
    edits, modes, seen = len(target), data.modes.shape[1], data.failures
    entries = _Entries(data, cover, prior, accident)
    expected = data.edits.T @ (entries.timed * entries.mean[data.entry])
    expected[cover.edit, cover.mode] /= cover.left.mean(axis=0)
    surprise = (0.5 * expected - data.shown_with) * (target[:, None] != np.arange(modes))
    others = np.argsort(-surprise, axis=None)[: min((surprise > 0.2).sum(), 6 + edits // 4)]
    edit, mode = np.append(np.arange(edits), others // modes), np.append(target, others % modes)
    chance = min(BY_CHANCE, 0.15 / math.sqrt(max(edits * modes, 1)))
    priors = np.vstack([type_prior, np.tile(chance * WORKS + IDLE, (len(others), 1))])
    unexplored = chance * np.exp(-expected)
    unexplored[edit, mode] = 0

    now = cover.of(edit, mode)
    fits = entries.likelihood(edit, mode, now)
    by_type = fits @ TYPES.T
    types = normalised(np.log(by_type).sum(axis=0) + np.log(priors + 1e-12))
    left = (((types / by_type) @ TYPES) * fits) @ LEFT
    # In steps, or edits that ran together trade the credit back and forth.
    cover = Cover(edit, mode, left**0.6 * now**0.4)

    entries = _Entries(data, cover, prior, accident)
    levels, tried = entries.levels, (data.runs > 0).astype(float)
    prior = (tried @ levels + PRIOR_WEIGHT * HAZARD_PRIOR[:, None]) / (tried.sum() + PRIOR_WEIGHT)
    run_hazard = np.einsum("rm,rm->r", entries.exposure, entries.mean[data.entry])
    # Leaving the failure itself out keeps it from explaining itself.
    others_say = levels[:, seen.entry, seen.mode] / entries.intensity ** np.minimum(seen.weight, 1)
    own = (others_say * entries.own).sum(axis=0) / others_say.sum(axis=0)
    return Remedies(cover, types, fits, unexplored, levels, prior, run_hazard, own)


class _Entries:
    """Each entry's posterior hazards, if edits leave this much."""

    def __init__(self, data: Observations, cover: Cover, prior: Floats, accident: Floats) -> None:
        self.data, self.accident, seen = data, accident, data.failures
        self.exposure = cover.leaves(data.edits, data.entry, data.modes.shape[1])
        self.timed = self.exposure * data.time.astype(np.float32)[:, None]
        self.own = np.outer(HAZARD, self.exposure[seen.run, seen.mode])
        self.intensity = self.own + accident
        logs = np.log(prior)[:, None] - HAZARD[:, None, None] * data.by_entry(self.timed)
        shown = (seen.weight * np.log(self.intensity)).T
        np.add.at(logs.transpose(1, 2, 0), (seen.entry, seen.mode), shown)
        self.logs = logs - log_sum(logs, 0)
        self.levels = np.exp(self.logs)
        self.mean = np.tensordot(HAZARD, self.levels, 1).astype(np.float32)

    def likelihood(self, edit: Ints, mode: Ints, now: Floats) -> Floats:
        """Entry x row x LEFT, with the entry's own hazard integrated out."""
        data, seen = self.data, self.data.failures
        exposed = data.by_entry(data.edits[:, edit] * self.timed[:, mode])
        # An entry that has never shown the mode needs only a first-order term.
        fits = np.exp(-np.minimum(exposed * self.mean[:, mode] / now, 30)[..., None] * LEFT)
        exact = np.zeros(self.mean.shape, bool)
        exact[seen.entry, seen.mode] = True
        exact = exact[:, mode] & (exposed > 0)
        entry, row = np.nonzero(exact)
        scale = LEFT / now[entry, row, None]

        failure, of_row = np.nonzero((seen.mode[:, None] == mode) * data.edits[seen.run][:, edit])
        cell = np.searchsorted(entry * len(edit) + row, seen.entry[failure] * len(edit) + of_row)
        changed = (
            scale[cell, None] * self.own.T[failure, :, None] + self.accident[failure, None, None]
        )
        gains = seen.weight[failure, None, None] * np.log(
            changed / self.intensity.T[failure, :, None]
        )
        logs = sum_rows(cell, gains, len(row)) + self.logs[:, entry, mode[row]].T[..., None]
        logs -= (exposed[entry, row, None] * (scale - 1))[:, None] * HAZARD[:, None]
        fits[entry, row] = normalised(log_sum(logs, 1)) + 1e-30
        return np.asarray(fits)
