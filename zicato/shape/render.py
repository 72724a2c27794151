"""Reports and comparisons as Markdown. Hold-out tasks show as totals unless they are asked for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from zicato.reports.figures import NO_FIGURE, dollars, figure, markdown_table, moment
from zicato.shape.battery import SECTIONS
from zicato.shape.compare import Change, Comparison
from zicato.shape.report import Cell, Metric, Report, Summary
from zicato.text import count, markdown

MOST_INVENTED = 15

_FIGURES = {
    "score": ("Score", ".2f"),
    "first_try": ("First try", ".0%"),
    "completion": ("Completed", ".0%"),
    "criteria": ("Criteria met", ".0%"),
    "invented_command": ("Invented a command", ".0%"),
    "invented_flag": ("Invented a flag", ".0%"),
    "fallback": ("Fell back", ".0%"),
    "read_help": ("Read help", ".0%"),
    "tokens": ("Tokens", ",.0f"),
    "turns": ("Turns", ".1f"),
    "usd": ("Dollars", ".4f"),
    "seconds": ("Seconds", ".1f"),
}
_OUTCOMES = ("score", "first_try", "completion", "invented_command", "invented_flag", "fallback")
_COSTS = ("tokens", "turns", "usd")
_TITLES = {"tuning": "Tuning", "holdout": "Hold-out"}
_SEALED = "Its tasks are not shown, so that the tool is not tuned to them; see `--show-holdout`."


def render_report(report: Report, show_holdout: bool = False) -> str:
    return "\n\n".join(_report(report, show_holdout)) + "\n"


def render_comparison(comparison: Comparison, show_holdout: bool = False) -> str:
    return "\n\n".join(_comparison(comparison, show_holdout)) + "\n"


def _report(report: Report, show_holdout: bool) -> Iterator[str]:
    yield f"# Agent shape: {markdown(report.subject)} {markdown(report.version_pin or '')}".strip()
    seconds = report.run_timestamp.removeprefix("unix:")
    when = moment(int(seconds)) if seconds.isdecimal() and len(seconds) < 12 else markdown(seconds)
    cost = f" It cost {dollars(report.usd)}." if report.usd else ""
    yield f"Run at {when}, and judged by {markdown(report.judge_model)}.{cost}"
    if report.generator == "jig":
        yield "In this report of jig's, invented commands and fallbacks are a judge's guesses."
    else:
        yield "Each figure is a mean over trials, with its 95% interval in brackets."
    if report.unmeasured:
        yield f"**{count(len(report.unmeasured), 'trial')} unmeasured**, and in no figure below:"
        reasons = Counter(trial.reason for trial in report.unmeasured).most_common(10)
        yield _bullets([f"{times:,}: {reason}" for reason, times in reasons])
    for section in SECTIONS:
        summary = report.summary(section)
        if not summary.n_trials:
            continue
        yield f"## {_TITLES[section]}: {count(summary.n_trials, 'trial')}"
        yield from _summary(summary)
        cells = [cell for cell in report.cells if cell.section == section]
        if section == "holdout" and not show_holdout:
            yield _SEALED
        elif summary.metrics:
            yield from _invented(summary)
            yield from _cells(cells)
        else:
            yield _jig_cells(cells)


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {markdown(line)}" for line in lines)


def _show(metrics: Mapping[str, Metric], name: str) -> str:
    if not (metric := metrics.get(name)):
        return NO_FIGURE
    form = _FIGURES[name][1]
    return f"{metric.value:{form}} ({metric.low:{form}} to {metric.high:{form}})"


def _summary(summary: Summary) -> Iterator[str]:
    if not summary.metrics:
        rows = [
            ("Score", figure(summary.mean_score, ".2f")),
            ("Completed", figure(summary.completion_rate, ".0%")),
            ("Tokens", figure(summary.mean_tokens, ",.0f")),
            ("Turns", figure(summary.mean_turns, ".1f")),
            ("Invented commands", str(summary.total_invented_commands)),
            ("Fallbacks", str(summary.total_fallback_to_sql)),
        ]
        yield markdown_table(["Figure", "All models"], rows)
        return
    columns = [*summary.by_model.items()]
    columns = [("All models", summary.metrics), *columns] if len(columns) != 1 else columns
    yield markdown_table(
        ["Figure", *(model for model, _ in columns)],
        (
            [label, *(_show(metrics, name) for _, metrics in columns)]
            for name, (label, _) in _FIGURES.items()
            if name in summary.metrics
        ),
    )
    if agreed := summary.agreement:
        criteria = agreed.same_criteria
        yield (
            f"Each score is the mean of two ratings. Their agreement: {agreed.same_score:.0%} on "
            f"the score (mean gap {agreed.mean_delta:.2f}), {agreed.same_completed:.0%} on "
            f"completion{'' if criteria is None else f', {criteria:.0%} on the criteria'}."
        )


def _invented(summary: Summary) -> Iterator[str]:
    found = Counter(summary.most_invented_commands) + Counter(summary.most_invented_flags)
    if found:
        yield "### Most invented commands and flags"
        yield "Agents expected these to exist, so they are the aliases worth adding."
        yield markdown_table(["Invented", "Times"], found.most_common(MOST_INVENTED))


def _cells(cells: Sequence[Cell]) -> Iterator[str]:
    for title, names in (("Outcome by task", _OUTCOMES), ("Cost by task", _COSTS)):
        yield f"### {title}"
        yield markdown_table(
            ["Task", "Model", "n", *(_FIGURES[name][0] for name in names)],
            ([c.task_id, c.model, c.n, *(_show(c.metrics, name) for name in names)] for c in cells),
        )
    criteria = [
        [cell.task_id, cell.model, text, _show({"criteria": metric}, "criteria")]
        for cell in cells
        for text, metric in cell.criteria.items()
    ]
    if criteria:
        yield "### Success criteria"
        yield markdown_table(["Task", "Model", "Criterion", "Met"], criteria)


def _jig_cells(cells: Sequence[Cell]) -> str:
    return markdown_table(
        [
            "Task",
            "Model",
            "n",
            "Score",
            "Stddev",
            "Tokens",
            "Turns",
            "Invented",
            "Fell back",
            "Gap",
        ],
        (
            [
                *(cell.task_id, cell.model, cell.n),
                *(figure(cell.mean_score, ".2f"), figure(cell.score_stddev, ".2f")),
                *(figure(cell.mean_tokens, ",.0f"), figure(cell.mean_turns, ".1f")),
                ", ".join(cell.invented_commands),
                *(cell.fallback_count, figure(cell.mean_irr_delta, ".2f")),
            ]
            for cell in cells
        ),
    )


def _comparison(comparison: Comparison, show_holdout: bool) -> Iterator[str]:
    yield f"# Agent shape, before and after: {markdown(comparison.subject)}"
    if comparison.reasons:
        yield "**These reports are not comparable**, so a change below may not be the tool's:"
    elif comparison.regressions:
        yield "**Regression**, by more than noise explains:"
    else:
        yield "No regression beyond noise."
    for lines in (comparison.reasons, comparison.regressions):
        if lines:
            yield _bullets(lines)
    if comparison.notes:
        yield f"Notes:\n\n{_bullets(comparison.notes)}"
    for section in SECTIONS:
        if not (changes := getattr(comparison, section)):
            continue
        yield f"## {_TITLES[section]}"
        rows = [
            [label, f"{change.before:{form}}", f"{change.after:{form}}", _delta(changes, name)]
            for name, (label, form) in _FIGURES.items()
            if (change := changes.get(name))
        ]
        yield markdown_table(["Figure", "Before", "After", "Change (95% interval)"], rows)
        if section == "holdout" and not show_holdout:
            yield _SEALED
            continue
        yield markdown_table(
            ["Task", "Model", "Score", "First try", "Newly invented", "No longer invented"],
            (
                [
                    *(cell.task_id, cell.model),
                    *(_delta(cell.changes, "score"), _delta(cell.changes, "first_try")),
                    *(", ".join(cell.newly_invented), ", ".join(cell.no_longer_invented)),
                ]
                for cell in comparison.cells
                if cell.section == section
            ),
        )


def _delta(changes: Mapping[str, Change], name: str) -> str:
    if not (change := changes.get(name)):
        return NO_FIGURE
    form = f"+z{_FIGURES[name][1]}"
    interval = "" if change.low is None else f" ({change.low:{form}} to {change.high:{form}})"
    return f"{change.value:{form}}{interval}"
