"""A battery's report, and a comparison of two, as Markdown."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from zicato.base.text import count, markdown
from zicato.reports.costs import cost_text
from zicato.reports.figures import NO_FIGURE, figure, markdown_table, moment
from zicato.shape.battery import SECTIONS
from zicato.shape.compare import FigureChange, ReportComparison
from zicato.shape.report import CellSummary, SectionSummary, ShapeReport, TrialMean

# Rows of Markdown, few enough to take in at a glance. The JSON has them all.
MOST_INVENTED = 15
MOST_REASONS = 10

# Each figure's label and format.
FIGURES = {
    "score": ("Score", ".2f"),
    "first_try": ("First try", ".0%"),
    "completion": ("Completed", ".0%"),
    "under_turn_cap": ("Finished within turn_cap", ".0%"),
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
SECTION_TITLES = {"tuning": "Tuning", "holdout": "Hold-out"}
HOLDOUT_NOTE = (
    "Its tasks are not shown, so that the tool is not tuned to them; see `--show-holdout`."
)


def render_report(report: ShapeReport, show_holdout: bool = False) -> str:
    """As Markdown. Hold-out tasks show only as totals unless they are asked for."""
    return "\n\n".join(_report_parts(report, show_holdout)) + "\n"


def _report_parts(report: ShapeReport, show_holdout: bool) -> Iterator[str]:
    yield f"# Agent shape: {markdown(report.subject)} {markdown(report.version_pin or '')}".strip()
    seconds = report.run_timestamp.removeprefix("unix:")
    when = moment(int(seconds)) if re.fullmatch(r"[0-9]{1,11}", seconds) else markdown(seconds)
    yield f"Run at {when}, and judged by {markdown(report.judge_model)}. {_cost(report)}".strip()
    if report.generator == "jig":
        yield "In this report of jig's, invented commands and fallbacks are a judge's guesses."
    else:
        yield "Each figure is a mean over trials, with its 95% interval in brackets."
    if report.unmeasured:
        yield f"**{count(len(report.unmeasured), 'trial')} unmeasured**, and in no figure below:"
        reasons = Counter(trial.reason for trial in report.unmeasured).most_common(MOST_REASONS)
        yield _bullets([f"{times:,}: {reason}" for reason, times in reasons])
    for section in SECTIONS:
        summary = report.summary(section)
        if not summary.n_trials:
            continue
        yield f"## {SECTION_TITLES[section]}: {count(summary.n_trials, 'trial')}"
        yield from _summary_table(summary)
        cells = [cell for cell in report.cells if cell.section == section]
        if section == "holdout" and not show_holdout:
            yield HOLDOUT_NOTE
        elif summary.metrics:
            yield from _invented_table(summary)
            yield from _cell_tables(cells)
        else:
            yield _jig_cell_table(cells)


def _cost(report: ShapeReport) -> str:
    if not (report.usd or report.uncounted):
        return ""
    return f"Cost: {cost_text(report.usd or 0.0, list(map(markdown, report.uncounted)))}."


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {markdown(line)}" for line in lines)


def _show(metrics: Mapping[str, TrialMean], name: str) -> str:
    if not (metric := metrics.get(name)):
        return NO_FIGURE
    form = FIGURES[name][1]
    return f"{metric.value:{form}} ({metric.low:{form}} to {metric.high:{form}})"


def _summary_table(summary: SectionSummary) -> Iterator[str]:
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
    if len(columns) != 1:
        columns.insert(0, ("All models", summary.metrics))
    yield markdown_table(
        ["Figure", *(model for model, _ in columns)],
        (
            [label, *(_show(metrics, name) for _, metrics in columns)]
            for name, (label, _) in FIGURES.items()
            if any(name in metrics for _, metrics in columns)
        ),
    )
    if agreed := summary.agreement:
        criteria = agreed.same_criteria
        yield (
            f"Each score is the mean of two ratings. Their agreement: {agreed.same_score:.0%} on "
            f"the score (mean gap {agreed.mean_delta:.2f}), {agreed.same_completed:.0%} on "
            f"completion{'' if criteria is None else f', {criteria:.0%} on the criteria'}."
        )


def _invented_table(summary: SectionSummary) -> Iterator[str]:
    found = Counter(summary.most_invented_commands) + Counter(summary.most_invented_flags)
    if found:
        yield "### Most invented commands and flags"
        yield "Agents expected these to exist, so they are the aliases worth adding."
        yield markdown_table(["Invented", "Times"], found.most_common(MOST_INVENTED))


def _cell_tables(cells: Sequence[CellSummary]) -> Iterator[str]:
    for title, names in (("Outcome by task", _OUTCOMES), ("Cost by task", _COSTS)):
        yield f"### {title}"
        yield markdown_table(
            ["Task", "Model", "n", *(FIGURES[name][0] for name in names)],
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


def _jig_cell_table(cells: Sequence[CellSummary]) -> str:
    headings = ["Task", "Model", "n", "Score", "Stddev", "Tokens", "Turns"]
    headings += ["Invented", "Fell back", "Gap"]
    rows = [
        [
            cell.task_id,
            cell.model,
            cell.n,
            figure(cell.mean_score, ".2f"),
            figure(cell.score_stddev, ".2f"),
            figure(cell.mean_tokens, ",.0f"),
            figure(cell.mean_turns, ".1f"),
            ", ".join(cell.invented_commands),
            cell.fallback_count,
            figure(cell.mean_irr_delta, ".2f"),
        ]
        for cell in cells
    ]
    return markdown_table(headings, rows)


def render_comparison(comparison: ReportComparison, show_holdout: bool = False) -> str:
    return "\n\n".join(_comparison_parts(comparison, show_holdout)) + "\n"


def _comparison_parts(comparison: ReportComparison, show_holdout: bool) -> Iterator[str]:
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
        yield f"## {SECTION_TITLES[section]}"
        rows = [
            [label, f"{change.before:{form}}", f"{change.after:{form}}", _delta(changes, name)]
            for name, (label, form) in FIGURES.items()
            if (change := changes.get(name))
        ]
        yield markdown_table(["Figure", "Before", "After", "Change (95% interval)"], rows)
        if section == "holdout" and not show_holdout:
            yield HOLDOUT_NOTE
            continue
        yield markdown_table(
            ["Task", "Model", "Score", "First try", "Newly invented", "No longer invented"],
            (
                [
                    cell.task_id,
                    cell.model,
                    _delta(cell.changes, "score"),
                    _delta(cell.changes, "first_try"),
                    ", ".join(cell.newly_invented),
                    ", ".join(cell.no_longer_invented),
                ]
                for cell in comparison.cells
                if cell.section == section
            ),
        )


def _delta(changes: Mapping[str, FigureChange], name: str) -> str:
    if not (change := changes.get(name)):
        return NO_FIGURE
    form = f"+z{FIGURES[name][1]}"
    if not (interval := change.interval):
        return f"{change.value:{form}}"
    return f"{interval.value:{form}} ({interval.low:{form}} to {interval.high:{form}})"
