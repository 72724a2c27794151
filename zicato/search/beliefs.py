"""The search's records turned into estimates, and the choices that follow from them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from zicato.search import effects
from zicato.search.candidates import Candidates
from zicato.search.effects import LEFT, SIDE, Observations
from zicato.search.lab import Lab, lessons
from zicato.search.modes import Grouping, Mode
from zicato.search.power import Outlook
from zicato.stats import Floats
from zicato.workspace.records import EditRecord, Estimate, RunFinished, Symptom

MAX_MODES = 60  # beyond those that edits target; the rest are pooled
DRAWS = 128
OTHER = Mode("other", "", ())


@dataclass(frozen=True)
class Sighting:
    run: RunFinished
    symptom: Symptom


class Evidence:
    """The runs so far, kept in a form that is quick to refit."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.rows = {entry.id: row for row, entry in enumerate(lab.training)}
        self.columns: dict[str, int] = {}
        self.runs: list[RunFinished] = []
        self.by_entry: dict[str, list[RunFinished]] = defaultdict(list)
        self.grouping = Grouping((), lab.board.by_id)
        self.sightings: dict[Mode, list[Sighting]] = defaultdict(list)
        self._cells: dict[Mode, tuple[list[int], list[float]]] = {}
        self._targets: dict[str, Mode] = {}
        self._entry: list[int] = []
        self._edits = np.zeros((0, 0), bool)
        self.read = self._grouped_at = 0

    def update(self) -> None:
        history, done = self.lab.history, len(self.runs)
        self.columns = {id: column for column, id in enumerate(history.edits)}
        self.runs += lessons(history.runs[self.read :], self.lab.holdout)
        self.read = len(history.runs)
        grown = np.zeros((len(self.runs), len(self.columns)), bool)
        grown[:done, : self._edits.shape[1]] = self._edits
        self._edits = grown
        for index, run in enumerate(self.runs[done:], done):
            self.by_entry[run.entry_id].append(run)
            self._entry.append(self.rows[run.entry_id])
            grown[index, [self.columns[id] for id in self.edits_in(run)]] = True
        if len(self.runs) > self._grouped_at * (1.5 if self._grouped_at < 2000 else 4):
            self.grouping = Grouping(self.runs, self.lab.board.by_id)
            self._grouped_at, done = len(self.runs), 0
            self.sightings.clear()
            self._cells, self._targets = {}, {}
        for index, run in enumerate(self.runs[done:], done):
            for symptom in run.symptoms:
                mode = self.grouping.mode_of(symptom, run.entry_id)
                self.sightings[mode].append(Sighting(run, symptom))
                indices, losses = self._cells.setdefault(mode, ([], []))
                indices.append(index)
                losses.append(symptom.loss)

    def edits_in(self, run: RunFinished) -> tuple[str, ...]:
        return (*self.lab.history.lineage(run.candidate), *run.edits)

    def target(self, key: str, symptoms: Sequence[Symptom]) -> Mode:
        """Today's mode for symptoms that were grouped some time ago."""
        if key not in self._targets:
            votes = Counter(self.grouping.mode_of(symptom) for symptom in symptoms)
            self._targets[key] = votes.most_common(1)[0][0] if votes else OTHER
        return self._targets[key]

    def observations(self) -> tuple[Observations, list[Mode], float]:
        """Also the mode of each column, and the loss that counts as 1."""
        records = list(self.lab.history.edits.values())
        targets = [self.target(record.id, record.symptoms) for record in records]
        costly = sorted(self._cells, key=lambda mode: -len(self._cells[mode][0]))[:MAX_MODES]
        modes = list(dict.fromkeys([OTHER, *targets, *costly]))
        column = {mode: index for index, mode in enumerate(modes)}
        losses = np.zeros((len(self.runs), len(modes)), np.float32)
        for mode, (indices, values) in self._cells.items():
            np.add.at(losses[:, column.get(mode, 0)], indices, values)
        total = losses.sum(axis=1)
        unit = float((total**2).sum() / total.sum()) if total.any() else 1.0

        # What an entry does once it is a worked example says nothing about any other task.
        entry, usable = np.array(self._entry, np.intp), np.ones(len(self.runs), bool)
        for index, record in enumerate(records):
            if record.example in self.rows:
                usable &= ~(self._edits[:, index] & (entry == self.rows[record.example]))
        order = np.flatnonzero(usable)[np.argsort(entry[usable], kind="stable")]
        weights = np.array([entry.weight for entry in self.lab.training])
        sides = [effects.EXAMPLE_SIDE if r.example else effects.SIDE_PRIOR for r in records]
        data = Observations(
            entry=entry[order],
            edits=self._edits[order].astype(np.float32),
            modes=losses[order] / np.float32(unit),
            weights=weights / weights.sum(),
            target=np.array([column[mode] for mode in targets], np.intp),
            left_prior=np.array([_left_prior(r) for r in records]).reshape(-1, len(LEFT)),
            side_prior=np.array(sides).reshape(-1, len(SIDE)),
        )
        return data, modes, unit


def _left_prior(record: EditRecord) -> Floats:
    if record.example:
        return effects.EXAMPLE
    odds = effects.FIX_RATE / (1 - effects.FIX_RATE) * (1 if record.edit.added else 0.3)
    if prior := record.prior:
        odds *= np.exp(np.clip(6 * prior.value / max(prior.high - prior.low, 1e-9), -3, 3))
    return np.asarray((odds * effects.WORKS + effects.IDLE) / (odds + 1))


class Beliefs:
    """One fit, and posterior draws of what each open edit would do on top of the champion."""

    def __init__(
        self, evidence: Evidence, candidates: Candidates, before: "Beliefs | None" = None
    ) -> None:
        lab = evidence.lab
        self.evidence, self.candidates, self.rng = evidence, candidates, lab.rng
        self.runs, self.ids = len(evidence.runs), list(evidence.columns)
        data, self.modes, self.unit = evidence.observations()
        start = data.left_prior @ LEFT
        if before:
            start[: len(before.ids)] = before.fit.mean_left
        self.fit: effects.Effects = effects.fit(data, start)
        self.target, self.weights = data.target, data.weights
        self.tried = data.edits.sum(axis=0)
        self.is_example = np.array([bool(lab.history.edits[id].example) for id in self.ids], bool)
        self.open = np.array([id in candidates.edits for id in self.ids], bool)
        promoted = [evidence.columns[id] for id in lab.history.lineage(lab.history.champion)]
        self.prone = self.fit.prone * self._leaves(promoted)
        self.background = self.fit.background + self.fit.mean_side[promoted].sum()
        self.cost = self.weights @ self.prone
        self.left, self.side = self._draw(self.fit.left, LEFT), self._draw(self.fit.side, SIDE)
        self.mean_side = self.fit.mean_side
        for values in (self.side, self.mean_side):  # a worked example takes up little room
            values[..., self.is_example] -= SIDE[np.argmax(effects.EXAMPLE_SIDE)]
        self.best = self._choose(self.fit.mean_left, self.mean_side)
        self.regret = self._regret()
        self.best_outlook = self.outlook(self.best)
        self.pairs: int | None = None

    def named(self, columns: Collection[int]) -> list[str]:
        return [self.ids[column] for column in columns]

    def mixture(self) -> list[int]:
        """The best edits if one draw from the posterior were the truth."""
        draw = self.rng.integers(DRAWS)
        return self._choose(self.left[draw], self.side[draw])

    def trying(self, subject: int, mixture: Sequence[int]) -> list[int]:
        """The mixture with this edit alone on its mode; now and then with none, for contrast."""
        rivals = self.candidates.rivals[self.ids[subject]]
        rest = [
            column
            for column in mixture
            if self.ids[column] not in rivals
            and (self.target[column] != self.target[subject] or self.is_example[column])
        ]
        return rest if self.rng.random() < 0.15 else [subject, *rest]

    def unsolved(self) -> Floats:
        """By mode: the loss that a perfect edit would still save."""
        harm = np.bincount(self.target[self.best], self.mean_side[self.best], len(self.modes))
        return np.asarray(self.cost * self._leaves(self.best) + np.maximum(harm, 0))

    def untested(self) -> Floats:
        """By edit: the loss at stake in whether it repairs its mode."""
        working = self.fit.left[:, LEFT < 0.7].sum(axis=1)
        return np.asarray(np.minimum(self.regret, self.cost[self.target] * working * (1 - working)))

    def estimates(self) -> dict[str, Estimate]:
        """Each open edit's own effect, as a fall in the board's loss."""
        worth = self.unit * (self.cost[self.target] * (1 - self.left) - self.side)
        low, high = np.quantile(worth, [0.025, 0.975], axis=0) if self.ids else ([], [])
        return {
            id: Estimate(value=worth[:, column].mean(), low=low[column], high=high[column])
            for column, id in enumerate(self.ids)
            if self.open[column]
        }

    def outlook(self, chosen: Sequence[int]) -> Outlook:
        """What a gate on these edits should expect to see."""
        lab, rows = self.evidence.lab, self.evidence.rows
        records = [lab.history.edits[id] for id in self.named(chosen)]
        counted, fresh = np.ones(len(rows)), np.ones(len(rows))
        counted[[rows[r.example] for r in records if r.example in rows]] = 0
        fresh[[rows[id] for r in records for id in r.quoted if id in rows]] = 0
        held_out = 1 - sum(e.weight for e in lab.training) / sum(
            e.weight for e in lab.board.entries
        )
        # Held-out entries are taken to be like the others, and never quoted.
        counting = self.weights * (held_out + (1 - held_out) * counted)
        unquoted = self.weights * (held_out + (1 - held_out) * fresh)

        leaves = np.ones((DRAWS, len(self.modes)))
        np.multiply.at(leaves.T, self.target[list(chosen)], self.left[:, chosen].T)
        harm = self.side[:, chosen].sum(axis=1)
        gains = (1 - leaves) @ (counting @ self.prone) - harm
        before = np.clip(self.prone.sum(axis=1) + self.background, 0.01, 0.99)
        by_entry = self.prone @ (1 - leaves.mean(axis=0)) - harm.mean()
        after = np.clip(before - by_entry, 0.01, 0.99)
        scatter = min(self.fit.noise, 1.0) * (before * (1 - before) + after * (1 - after))
        return Outlook(
            gain=self.unit * float(gains.mean()),
            doubt=self.unit * float(gains.std()),
            scatter=self.unit**2 * float(counting @ scatter),
            square=self.unit**2 * float(counting @ (scatter + by_entry**2)),
            unquoted_share=float(unquoted.sum()),
            unquoted_gain=self.unit * float(unquoted @ by_entry / max(unquoted.sum(), 1e-9)),
        )

    def _leaves(self, columns: Sequence[int]) -> Floats:
        leaves = np.ones(len(self.modes))
        np.multiply.at(leaves, self.target[list(columns)], self.fit.mean_left[list(columns)])
        return leaves

    def _draw(self, posterior: Floats, grid: Floats) -> Floats:
        """Evenly spaced quantiles in random order, which are steadier than independent draws."""
        levels = np.tile((np.arange(DRAWS)[:, None] + 0.5) / DRAWS, (1, len(posterior)))
        levels = self.rng.permuted(levels, axis=0)
        return np.asarray(grid[(levels[..., None] > posterior.cumsum(axis=1)[:, :-1]).sum(axis=2)])

    def _choose(self, left: Floats, side: Floats) -> list[int]:
        """Greedily, best first; each edit gains only on what the others leave of its mode."""
        cost, worth = self.cost.copy(), self.cost[self.target] * (1 - left) - side
        chosen: list[int] = []
        barred: set[str] = set()
        for column in np.argsort(-worth)[: int((worth > 0).sum())].tolist():
            id, mode = self.ids[column], self.target[column]
            if (
                self.open[column]
                and id not in barred
                and cost[mode] * (1 - left[column]) > side[column]
            ):
                chosen.append(column)
                barred |= self.candidates.rivals[id]
                cost[mode] *= left[column] if self.is_example[column] else left[column] ** 2
        return chosen

    def _regret(self) -> Floats:
        """By edit: the loss expected from getting it wrong, against its best alternative."""
        worth = (self.cost[self.target] * (1 - self.left) - self.side) * self.open
        regret = np.zeros(len(self.ids))
        leaders: dict[int, int] = {}
        for column in self.best:
            leaders.setdefault(int(self.target[column]), column)
        for column in np.flatnonzero(self.open & ~self.is_example).tolist():
            leader = leaders.get(int(self.target[column]), column)
            edge = worth[:, column] - (worth[:, leader] if leader != column else 0)
            regret[column] = min(np.maximum(edge, 0).mean(), np.maximum(-edge, 0).mean())
        return regret
