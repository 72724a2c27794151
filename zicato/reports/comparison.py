"""Two versions of the agent side by side: by failure mode, by tag and by entry."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from zicato.contract.entry import Entry
from zicato.diagnosis.modes import Grouping
from zicato.diagnosis.profile import ModeCost, Slice, profile
from zicato.workspace.records import RunFinished

NOTICEABLE = 0.05  # of the worst loss; a smaller change in an entry is not called one

Trend = Literal["regressed", "improved", "failing", "clean", "unmeasured"]


@dataclass(frozen=True)
class ModeChange:
    mode: str
    before: ModeCost | None
    after: ModeCost | None


@dataclass(frozen=True)
class TagChange:
    tag: str
    before: Slice
    after: Slice | None


@dataclass(frozen=True)
class Cell:
    loss: float
    runs: int
    run_id: str  # one to read


@dataclass(frozen=True)
class EntryRow:
    id: str
    trend: Trend
    change: float  # in loss
    against: str  # the generation from which it changed
    holdout: bool
    example: bool  # whether `after` holds it as a worked example
    cells: dict[str, Cell]  # by generation


@dataclass(frozen=True, kw_only=True)
class SideBySide:
    before: str
    after: str | None  # None: only one version was measured
    previous: str  # the champion that `after` met at its gate; with one promotion, `before`
    baseline: Slice  # of `before`
    columns: list[str]
    modes: list[ModeChange]
    tags: list[TagChange]
    entries: list[EntryRow]

    @property
    def latest(self) -> str:
        return self.after or self.before

    def having(self, trend: Trend) -> list[EntryRow]:
        return [row for row in self.entries if row.trend == trend]


def compare(
    runs: Mapping[str, Sequence[RunFinished]],
    before: str,
    after: str | None,
    entries: Mapping[str, Entry],
    *,
    previous: str,
    worst: float,
    holdout: Collection[str],
    examples: Collection[str],
) -> SideBySide:
    """`runs` are each version's measured runs."""
    old = runs[before]
    new = runs[after] if after else ()
    if new:  # on the same entries, or the two sides would speak of different boards
        shared = {run.entry_id for run in old} & {run.entry_id for run in new}
        old = [run for run in old if run.entry_id in shared]
        new = [run for run in new if run.entry_id in shared]
    grouping = Grouping([*old, *new], entries)
    first = profile(old, entries, grouping)
    second = profile(new, entries, grouping)
    was = {mode.mode: mode for mode in first.modes}
    now = {mode.mode: mode for mode in second.modes}
    modes = [ModeChange(mode, was.get(mode), now.get(mode)) for mode in was | now]
    modes.sort(key=lambda m: -max(side.loss for side in (m.before, m.after) if side))
    tags = [TagChange(tag, part, second.tags.get(tag)) for tag, part in first.tags.items()]
    tags.sort(key=lambda t: (-(t.after or t.before).loss, -t.before.loss))

    cells = {name: _cells(own) for name, own in runs.items()}
    rows = []
    for id in entries:
        own = {name: column[id] for name, column in cells.items() if id in column}
        trend, change, against = _trend(own, before, previous, after or before, NOTICEABLE * worst)
        rows.append(EntryRow(id, trend, change, against, id in holdout, id in examples, own))
    rows.sort(key=lambda row: -abs(row.change) if row.trend in ("regressed", "improved") else 0)
    return SideBySide(
        before=before,
        after=after,
        previous=previous,
        baseline=Slice(first.entries, first.loss or 0.0, first.score),
        columns=list(runs),
        modes=modes,
        tags=tags,
        entries=rows,
    )


def _cells(runs: Sequence[RunFinished]) -> dict[str, Cell]:
    losses: dict[str, dict[str, float]] = defaultdict(dict)
    for run in runs:
        losses[run.entry_id][run.run_id] = run.loss or 0.0
    return {id: _cell(own) for id, own in losses.items()}


def _cell(losses: Mapping[str, float]) -> Cell:
    """Where some runs lost, the reader wants to see one of those."""
    mean = fmean(losses.values())
    shown = min(losses, key=lambda id: (not losses[id], abs(losses[id] - mean)))
    return Cell(mean, len(losses), shown)


def _trend(
    cells: Mapping[str, Cell], before: str, previous: str, after: str, noticeable: float
) -> tuple[Trend, float, str]:
    """An entry has regressed if it did better under either earlier generation."""
    if after not in cells:
        return "unmeasured", 0.0, before
    loss = cells[after].loss
    changes = {name: loss - cells[name].loss for name in (previous, before) if name in cells}
    for name, change in changes.items():
        if change >= noticeable:
            return "regressed", change, name
    change = changes.get(before, 0.0)
    if loss >= noticeable:
        return "failing", change, before
    return "improved" if change <= -noticeable else "clean", change, before
