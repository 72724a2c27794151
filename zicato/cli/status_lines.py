"""What `status` prints. An evolve's summary shares some of it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from zicato.base.text import count, one_line
from zicato.cli.terminal import Toned, labelled
from zicato.cli.views import SHOWN, next_line
from zicato.reports.costs import cap_text
from zicato.reports.evolves import cause
from zicato.reports.figures import duration, gist, moment
from zicato.reports.gains import gain_rows
from zicato.reports.offer import EditRow, UnprovenOffer
from zicato.reports.status import Status, Unapplied
from zicato.reports.verdict import Alarm

if TYPE_CHECKING:
    from zicato.reports.results import Change


def status_lines(status: Status, workspace: Path) -> Iterator[str]:
    yield from alarm_lines(status.alarm)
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
    yield from _files(status)
    if not status.busy:
        yield ""
        yield next_line(workspace, *status.commands)


def _standing(status: Status) -> Iterator[tuple[str, str]]:
    yield "Epoch", f"{status.epoch} ({'closed' if status.closed else 'open'})"
    if status.goal:
        yield "Goal", one_line(status.goal)
    champion = str(status.champion)
    if status.promotion:
        champion += f", which beat {status.promotion.champion}"
    if status.rolled_back:
        champion += ", after a rollback"
    yield "Champion", champion
    if evolve := status.evolve:
        caps = f"{count(evolve.caps.runs, 'run')}, {cap_text(evolve.caps.usd, ())}"
        doing = f" ({status.phase})" if status.phase else ""
        took = f"{duration(evolve.seconds)} from {moment(evolve.started_at)}"
        yield "Evolve", f"{'failed' if evolve.failed else evolve.state}{doing}, {took}"
        if why := cause(evolve):
            yield "Outcome", why
        yield "Spent", f"{evolve.spent}, of {caps}"
    if status.open_gate:
        yield "At the gate", status.open_gate
    if status.busy:
        yield "Busy", status.busy


def _files(status: Status) -> Iterator[str]:
    carried = [edit for edit in status.unapplied if edit.carried]
    own = [edit for edit in status.unapplied if not edit.carried]
    yield from edit_lines("Never applied: {} carried from earlier epochs", carried)
    yield from edit_lines("Never applied: {} of the champion", own)
    if status.gain:
        whose = "What they gain" if status.unapplied else "What the edits in your files gained"
        if status.gain.others:
            whose = "What the whole promotion gained"
        yield Toned(f"\n{whose}", "heading")
        yield from labelled(gain_rows(status.gain), "  ")
    yield from edit_lines("Rejected or rolled back, but still in your files: {}", status.unwanted)
    yield from edit_lines("Removed from your files, and so rejected: {}", status.deleted)
    if status.conflicts:
        yield Toned("\n`apply` would stop, since it meets your own changes:", "bad")
        yield from (f"  {gist(each.diff)} ({each.why})" for each in status.conflicts[:SHOWN])
    yield from unproven_lines(status.unproven)


def alarm_lines(alarm: Alarm | None) -> Iterator[str]:
    if alarm:
        yield Toned(f"{alarm.title}.", "bad" if alarm.regressed else "warning")
        yield f"{alarm.why}\n"


def unproven_lines(unproven: UnprovenOffer | None) -> Iterator[str]:
    if unproven:
        yield from edit_lines(f"Unproven: {unproven.generation}, with {{}}", unproven.edits)
        yield f"  Its estimated gain is {unproven.estimate}; {unproven.to_prove}."


def edit_lines(
    title: str, edits: "Sequence[EditRow | Unapplied | Change]", tone: str = "warning"
) -> Iterator[str]:
    """The first few edits, a line each. The title has a {} for their number."""
    if edits:
        yield Toned("\n" + title.format(count(len(edits), "edit")), tone)
        yield from (f"  {edit.id}  {gist(edit.diff)}" for edit in edits[:SHOWN])
    if (more := len(edits) - SHOWN) > 0:
        yield f"  … and {more:,} more"
