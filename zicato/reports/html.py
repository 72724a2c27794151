"""A report as one HTML file, which stays small however long the night was."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from jinja2.utils import htmlsafe_json_dumps

from zicato.base.files import write_atomic
from zicato.base.redact import redact
from zicato.base.text import clip, printable
from zicato.reports import REPORT_FILE
from zicato.reports.comparison import SideBySide, Trend
from zicato.reports.conversation import Step, expects, recorded_steps
from zicato.reports.costs import cost_text
from zicato.reports.figures import cost_figures
from zicato.reports.offer import by_effect
from zicato.reports.page import TEMPLATES, render_page
from zicato.reports.report import Report, gather
from zicato.reports.samples import entries_for
from zicato.workspace.history import run_number
from zicato.workspace.known_edits import epochs_up_to
from zicato.workspace.records import RunFinished
from zicato.workspace.store import Epoch, Workspace

# Limits that keep the page to a few megabytes, which a browser opens at once.
MAX_RUNS = 1500  # whole conversations
RUN_BYTES = 1_800_000  # for all conversations together
MAX_STEPS = 80  # of one conversation
STEP_LENGTH = 1500  # characters
BRIEF_LENGTH = 100  # characters of a step, in a run that is shown only in brief
MAX_CELLS = 1200  # for each trend's table
EDIT_CHARACTERS = 240_000  # for each list of edits
MODES = 40
FIRST_REGRESSIONS = 20  # entries whose runs come before all others


def write_report(workspace: Workspace, epoch: Epoch) -> Path:
    """Refresh the workspace's own report, as its lock's holder does when an evolve ends."""
    path = workspace.path / REPORT_FILE
    write_atomic(path, html_text(gather(epoch, workspace.epochs()), epoch).encode())
    return path


def html_text(report: Report, epoch: Epoch) -> str:
    runs = _conversations(report.comparison, epoch) if report.comparison else {}
    return render_page(
        TEMPLATES / "report.html",
        script=(TEMPLATES / "report.js").read_text(encoding="utf-8"),
        report=report,
        runs=runs,
        rows_by_id={row.id: row for row in report.comparison.entries} if report.comparison else {},
        max_modes=MODES,
        max_cells=MAX_CELLS,
        edit_characters=EDIT_CHARACTERS,
        cost_figures=cost_figures,
        cost_text=cost_text,
        by_effect=by_effect,
    )


def _conversations(comparison: SideBySide, epoch: Epoch) -> dict[str, Any]:
    """Every run that the page can open: whole for as many as fit, and then in brief."""
    finished = {run.run_id: run for run in (*epoch.history.carried, *epoch.history.runs)}
    epochs = epochs_up_to(epoch)
    shown = {cell.run_id: name for row in comparison.entries for name, cell in row.cells.items()}
    found: dict[str, Any] = {}
    room = RUN_BYTES
    wanted = list(dict.fromkeys(_wanted(comparison)))
    entries = entries_for(epoch, finished[wanted[0]]) if wanted else {}
    for number, run_id in enumerate(wanted):
        run = finished[run_id]
        about = {"entry": run.entry_id, "of": shown.get(run_id, run.candidate), "loss": run.loss}
        home = [each for each in epochs if each.info.counter <= run_number(run_id)][-1]
        told = recorded_steps(home, run) if room > 0 and number < MAX_RUNS else []
        if (cut := len(told) - MAX_STEPS) > 0:
            half = MAX_STEPS // 2
            told[half:-half] = [Step("cut", f"{cut:,} steps are left out here")]
        steps = list(map(dataclasses.asdict, told or _in_brief(run)))
        wish = expects(entries.get(run.entry_id)) if told else ""
        found[run_id] = _shortened({**about, "expects": wish, "steps": steps, "brief": not told})
        room -= len(htmlsafe_json_dumps(found[run_id]))
    return found


def _in_brief(run: RunFinished) -> list[Step]:
    """What the journal has of a run whose events do not fit, or have been freed."""
    steps = [Step("agent", clip(run.reply, BRIEF_LENGTH))]
    if worst := run.main_symptom:
        steps.append(Step("check", clip(f"{worst.kind}: {worst.text}", BRIEF_LENGTH), failed=True))
    return steps


def _wanted(comparison: SideBySide) -> Iterator[str]:
    """The most telling first: each failure, before any run that is only there to compare."""
    most = MAX_CELLS // len(comparison.columns)
    rows = {trend: comparison.having(trend)[:most] for trend in get_args(Trend)}
    for row in rows["regressed"][:FIRST_REGRESSIONS]:
        yield from (cell.run_id for cell in row.cells.values())
    for mode in comparison.modes[:MODES]:
        yield from (side.example for side in (mode.before, mode.after) if side)
    for row in (*rows["regressed"], *rows["failing"]):
        yield row.cells[comparison.latest].run_id
    for trend in ("regressed", "failing", "improved", "unmeasured", "clean"):
        yield from (cell.run_id for row in rows[trend] for cell in row.cells.values())


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items() if item or key == "loss"}
    if isinstance(value, list):
        return list(map(_shortened, value[: MAX_STEPS + 1]))
    return printable(clip(redact(value), STEP_LENGTH)) if isinstance(value, str) else value
