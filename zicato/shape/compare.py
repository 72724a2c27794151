"""`shape compare`: what changed between two reports, on the cells that both measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from zicato.shape.battery import SECTIONS, Section
from zicato.shape.report import AMOUNTS, RATES, Cell, Report
from zicato.stats import Sample, difference_interval

GATED = ("score", "first_try", "completion")
FALSE_ALARMS = 0.05  # the chance, over all the gated figures, of a regression that is only noise

Pair = tuple[Cell, Cell]


@dataclass(frozen=True)
class Change:
    before: float
    after: float
    value: float
    low: float | None = None  # None: a report of jig's has no spread for this figure
    high: float | None = None


@dataclass(frozen=True)
class CellChange:
    section: Section
    task_id: str
    model: str
    changes: dict[str, Change]
    newly_invented: list[str]
    no_longer_invented: list[str]


@dataclass(frozen=True)
class Comparison:
    subject: str
    comparable: bool
    reasons: list[str]  # why not
    notes: list[str]
    regressions: list[str]
    tuning: dict[str, Change]
    holdout: dict[str, Change]
    cells: list[CellChange]


def compare(before: Report, after: Report) -> Comparison:
    old, new = _measured_cells(before), _measured_cells(after)
    pairs = [(old[key], new[key]) for key in old if key in new]
    groups = {name: [pair for pair in pairs if pair[0].section == name] for name in SECTIONS}
    changes = {name: _changes(group) for name, group in groups.items()}
    for name, group in groups.items():
        if group and "completion" not in changes[name]:
            changes[name] |= _completion(before, after, name, group)
    reasons = list(dict.fromkeys(_differences(before, after, pairs)))
    notes = [
        f"only {side} measured {key[1]} on {key[2]}, so it is left out"
        for side, own, other in (("BEFORE", old, new), ("AFTER", new, old))
        for key in own
        if key not in other
    ]
    if any(one.n != two.n for one, two in pairs):
        notes.append("n differs between the reports; the intervals allow for that")
    if before.tool_digest and before.tool_digest == after.tool_digest:
        notes.append("both reports are of the same tool and fixture")
    return Comparison(
        subject=after.subject,
        comparable=not reasons,
        reasons=reasons,
        notes=notes,
        regressions=[] if reasons else _regressions(groups, changes),
        tuning=changes["tuning"],
        holdout=changes["holdout"],
        cells=[_cell_change(one, two) for one, two in pairs],
    )


def _measured_cells(report: Report) -> dict[tuple[Section, str, str], Cell]:
    cells = (cell for cell in report.cells if cell.n and cell.mean_score is not None)
    return {(cell.section, cell.task_id, cell.model): cell for cell in cells}


def _differences(before: Report, after: Report, pairs: Sequence[Pair]) -> Iterator[str]:
    for name in ("subject", "judge_model", "generator"):
        if (one := getattr(before, name)) != (two := getattr(after, name)):
            yield f"the {name.replace('_', ' ')} differs: {one} and {two}"
    if not pairs:
        yield "they share no measured task and model"
    for old, new in pairs:
        if old.runtime != new.runtime:
            yield f"{old.model} ran on different runtimes: {old.runtime} and {new.runtime}"
        if old.conditions and new.conditions and old.conditions != new.conditions:
            yield f"the prompt, checks, rubric or limits of {old.task_id} differ"


def _sample(cell: Cell, name: str) -> Sample | None:
    if metric := cell.metrics.get(name):
        return Sample(metric.n, metric.value, metric.stddev)
    if name == "score" and cell.mean_score is not None:
        return Sample(cell.n, cell.mean_score, cell.score_stddev)
    return _share(cell.fallback_count / cell.n, cell.n) if name == "fallback" else None


def _share(rate: float, n: int) -> Sample:
    return Sample(n, rate, (abs(rate * (1 - rate)) * n / max(n - 1, 1)) ** 0.5)


def _matched(pairs: Sequence[Pair], name: str) -> tuple[list[Sample], list[Sample]]:
    both = [(a, b) for one, two in pairs if (a := _sample(one, name)) and (b := _sample(two, name))]
    return [a for a, _ in both], [b for _, b in both]


def _change(old: Sequence[Sample], new: Sequence[Sample], bounded: bool = True) -> Change:
    span = 1.0 if bounded else max(sample.mean for sample in (*old, *new))
    interval = difference_interval(old, new, span)
    low, high = interval.low, interval.high
    before, after = (fmean(sample.mean for sample in side) for side in (old, new))
    if bounded:
        low, high = max(low, -1.0), min(high, 1.0)
    return Change(before, after, interval.value, low, high)


def _changes(pairs: Sequence[Pair]) -> dict[str, Change]:
    """Each cell weighs the same, so trials lost from one cell cannot move the whole."""
    changes = {}
    for name in RATES | AMOUNTS:
        old, new = _matched(pairs, name)
        if old:
            changes[name] = _change(old, new, name in RATES)
        elif name in ("tokens", "turns") and pairs:
            before, after = (
                fmean(getattr(cell, f"mean_{name}") or 0 for cell in side)
                for side in zip(*pairs, strict=True)
            )
            changes[name] = Change(before, after, after - before)
    return changes


def _completion(
    before: Report, after: Report, section: Section, pairs: Sequence[Pair]
) -> dict[str, Change]:
    """jig gives completion for a whole battery only, which will do if no cell was left out."""
    sides = []
    for report, cells in zip((before, after), zip(*pairs, strict=True), strict=True):
        summary = report.summary(section)
        if summary.completion_rate is None or summary.n_trials != sum(cell.n for cell in cells):
            return {}
        sides.append([_share(summary.completion_rate, summary.n_trials)])
    return {"completion": _change(sides[0], sides[1])}


def _regressions(
    groups: dict[Section, list[Pair]], changes: dict[Section, dict[str, Change]]
) -> list[str]:
    tests = [
        (section, name, *_matched(groups[section], name)) for section in groups for name in GATED
    ]
    tests = [test for test in tests if test[2]]
    return [
        f"{section} {name.replace('_', ' ')} fell by {-changes[section][name].value:.2f}"
        for section, name, old, new in tests
        if difference_interval(old, new, 1.0, level=1 - 2 * FALSE_ALARMS / len(tests)).high < 0
    ]


def _cell_change(old: Cell, new: Cell) -> CellChange:
    before, after = ({*cell.invented_commands, *cell.invented_flags} for cell in (old, new))
    changes = _changes([(old, new)])
    return CellChange(
        old.section, old.task_id, old.model, changes, sorted(after - before), sorted(before - after)
    )
