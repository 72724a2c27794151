"""`shape compare`: what changed between two reports, on the cells that both measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import BaseModel, model_serializer

from zicato.base.estimate import Estimate
from zicato.base.stats import Sample, difference_interval
from zicato.shape.battery import SECTIONS, Section
from zicato.shape.report import AMOUNTS, RATES, CellSummary, ShapeReport

GATED = ("score", "first_try", "completion")  # the figures whose fall is a regression
FALSE_ALARMS = 0.05  # the chance, over all the gated figures, of a regression that is only noise

CellPair = tuple[CellSummary, CellSummary]  # before and after


class FigureChange(BaseModel):
    before: float
    after: float
    interval: Estimate | None = None  # None: a report of jig's has no spread for this figure

    @property
    def value(self) -> float:
        return self.interval.value if self.interval else self.after - self.before

    @model_serializer
    def _flattened(self) -> dict[str, float | None]:
        fields = {"before": self.before, "after": self.after, "value": self.value}
        return fields | (vars(self.interval) if self.interval else {"low": None, "high": None})


@dataclass(frozen=True)
class CellChange:
    section: Section
    task_id: str
    model: str
    changes: dict[str, FigureChange]
    newly_invented: list[str]
    no_longer_invented: list[str]


@dataclass(frozen=True)
class ReportComparison:
    subject: str
    comparable: bool
    reasons: list[str]  # why they are not comparable
    notes: list[str]
    regressions: list[str]
    tuning: dict[str, FigureChange]
    holdout: dict[str, FigureChange]
    cells: list[CellChange]


def compare(before: ShapeReport, after: ShapeReport) -> ReportComparison:
    old = _measured_cells(before)
    new = _measured_cells(after)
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
    return ReportComparison(
        subject=after.subject,
        comparable=not reasons,
        reasons=reasons,
        notes=notes,
        regressions=[] if reasons else _regressions(groups, changes),
        tuning=changes["tuning"],
        holdout=changes["holdout"],
        cells=[_cell_change(one, two) for one, two in pairs],
    )


def _measured_cells(report: ShapeReport) -> dict[tuple[Section, str, str], CellSummary]:
    cells = (cell for cell in report.cells if cell.n and cell.mean_score is not None)
    return {(cell.section, cell.task_id, cell.model): cell for cell in cells}


def _differences(
    before: ShapeReport, after: ShapeReport, pairs: Sequence[CellPair]
) -> Iterator[str]:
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
        elif old.max_turns != new.max_turns and (_was_cut(before, old) or _was_cut(after, new)):
            yield f"a trial of {old.task_id} was stopped by a limit on turns that the other lacks"


def _was_cut(report: ShapeReport, cell: CellSummary) -> bool:
    """Whether the limit on turns stopped any trial of this cell."""
    wanted = {"task_id": cell.task_id, "model": cell.model, "terminal_reason": "max_turns"}
    return any(wanted.items() <= trial.items() for trial in report.trials)


def _sample(cell: CellSummary, name: str) -> Sample | None:
    if metric := cell.metrics.get(name):
        return Sample(metric.n, metric.value, metric.stddev)
    if name == "score" and cell.mean_score is not None:
        return Sample(cell.n, cell.mean_score, cell.score_stddev)
    return _share(cell.fallback_count / cell.n, cell.n) if name == "fallback" else None


def _share(rate: float, n: int) -> Sample:
    """A share of n trials, as a sample of zeros and ones."""
    return Sample(n, rate, (abs(rate * (1 - rate)) * n / max(n - 1, 1)) ** 0.5)


def _matched(pairs: Sequence[CellPair], name: str) -> tuple[list[Sample], list[Sample]]:
    both = [(a, b) for one, two in pairs if (a := _sample(one, name)) and (b := _sample(two, name))]
    return [a for a, _ in both], [b for _, b in both]


def _change(old: Sequence[Sample], new: Sequence[Sample], bounded: bool = True) -> FigureChange:
    span = 1.0 if bounded else max(sample.mean for sample in (*old, *new))
    interval = difference_interval(old, new, span)
    if bounded:
        interval = Estimate(interval.value, max(interval.low, -1.0), min(interval.high, 1.0))
    return FigureChange(
        before=fmean(sample.mean for sample in old),
        after=fmean(sample.mean for sample in new),
        interval=interval,
    )


def _changes(pairs: Sequence[CellPair]) -> dict[str, FigureChange]:
    """Each cell weighs the same, so trials lost from one cell cannot move the whole."""
    changes = {}
    for name in RATES | AMOUNTS:
        old, new = _matched(pairs, name)
        if old:
            changes[name] = _change(old, new, name in RATES)
        elif name in ("tokens", "turns") and pairs:
            changes[name] = FigureChange(
                before=fmean(getattr(cell, f"mean_{name}") or 0 for cell, _ in pairs),
                after=fmean(getattr(cell, f"mean_{name}") or 0 for _, cell in pairs),
            )
    return changes


def _completion(
    before: ShapeReport, after: ShapeReport, section: Section, pairs: Sequence[CellPair]
) -> dict[str, FigureChange]:
    """jig gives completion only for a whole section, so it is usable only if no cell is missing."""
    sides = []
    for report, cells in zip((before, after), zip(*pairs, strict=True), strict=True):
        summary = report.summary(section)
        if summary.completion_rate is None or summary.n_trials != sum(cell.n for cell in cells):
            return {}
        sides.append([_share(summary.completion_rate, summary.n_trials)])
    return {"completion": _change(sides[0], sides[1])}


def _regressions(
    groups: dict[Section, list[CellPair]], changes: dict[Section, dict[str, FigureChange]]
) -> list[str]:
    tests = [
        (section, name, *_matched(groups[section], name)) for section in groups for name in GATED
    ]
    tests = [(section, name, old, new) for section, name, old, new in tests if old]
    # Bonferroni's correction. Only a fall counts, so each test uses one tail of its interval.
    level = 1 - 2 * FALSE_ALARMS / max(len(tests), 1)
    return [
        f"{section} {name.replace('_', ' ')} fell by {-changes[section][name].value:.2f}"
        for section, name, old, new in tests
        if difference_interval(old, new, 1.0, level=level).high < 0
    ]


def _cell_change(old: CellSummary, new: CellSummary) -> CellChange:
    before = {*old.invented_commands, *old.invented_flags}
    after = {*new.invented_commands, *new.invented_flags}
    changes = _changes([(old, new)])
    return CellChange(
        old.section, old.task_id, old.model, changes, sorted(after - before), sorted(before - after)
    )
