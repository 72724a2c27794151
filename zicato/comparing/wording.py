"""A comparison in words, for the terminal and for a pull request."""

from collections.abc import Iterator

from zicato.base.text import count, markdown, one_line
from zicato.comparing.result import Comparison, EntryChange, Figure
from zicato.reports.costs import cost_text
from zicato.reports.figures import duration, markdown_table

SHOWN_ENTRIES = 15
# In characters, so that a row of the table fits a wide terminal.
ID_LENGTH = 60
SYMPTOM_LENGTH = 70
REASON_LENGTH = 300
FIGURES_HEADER = ("For each run", "Base", "Other", "Change", "95% interval")
ENTRIES_HEADER = ("Entry", "Base", "Other", "Run", "What went wrong")


def title(result: Comparison) -> str:
    relation = {
        "worse": "is worse than",
        "better": "is better than",
        "no_worse": "is no worse than",
        "unclear": "shows no clear difference from",
    }[result.verdict]
    if result.incomplete:
        relation = "could not be compared in full with"
    return f"{result.other} {relation} {result.base}"


def remarks(result: Comparison) -> Iterator[str]:
    margin = f"{100 * result.margin:g} points"
    if result.incomplete:
        yield f"{one_line(result.incomplete, REASON_LENGTH)}."
    elif result.verdict == "no_worse":
        yield f"A fall of {margin} or more is ruled out."
    elif result.verdict == "unclear" and result.observations <= result.entries < result.pairs:
        yield f"To rule out a fall of {margin} takes more entries: repeats give the same results."
    elif result.verdict == "unclear":
        flag = result.stop_reason.replace("_", "-")
        yield f"A fall of {margin} is not ruled out; a higher --{flag} would narrow the interval."
    if result.identical:
        yield "Both sides have the same source and model. Files outside `source` are live for both."


def figure_rows(result: Comparison) -> list[tuple[str, ...]]:
    rows = []
    if result.score:
        rows.append(_row("Score", result.score, "{:.1%}", "{:+z.1f}", 100, " points"))
    if result.loss:
        rows.append(_row("Loss", result.loss, "{:.3f}", "{:+z.3f}"))
    if result.usd and (result.usd.base or result.usd.other):
        rows.append(_row("Cost", result.usd, "${:.5f}", "{:+z.5f}"))
    if result.tokens and (result.tokens.base or result.tokens.other):
        rows.append(_row("Tokens", result.tokens, "{:,.0f}", "{:+z,.0f}"))
    if result.seconds:
        rows.append(_row("Latency", result.seconds, "{:.3f} s", "{:+z.3f}", unit=" s"))
    return rows


def entries_title(result: Comparison) -> str:
    worse = count(len(result.worse), "entry", "entries")
    luck = "" if result.regressed or not result.worse else " That can be luck."
    return f"{worse} did worse, and {len(result.better):,} did better.{luck}"


def entry_rows(result: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            one_line(change.id, ID_LENGTH),
            *_outcomes(change),
            change.run_id,
            one_line(change.symptom, SYMPTOM_LENGTH),
        )
        for change in result.worse[:SHOWN_ENTRIES]
    ]


def footer(result: Comparison) -> Iterator[str]:
    if (more := len(result.worse) - SHOWN_ENTRIES) > 0:
        yield f"… and {more:,} more, which --json gives."
    early = " It stopped early, as the answer was clear." if result.stop_reason == "clear" else ""
    lost = f" ({result.unmeasured:,} unmeasured)" if result.unmeasured else ""
    yield (
        f"{count(result.pairs, 'pair')} of runs on {count(result.entries, 'entry', 'entries')}. "
        f"Spent {count(result.runs, 'run')}{lost} in {duration(result.spent_seconds)}; "
        f"{cost_text(result.spent_usd, result.uncounted)}.{early}"
    )


def markdown_text(result: Comparison) -> str:
    parts = [f"## {markdown(title(result))}", *map(markdown, remarks(result))]
    if result.pairs:
        parts += [markdown_table(FIGURES_HEADER, figure_rows(result)), entries_title(result)]
    if result.worse:
        parts.append(markdown_table(ENTRIES_HEADER, entry_rows(result)))
    return "\n\n".join([*parts, *map(markdown, footer(result))])


def _row(
    name: str, figure: Figure, level: str, change: str, scale: float = 1, unit: str = ""
) -> tuple[str, ...]:
    estimate = figure.change
    value, low, high = (
        change.format(scale * n) for n in (estimate.value, estimate.low, estimate.high)
    )
    sides = (level.format(figure.base), level.format(figure.other))
    return name, *sides, value + unit, f"{low} to {high}"


def _outcomes(change: EntryChange) -> tuple[str, str]:
    """Its scores, or its losses where only drift sets the sides apart."""
    if (
        change.base_score is None
        or change.other_score is None
        or change.base_score == change.other_score
    ):
        return f"loss {change.base_loss:.2f}", f"loss {change.other_loss:.2f}"
    return f"{change.base_score:.0%}", f"{change.other_score:.0%}"
