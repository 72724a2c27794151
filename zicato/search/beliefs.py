"""What each edit would do on top of the champion, with draws from the posterior for the doubt."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from zicato.search import harms, remedies
from zicato.search.arrays import Observations
from zicato.search.candidates import Candidates
from zicato.search.evidence import Evidence
from zicato.search.harms import RISK, TYPES, Harms
from zicato.search.power import Outlook
from zicato.search.remedies import HAZARD, LEFT, Remedies
from zicato.stats import Floats
from zicato.workspace.records import EditRecord, Estimate

DRAWS = 128
CLUTTER = 0.003  # what any added text is taken to cost, as a share of a failure
LIKE_TASKS = 0.6  # a worked example is taken to repair this many tasks like its own
TURNS = 2
TRUST = 0.9
HOPE = 0.85
UNFORESEEN = 0.12
PAIRED = 10  # edits whose pairs are examined for clashes

Factor = tuple[int, ...]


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
        targets = [evidence.target(record.id, record.symptoms) for record in self.records]
        data, self.modes, self.unit = evidence.observations(targets)
        self._data = data
        self.weights, self.sharpness = data.weights, data.sharpness
        self.aim = np.array([self.modes.index(mode) for mode in targets], np.intp)
        promoted = [evidence.columns[id] for id in history.lineage(history.champion)]
        self.factors: list[Factor] = [(column,) for column in range(len(self.ids))]
        self.factors += before.likely_pairs(promoted) if before else []
        self.remedies, self.harms = self._fit(data, before)
        self._price_remedies(promoted)
        self._price_harms(promoted)
        self.best = self._choose()

    def named(self, columns: Iterable[int]) -> list[str]:
        return [self.ids[column] for column in columns]

    def leaves(self, columns: Sequence[int]) -> Floats:
        """By mode: the part that these edits leave."""
        return np.asarray(self.remedies.left[list(columns)].prod(axis=0))

    @cached_property
    def worth(self) -> Floats:
        """Draw x edit: its own effect, beside the best edits for other modes."""
        beside = np.zeros((len(self.ids), len(self.ids)))
        beside[:, self.best] = self.target[:, None] != self.target[self.best]
        worth = self.benefit - self.side - (self.clash * beside).sum(axis=1)
        for column, (one, other) in self.pairs:
            surprise = self.harm[:, column] - self.clash[one, other]
            worth[:, one] -= surprise * beside[one, other]
            worth[:, other] -= surprise * beside[other, one]
        return np.asarray(worth)

    @cached_property
    def edge(self) -> Floats:
        """Draw x edit: by how much it beats the best thing to do without it."""
        worth = self.worth * self.open
        rival = np.zeros_like(worth)
        for mode in np.unique(self.target[~self.is_example]):
            group = np.flatnonzero((self.target == mode) & ~self.is_example)
            top = np.sort(np.column_stack([np.zeros((DRAWS, 2)), worth[:, group]]), axis=1)
            rival[:, group] = np.where(worth[:, group] < top[:, -1:], top[:, -1:], top[:, -2:-1])
        return np.asarray(worth - rival)

    @cached_property
    def regret(self) -> Floats:
        """The loss to expect from deciding about each edit now."""
        sides = [np.maximum(sign * self.edge, 0).mean(axis=0) for sign in (1, -1)]
        return np.asarray(np.minimum(*sides) * ~self.is_example)

    def estimates(self) -> dict[str, Estimate]:
        """Each open edit's own effect, as a fall in the board's loss."""
        ordered = np.sort(self.unit * self.worth, axis=0)
        low, mean, high = ordered[DRAWS // 40], ordered.mean(axis=0), ordered[-1 - DRAWS // 40]
        return {
            id: Estimate(value=mean[i], low=min(low[i], mean[i]), high=max(high[i], mean[i]))
            for i, id in enumerate(self.ids)
            if self.open[i]
        }

    def outlook(self, chosen: Sequence[int]) -> Outlook:
        """What a gate on these edits should expect to see."""
        lab, rows, chosen = self.evidence.lab, self.evidence.rows, list(chosen)
        records = [self.records[column] for column in chosen]
        counted, fresh = np.ones(len(rows)), np.ones(len(rows))
        counted[[rows[r.example] for r in records if r.example in rows]] = 0
        fresh[[rows[id] for r in records for id in r.quoted if id in rows]] = 0
        # Held-out entries are taken to be like the others, and never quoted.
        counting = self.weights * (lab.holdout_share + (1 - lab.holdout_share) * counted)
        unquoted = self.weights * (lab.holdout_share + (1 - lab.holdout_share) * fresh)

        inside = [set(factor) <= set(chosen) for factor in self.factors]
        before = 1 - self._passing(self.leaves(self.promoted), self.promoted)
        after = 1 - self._passing(self.leaves([*self.promoted, *chosen]), [*self.promoted, *chosen])
        before, after = self._as_seen(before, []), self._as_seen(after, chosen)
        by_entry = before - after
        doubt = (self.benefit[:, chosen].sum(axis=1) - self.harm[:, inside].sum(axis=1)).std()
        luck = float(counting @ (before * (1 - before) + after * (1 - after)))
        gain, flaky = HOPE * float(counting @ by_entry), self.evidence.flakiness
        # A steady agent's luck does not average out over repeats: it is fixed for each entry.
        settled_luck = (
            (1 - flaky) * luck * float(self.weights @ self.weights) * lab.holdout_share**0.5
        )
        return Outlook(
            gain=self.unit * gain,
            doubt=self.unit * (float(doubt) ** 2 + settled_luck + (UNFORESEEN * gain) ** 2) ** 0.5,
            scatter=self.unit**2 * luck * flaky / self.sharpness,
            square=self.unit**2
            * (luck * (1 + flaky) / 2 / self.sharpness + float(counting @ by_entry**2)),
            unquoted_share=float(unquoted.sum()),
            unquoted_gain=self.unit * HOPE * float(unquoted @ by_entry / max(unquoted.sum(), 1e-9)),
        )

    def likely_pairs(self, promoted: Sequence[int]) -> list[Factor]:
        """The pairs of edits that might end up together."""
        promise = (self.edge > 0).mean(axis=0) * (self.open & ~self.is_example)
        # An edit that takes the blame for a clash is never cleared unless its pairs stay in.
        promise += 2 * self.benefit.mean(axis=0) * (self.open & ~self.is_example)
        promise[list(promoted)[-PAIRED // 2 :]] = 1
        promise *= self.remedies.left.min(axis=1) < 0.5
        likely = np.argsort(-promise)[: min(PAIRED, int((promise > 0.03).sum()))]
        return list(itertools.combinations(sorted(likely.tolist()), 2))

    def _fit(self, data: Observations, before: "Beliefs | None") -> tuple[Remedies, Harms]:
        """The two models take turns, each explaining the failures that the other does not."""
        left_prior = np.array([_left_prior(r) for r in self.records]).reshape(-1, len(LEFT))
        left = np.ones((len(self.ids), len(self.modes)))
        left[np.arange(len(self.ids)), self.aim] = left_prior @ LEFT
        levels = np.tile(remedies.HAZARD_PRIOR, (len(self.modes), 1))
        faces = np.full(len(self.modes), 1 / len(self.modes))
        sorts = np.full(len(self.factors), harms.PAIR)
        sorts[: len(self.ids)] = np.where(self.is_example, harms.EXAMPLE, harms.EDIT)
        priors = before.harms.priors if before else harms.PRIORS
        added = np.tile((priors @ TYPES @ harms.ADDED)[sorts], (len(self.weights), 1))
        background = before.harms.background if before else np.full(len(self.weights), 0.06)
        if before:
            new, old = _shared(self.modes, before.modes)
            left[: len(before.ids), new] = before.remedies.left[:, old]
            levels[new], faces[new] = before.remedies.prior[old], before.harms.faces[old]
            new, old = _shared(self.factors, before.factors)
            added[:, new] = before.harms.added[:, old]

        first, second = ([factor[end] for factor in self.factors] for end in (0, -1))
        present = data.edits[:, first] * data.edits[:, second]
        run_hazard = np.full(len(data.entry), 0.4)
        for _ in range(TURNS if before else 3 * TURNS):
            stray = harms.accidents(data, present, added, background, run_hazard)
            accident = stray * faces[data.failures.mode]
            helps = remedies.fit_remedies(data, self.aim, left_prior, left, levels, accident)
            hurts = harms.fit_harms(data, present, sorts, helps, added, priors, faces)
            left, levels, run_hazard = np.sqrt(left * helps.left), helps.prior, helps.run_hazard
            added, priors, faces, background = (
                hurts.added,
                hurts.priors,
                hurts.faces,
                hurts.background,
            )
        return helps, hurts

    def _as_seen(self, expected: Floats, edits: Sequence[int]) -> Floats:
        """By entry: the model's chance of failing, corrected by runs of these very edits."""
        data, wanted = self._data, np.zeros(len(self.ids), np.float32)
        wanted[[*self.promoted, *edits]] = 1
        same = data.edits @ (2 * wanted - 1) == wanted.sum()
        trust = 0.1 + 6 * self.evidence.flakiness / self.sharpness  # in runs
        runs, failures = (
            np.bincount(data.entry, same * w, len(expected)) for w in (1.0, data.failure)
        )
        return np.asarray((failures + trust * expected) / (runs + trust))

    def _passing(self, leaves: Floats, edits: Sequence[int]) -> Floats:
        """By entry: the chance of a clean run with these edits in."""
        spared = np.exp(-np.outer(leaves, HAZARD) * (1 + remedies.MISLABELLED))
        inside = [set(factor) <= set(edits) for factor in self.factors]
        other = self.harms.background + self.harms.added[:, inside].sum(axis=1)
        other += CLUTTER * (~self.is_example[list(edits)]).sum()
        return np.asarray((self.remedies.levels * spared).sum(axis=2).prod(axis=1) * np.exp(-other))

    def _price_remedies(self, promoted: Sequence[int]) -> None:
        self.promoted, fit = promoted, self.remedies
        hazards = np.outer(self.leaves(promoted), HAZARD) * (1 + remedies.MISLABELLED)
        self.prone: Floats = (fit.levels * (1 - np.exp(-hazards))).sum(axis=2)  # entry x mode
        # A repair pays only in runs that no other mode fails; about half of those will be repaired.
        others = np.log1p(-self.prone / 2)
        others = np.exp(others.sum(axis=1, keepdims=True) - others - self.harms.background[:, None])
        mass = np.tensordot(self.weights, others[..., None] * fit.levels, 1)  # mode x HAZARD
        saved = np.exp(-hazards[..., None] * np.append(0, LEFT)) - np.exp(-hazards)[..., None]
        saved = TRUST * (mass[..., None] * saved).sum(axis=1)
        self.cost: Floats = saved[:, 0]  # by mode, under the champion
        saved = saved[fit.mode, 1:]
        self.left = np.ones_like(fit.left)  # edit x mode: the part of its cost, not of its hazard
        self.left[fit.edit, fit.mode] -= (saved * fit.posterior).sum(axis=1) / (
            self.cost[fit.mode] + 1e-9
        )
        draws = saved[np.arange(len(saved)), self._draw(fit.posterior)]
        self.benefit = draws @ np.eye(len(self.ids))[fit.edit]
        self.benefit += np.where(self.is_example, LIKE_TASKS / len(self.weights), -CLUTTER)
        by_mode = self.cost * (1 - self.left)
        self.target = np.where(by_mode.any(axis=1), by_mode.argmax(axis=1), self.aim)

    def _price_harms(self, promoted: Sequence[int]) -> None:
        count = len(self.ids)
        exposed = 1 - min(0.6, self.weights @ self.harms.background + 0.4 * self.cost.sum())
        types = self._draw(self.harms.types)
        self.harm = exposed * self.harms.size[np.arange(len(self.factors)), types]
        self.pairs = list(enumerate(self.factors))[count:]
        usual = exposed * self.harms.priors[harms.PAIR] @ TYPES @ RISK
        self.clash = usual * np.outer(~self.is_example, ~self.is_example) * (1 - np.eye(count))
        for column, (one, other) in self.pairs:
            self.clash[one, other] = self.clash[other, one] = self.harm[:, column].mean()
        self.side = self.harm[:, :count] + self.clash[:, list(promoted)].sum(axis=1)

    def _draw(self, posterior: Floats) -> "np.typing.NDArray[np.intp]":
        """Evenly spaced quantiles in random order, which are steadier than independent draws."""
        levels = np.tile((np.arange(DRAWS)[:, None] + 0.5) / DRAWS, (1, len(posterior)))
        levels = self.rng.permuted(levels, axis=0)
        return np.asarray((levels[..., None] > posterior.cumsum(axis=1)[:, :-1]).sum(axis=2))

    def _choose(self) -> list[int]:
        """Greedily; each edit gains only on what the others leave of its modes."""
        left, cost = self.left, self.cost.copy()
        fixed = self.benefit.mean(axis=0) - (1 - left) @ cost - self.side.mean(axis=0)
        free, chosen = self.open.copy(), list[int]()
        while free.any() and (gain := np.where(free, (1 - left) @ cost + fixed, 0)).max() > 0:
            chosen.append(column := int(gain.argmax()))
            rivals = self.candidates.rivals[self.ids[column]] & self.evidence.columns.keys()
            free[[column, *(self.evidence.columns[id] for id in rivals)]] = False
            # Two remedies for one mode mostly repair the same runs.
            cost *= left[column] ** (1 if self.is_example[column] else 2)
            fixed -= self.clash[column]
        return chosen


def _shared(now: Sequence[Hashable], then: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    """The positions, in each sequence, of what both hold."""
    known = {item: position for position, item in enumerate(then)}
    kept = [position for position, item in enumerate(now) if item in known]
    return kept, [known[now[position]] for position in kept]


def _left_prior(record: EditRecord) -> Floats:
    if record.example:
        return remedies.EXAMPLE
    odds = remedies.FIX_RATE / (1 - remedies.FIX_RATE) * (1 if record.edit.added else 0.3)
    if prior := record.prior:
        odds *= np.exp(np.clip(6 * prior.value / max(prior.high - prior.low, 1e-9), -3, 3))
    return np.asarray((odds * remedies.WORKS + remedies.IDLE) / (odds + 1))
