"""From a battery's judged trials to the figures of its report."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from zicato.shape.battery import SECTIONS, Battery, Task
from zicato.shape.records import Result, digest
from zicato.shape.report import AMOUNTS, RATES, Agreement, Cell, Metric, Report, Summary
from zicato.shape.sitting import Sitting
from zicato.stats import mean_interval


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
