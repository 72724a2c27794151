"""What each edit would do on top of the champion, with draws from the posterior for the doubt."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from zicato.search import harms, remedies
from zicato.search.arrays import Ints
from zicato.search.candidates import Candidates
from zicato.search.evidence import Evidence
from zicato.search.fitting import Factor, Fit, fit
from zicato.search.remedies import HAZARD, LEFT, MISLABELLED
from zicato.stats import Floats
from zicato.workspace.records import Estimate

DRAWS = 128
CLUTTER = 0.003  # what any added text is taken to cost, on a board of up to 100 entries
LIKE_TASKS = 0.6  # a worked example is taken to repair this many unseen tasks like its own
TRUST = 0.9  # a mode is found on the board, and so is a little rarer off it
PAIRS = 70  # of edits, examined for clashes
ALIKE = 0.6  # how far two edits' repairs overlap before one can stand in for the other


class Beliefs:
    """Arrays here are by edit, in the order of `ids`, and in units of a whole failure."""

    def __init__(
        self, evidence: Evidence, candidates: Candidates, before: "Beliefs | None" = None
    ) -> None:
        self.evidence, self.candidates, self.rng = evidence, candidates, evidence.lab.rng
        history = evidence.lab.history
        self.runs, self.ids = len(evidence.runs), list(evidence.columns)
        self.records = [history.edits[id] for id in self.ids]
        self.is_example = np.array([bool(record.example) for record in self.records], bool)
        self.open = np.array([id in candidates.edits for id in self.ids], bool)
        self.promoted = [evidence.columns[id] for id in history.lineage(history.champion)]
        pairs = before.likely_pairs() if before else []
        self.fit: Fit = fit(evidence, self.records, pairs, before.fit if before else None)
        self.modes, self.weights = self.fit.modes, self.fit.data.weights
        self.clutter = CLUTTER * min(1, (100 / len(self.weights)) ** 0.5)
        self._price_remedies()
        self._price_harms()
        self.best = self._choose()

    def named(self, columns: Iterable[int]) -> list[str]:
        return [self.ids[column] for column in columns]

    def hazards(self, edits: Sequence[int]) -> Floats:
        """HAZARD x entry x mode: each level as it would be with these edits on the champion."""
        rows = np.arange(len(self.weights))
        present = np.zeros((len(rows), len(self.ids)), np.float32)
        present[:, [*self.promoted, *edits]] = 1
        leaves = self.fit.remedies.cover.leaves(present, rows, len(self.modes))
        return np.asarray(HAZARD[:, None, None] * leaves * (1 + MISLABELLED))

    @cached_property
    def alternatives(self) -> NDArray[np.bool_]:
        """Edit x edit: whether only one of the two is wanted, or can be had."""
        cover = self.fit.remedies.cover
        shape = np.sqrt(self.stake[:, cover.mode]) * self.saving
        shared = (shape.T @ shape) * (cover.mode[:, None] == cover.mode)
        shared = self.onto.T @ shared @ self.onto
        size = np.sqrt(np.diag(shared)) + 1e-12
        alike = (shared > ALIKE * np.outer(size, size)) & np.outer(*[~self.is_example] * 2)
        for column in range(len(self.ids)):
            alike[column, self._rivals(column)] = True
        np.fill_diagonal(alike, False)
        return np.asarray(alike)

    @cached_property
    def worth(self) -> Floats:
        """Draw x edit: its own effect, beside those of the best edits that it would not replace."""
        beside = np.zeros_like(self.clash)
        beside[:, self.best] = ~self.alternatives[:, self.best]
        worth = self.benefit - self.side - (self.clash * beside).sum(axis=1)
        for column, (one, other) in self.pairs:
            surprise = self.harm[:, column] - self.clash[one, other]
            worth[:, one] -= surprise * beside[one, other]
            worth[:, other] -= surprise * beside[other, one]
        return np.asarray(worth)

    @cached_property
    def edge(self) -> Floats:
        """Draw x edit: by how much it beats the best thing to do without it."""
        edge = self.worth * self.open
        for column, others in enumerate(self.alternatives & self.open):
            edge[:, column] -= self.worth[:, others].max(axis=1, initial=0)
        return np.asarray(edge)

    @cached_property
    def regret(self) -> Floats:
        """The loss to expect from deciding about each edit now."""
        sides = [np.maximum(sign * self.edge, 0).mean(axis=0) for sign in (1, -1)]
        return np.asarray(np.minimum(*sides) * ~self.is_example)

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Each open edit's own effect, as a fall in the board's loss."""
        ordered = np.sort(self.fit.unit * self.worth, axis=0)
        low, mean, high = ordered[DRAWS // 40], ordered.mean(axis=0), ordered[-1 - DRAWS // 40]
        coarse = 0.2 * np.abs(mean) + self.clutter  # the model has only a few levels of effect
        low, high = mean - np.hypot(mean - low, coarse), mean + np.hypot(high - mean, coarse)
        return {
            id: Estimate(value=mean[i], low=low[i], high=high[i])
            for i, id in enumerate(self.ids)
            if self.open[i]
        }

    def likely_pairs(self) -> list[Factor]:
        """The pairs of edits that might end up together."""
        # Benefit counts too: an edit that is blamed for a clash is cleared only through its pairs.
        promise = (self.edge > 0).mean(axis=0) + 2 * self.benefit.mean(axis=0)
        promise *= self.open & ~self.is_example
        promise[self.promoted[-6:]] = 1
        promise *= self.works > 0.6
        promise[self.best] += self.works[self.best] * ~self.is_example[self.best]
        together = np.triu(np.outer(promise, promise) * ~self.alternatives, 1)
        likely = np.argsort(-together, axis=None)[: min(PAIRS, int((together > 0.02).sum()))]
        return [divmod(pair, len(self.ids)) for pair in likely.tolist()]

    def _price_remedies(self) -> None:
        found, hazards = self.fit.remedies, self.hazards([])
        cover = found.cover
        self.prone: Floats = 1 - (found.levels * np.exp(-hazards)).sum(axis=0)  # entry x mode
        # A repair pays only in runs that no other mode fails; about half of those will be repaired.
        others = np.log1p(-self.prone / 2)
        others = others.sum(axis=1, keepdims=True) - others - self.fit.harms.background[:, None]
        self.stake: Floats = TRUST * self.weights[:, None] * np.exp(others) * self.prone
        self.cost: Floats = self.stake.sum(axis=0)  # by mode, under the champion

        hazard = -np.log(np.maximum(1 - self.prone, 0.05))[:, cover.mode, None]
        hazard = np.maximum(hazard, 0.3)  # an entry that may be prone is so at a real rate
        saved = 1 - np.expm1(-hazard * LEFT) / np.expm1(-hazard)
        by_type = (found.fits * saved) @ remedies.TYPES.T / (found.fits @ remedies.TYPES.T)
        self.saving: Floats = (by_type * found.types).sum(axis=2)  # entry x row: part of the stake
        totals = np.einsum("er,ert->rt", self.stake[:, cover.mode], by_type)
        self.onto = np.eye(len(self.ids))[cover.edit]
        self.benefit: Floats = totals[np.arange(len(totals)), self._draw(found.types)] @ self.onto
        self.benefit -= self.clutter * ~self.is_example
        self.row_works = 1 - found.types @ remedies.IDLE
        self.works = (self.row_works[:, None] * self.onto).max(axis=0, initial=0)
        expected = (totals * found.types).sum(axis=1)[:, None] * self.onto
        self.target: Ints = cover.mode[expected.argmax(axis=0)] if self.ids else self.fit.aim

    def _price_harms(self) -> None:
        found, count = self.fit.harms, len(self.ids)
        exposed = 1 - min(0.6, self.weights @ found.background + 0.4 * self.cost.sum())
        self.harm = exposed * found.size[np.arange(len(found.size)), self._draw(found.types)]
        self.pairs = list(enumerate(self.fit.factors))[count:]
        usual = exposed * found.priors[harms.PAIR] @ harms.TYPES @ harms.RISK
        self.clash = usual * np.outer(~self.is_example, ~self.is_example) * (1 - np.eye(count))
        for column, (one, other) in self.pairs:
            self.clash[one, other] = self.clash[other, one] = self.harm[:, column].mean()
        self.side = self.harm[:, :count] + self.clash[:, self.promoted].sum(axis=1)

    def _rivals(self, column: int) -> list[int]:
        columns = self.evidence.columns
        return [columns[id] for id in self.candidates.rivals[self.ids[column]] if id in columns]

    def _draw(self, posterior: Floats) -> Ints:
        """Evenly spaced quantiles in random order, which are steadier than independent draws."""
        levels = np.tile((np.arange(DRAWS)[:, None] + 0.5) / DRAWS, (1, len(posterior)))
        levels = self.rng.permuted(levels, axis=0)
        return np.asarray((levels[..., None] > posterior.cumsum(axis=1)[:, :-1]).sum(axis=2))

    def _choose(self) -> list[int]:
        """Greedily; each edit gains only on what the others leave."""
        cover, stake = self.fit.remedies.cover, self.stake.copy()
        price = self.side.mean(axis=0) + self.clutter
        by_row = (stake[:, cover.mode] * self.saving).sum(axis=0)
        free, chosen = self.open & ~self.is_example, list[int]()
        while free.any() and (gain := np.where(free, by_row @ self.onto - price, 0)).max() > 0:
            chosen.append(column := int(gain.argmax()))
            free[[column, *self._rivals(column)]] = False
            price += self.clash[column]
            for row in np.flatnonzero(cover.edit == column):
                # Squared, since two remedies for one entry mostly repair the same runs.
                stake[:, cover.mode[row]] *= (1 - self.saving[:, row]) ** 2
                same = cover.mode == cover.mode[row]
                by_row[same] = stake[:, cover.mode[row]] @ self.saving[:, same]
        return chosen + self._examples(stake, by_row @ self.onto)

    def _examples(self, stake: Floats, gain: Floats) -> list[int]:
        """An example is kept while its entry needs it, since it hides that entry's gain."""
        needs = np.sqrt(stake.sum(axis=1) / (self.stake.sum(axis=1) + 1e-12))
        chosen = []
        for column in np.flatnonzero(self.open & self.is_example).tolist():
            row = self.evidence.rows.get(self.records[column].example, 0)
            heeded = self.evidence.heeded(self.ids[column])
            unseen = self.weights[row] * (
                LIKE_TASKS * needs[row] * (2 * heeded - 1) - (needs[row] < 0.4)
            )
            self.benefit[:, column] += unseen
            if unseen + gain[column] * heeded > self.side[:, column].mean():
                chosen.append(column)
        return chosen
