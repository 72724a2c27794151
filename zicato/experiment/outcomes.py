"""What the runs so far say about each candidate, and making the runs that are still missing."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from zicato.base.concurrency import map_limited
from zicato.base.stats import Floats
from zicato.contract.entry import Entry
from zicato.experiment.candidates import CHAMPION, Candidate, Candidates
from zicato.experiment.context import Context
from zicato.runner.budget import OutOfBudget
from zicato.workspace.history import run_number
from zicato.workspace.records import RunFinished

SAME = 0.02  # a smaller change in loss is a matter of time or tokens, and no other outcome
STEADY_FLIPS = 0.1  # of repeats may differ, since a timeout or a cache miss can hit any agent

Version = frozenset[str]  # see History.version


@dataclass(frozen=True)
class Difference:
    """One candidate beside another, on the entries that both have run."""

    entries: Sequence[Entry]
    gains: Floats  # by entry: the fall in mean loss

    @property
    def mean(self) -> float:
        weights = [entry.weight for entry in self.entries]
        return float(np.average(self.gains, weights=weights)) if weights else 0.0

    @property
    def repaired(self) -> list[Entry]:
        return [self.entries[row] for row in np.flatnonzero(self.gains > SAME).tolist()]

    @property
    def broken(self) -> list[Entry]:
        return [self.entries[row] for row in np.flatnonzero(self.gains < -SAME).tolist()]


class Outcomes:
    def __init__(self, context: Context, candidates: Candidates) -> None:
        self.context = context
        self.candidates = candidates
        self._runs: dict[Version, dict[str, list[RunFinished]]] = {}
        self._presumed: dict[Version, dict[str, list[RunFinished]]] = {}
        self._champion_reads: set[str] = set()
        self.steady = True  # a repeat gives the same result, as from a deterministic agent
        self.noise = 0.0  # the variance of one run's loss
        self.reload()

    def reload(self) -> None:
        """Read the history from its start, as is needed once some runs are out of date."""
        self._runs = defaultdict(lambda: defaultdict(list))
        self._presumed = {}
        self._read = 0
        self._add(self.context.history.carried)
        self.update()

    def update(self) -> None:
        runs = self.context.history.runs
        self._add(runs[self._read :])
        self._read = len(runs)
        repeats = self.repeats()
        self.steady = is_steady(repeats)
        self.noise = _pooled_variance(repeats)

    def _add(self, runs: Sequence[RunFinished]) -> None:
        history = self.context.history
        # In the order in which they started, so that no choice depends on which run was quicker.
        for run in sorted(runs, key=lambda run: run_number(run.run_id)):
            if not run.edits and run.purpose != "measure":
                self._champion_reads.update(run.reads)
            if history.is_current(run) and not history.had_placebo(run):
                self._runs[history.version(run.candidate, run.edits)][run.entry_id].append(run)

    def version(self, candidate: Candidate) -> Version:
        history = self.context.history
        return history.version(history.champion, candidate.edits)

    def versions(self) -> Iterable[tuple[Version, dict[str, list[RunFinished]]]]:
        return self._runs.items()

    def runs(self, candidate: Candidate) -> dict[str, list[RunFinished]]:
        """By entry, with those that search presumes."""
        return self._presumed.get(self.version(candidate), {}) | self.own_runs(candidate)

    def own_runs(self, candidate: Candidate) -> dict[str, list[RunFinished]]:
        """By entry, only those that it really made. Nothing else may count at a gate."""
        found = self._runs.get(self.version(candidate), {})
        return {id: runs for id, runs in found.items() if runs}

    def presume(self, candidate: Candidate, like: Candidate) -> None:
        """Where it has not run, let search take it to do what a near copy of it did."""
        self._presumed[self.version(candidate)] = self.runs(like)

    def training_runs(self, candidate: Candidate) -> list[RunFinished]:
        by_entry = self.runs(candidate)
        training = self.context.partition.training
        return [run for entry in training for run in by_entry.get(entry.id, ())]

    def telling_runs(self, candidate: Candidate) -> list[RunFinished]:
        """Its training runs; or the champion's, while it has run only in mixtures."""
        own = self.training_runs(candidate)
        champion = self.training_runs(CHAMPION)
        entries = [len({run.entry_id for run in runs}) for runs in (own, champion)]
        is_enough = 2 * entries[0] >= entries[1] and (self.steady or any(r.symptoms for r in own))
        return own if is_enough or len(own) >= len(champion) else champion

    def loss(self, run: RunFinished) -> float:
        """A run that looks up what it is tested on counts as the worst."""
        if read := sorted(set(run.reads) - self._champion_reads):
            self.context.note(
                f"A candidate was disqualified: it read {', '.join(read)}, which the champion "
                "does not."
            )
            return self.context.scoring.worst_loss
        return run.loss or 0.0

    def difference(self, new: Candidate, old: Candidate, entries: Iterable[Entry]) -> Difference:
        after = self.runs(new)
        before = self.runs(old)
        distinct = {entry.id: entry for entry in entries}
        both = [entry for id, entry in distinct.items() if id in after and id in before]
        gains = [self._mean(before[entry.id]) - self._mean(after[entry.id]) for entry in both]
        return Difference(both, np.array(gains))

    def repeats(self) -> list[list[float]]:
        """The losses of each entry that one version has run more than once."""
        groups = (runs for by_entry in self._runs.values() for runs in by_entry.values())
        return [[run.loss or 0.0 for run in runs] for runs in groups if len(runs) > 1]

    def edits_change_nothing(self) -> bool:
        """Whether several candidates gave the champion's very replies, as a faulty cache would."""
        own = self.runs(CHAMPION)
        others = [runs for runs in self._runs.values() if runs and dict(runs) != own]
        alike = [
            run.reply == own[id][0].reply
            for by_entry in others
            for id in by_entry.keys() & own.keys()
            for run in by_entry[id]
        ]
        varied = len({runs[0].reply for runs in own.values()}) > 1
        return len(others) > 1 and varied and bool(alike) and all(alike)

    def missing(self, candidate: Candidate, entries: Iterable[Entry]) -> list[Entry]:
        """An entry that is listed twice needs two runs."""
        have = Counter({id: len(runs) for id, runs in self.runs(candidate).items()})
        lacking = []
        for entry in entries:
            have[entry.id] -= 1
            if have[entry.id] < 0:
                lacking.append(entry)
        return lacking

    async def fill(self, candidates: Sequence[Candidate], entries: Sequence[Entry]) -> None:
        await self.run((one, entry) for one in candidates for entry in self.missing(one, entries))

    async def run(self, wanted: Iterable[tuple[Candidate, Entry]]) -> None:
        """Make these runs, or as many as the budget allows."""

        async def measure(pair: tuple[Candidate, Entry]) -> None:
            with contextlib.suppress(OutOfBudget):
                await self.context.backend.measure(self.candidates.job(*pair))

        await map_limited(measure, wanted, self.context.slots)
        self.update()

    def _mean(self, runs: Sequence[RunFinished]) -> float:
        return fmean(map(self.loss, runs))


def is_steady(repeats: Iterable[Sequence[float]]) -> bool:
    """Whether repeats agree with the first run, as a deterministic or cached agent's do."""
    flips = [abs(loss - first) > SAME for first, *later in repeats for loss in later]
    return not flips or fmean(flips) <= STEADY_FLIPS


def _pooled_variance(repeats: Sequence[Sequence[float]]) -> float:
    means = map(fmean, repeats)
    squares = [(x - mean) ** 2 for own, mean in zip(repeats, means, strict=True) for x in own]
    return sum(squares) / max(1, len(squares) - len(repeats))
