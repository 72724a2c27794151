"""A report as Markdown: the text of a pull request, and a closed epoch's `analysis.md`."""

from collections.abc import Iterator, Sequence

from zicato.base.redact import redact
from zicato.base.text import clip, code_block, count, markdown, one_line
from zicato.reports.comparison import EntryRow, SideBySide
from zicato.reports.figures import (
    NO_FIGURE,
    duration,
    figure,
    gist,
    markdown_table,
    with_interval,
)
from zicato.reports.gains import gain_rows
from zicato.reports.offer import EditRow, by_effect
from zicato.reports.report import Report

# Together these stay under the 65,536 characters that GitHub takes as a pull request's text.
ROWS = 15
CELL = 120
LINE_LENGTH = 400
REASON_LENGTH = 800
UNMEASURED_CAUSES = 3
DIFF_LENGTH = 15_000
LISTED_IDS = 1000


def pull_request_text(report: Report) -> str:
    """It describes what `apply` would do. The last line lists those edits for a program to read."""
    offer = report.offer
    edits = offer.edits if offer else report.edits
    parts = [*_alarm(report, "##"), f"## {_text(report.verdict.title)}", *_verdict(report)]
    parts += _changes(by_effect(edits), offer.diff if offer else report.diff, "###")
    if offer and offer.removed:
        rows = [(edit.id, gist(edit.diff), edit.fate) for edit in offer.removed]
        parts += ["### Taken out", *_table(["Id", "Edit", "Why"], rows)]
    parts += _details(report, "###")
    parts.append(f"Measured by zicato in epoch {_text(report.epoch)}.")
    parts.append(f"<!-- edits: {','.join(edit.id for edit in edits[:LISTED_IDS])} -->")
    return _joined(parts)


def analysis_text(report: Report) -> str:
    parts = [f"# Analysis of {markdown(report.epoch)}"]
    if report.goal:
        parts.append(f"Goal: {_text(report.goal)}")
    parts += [f"The champion is {report.champion}.", *_alarm(report, "##")]
    parts += [f"## {_text(report.verdict.title)}", *_verdict(report)]
    if report.gates:
        rows = [
            (g.challenger, g.champion, g.gain and with_interval(g.gain), g.decision, g.reason)
            for g in reversed(report.gates)
        ]
        parts += [
            "## Gates",
            *_table(["Challenger", "Against", "Fall in loss", "Decision", "Why"], rows),
        ]
    return _joined([*parts, *_changes(report.edits, report.diff, "##"), *_details(report, "##")])


def _joined(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _text(text: str, limit: int = LINE_LENGTH) -> str:
    """Keys are masked first, since escaping would hide them."""
    return markdown(redact(text), limit)


def _alarm(report: Report, level: str) -> Iterator[str]:
    if alarm := report.verdict.alarm:
        yield f"{level} {_text(alarm.title)}"
        yield _text(alarm.why)


def _verdict(report: Report) -> Iterator[str]:
    yield _text(report.verdict.why, REASON_LENGTH)
    rows = gain_rows(report.verdict.gain) if report.verdict.gain else []
    if evolve := report.evolve:
        rows.append(
            ("Cost of the latest evolve", _text(f"{evolve.spent}, {duration(evolve.seconds)}"))
        )
    for why, runs in list(report.unmeasured.items())[:UNMEASURED_CAUSES]:
        rows.append((f"{count(runs, 'run')} not measured", _text(why, CELL)))
    yield "\n".join(f"- **{name}:** {text}" for name, text in rows)


def _changes(edits: Sequence[EditRow], diff: str, level: str) -> Iterator[str]:
    if edits:
        yield f"{level} What changed"
        rows = [(edit.id, gist(edit.diff), edit.hypothesis, _effect(edit)) for edit in edits]
        yield from _table(["Id", "Edit", "Hypothesis", "Estimated fall in loss"], rows)
    if diff:
        yield code_block(clip(diff, DIFF_LENGTH), "diff")


def _details(report: Report, level: str) -> Iterator[str]:
    if unproven := report.unproven:
        yield f"{level} Unproven, and not included: {unproven.generation}"
        yield _text(f"Its estimated gain is {unproven.estimate}; {unproven.to_prove}.")
        yield from _table(["Id", "Edit"], [(edit.id, gist(edit.diff)) for edit in unproven.edits])
    if report.comparison:
        yield from _comparison(report.comparison, level)
    if report.dropped:
        yield f"{level} Dropped"
        rows = [(gist(edit.diff), edit.fate, _effect(edit)) for edit in report.dropped]
        yield from _table(["Edit", "Why", "Estimated fall in loss"], rows)
    if report.refused:
        yield f"{level} Refused"
        yield from _table(["Why", "Times"], [(r.why, r.times) for r in report.refused])


def _comparison(comparison: SideBySide, level: str) -> Iterator[str]:
    names = [name for name in (comparison.before, comparison.after) if name]
    header = [f"Loss of {name}" for name in names]
    sections: dict[str, list[tuple[str, ...]]] = {
        "Regressions": [
            (row.id, *(_cell(row, name, comparison) for name in (row.against, comparison.latest)))
            for row in comparison.having("regressed")
        ],
        "Failure modes": [
            (mode.mode, *(figure(side.loss if side else 0) for side in (mode.before, mode.after)))
            for mode in comparison.modes
        ],
        "Slices by tag": [
            (tag.tag, figure(tag.before.loss), figure(tag.after.loss if tag.after else None))
            for tag in comparison.tags
        ],
    }
    for (title, rows), noun in zip(sections.items(), ("Entry", "Mode", "Tag"), strict=True):
        if rows:
            yield f"{level} {title}"
            yield from _table([noun, *header], [row[: len(names) + 1] for row in rows])
    if held := sum(row.example for row in comparison.entries):
        yield (
            f"{comparison.after} holds {count(held, 'entry', 'entries')} as worked examples. "
            "Each was run without its own example."
        )


def _cell(row: EntryRow, name: str, comparison: SideBySide) -> str:
    cell = row.cells[name]
    whose = "" if name in (comparison.before, comparison.after) else f" of {name}"
    return f"{cell.loss:.3f} in {count(cell.runs, 'run')}{whose}"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = (
        [one_line(redact(str(cell or NO_FIGURE)), CELL) for cell in row] for row in rows[:ROWS]
    )
    yield markdown_table(header, cells)
    if len(rows) > ROWS:
        yield f"… and {len(rows) - ROWS:,} more."


def _effect(edit: EditRow) -> str:
    return with_interval(edit.effect) if edit.effect else NO_FIGURE
