"""What does an edit break?

Harm seldom spreads evenly: an edit usually breaks a few entries badly and leaves the rest alone.
Modelling that finds it in far fewer runs than a change in the mean would need, and says on which
entries to look next. A *factor* is an edit, or a pair of edits that may hurt only together.
Any kind of failure counts here, so an edit that swaps one failure for another earns nothing.
"""

from dataclasses import dataclass

import numpy as np

from zicato.search.arrays import Ints, Matrix, Observations, log_sum, normalised, sum_rows
from zicato.search.remedies import MISLABELLED, Remedies
from zicato.stats import Floats

# The hazard that a factor adds to an entry, and the chance that this fails a run.
ADDED = np.array([0, 0.17, 0.43, 0.8, 2.0])
RISK = np.array([0, 0.15, 0.35, 0.55, 0.95])
# How those risks are spread over entries, for each type of factor.
TYPES = np.array(
    [
        [1, 0, 0, 0, 0],  # harmless
        [0.8, 0.17, 0.03, 0, 0],  # trips up some entries now and then
        [0.8, 0.02, 0.16, 0.02, 0],  # or often
        [0.8, 0, 0.03, 0.16, 0.01],  # or mostly
        [0.96, 0, 0, 0.005, 0.035],  # breaks a few for certain
        [0.7, 0, 0.02, 0.03, 0.25],  # breaks many for certain
        [0.15, 0.6, 0.2, 0.05, 0],  # weighs on all
        [0.05, 0.02, 0.03, 0.1, 0.8],  # breaks nearly everything
    ]
)
EDIT, EXAMPLE, PAIR = range(3)
PRIORS = np.array(
    [
        [0.68, 0.09, 0.11, 0.07, 0.03, 0.008, 0.008, 0.004],
        [0.97, 0.002, 0.001, 0.001, 0.025, 0.0005, 0.0003, 0.0002],
        [0.935, 0.018, 0.024, 0.015, 0.006, 0.001, 0.0005, 0.0005],
    ]
)
PRIOR_WEIGHT = np.array([12, 100, 16])  # in factors: how soon this agent's own record takes over

# An entry's own hazard. In the last column its modes are the factors' doing, and not its own.
BACKGROUND = np.array([0.01, 0.07, 0.2, 0.07])
OWN_MODES = np.array([1, 1, 1, 0.1])
BACKGROUND_PRIOR = np.array([0.25, 0.62, 0.05, 0.08])


@dataclass(frozen=True)
class Harms:
    types: Floats  # factor x type: the posterior
    size: Floats  # factor x type: its mean risk over the board, if of that type
    added: Floats  # entry x factor: the mean hazard
    doubt: Floats  # entry x factor: the variance of its risk
    background: Floats  # by entry
    priors: Floats  # PRIORS, after what this agent's factors have shown
    faces: Floats  # by mode: its share of the accidents


def accidents(
    data: Observations, present: Matrix, added: Floats, background: Floats, run_hazard: Floats
) -> Floats:
    """By failure: the hazard of every cause but the entry's own modes."""
    seen = data.failures
    from_factors = (present[seen.run] * added.astype(np.float32)[seen.entry]).sum(axis=1)
    return np.asarray(from_factors + background[seen.entry] + MISLABELLED * run_hazard[seen.run])


def fit_harms(
    data: Observations,
    present: Matrix,
    sorts: Ints,
    remedies: Remedies,
    added: Floats,
    priors: Floats,
    faces: Floats,
) -> Harms:
    """Improve on `added`, `priors` and `faces`. `present` is run x factor."""
    seen, entries = data.failures, len(data.weights)
    own_hazard = data.by_entry(data.time * remedies.run_hazard)[:, None] * OWN_MODES
    quiet = np.log(BACKGROUND_PRIOR) - own_hazard - np.outer(data.by_entry(data.time), BACKGROUND)
    exposed = data.by_entry(present * data.time.astype(np.float32)[:, None])
    blame = _Blame(data, present, remedies, faces)
    for _ in range(3):
        stray = accidents(data, present, added, np.zeros(entries), remedies.run_hazard)
        background, logs = blame.weigh(stray, added, quiet)
        logs -= exposed[..., None] * ADDED
        fits = np.exp(logs - logs.max(axis=2, keepdims=True)) + 1e-30
        by_type = fits @ TYPES.T
        types = normalised(np.log(by_type).sum(axis=0) + np.log(priors[sorts]))
        levels = ((types / by_type) @ TYPES) * fits
        added = (added + levels @ ADDED) / 2  # in steps, or factors trade the blame
    counted = np.eye(len(PRIORS))[sorts].T @ types + PRIORS * PRIOR_WEIGHT[:, None]
    on_board = np.tensordot(data.weights, (fits @ (TYPES * RISK).T) / by_type, 1)
    by_accident = faces[seen.mode] * (stray + (background @ BACKGROUND)[seen.entry])
    shares = np.bincount(seen.mode, by_accident / (by_accident + remedies.own), len(faces)) + 2
    return Harms(
        types=types,
        size=0.6 * on_board + 0.4 * TYPES @ RISK,  # the board is only a sample of the tasks
        added=added,
        doubt=np.maximum(levels @ RISK**2 - (levels @ RISK) ** 2, 0),
        background=background @ BACKGROUND,
        priors=counted / counted.sum(axis=1, keepdims=True),
        faces=shares / shares.sum(),
    )


def regress_harms(data: Observations, sorts: Ints, remedies: Remedies, faces: Floats) -> Harms:
    """The same from a regression within entries, for when there are thousands of runs.

    So many show harm in the mean, and would make `fit_harms` swing between blaming all and none.
    An edit's clashes with those that it runs beside count as its own harm.
    """
    excess = data.failure + np.expm1(-(1 + MISLABELLED) * remedies.run_hazard)
    runs = np.maximum(data.runs, 1)
    usual = (data.by_entry(data.edits) / runs[:, None]).astype(np.float32)
    centred = data.edits - usual[data.entry]
    # By weight, not by how often an entry was picked; but a run or two cannot speak for an entry.
    weight = (data.weights / (runs + np.median(runs)))[data.entry].astype(np.float32)
    weighted = centred * (weight / weight.mean())[:, None]
    inverse = np.linalg.inv(weighted.T @ centred + np.eye(len(sorts)))
    effect = inverse @ (weighted.T @ excess.astype(np.float32))
    noise = (excess - (data.by_entry(excess) / runs)[data.entry]).var()
    variance = noise * (
        ((inverse @ (weighted.T @ weighted)) * inverse).sum(axis=1) + np.diag(inverse) ** 2
    )
    # Only a run that would have passed can be hurt.
    shown = (1 - data.failure.mean()) * TYPES @ RISK
    misfit = (effect[:, None] - shown) ** 2 / (variance[:, None] + (0.2 * shown) ** 2 + 1e-5)
    types = normalised(np.log(PRIORS[sorts]) - misfit / 2)
    added = np.tile(types @ TYPES @ ADDED, (len(runs), 1))
    priors = np.vstack([PRIORS[:PAIR], np.eye(len(TYPES))[0]])
    size, background = np.tile(TYPES @ RISK, (len(sorts), 1)), np.full(len(runs), BACKGROUND[1])
    return Harms(types, size, added, np.zeros_like(added), background, priors, faces)


class _Blame:
    """The failures, each with the factors that might be to blame."""

    def __init__(
        self, data: Observations, present: Matrix, remedies: Remedies, faces: Floats
    ) -> None:
        seen = self.seen = data.failures
        self.own = remedies.own[:, None] * OWN_MODES
        # If the factors are behind an entry's modes, they fail it in the ways that it fails.
        counts = data.by_entry(data.modes)
        alike = counts[seen.entry, seen.mode] - seen.weight / data.sharpness + faces[seen.mode]
        alike /= counts.sum(axis=1)[seen.entry] - seen.weight / data.sharpness + 1
        self.faces = np.where(OWN_MODES < 1, alike[:, None], faces[seen.mode, None])
        self.factor, self.failure = np.nonzero(present[seen.run].T)
        cells = self.factor * len(data.weights) + seen.entry[self.failure]
        self.starts = np.flatnonzero(np.diff(cells, prepend=-1))

    def weigh(self, stray: Floats, added: Floats, quiet: Floats) -> tuple[Floats, Floats]:
        """Each entry's posterior background, and the log likelihood of entry x factor x ADDED."""
        seen, failure, factor = self.seen, self.failure, self.factor
        intensity = self.own + self.faces * (stray[:, None] + BACKGROUND)
        totals = quiet + sum_rows(seen.entry, seen.weight[:, None] * np.log(intensity), len(quiet))
        background, logs = normalised(totals), np.zeros((*added.shape, len(ADDED)))
        if len(failure):
            change = (ADDED[:, None] - added[seen.entry[failure], factor]).astype(np.float32)
            slope = (self.faces / intensity).astype(np.float32)[failure].T
            each = np.log(np.maximum(1 + change[:, None] * slope, 1e-6))
            gains = np.add.reduceat(
                each * seen.weight.astype(np.float32)[failure], self.starts, axis=2
            )
            entry, factor = seen.entry[failure[self.starts]], factor[self.starts]
            logs[entry, factor] = log_sum(gains + np.log(background[entry].T + 1e-30), 1).T
        return background, logs
