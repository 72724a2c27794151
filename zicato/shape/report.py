"""A battery's figures: jig's fields under jig's names, then ours, which its reports lack."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from zicato.contract.schema import validate
from zicato.files import read_json
from zicato.shape.battery import SECTIONS, Battery, Section, Task
from zicato.shape.records import Measured, Result, Unmeasured, digest
from zicato.shape.sitting import Sitting
from zicato.stats import mean_interval

Reader = Callable[[Result], float | None]


def _measured(read: Callable[[Measured], object]) -> Reader:
    return lambda result: bool(read(result.trial.measured)) if result.trial.measured else None


def _criteria_met(result: Result) -> float | None:
    met = [answer.met for score in result.verdict.scores for answer in score.criteria]
    return fmean(met) if met else None


# Each of these lies between 0 and 1 for a trial.
RATES: dict[str, Reader] = {
    "score": lambda result: result.score,
    "first_try": _measured(lambda measured: measured.first_try),
    "completion": lambda result: result.completed,
    "criteria": _criteria_met,
    "invented_command": lambda result: bool(result.invented_commands),
    "invented_flag": _measured(lambda measured: measured.invented_flags),
    "fallback": lambda result: result.fell_back,
    "read_help": _measured(lambda measured: any(call.kind == "help" for call in measured.calls)),
}
AMOUNTS: dict[str, Reader] = {
    "tokens": lambda result: result.trial.input_tokens + result.trial.output_tokens,
    "turns": lambda result: result.trial.num_turns,
    "usd": lambda result: result.trial.cost_usd,
    "seconds": lambda result: result.trial.duration_ms / 1000,
}


class Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Metric(Part):
    """A mean over trials, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int = Field(gt=0)
    stddev: float


class Agreement(Part):
    """Between the two ratings of each trial."""

    n: int
    mean_delta: float
    same_score: float
    same_completed: float
    same_criteria: float | None


class Summary(Part):
    n_trials: int = 0
    mean_score: float | None = None
    completion_rate: float | None = None
    mean_tokens: float | None = None
    mean_turns: float | None = None
    total_invented_commands: int = 0
    total_fallback_to_sql: int = 0

    unmeasured: int = 0
    metrics: dict[str, Metric] = {}
    by_model: dict[str, dict[str, Metric]] = {}
    most_invented_commands: dict[str, int] = {}
    most_invented_flags: dict[str, int] = {}
    agreement: Agreement | None = None


class Cell(Part):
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
    metrics: dict[str, Metric] = {}
    criteria: dict[str, Metric] = {}
    runtime: str = "claude"
    conditions: str = ""  # a hash of the prompt, the limits and how it was judged


class Report(Part):
    subject: str
    version_pin: str | None = None
    run_timestamp: str
    judge_model: str
    tuning: Summary
    holdout: Summary | None = None
    cells: list[Cell]

    generator: str = "jig"
    tool_digest: str = ""
    usd: float | None = None  # of the agents and judges behind these figures, whenever they ran
    spent_usd: float | None = None  # by the command that wrote this
    stop_reason: str = ""
    unmeasured: list[Unmeasured] = []
    trials: list[dict[str, Any]] = []

    def summary(self, section: Section) -> Summary:
        return getattr(self, section) or Summary()


def read_report(path: Path) -> Report:
    return validate(Report, read_json(path), f"{path.name} is not a shape or jig report")


def build_report(sitting: Sitting) -> Report:
    battery, lost = sitting.battery, sitting.unmeasured
    results = sorted(sitting.results, key=lambda result: (*_cell_of(result), result.trial_index))
    tasks = {task.id: task for _, task in battery.tasks}
    summaries = {
        section: _summary(
            [result for result in results if result.section == section],
            sum(trial.section == section for trial in lost),
        )
        for section in SECTIONS
    }
    return Report(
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
        usd=sum((result.trial.cost_usd or 0) + result.verdict.cost_usd for result in results),
        spent_usd=sitting.budget.usd,
        stop_reason=str(sitting.stopped or ""),
        unmeasured=lost,
        trials=[_row(result) for result in results],
    )


def _cell_of(result: Result) -> tuple[str, str, str]:
    return result.section, result.task_id, result.model


def _grouped(results: Iterable[Result], key: Callable[[Result], Any]) -> dict[Any, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _metric(values: Sequence[float], bounded: bool = True) -> Metric:
    return _sorted_metric(tuple(sorted(values)), bounded)


@functools.lru_cache(1024)  # most cells repeat the counts of another, and resampling is slow
def _sorted_metric(values: tuple[float, ...], bounded: bool) -> Metric:
    # An amount has no upper bound, so the interval allows for one twice as large as any seen.
    interval = mean_interval(values, 0, 1 if bounded else 2 * max(values))
    spread = stdev(values) if len(values) > 1 else 0.0
    return Metric(**vars(interval), n=len(values), stddev=spread)


def _metrics(results: Sequence[Result]) -> dict[str, Metric]:
    return {
        name: _metric(values, name in RATES)
        for name, read in (RATES | AMOUNTS).items()
        if (values := [float(value) for value in map(read, results) if value is not None])
    }


def _flags(results: Sequence[Result]) -> Counter[str]:
    found = (result.trial.measured for result in results)
    return Counter(flag for measured in found if measured for flag in measured.invented_flags)


def _summary(results: Sequence[Result], unmeasured: int) -> Summary:
    if not results:
        return Summary(unmeasured=unmeasured)
    metrics, by_model = _metrics(results), _grouped(results, lambda result: result.model)
    invented = Counter(name for result in results for name in result.invented_commands)
    return Summary(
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
        most_invented_flags=dict(_flags(results).most_common()),
        agreement=_agreement(results),
    )


def _agreement(results: Sequence[Result]) -> Agreement | None:
    pairs = [(r.verdict.first, r.verdict.second) for r in results if r.verdict.second]
    if not pairs:
        return None
    criteria = [
        a.met == b.met
        for one, two in pairs
        for a, b in zip(one.criteria, two.criteria, strict=True)
    ]
    return Agreement(
        n=len(pairs),
        mean_delta=fmean(abs(one.score - two.score) for one, two in pairs),
        same_score=fmean(one.score == two.score for one, two in pairs),
        same_completed=fmean(one.completed == two.completed for one, two in pairs),
        same_criteria=fmean(criteria) if criteria else None,
    )


def _cell(results: Sequence[Result], task: Task, battery: Battery) -> Cell:
    first, metrics, agreement = results[0], _metrics(results), _agreement(results)
    criteria = {
        text: _metric([fmean(s.criteria[i].met for s in r.verdict.scores) for r in results])
        for i, text in enumerate(task.success_criteria)
    }
    limits = battery.config.run.model_dump(include={"turn_cap", "timeout_seconds"})
    asked = [first.trial.prompt or task.prompt, task.verify, limits]
    return Cell(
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
        invented_flags=sorted(_flags(results)),
        metrics=metrics,
        criteria=criteria,
        runtime=first.trial.runtime,
        conditions=digest(asked, battery.config.judge.rubric.split(), task.success_criteria),
    )


def _row(result: Result) -> dict[str, Any]:
    """One trial's figures, for any test that a reader wants to add."""
    trial = result.trial
    return {
        **result.model_dump(include={"section", "task_id", "model", "trial_index"}),
        **trial.model_dump(include={"run_id", "terminal_reason"}),
        **{name: read(result) for name, read in (RATES | AMOUNTS).items()},
        "calls": [call.model_dump() for call in trial.measured.calls] if trial.measured else None,
        "ratings": [score.model_dump(exclude_none=True) for score in result.verdict.scores],
    }
