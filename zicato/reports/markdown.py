"""A report as Markdown: the text of a pull request, and a closed epoch's `analysis.md`."""

from collections.abc import Iterator, Sequence

from zicato.reports.comparison import Comparison
from zicato.reports.figures import (
    NO_FIGURE,
    duration,
    figure,
    gate_figures,
    gist,
    markdown_table,
    spending,
    with_interval,
)
from zicato.reports.report import EditRow, Report
from zicato.text import clip, code_block, count, markdown, one_line

# GitHub takes 65,536 characters as a pull request's text.
ROWS = 15
CELL = 120
DIFF_LENGTH = 15_000


def pull_request_text(report: Report) -> str:
    parts = [f"## {markdown(report.verdict.title)}", *_verdict(report), *_details(report, "###")]
    parts.append(f"Measured by zicato in epoch {markdown(report.epoch)}.")
    parts.append(f"<!-- edits: {','.join(edit.id for edit in report.edits)} -->")
    return _joined(parts)


def analysis_text(report: Report) -> str:
    parts = [f"# Analysis of {markdown(report.epoch)}"]
    parts += [f"Goal: {markdown(report.goal)}"] if report.goal else []
    parts += [f"The champion is {report.champion}.", f"## {markdown(report.verdict.title)}"]
    parts += _verdict(report)
    if report.gates:
        rows = [
            (g.challenger, g.champion, g.gain and with_interval(g.gain), g.decision, g.reason)
            for g in reversed(report.gates)
        ]
        parts += [
            "## Gates",
            *_table(["Challenger", "Against", "Fall in loss", "Decision", "Why"], rows),
        ]
    return _joined([*parts, *_details(report, "##")])


def _joined(parts: Sequence[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def _verdict(report: Report) -> Iterator[str]:
    yield markdown(report.verdict.why)
    rows = []
    if gain := report.verdict.gain:
        gates = f", added over {gain.gates} gates" if gain.gates > 1 else ""
        sides = f"{gain.challenger} against {gain.champion}"
        rows += [("Compared", f"{sides}, on {count(gain.pairs, 'fresh pair')} of runs{gates}")]
        rows += gate_figures(gain)
    if evolve := report.evolve:
        spent = spending(evolve.runs, evolve.unmeasured, evolve.proposals, evolve.usd)
        rows.append(("Cost of the latest evolve", f"{spent}, {duration(evolve.seconds)}"))
    yield "\n".join(f"- **{name}:** {text}" for name, text in rows)


def _details(report: Report, level: str) -> Iterator[str]:
    if report.edits:
        yield f"{level} What changed"
        rows = [(gist(edit.diff), edit.hypothesis, _effect(edit)) for edit in report.edits]
        yield from _table(["Edit", "Hypothesis", "Estimated fall in loss"], rows)
        yield code_block(clip(report.diff, DIFF_LENGTH), "diff")
    if report.comparison:
        yield from _comparison(report.comparison, level)
    if report.dropped:
        yield f"{level} Dropped"
        rows = [(gist(edit.diff), edit.fate, _effect(edit)) for edit in report.dropped]
        yield from _table(["Edit", "Why", "Estimated fall in loss"], rows)
    if report.refused:
        yield f"{level} Refused"
        yield from _table(["Why", "Times"], [(r.why, r.times) for r in report.refused])


def _comparison(comparison: Comparison, level: str) -> Iterator[str]:
    names = [name for name in (comparison.before, comparison.after) if name]
    header = [f"Loss of {name}" for name in names]
    sections: dict[str, list[tuple[str, ...]]] = {
        "Regressions": [
            (
                row.id,
                *(f"{row.cells[n].loss:.3f} in {count(row.cells[n].runs, 'run')}" for n in names),
            )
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
            f"These losses include {count(held, 'entry', 'entries')} that {comparison.after} "
            "holds as worked examples. The gain gives those no credit."
        )


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = ([one_line(str(cell or NO_FIGURE), CELL) for cell in row] for row in rows[:ROWS])
    yield markdown_table(header, cells)
    if len(rows) > ROWS:
        yield f"… and {len(rows) - ROWS:,} more."


def _effect(edit: EditRow) -> str:
    return with_interval(edit.effect) if edit.effect else NO_FIGURE
