"""Choosing the next run: the entry and the mixture of edits that would teach the most."""

import numpy as np

from zicato.search.beliefs import Beliefs
from zicato.search.remedies import LEFT
from zicato.stats import Floats

SETTLED = 0.001  # of a failure: less than this at stake is not worth a run
TARGETED = 0.45  # of runs, at most, try an edit on the entries that show its mode
HUNTING = 0.5  # of the rest go where an edit may have broken something
MOST_ON = 0.75
FOCUS = 2.0


class Trials:
    def __init__(self, beliefs: Beliefs) -> None:
        self.beliefs, self.rng = beliefs, beliefs.rng
        remedies, wins = beliefs.remedies, (beliefs.edge > 0).mean(axis=0)
        # Doubtful edits are in about half of the mixtures, which is what tells them apart.
        self.presence = np.where(wins > 0.04, np.minimum(np.sqrt(wins), MOST_ON), 0)
        self.presence[beliefs.is_example] = 0.2
        self.presence[[column for column in beliefs.best if beliefs.is_example[column]]] = 0.99
        self.presence *= beliefs.open

        crowded = np.bincount(beliefs.target[beliefs.best], minlength=len(beliefs.modes)) > 1
        self.stacks = beliefs.is_example.copy()
        self.stacks[beliefs.best] |= crowded[beliefs.target[beliefs.best]]

        works = remedies.posterior[:, LEFT < 0.7].sum(axis=1)
        self.untested = np.zeros_like(remedies.left)  # edit x mode: the loss at stake
        self.untested[remedies.edit, remedies.mode] = works * (1 - works)
        self.untested = np.minimum(self.untested * beliefs.cost, 2 * beliefs.regret[:, None])
        self.untested[self.untested < SETTLED] = 0
        self.questions = self.untested
        if not self.untested.any():  # an edit may yet repair a mode that it was not written for
            idle = beliefs.open & ~beliefs.is_example & (wins < 0.5)
            self.questions = remedies.unexplored * beliefs.cost * idle[:, None]
            self.questions[self.questions < 2 * SETTLED] = 0

        stakes = np.sqrt(beliefs.regret) * self.presence
        at_stake = np.array([stakes[list(factor)].min() for factor in beliefs.factors])
        self.suspects = (beliefs.harms.doubt @ at_stake) ** FOCUS + 1e-30
        self.worthwhile = bool(self.questions.any() or (beliefs.regret > SETTLED).any())

    def room_for_more(self) -> Floats:
        """By mode: what one more edit that works would add to the best of those at hand."""
        beliefs = self.beliefs
        best = np.zeros((len(beliefs.modes), len(beliefs.worth)))
        np.maximum.at(best, beliefs.target[beliefs.open], beliefs.worth.T[beliefs.open])
        return np.asarray(np.maximum(0.85 * beliefs.cost[:, None] - best, 0).mean(axis=1))

    def next(self) -> tuple[int | None, list[int]]:
        """An entry's row, or None for any entry; and the edits, the one on trial first."""
        beliefs, row = self.beliefs, None
        present = self.rng.random(len(self.presence)) < self.presence
        first: list[int] = []
        if self.rng.random() < min(TARGETED, 40 * self.questions.sum()):
            subject, mode = divmod(self._pick(self.questions.ravel()), len(beliefs.modes))
            row = self._pick(beliefs.prone[:, mode] ** 2 + 1e-12)
            present &= (beliefs.target != mode) | beliefs.is_example
            present[subject] = False
            first = [subject] if self.rng.random() < 0.9 else []  # sometimes none, for contrast
        elif self.rng.random() < HUNTING and beliefs.regret.any():
            row = self._pick(self.suspects)
        rest = np.flatnonzero(present)
        rest = rest[np.argsort(self.rng.exponential(size=len(rest)) / self.presence[rest])]
        edits: list[int] = []
        barred: set[str] = set()
        taken: set[int] = set()  # modes: two edits for one would share the credit
        for column in [*first, *rest.tolist()]:
            mode = int(beliefs.target[column])
            if beliefs.ids[column] not in barred and (mode not in taken or self.stacks[column]):
                edits.append(column)
                barred |= beliefs.candidates.rivals[beliefs.ids[column]]
                taken.update([] if self.stacks[column] else [mode])
        return row, edits

    def _pick(self, weights: Floats) -> int:
        edges = np.cumsum(weights)
        return int(np.searchsorted(edges, self.rng.random() * edges[-1], side="right"))
