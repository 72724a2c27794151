"""A battery's report: its form, and how it is computed from judged trials.

In each class jig's fields come first, under jig's names, and ours after a blank line.
"""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from zicato.base.estimate import Estimate
from zicato.base.files import read_json
from zicato.base.stats import mean_interval
from zicato.base.text import count
from zicato.contract.schema import validate
from zicato.runner.budget import no_price
from zicato.shape.battery import SECTIONS, Battery, BatteryTask, Section, digest
from zicato.shape.records import JudgedTrial, Measurements, UnmeasuredTrial

FigureReader = Callable[[JudgedTrial], float | None]  # None: the trial does not show it


def _measured(read: Callable[[Measurements], object]) -> FigureReader:
    return lambda result: bool(read(result.trial.measured)) if result.trial.measured else None


def _criteria_met(result: JudgedTrial) -> float | None:
    met = [answer.met for score in result.verdict.ratings for answer in score.criteria]
    return fmean(met) if met else None


# Each of these lies between 0 and 1 for a trial.
RATES: dict[str, FigureReader] = {
    "score": lambda result: result.score,
    "first_try": _measured(lambda measured: measured.first_try),
    "completion": lambda result: result.completed,
    "under_turn_cap": lambda result: result.trial.completed_under_turn_cap,
    "criteria": _criteria_met,
    "invented_command": lambda result: bool(result.invented_commands),
    "invented_flag": _measured(lambda measured: measured.invented_flags),
    "fallback": lambda result: result.fell_back,
    "read_help": _measured(lambda measured: any(call.kind == "help" for call in measured.calls)),
}
AMOUNTS: dict[str, FigureReader] = {
    "tokens": lambda result: result.trial.input_tokens + result.trial.output_tokens,
    "turns": lambda result: result.trial.num_turns,
    "usd": lambda result: result.trial.cost_usd,
    "seconds": lambda result: result.trial.duration_ms / 1000,
}


class _ReportPart(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


@dataclass(frozen=True)
class TrialMean(Estimate):
    """A mean over trials, with what `compare` needs in order to test a change in it."""

    n: Annotated[int, Field(gt=0)]
    stddev: float


class RaterAgreement(_ReportPart):
    """Between the two ratings of each trial."""

    n: int
    mean_delta: float
    same_score: float
    same_completed: float
    same_criteria: float | None


class SectionSummary(_ReportPart):
    n_trials: int = 0
    mean_score: float | None = None
    completion_rate: float | None = None
    mean_tokens: float | None = None
    mean_turns: float | None = None
    total_invented_commands: int = 0
    total_fallback_to_sql: int = 0

    unmeasured: int = 0
    metrics: dict[str, TrialMean] = {}
    by_model: dict[str, dict[str, TrialMean]] = {}
    most_invented_commands: dict[str, int] = {}
    most_invented_flags: dict[str, int] = {}
    agreement: RaterAgreement | None = None


class CellSummary(_ReportPart):
    section: Section
    task_id: str
    model: str
    n: int = Field(ge=0)
    mean_score: float | None
    score_stddev: float = 0.0
    mean_tokens: float | None = None
    mean_turns: float | None = None
    invented_commands: list[str] = []
    fallback_count: int = 0
    mean_irr_delta: float | None = None

    invented_flags: list[str] = []
    metrics: dict[str, TrialMean] = {}
    criteria: dict[str, TrialMean] = {}
    runtime: str = "claude"
    conditions: str = ""  # a hash of the prompt, the limits and how it was judged
    max_turns: int | None = None


class ShapeReport(_ReportPart):
    subject: str
    version_pin: str | None = None
    run_timestamp: str
    judge_model: str
    tuning: SectionSummary
    holdout: SectionSummary | None = None
    cells: list[CellSummary]

    generator: str = "jig"
    tool_digest: str = ""
    usd: float | None = None  # of the agents and judges behind these figures, whenever they ran
    spent_usd: float | None = None  # by the command that wrote this
    uncounted: list[str] = []  # what those two sums leave out
    stop_reason: str = ""
    unmeasured: list[UnmeasuredTrial] = []
    trials: list[dict[str, Any]] = []

    def summary(self, section: Section) -> SectionSummary:
        return getattr(self, section) or SectionSummary()

    def unmeasured_note(self) -> str:
        trials = count(len(self.unmeasured), "trial")
        return f"{trials} could not be measured: {self.unmeasured[0].reason}"


def read_report(path: Path) -> ShapeReport:
    return validate(ShapeReport, read_json(path), f"{path.name} is not a shape or jig report")


def build_report(
    battery: Battery, judged: Iterable[JudgedTrial], unmeasured: list[UnmeasuredTrial]
) -> ShapeReport:
    results = sorted(judged, key=lambda result: (*_cell_of(result), result.trial_index))
    tasks = {task.id: task for _, task in battery.tasks}
    summaries = {
        section: _summary(
            [result for result in results if result.section == section],
            sum(trial.section == section for trial in unmeasured),
        )
        for section in SECTIONS
    }
    unpriced = {result.model for result in results if result.trial.cost_usd is None}
    unpriced.update(battery.unpriced(battery.config.judge.raters))
    costs = [part.cost_usd for result in results for part in (result.trial, result.verdict)]
    usd = sum(filter(None, costs))
    return ShapeReport(
        subject=battery.config.subject.name,
        version_pin=battery.config.subject.version_pin,
        run_timestamp=f"unix:{int(time.time())}",
        judge_model=battery.config.judge.model,
        tuning=summaries["tuning"],
        holdout=summaries["holdout"],
        cells=[
            _cell(group, tasks[task_id], battery)
            for (_, task_id, _), group in _grouped(results, _cell_of).items()
        ],
        generator="zicato",
        tool_digest=results[0].trial.tool_digest if results else "",
        usd=None if unpriced and not usd else usd,
        uncounted=[no_price(name) for name in sorted(unpriced)],
        unmeasured=unmeasured,
        trials=[_row(result) for result in results],
    )


def _cell_of(result: JudgedTrial) -> tuple[str, str, str]:
    return result.section, result.task_id, result.model


def _grouped(
    results: Iterable[JudgedTrial], key: Callable[[JudgedTrial], Any]
) -> dict[Any, list[JudgedTrial]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _metric(values: Sequence[float], bounded: bool = True) -> TrialMean:
    return _sorted_metric(tuple(sorted(values)), bounded)


@functools.lru_cache(1024)  # resampling is slow, and many cells have the same values
def _sorted_metric(values: tuple[float, ...], bounded: bool) -> TrialMean:
    # An amount has no upper bound, so the interval allows for one twice as large as any seen.
    interval = mean_interval(values, 0, 1 if bounded else 2 * max(values))
    spread = stdev(values) if len(values) > 1 else 0.0
    return TrialMean(**vars(interval), n=len(values), stddev=spread)


def _metrics(results: Sequence[JudgedTrial]) -> dict[str, TrialMean]:
    metrics = {}
    for name, read in (RATES | AMOUNTS).items():
        values = [float(value) for value in map(read, results) if value is not None]
        # A mean cost that left out the unpriced trials would pass for that of them all.
        if values and (name != "usd" or len(values) == len(results)):
            metrics[name] = _metric(values, name in RATES)
    return metrics


def _invented_flags(results: Sequence[JudgedTrial]) -> Counter[str]:
    found = (result.trial.measured for result in results)
    return Counter(flag for measured in found if measured for flag in measured.invented_flags)


def _summary(results: Sequence[JudgedTrial], unmeasured: int) -> SectionSummary:
    if not results:
        return SectionSummary(unmeasured=unmeasured)
    metrics = _metrics(results)
    by_model = _grouped(results, lambda result: result.model)
    invented = Counter(name for result in results for name in result.invented_commands)
    return SectionSummary(
        n_trials=len(results),
        mean_score=metrics["score"].value,
        completion_rate=metrics["completion"].value,
        mean_tokens=metrics["tokens"].value,
        mean_turns=metrics["turns"].value,
        total_invented_commands=invented.total(),
        total_fallback_to_sql=sum(result.fell_back for result in results),
        unmeasured=unmeasured,
        metrics=metrics,
        by_model={model: _metrics(group) for model, group in by_model.items()},
        most_invented_commands=dict(invented.most_common()),
        most_invented_flags=dict(_invented_flags(results).most_common()),
        agreement=_agreement(results),
    )


def _agreement(results: Sequence[JudgedTrial]) -> RaterAgreement | None:
    pairs = [(r.verdict.first, r.verdict.second) for r in results if r.verdict.second]
    if not pairs:
        return None
    criteria = [
        a.met == b.met
        for one, two in pairs
        for a, b in zip(one.criteria, two.criteria, strict=True)
    ]
    return RaterAgreement(
        n=len(pairs),
        mean_delta=fmean(abs(one.score - two.score) for one, two in pairs),
        same_score=fmean(one.score == two.score for one, two in pairs),
        same_completed=fmean(one.completed == two.completed for one, two in pairs),
        same_criteria=fmean(criteria) if criteria else None,
    )


def _cell(results: Sequence[JudgedTrial], task: BatteryTask, battery: Battery) -> CellSummary:
    first = results[0]
    metrics = _metrics(results)
    agreement = _agreement(results)
    criteria = {
        text: _metric([fmean(s.criteria[i].met for s in r.verdict.ratings) for r in results])
        for i, text in enumerate(task.success_criteria)
    }
    limits = battery.config.run.model_dump(include={"turn_cap", "timeout_seconds"})
    asked = [first.trial.prompt or task.prompt, task.verify, limits]
    return CellSummary(
        section=first.section,
        task_id=first.task_id,
        model=first.model,
        n=len(results),
        mean_score=metrics["score"].value,
        score_stddev=metrics["score"].stddev,
        mean_tokens=metrics["tokens"].value,
        mean_turns=metrics["turns"].value,
        invented_commands=sorted({name for r in results for name in r.invented_commands}),
        fallback_count=sum(result.fell_back for result in results),
        mean_irr_delta=agreement.mean_delta if agreement else None,
        invented_flags=sorted(_invented_flags(results)),
        metrics=metrics,
        criteria=criteria,
        runtime=first.trial.runtime,
        conditions=digest(asked, battery.config.judge.rubric.split(), task.success_criteria),
        max_turns=battery.config.run.turn_limit,
    )


def _row(result: JudgedTrial) -> dict[str, Any]:
    """One trial's figures, for any test that a reader wants to add."""
    trial = result.trial
    return {
        **result.model_dump(include={"section", "task_id", "model", "trial_index"}),
        **trial.model_dump(include={"run_id", "terminal_reason"}),
        **{name: read(result) for name, read in (RATES | AMOUNTS).items()},
        "calls": [call.model_dump() for call in trial.measured.calls] if trial.measured else None,
        "ratings": [score.model_dump(exclude_none=True) for score in result.verdict.ratings],
    }
