"""Numbers in words, the same in every report."""

import itertools
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Protocol

from zicato.base.estimate import Estimate
from zicato.base.text import count, markdown, one_line
from zicato.workspace.records import RunCost

NO_FIGURE = "-"
GIST_LENGTH = 96  # with its indent, a line of 100 columns


class Gains(Protocol):
    """What a gate measured, or several added up."""

    @property
    def score_gain(self) -> Estimate | None: ...
    @property
    def holdout_score_gain(self) -> Estimate | None: ...
    @property
    def gain(self) -> Estimate | None: ...
    @property
    def holdout_gain(self) -> Estimate | None: ...


def points(estimate: Estimate) -> str:
    """A change in score, in hundredths."""
    value, low, high = (100 * n for n in (estimate.value, estimate.low, estimate.high))
    return f"{value:+z.1f} points (95% interval {low:+z.1f} to {high:+z.1f})"


def with_interval(estimate: Estimate, form: str = "z.3f") -> str:
    """Give `form=".1%"` for a rate."""
    low = estimate.low
    high = estimate.high
    return f"{estimate.value:{form}} (95% interval {low:{form}} to {high:{form}})"


def figure(value: float | None, form: str = "z.3f") -> str:
    return NO_FIGURE if value is None else format(value, form)


def dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.4f}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC"


def spending(runs: int, unmeasured: int, proposals: int, usd: float) -> str:
    return f"{work_done(runs, unmeasured, proposals)}, {dollars(usd)}"


def work_done(runs: int, unmeasured: int, proposals: int) -> str:
    lost = f" ({unmeasured:,} unmeasured)" if unmeasured else ""
    return f"{count(runs, 'run')}{lost}, {count(proposals, 'proposal')}"


def gate_figures(gate: Gains) -> list[tuple[str, str]]:
    rows = [
        ("Score", gate.score_gain and points(gate.score_gain)),
        ("Held-out score", gate.holdout_score_gain and points(gate.holdout_score_gain)),
        ("Fall in loss", gate.gain and with_interval(gate.gain)),
        ("Held-out fall in loss", gate.holdout_gain and with_interval(gate.holdout_gain)),
    ]
    return [(name, text) for name, text in rows if text]


def score_figures(before: float | None, after: float | None) -> list[tuple[str, str]]:
    if before is None or after is None:
        return []
    return [("Before, after", f"{before:.1%} → {after:.1%}")]


def cost_figures(before: RunCost | None, after: RunCost | None) -> list[tuple[str, str]]:
    """What one run costs on each side. Dollars and tokens are left out where none were seen."""
    if not before or not after:
        return []
    rows = []
    if before.usd or after.usd:
        rows.append(("Dollars a run", f"${before.usd:.5f} → ${after.usd:.5f}"))
    if before.tokens or after.tokens:
        rows.append(("Tokens a run", f"{before.tokens:,.0f} → {after.tokens:,.0f}"))
    return [*rows, ("Latency", f"{before.seconds:.2f} s → {after.seconds:.2f} s")]


def gist(diff: str) -> str:
    """An edit in one line: its point, and what it adds and removes."""
    point, *lines = diff.split("\n")
    old, new = (_words(lines, sign) for sign in "-+")
    # A diff repeats a neighbour whose spacing changed, and a rewording keeps most of its words.
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    removed, added = (" ".join(words[head : len(words) - tail]) for words in (old, new))
    if removed and added:
        change = f"-{one_line(removed, GIST_LENGTH // 3)} +{added}"
    elif added:
        change = f"+{added}"
    elif removed:
        change = f"-{removed}"
    else:
        change = "spacing only"
    return one_line(f"{point.removeprefix('@@ ')}: {change}", GIST_LENGTH)


def _shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


def _words(lines: Sequence[str], sign: str) -> list[str]:
    return [word for line in lines if line.startswith(sign) for word in line[1:].split()]


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Every cell is escaped."""
    lines = [" | ".join(markdown(str(cell)) for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join("---" for _ in header))
    return "\n".join(f"| {line} |" for line in lines)
