"""Choosing among small edits: run mixtures of them, so that each run teaches about several."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from zicato.base.stats import Floats
from zicato.base.text import words
from zicato.contract.entry import Entry
from zicato.diagnosis.modes import Grouping, Mode
from zicato.experiment.candidates import Candidate
from zicato.experiment.outcomes import Difference, Outcomes
from zicato.gate.power import DOUBT, Forecast
from zicato.search.credit import Credit, Observations
from zicato.workspace.records import EditRecord, Estimate, RunFinished

# These were set by hand while watching the arena on seeds 100 to 115, which no figure is from.
POOL = 60  # edits: those in the leader, then the newest
LATEST = 15_000  # runs that a fit reads, which bounds its time
ENTRIES = 150  # with more, each has too few of those runs to tell harm from its own failures
TRIALS = 4  # runs in a batch for one edit, at most
TRIAL_SHARE = 0.6  # of a batch, while other runs could look for harm
PRESENCE = 0.6  # of the mixtures hold a working edit; its absence from the rest shows its harm
USUAL_RUNS = 600  # for which the next three hold; with more runs, smaller stakes count
FINEST = 0.5  # of those stakes: every edit lengthens the text, and may clash with another
UPKEEP = 0.006  # of the board's failures, that an edit must save to be worth its place
SETTLED = 0.001  # of the board's failures: with less at stake, a question is not worth a run
ASK_FROM = 0.012  # of the board's failures, that one more edit must stand to save
GOOD_REPAIR = 0.75  # of a mode, which is what one more edit could hope to save
ASKING_AGAIN = 0.93  # of a mode's worth is left after each request about it
ASK_WITH_TOP = 0.4  # of the top mode's worth; a lesser mode waits its turn
UNTRIED = 0.25  # with more chance than this that it works, an edit may still fill its mode's room
REFUTED = 0.1  # with less, it gets no more trials
SURPRISES = 0.06  # of the runs may go against the model, if the agent is not chaotic
EARLY_SURPRISES = 8  # and this many more, since on a few runs the model follows its priors
WHOLE_FAILURE = 0.9  # the quantile of losses from which a run has failed outright
WORD_VOTES = 4  # for a mode, by each of its words in an edit; being asked about it is one vote
REGROUP = 1.5  # the modes are worked out anew when the runs have grown by this factor


class Mixing:
    """The edits that are tried alone, on top of the leader's whole revisions."""

    def __init__(self, outcomes: Outcomes, leader: Candidate, runs: int) -> None:
        """`runs` are those that search may spend."""
        self.outcomes = outcomes
        self.context = outcomes.context
        self.training = self.context.partition.training[:ENTRIES]
        edits = self.context.history.edits
        self.base = [id for id in leader.edits if not edits[id].alone]
        self.leader = leader
        # What runs can tell apart shrinks with the root of their number.
        self._fineness = max(FINEST, min(1, math.sqrt(USUAL_RUNS / max(runs, 1))))
        self._settled = SETTLED * self._fineness
        self._displaces: dict[str, set[str]] = {}
        self._grouped = 0  # runs
        self._mode_of: dict[str, Mode | None] = {}  # by run
        self._fit()

    def refit(self) -> None:
        self._fit()
        self.leader = self._candidate(self.best)

    def plan(self, size: int) -> list[tuple[Candidate, Entry]]:
        """The next runs: trials of the open edits, then runs that look for what edits break."""
        doubt = self._harm_doubt()
        hunting = doubt.sum() > self._settled
        wanted: list[tuple[int | None, int]] = []
        for edit in np.argsort(-self._at_stake, kind="stable").tolist():
            runs = min(TRIALS, int(self._at_stake[edit] / self._settled))
            wanted += [(edit, row) for row in self._trial_rows(edit, runs)]
        wanted = wanted[: math.ceil(size * TRIAL_SHARE) if hunting else size]
        if hunting:
            chances = doubt**2 / (doubt**2).sum()
            rows = self.context.rng.choice(len(doubt), size - len(wanted), p=chances)
            wanted += [(None, int(row)) for row in rows]
        planned = [(self._mixture(edit), self.training[row]) for edit, row in wanted]
        if not self.outcomes.steady:
            return planned
        distinct = {(candidate, entry.id): (candidate, entry) for candidate, entry in planned}
        return [run for run in distinct.values() if self.outcomes.missing(run[0], [run[1]])]

    def modes_to_ask(self, asked: Counter[str]) -> list[Mode]:
        """Those on which one more edit could gain, the most promising first."""
        credit = self.credit
        room = GOOD_REPAIR * self._costs - self._held
        for edit in self.allowed:
            if edit not in self.best:  # one that is still on trial may fill the room
                hope = credit.works[edit] * (1 - credit.harmful[edit])
                room[credit.target[edit]] *= 1 - hope * (credit.works[edit] > UNTRIED)
        room *= [ASKING_AGAIN ** asked[mode.label] for mode in self.modes]
        enough = max(ASK_FROM * self._fineness, room.max() * ASK_WITH_TOP)
        return [self.modes[column] for column in np.argsort(-room) if room[column] >= enough]

    def forecast(self) -> Forecast:
        """For the best edits over the champion, whole revisions left aside."""
        credit = self.credit
        weights = credit.data.weights
        before = credit.failure_rates(self.fixed)
        after = credit.failure_rates(self.fixed + self.best)
        gain = self.unit * float(weights @ (before - after))
        square = self.unit**2 * float(weights @ (before - after) ** 2)
        if self.outcomes.steady and not self.is_exact:  # luck that no repeat averages out
            square += 2 * self.unit**2 * float(np.mean(credit.errors**2))
        return Forecast(gain, square, 2 * self.outcomes.noise, DOUBT * abs(gain))

    @property
    def is_exact(self) -> bool:
        """Whether one run of each entry tells what the leader is worth.

        A steady agent may still be chaotic: any change to its texts reshuffles its failures.
        """
        surprises = int((np.abs(self.credit.errors) > 0.5).sum())
        return self.outcomes.steady and surprises <= EARLY_SURPRISES + SURPRISES * len(self.runs)

    def falls_short(self, measured: Difference) -> bool:
        """Whether the best edits, run together, gained less than luck can explain."""
        forecast = self.forecast()
        variance = max(0, forecast.square - forecast.gain**2) / max(len(measured.entries), 1)
        return measured.mean < forecast.gain - 2 * math.sqrt(variance)

    def effects(self) -> dict[str, Estimate]:
        """Each edit's fall in loss, beside the best of the others."""
        credit = self.credit
        found = {}
        for edit in self.allowed:
            others = [other for other in self.fixed + self.best if other != edit]
            value = self.unit * (credit.failures(others) - credit.failures([*others, edit]))
            inside = credit.data.present[:, edit]
            spread = self.unit / 2  # the most that one run's can be
            error = spread * math.sqrt(1 / (inside.sum() + 1) + 1 / ((~inside).sum() + 1))
            found[self.pool[edit]] = Estimate(value, value - 2 * error, value + 2 * error)
        return found

    def _weigh(self) -> None:
        """For each edit: what is at stake in whether it works, and whether it is still wanted."""
        credit = self.credit
        self._costs = credit.mode_savings(self.fixed, self.best)
        self._held = np.zeros(len(self.modes))  # by mode: the net gain of its best edits
        net = np.zeros(len(self.pool))
        for edit in self.allowed:
            others = [e for e in self.best if credit.target[e] != credit.target[edit]]
            others += self.fixed
            net[edit] = credit.failures(others) - credit.failures([*others, edit])
        for edit in self.best:
            self._held[credit.target[edit]] = max(self._held[credit.target[edit]], net[edit])
        self._at_stake = np.zeros(len(self.pool))
        self._live = []
        passing = 1 - credit.failure_rates(self.fixed + self.best)
        for edit in self.allowed:
            mode = credit.target[edit]
            works = credit.works[edit]
            harm = credit.data.weights @ (passing * credit.harm[edit])
            if edit in self.best:
                self._at_stake[edit] = (1 - works) * GOOD_REPAIR * self._costs[mode]
            else:
                risk = harm * self._fineness  # the more runs, the likelier that harm is caught
                edge = GOOD_REPAIR * self._costs[mode] - risk - self._held[mode]
                self._at_stake[edit] = min(works, 1 - works) * edge if self._is_open(edit) else 0
            if_harmless = net[edit] + harm - self._held[mode]
            if edit in self.best or (
                works > 0.5 and (1 - credit.harmful[edit]) * if_harmless > self._settled
            ):
                self._live.append(edit)

    def _is_open(self, edit: int) -> bool:
        """Whether it may yet work. One with no clear aim is tried on each mode before it goes."""
        data = self.credit.data
        is_aimless = data.aims[edit].max() < 0.5
        is_untried = data.present[:, edit].sum() < TRIALS * len(self.modes)
        return bool(self.credit.works[edit] > REFUTED or (is_aimless and is_untried))

    def _trial_rows(self, edit: int, runs: int) -> list[int]:
        credit = self.credit
        cells = np.flatnonzero(credit.cell_mode == credit.target[edit])
        if not len(cells) or runs < 1:
            return []
        chances = (1 - np.exp(-credit.own[cells])) ** 2 + 1e-9
        chosen = self.context.rng.choice(cells, runs, p=chances / chances.sum())
        return [int(row) for row in credit.cell_entry[chosen]]

    def _harm_doubt(self) -> Floats:
        """By entry. A run teaches more where it would otherwise pass."""
        passing = 1 - self.credit.failure_rates(self.fixed + self.best)
        return np.asarray(self.credit.harm_doubt[self._live].sum(axis=0) * passing)

    def _mixture(self, subject: int | None) -> Candidate:
        credit = self.credit
        drawn = self.context.rng.random(len(self._live)) < PRESENCE
        present = [edit for edit, is_in in zip(self._live, drawn, strict=True) if is_in]
        if subject is None:
            return self._candidate(present)
        others = [edit for edit in present if credit.target[edit] != credit.target[subject]]
        return self._candidate([subject, *others])

    def _candidate(self, edits: Sequence[int]) -> Candidate:
        """Where edits conflict, the earlier one in `edits` wins."""
        ids = [self.pool[edit] for edit in sorted(edits)]
        first = [self.pool[edit] for edit in edits]
        return self.outcomes.candidates.build([*self.base, *ids], first)

    def _fit(self) -> None:
        history = self.context.history
        promoted = [id for id in history.lineage(history.champion) if history.edits[id].alone]
        self.pool = [*promoted, *self._open_edits()]
        self.fixed = list(range(len(promoted)))
        self.allowed = list(range(len(promoted), len(self.pool)))
        runs, present = self._runs()
        self.runs = runs
        modes = self._modes(runs)
        self.modes: list[Mode] = list(dict.fromkeys(filter(None, modes))) or [Mode("", "", ())]
        columns = {mode: column for column, mode in enumerate(self.modes)}
        rows = {entry.id: row for row, entry in enumerate(self.training)}
        losses = np.array([self.outcomes.loss(run) for run in runs])
        self.unit = float(np.quantile(losses[losses > 0], WHOLE_FAILURE)) if losses.any() else 1.0
        weights = np.array([entry.weight for entry in self.training])
        weights *= np.isin(list(rows), [run.entry_id for run in runs]) + 1e-9
        data = Observations(
            entry=np.array([rows[run.entry_id] for run in runs], np.intp),
            present=present,
            failed=np.minimum(losses / self.unit, 1),
            mode=np.array([columns[mode] if mode else 0 for mode in modes], np.intp),
            weights=weights / weights.sum(),
            aims=self._aims(),
        )
        self.credit = Credit(data)
        tried = [edit for edit in self.allowed if present[:, edit].any()]
        self.best = self.credit.best(tried, self.fixed, UPKEEP * self._fineness)
        self._weigh()

    def _modes(self, runs: Sequence[RunFinished]) -> list[Mode | None]:
        """Each run's main mode."""
        if len(runs) >= REGROUP * self._grouped:
            self.grouping = Grouping(runs, self.context.board.by_id)
            self._grouped = len(runs)
            self._mode_of.clear()
        for run in runs:
            if run.run_id not in self._mode_of:
                main = run.main_symptom
                mode = self.grouping.mode_of(main, run.entry_id) if main else None
                self._mode_of[run.run_id] = mode
        return [self._mode_of[run.run_id] for run in runs]

    def _open_edits(self) -> list[str]:
        history = self.context.history
        barred = {*history.banned, *history.lineage(history.champion), *history.disqualified()}
        ids = [id for id in history.edits_in_order() if history.edits[id].alone]
        ids = [id for id in ids if id not in barred]
        kept = {*self.leader.edits, *ids[-POOL:]}
        return [id for id in ids if id in kept and self.outcomes.candidates.fits(id)]

    def _runs(self) -> tuple[list[RunFinished], np.ndarray]:
        """The training runs that have the leader's whole revisions, and which edits each has."""
        edits = self.context.history.edits
        own = self.outcomes.version(Candidate(tuple(self.base)))
        whole = {id for id in own if id not in edits or not edits[id].alone}
        training = {entry.id for entry in self.training}
        found = []
        for version, by_entry in self.outcomes.versions():
            theirs = {id for id in version if id not in edits or not edits[id].alone}
            displaced = {old for id in self.pool if id in version for old in self._displaced(id)}
            if theirs | displaced == whole:
                row = [id in version for id in self.pool]
                for id in training.intersection(by_entry):
                    found += [(run, row) for run in by_entry[id]]
        found = sorted(found, key=lambda pair: pair[0].run_id)[-LATEST:]
        present = np.array([row for _, row in found], bool).reshape(len(found), len(self.pool))
        return [run for run, _ in found], present

    def _displaced(self, id: str) -> set[str]:
        """The parts of the leader's whole revisions whose place a small edit takes."""
        if id not in self._displaces:
            kept = self.outcomes.candidates.build([*self.base, id], [id]).edits if self.base else ()
            self._displaces[id] = set(self.base).difference(kept)
        return self._displaces[id]

    def _aims(self) -> Floats:
        """An edit aims at the mode whose own words it uses; else at the one it was asked about."""
        modes_of: dict[str, set[Mode]] = defaultdict(set)
        for mode in self.modes:
            for word in words(mode.label):
                modes_of[word].add(mode)
        telling = {word: found.pop() for word, found in modes_of.items() if len(found) == 1}
        aims = np.zeros((len(self.pool), len(self.modes)))
        for row, id in enumerate(self.pool):
            record = self.context.history.edits[id]
            votes = Counter(telling[w] for w in set(words(record.edit.added)) if w in telling)
            votes = Counter({mode: WORD_VOTES * count for mode, count in votes.items()})
            votes.update(self._asked_about(record))
            aims[row] = [votes[mode] for mode in self.modes]
        aims += 1e-9
        return np.asarray(aims / aims.sum(axis=1, keepdims=True))

    def _asked_about(self, record: EditRecord) -> list[Mode]:
        """By its label; or by the symptom that was shown, if the modes have been regrouped."""
        named = [mode for mode in self.modes if mode.label == record.mode]
        return named[:1] or [self.grouping.mode_of(symptom) for symptom in record.symptoms[:1]]
