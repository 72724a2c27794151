"""What `status` prints."""

from collections.abc import Iterator
from pathlib import Path

from zicato.cli.terminal import Toned, labelled
from zicato.cli.views import SHOWN, edit_lines, next_line
from zicato.reports.figures import dollars, duration, gate_figures, moment, spending
from zicato.reports.status import Status
from zicato.text import count, one_line


def status_lines(status: Status, workspace: Path) -> Iterator[str]:
    if status.epoch:
        yield from labelled(_standing(status))
    else:
        yield "No epoch yet."
    if status.problems:
        yield Toned("\nThe live files are not valid:", "bad")
        yield from (f"  {problem}" for problem in status.problems[:SHOWN])
    if status.drifted:
        parts = " and ".join(status.drifted)
        yield Toned(f"\nThe {parts} changed; the next evolve opens a new epoch.", "warning")
    for carried, origin in ((True, "carried from earlier epochs"), (False, "of the champion")):
        if diffs := [edit.diff for edit in status.unapplied if edit.carried == carried]:
            yield Toned(f"\nNever applied: {count(len(diffs), 'edit')} {origin}", "warning")
            yield from edit_lines(diffs)
    if status.barred:
        left = count(len(status.barred), "edit")
        yield Toned(f"\nRolled back, but still in your files: {left}", "warning")
        yield from edit_lines(status.barred)
    if not status.busy:
        steps = ["diff", "apply"] if status.unapplied or status.barred else ["evolve"]
        yield ""
        yield next_line(workspace, *(["doctor"] if status.problems else steps))


def _standing(status: Status) -> Iterator[tuple[str, str]]:
    yield "Epoch", f"{status.epoch} ({'closed' if status.closed else 'open'})"
    if status.goal:
        yield "Goal", one_line(status.goal)
    beat = f", which beat {status.promotion.champion}" if status.promotion else ""
    yield "Champion", f"{status.champion}{beat}{', after a rollback' * status.rolled_back}"
    if status.promotion:
        yield from gate_figures(status.promotion)[:2]
    if evolve := status.evolve:
        spent = spending(evolve.runs, evolve.unmeasured, evolve.proposals, evolve.usd)
        caps = f"{count(evolve.caps.runs, 'run')}, {dollars(evolve.caps.usd)}"
        doing = f" ({status.phase})" if status.phase else ""
        took = f"{duration(evolve.seconds)} from {moment(evolve.started_at)}"
        yield "Evolve", f"{evolve.state}{doing}, {took}"
        if evolve.detail or evolve.stop_reason not in ("", evolve.state):
            yield "Outcome", one_line(evolve.detail or evolve.stop_reason, 200)
        yield "Spent", f"{spent}, of {caps}"
    if status.open_gate:
        yield "At the gate", status.open_gate
    if status.busy:
        yield "Busy", status.busy
