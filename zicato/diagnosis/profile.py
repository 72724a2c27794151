"""Where a set of runs loses: by failure mode, by tag and by the scorers' metrics."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from zicato.contract.entry import Entry
from zicato.diagnosis.modes import Grouping, Mode
from zicato.workspace.records import RunFinished


@dataclass(frozen=True)
class ModeCost:
    mode: str
    kind: str
    loss: float  # its part of the board's loss
    runs: int
    entries: int
    example: str  # a run that shows it
    entry_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Slice:
    entries: int
    loss: float
    score: float | None


@dataclass(frozen=True)
class Profile:
    runs: int
    entries: int
    loss: float | None
    score: float | None
    modes: list[ModeCost]
    tags: dict[str, Slice]
    metrics: dict[str, float]


def profile(
    runs: Sequence[RunFinished], entries: Mapping[str, Entry], grouping: Grouping | None = None
) -> Profile:
    """Each entry counts by its weight, however often it was run."""
    runs = [run for run in runs if run.loss is not None and run.entry_id in entries]
    grouping = grouping or Grouping(runs, entries)
    repeats = Counter(run.entry_id for run in runs)
    share = {id: entries[id].weight / count for id, count in repeats.items()}
    total = sum(entries[id].weight for id in repeats)
    costs: dict[Mode, float] = defaultdict(float)
    shown: dict[Mode, dict[str, str]] = defaultdict(dict)  # each run's entry
    tagged = defaultdict(list)
    metrics = defaultdict(list)
    for run in runs:
        for symptom in run.symptoms:
            mode = grouping.mode_of(symptom, run.entry_id)
            costs[mode] += symptom.loss * share[run.entry_id] / total
            shown[mode][run.run_id] = run.entry_id
        for tag in entries[run.entry_id].tags:
            tagged[tag].append(run)
        for name, value in run.metrics.items():
            if isinstance(value, int | float):
                metrics[name].append(value)

    def measured(part: Sequence[RunFinished]) -> Slice:
        scored = [run for run in part if run.score is not None]
        scores = [run.score or 0 for run in scored]
        weights = [share[run.entry_id] for run in scored]
        loss = fmean([run.loss or 0 for run in part], [share[run.entry_id] for run in part])
        return Slice(
            len({r.entry_id for r in part}), loss, fmean(scores, weights) if scored else None
        )

    def cost_of(mode: Mode) -> ModeCost:
        ids = tuple(sorted(set(shown[mode].values())))
        example = max(shown[mode])
        return ModeCost(
            mode.label, mode.kind, costs[mode], len(shown[mode]), len(ids), example, ids
        )

    whole = measured(runs) if runs else None
    return Profile(
        runs=len(runs),
        entries=len(repeats),
        loss=whole.loss if whole else None,
        score=whole.score if whole else None,
        modes=[cost_of(mode) for mode in sorted(costs, key=lambda mode: -costs[mode])],
        tags={tag: measured(part) for tag, part in sorted(tagged.items())},
        metrics={name: fmean(values) for name, values in sorted(metrics.items())},
    )
