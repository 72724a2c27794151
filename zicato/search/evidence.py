"""The runs that search may learn from, grouped into modes and kept ready for a quick refit."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zicato.search.arrays import Observations
from zicato.search.lab import Lab
from zicato.search.modes import Grouping, Mode
from zicato.workspace.records import RunFinished, Symptom

MAX_MODES = 40  # beyond those that edits target; the rest are pooled
OTHER = Mode("other", "", ())


@dataclass(frozen=True)
class Sighting:
    run: RunFinished
    symptom: Symptom


class Evidence:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.rows = {entry.id: row for row, entry in enumerate(lab.training)}
        self.columns: dict[str, int] = {}
        self.runs: list[RunFinished] = []
        self.by_entry: dict[str, list[RunFinished]] = defaultdict(list)
        self.grouping = Grouping((), lab.board.by_id)
        self.sightings: dict[Mode, list[Sighting]] = defaultdict(list)
        self.read = 0  # how many of the history's runs
        self._cells: dict[Mode, tuple[list[int], list[float]]] = {}
        self._modes: dict[tuple[str, str, str], Mode] = {}
        self._targets: dict[str, Mode] = {}
        self._entry: list[int] = []
        self._edits = np.zeros((0, 0), bool)
        self._grouped_at = 0
        self._last: dict[tuple[str, int], float] = {}
        self._repeats = self._flips = 0.0

    @property
    def flakiness(self) -> float:
        """From 1, when runs vary as much as coin tosses could, to 0 for a deterministic agent."""
        return min(1.0, (6 * self._flips + 1) / (self._repeats + 1))

    def edits_in(self, run: RunFinished) -> tuple[str, ...]:
        return (*self.lab.history.lineage(run.candidate), *run.edits)

    def champion_is_clean(self) -> bool:
        """Whether the runs of the champion as it is all went without fault."""
        plain = (run for run in self.runs if run.gate is not None or not run.edits)
        own = [run for run in plain if run.candidate == self.lab.history.champion]
        return bool(own) and not any(run.symptoms for run in own)

    def heeded(self, id: str) -> float:
        """The chance that a worked example repairs its own entry."""
        own = self.by_entry[self.lab.history.edits[id].example]
        passes = [not run.symptoms for run in own if id in run.edits]
        return (sum(passes) + 0.9) / (len(passes) + 1)

    def update(self) -> None:
        """A gate's runs join only once it has closed, since no search runs while one is open."""
        history, done = self.lab.history, len(self.runs)
        self.columns = {id: column for column, id in enumerate(history.edits)}
        self.runs += [
            run
            for run in history.runs[self.read :]
            if run.loss is not None and run.purpose != "measure" and run.entry_id in self.rows
        ]
        self.read = len(history.runs)
        grown = np.zeros((len(self.runs), len(self.columns)), bool)
        grown[:done, : self._edits.shape[1]] = self._edits
        self._edits = grown
        for index, run in enumerate(self.runs[done:], done):
            self.by_entry[run.entry_id].append(run)
            self._entry.append(self.rows[run.entry_id])
            edits = self.edits_in(run)
            grown[index, [self.columns[id] for id in edits]] = True
            same, loss = (run.entry_id, hash(frozenset(edits))), run.loss or 0.0
            if same in self._last:
                self._repeats += 1
                self._flips += min(1.0, (loss - self._last[same]) ** 2)
            self._last[same] = loss
        if len(self.runs) > self._grouped_at * (1.5 if self._grouped_at < 2000 else 4):
            self.grouping = Grouping(self.runs, self.lab.board.by_id)
            self._grouped_at, done = len(self.runs), 0
            self.sightings.clear()
            self._cells, self._targets, self._modes = {}, {}, {}
        for index, run in enumerate(self.runs[done:], done):
            for symptom in run.symptoms:
                mode = self.grouping.mode_of(symptom, run.entry_id)
                self._modes[_key(symptom)] = mode
                self.sightings[mode].append(Sighting(run, symptom))
                indices, losses = self._cells.setdefault(mode, ([], []))
                indices.append(index)
                losses.append(symptom.loss)

    def target(self, key: str, symptoms: Sequence[Symptom]) -> Mode:
        """Today's mode for symptoms that were grouped some time ago."""
        if key not in self._targets:
            votes = Counter(self._modes.get(_key(s)) or self.grouping.mode_of(s) for s in symptoms)
            self._targets[key] = votes.most_common(1)[0][0] if votes else OTHER
        return self._targets[key]

    def observations(self, targets: Sequence[Mode]) -> tuple[Observations, list[Mode], float]:
        """Also the mode of each column, and the loss of a whole failure."""
        costly = sorted(self._cells, key=lambda mode: -len(self._cells[mode][0]))[:MAX_MODES]
        modes = list(dict.fromkeys([OTHER, *targets, *costly]))
        column = {mode: index for index, mode in enumerate(modes)}
        losses = np.zeros((len(self.runs), len(modes)), np.float32)
        for mode, (indices, values) in self._cells.items():
            losses[:, column.get(mode, 0)] += np.bincount(indices, values, len(losses))
        total = losses.sum(axis=1)
        unit = float(np.quantile(total[total > 0], 0.9)) if total.any() else 1.0

        # What an entry does once it is a worked example says nothing about any other task.
        entry, usable = np.array(self._entry, np.intp), np.ones(len(self.runs), bool)
        for id, index in self.columns.items():
            if (example := self.lab.history.edits[id].example) in self.rows:
                usable &= ~(self._edits[:, index] & (entry == self.rows[example]))
        order = np.flatnonzero(usable)[np.argsort(entry[usable], kind="stable")]
        weights = np.array([entry.weight for entry in self.lab.training])
        data = Observations(
            entry=entry[order],
            edits=self._edits[order].astype(np.float32),
            modes=losses[order] / np.float32(unit),
            weights=weights / weights.sum(),
            # A small board's budget leaves no room to ask a steady agent the same thing twice.
            steadiness=1 if self.lab.holdout else 1 + 3 * (1 - self.flakiness) ** 4,
        )
        return data, modes, unit


def _key(symptom: Symptom) -> tuple[str, str, str]:
    return symptom.kind, symptom.source, symptom.text
