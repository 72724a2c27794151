"""A report as one HTML file, which stays small however long the night was."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from zicato.files import write_atomic
from zicato.redact import redact
from zicato.reports import REPORT_FILE
from zicato.reports.comparison import Comparison, Trend
from zicato.reports.conversation import Step, expects, recorded_steps
from zicato.reports.page import TEMPLATES, render_page
from zicato.reports.report import Report, gather
from zicato.reports.samples import entries_for
from zicato.text import clip, printable
from zicato.workspace.store import Epoch, Workspace

MAX_RUNS = 1500
RUN_BYTES = 1_800_000  # for all conversations together
MAX_STEPS = 80
STEP_LENGTH = 1500
MODES = 40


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
        max_modes=MODES,
    )


def _conversations(comparison: Comparison, epoch: Epoch) -> dict[str, Any]:
    """As many as fit, the most telling first."""
    finished = {run.run_id: run for run in epoch.history.runs}
    found: dict[str, Any] = {}
    room = RUN_BYTES
    wanted = list(dict.fromkeys(_wanted(comparison)))[:MAX_RUNS]
    entries = entries_for(epoch, finished[wanted[0]]) if wanted else {}
    for run_id in wanted:
        run = finished[run_id]
        told = recorded_steps(epoch, run)
        if not told:
            continue
        if (cut := len(told) - MAX_STEPS) > 0:
            half = MAX_STEPS // 2
            told[half:-half] = [Step("cut", f"{cut:,} steps are left out here")]
        about = {"entry": run.entry_id, "of": run.candidate, "loss": run.loss}
        about["expects"] = expects(entries.get(run.entry_id))
        fields = _shortened({**about, "steps": list(map(dataclasses.asdict, told))})
        room -= len(htmlsafe_json_dumps(fields))
        if room < 0:
            break
        found[run_id] = fields
    return found


def _wanted(comparison: Comparison) -> Iterator[str]:
    def of_entries(*trends: Trend) -> Iterator[str]:
        rows = [row for trend in trends for row in comparison.having(trend)]
        return (cell.run_id for row in rows for cell in row.cells.values())

    regressions = list(of_entries("regressed"))
    yield from regressions[:40]
    for mode in comparison.modes[:MODES]:
        yield from (side.example for side in (mode.before, mode.after) if side)
    yield from regressions
    yield from of_entries("failing", "improved", "unmeasured", "clean")


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items() if item or key == "loss"}
    if isinstance(value, list):
        return list(map(_shortened, value[: MAX_STEPS + 1]))
    return printable(clip(redact(value), STEP_LENGTH)) if isinstance(value, str) else value
