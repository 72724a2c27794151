"""Choosing the next run: the entry and the mixture of edits that would teach the most."""

from functools import cached_property

import numpy as np

from zicato.search.beliefs import Beliefs
from zicato.stats import Floats

TARGETED = 0.45  # of runs, at most, try an edit on the entries that show its mode
HUNTING = 0.5  # of the rest go where an edit may have broken something
MOST_ON = 0.75  # no edit is in every run, or nothing would show what it breaks


class Trials:
    def __init__(self, beliefs: Beliefs, settled: float) -> None:
        """`settled`: with less than this at stake, a question is not worth a run."""
        self.beliefs, self.rng, self.settled = beliefs, beliefs.rng, settled
        found, wins = beliefs.fit.remedies, (beliefs.edge > 0).mean(axis=0)
        self.is_best = np.zeros(len(wins), bool)
        self.is_best[beliefs.best] = True
        # Doubtful edits are in about half of the mixtures, which is what tells them apart.
        self.presence = np.where(wins > 0.04, np.minimum(np.sqrt(wins), MOST_ON), 0)
        self.presence[self.is_best] = np.maximum(self.presence[self.is_best], 0.6)
        self.presence[beliefs.is_example] = np.where(self.is_best, 0.98, 0.1)[beliefs.is_example]
        self.presence *= beliefs.open

        questions = np.zeros_like(found.unexplored)  # edit x mode: the loss at stake
        questions[found.cover.edit, found.cover.mode] = beliefs.row_works * (1 - beliefs.row_works)
        questions = np.minimum(questions * beliefs.cost, 2 * beliefs.regret[:, None])
        if not (questions > settled).any():  # an edit may repair a mode it was not written for
            idle = beliefs.open & ~beliefs.is_example & ~self.is_best
            questions = found.unexplored * beliefs.cost * idle[:, None] / 2
        self.questions = _Lottery((questions * (questions > settled)).ravel())

        stakes = np.sqrt(beliefs.regret) * self.presence
        at_stake = np.array([stakes[list(factor)].min() for factor in beliefs.fit.factors])
        self.suspects = _Lottery((beliefs.fit.harms.doubt @ at_stake) ** 2)
        self.worthwhile = bool(self.questions.total or (beliefs.regret > settled).any())

    @cached_property
    def room_for_more(self) -> Floats:
        """By mode: what one more edit that works would add to the best of those at hand."""
        beliefs = self.beliefs
        single, together = np.zeros((2, len(beliefs.modes), len(beliefs.worth)))
        np.maximum.at(single, beliefs.target[beliefs.open], beliefs.worth.T[beliefs.open])
        np.add.at(together, beliefs.target[self.is_best], beliefs.worth.T[self.is_best])
        room = 0.85 * beliefs.cost[:, None] - np.maximum(single, together)
        return np.asarray(np.maximum(room, 0).mean(axis=1))

    def next(self, runs: int) -> tuple[list[int | None], list[int]]:
        """Rows of entries, None for any entry; and their edits, the one on trial first."""
        beliefs = self.beliefs
        present = self.rng.random(len(self.presence)) < self.presence
        first: list[int] = []
        rows: list[int | None] = []
        for _ in range(runs):
            if self.rng.random() < min(TARGETED, 0.04 * self.questions.total / self.settled):
                subject, mode = divmod(self.questions.draw(self.rng), len(beliefs.modes))
                rows.append(_Lottery(beliefs.prone[:, mode] ** 2 + 1e-12).draw(self.rng))
                present &= beliefs.target != mode
                present[subject] = False
                first += [subject] if self.rng.random() < 0.9 else []  # or none, for contrast
            else:
                hunting = self.rng.random() < HUNTING and self.suspects.total
                rows.append(self.suspects.draw(self.rng) if hunting else None)
        rest = np.flatnonzero(present)
        rest = rest[np.argsort(self.rng.exponential(size=len(rest)) / self.presence[rest])]
        edits: list[int] = []
        barred = np.zeros(len(present), bool)  # two alternatives in one run would share the credit
        for column in [*first, *rest.tolist()]:
            if not barred[column] and column not in edits:
                edits.append(column)
                barred |= beliefs.alternatives[column]
        return rows, edits


class _Lottery:
    def __init__(self, weights: Floats) -> None:
        self.edges = np.cumsum(weights)
        self.total = float(self.edges[-1]) if len(weights) else 0.0

    def draw(self, rng: np.random.Generator) -> int:
        return int(np.searchsorted(self.edges, rng.random() * self.total, side="right"))
