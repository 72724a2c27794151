"""Two versions of the agent side by side: by failure mode, by tag and by entry."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from zicato.contract.entry import Entry
from zicato.search.modes import Grouping
from zicato.search.profile import ModeCost, Slice, profile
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
    holdout: bool
    example: bool  # whether `after` holds it as a worked example
    cells: dict[str, Cell]  # by generation


@dataclass(frozen=True, kw_only=True)
class Comparison:
    before: str
    after: str | None  # None: only one version was measured
    baseline: Slice  # of `before`
    columns: list[str]
    modes: list[ModeChange]
    tags: list[TagChange]
    entries: list[EntryRow]

    def having(self, trend: Trend) -> list[EntryRow]:
        return [row for row in self.entries if row.trend == trend]


def compare(
    runs: Mapping[str, Sequence[RunFinished]],
    before: str,
    after: str | None,
    entries: Mapping[str, Entry],
    *,
    worst: float,
    holdout: Collection[str],
    examples: Collection[str],
) -> Comparison:
    """`runs` are each version's measured runs."""
    old, new = runs[before], runs[after] if after else ()
    if new:  # on the same entries, or the two sides would speak of different boards
        shared = {run.entry_id for run in old} & {run.entry_id for run in new}
        old, new = ([run for run in side if run.entry_id in shared] for side in (old, new))
    grouping = Grouping([*old, *new], entries)
    first, second = profile(old, entries, grouping), profile(new, entries, grouping)
    was, now = ({mode.mode: mode for mode in side.modes} for side in (first, second))
    modes = [ModeChange(mode, was.get(mode), now.get(mode)) for mode in was | now]
    modes.sort(key=lambda m: -max(side.loss for side in (m.before, m.after) if side))
    tags = [TagChange(tag, part, second.tags.get(tag)) for tag, part in first.tags.items()]
    tags.sort(key=lambda t: (-(t.after or t.before).loss, -t.before.loss))

    cells = {name: _cells(own) for name, own in runs.items()}
    rows = []
    for id in entries:
        own = {name: column[id] for name, column in cells.items() if id in column}
        trend, change = _trend(own.get(before), own.get(after or before), NOTICEABLE * worst)
        rows.append(EntryRow(id, trend, change, id in holdout, id in examples, own))
    rows.sort(key=lambda row: -abs(row.change) if row.trend in ("regressed", "improved") else 0)
    return Comparison(
        before=before,
        after=after,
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


def _trend(old: Cell | None, new: Cell | None, noticeable: float) -> tuple[Trend, float]:
    if not old or not new:
        return "unmeasured", 0.0
    change = new.loss - old.loss
    if abs(change) >= noticeable:
        return "regressed" if change > 0 else "improved", change
    return "failing" if new.loss >= noticeable else "clean", change
