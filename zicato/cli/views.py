"""What the reading commands print, as lines of text."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from zicato.base.events import Usage
from zicato.base.text import clip, count, one_line
from zicato.cli.common import command_line
from zicato.cli.terminal import Toned, diff_lines, labelled
from zicato.reports.costs import cost_text
from zicato.reports.figures import duration, figure, moment
from zicato.workspace.records import Loss, RunLabel

if TYPE_CHECKING:
    from zicato.reports.conversation import Step
    from zicato.reports.doctor.findings import Finding
    from zicato.reports.journal import Note
    from zicato.workspace.diagnoses import Diagnosis

SHOWN = 8


def next_line(workspace: Path, *commands: str) -> str:
    steps = ", then ".join(f"`{command_line(command, workspace)}`" for command in commands)
    return Toned(f"Next: {steps}", "hint")


def journal_lines(notes: "Sequence[Note]") -> Iterator[str]:
    for note in notes:
        yield Toned(f"{moment(note.at)}  {one_line(note.title, 200)}", note.tone)
        yield from labelled(((name, one_line(text, 400)) for name, text in note.facts), "    ")
        for caption, diff in note.diffs:
            yield f"\n    {one_line(caption, 400)}"
            yield from diff_lines(diff, "      ")
        yield ""


def finding_lines(findings: "Sequence[Finding]") -> Iterator[str]:
    tones = {"ok": "good", "warning": "warning", "error": "bad"}
    indent = " " * 18
    for finding in findings:
        line = f"{finding.level:9}{finding.check:9}{one_line(finding.message, 600)}"
        yield Toned(line, tones.get(finding.level, ""))
        if unnamed := [name for name in finding.subjects if name not in finding.message.split()]:
            more = f" and {len(unnamed) - SHOWN:,} more" if len(unnamed) > SHOWN else ""
            yield f"{indent}{', '.join(map(one_line, unnamed[:SHOWN]))}{more}"
        if finding.advice:
            yield Toned(indent + finding.advice, "quiet")
    levels = [finding.level for finding in findings]
    tally = ", ".join(count(levels.count(level), level) for level in ("error", "warning"))
    yield Toned(f"\n{tally}.", "heading")


def run_heading(
    epoch: str, run: RunLabel, expects: str, diagnosis: "Diagnosis | None", usage: Sequence[Usage]
) -> Iterator[str]:
    on_trial = ""
    if run.purpose == "search" and run.edits:
        on_trial = f" with {count(len(run.edits), 'edit')}"
    yield Toned(f"{run.run_id}  {run.entry_id}", "heading")
    rows = [("Of", f"{run.candidate}{on_trial} in {epoch} ({run.purpose})")]
    if isinstance(run, Loss):
        cost = [duration(run.runtime_ms / 1000), count(run.tokens_spent, "token")]
        unpriced = sorted({item.model or "the harness" for item in usage if item.usd is None})
        if run.usd or unpriced:
            cost.append(cost_text(run.usd, unpriced))
        rows += [
            ("Status", one_line(": ".join(filter(None, [run.status, run.abort_reason])), 300)),
            ("Loss", f"{figure(run.loss)}, score {figure(run.score, 'g')}"),
            ("Cost", ", ".join(cost)),
        ]
    else:
        rows.append(("Status", "not finished"))
    if expects:
        rows.append(("Expects", expects))
    if diagnosis:
        rows.append(("Mode", f"{one_line(diagnosis.mode)} (named by a model)"))
        rows.append(("Cause", f"At step {diagnosis.step}: {one_line(diagnosis.why, 500)}"))
    yield from labelled(rows)


def step_lines(steps: "Sequence[Step]", limit: int) -> Iterator[str]:
    def block(label: str, text: str) -> str:
        # Later lines are indented, so that none can pose as a step.
        return f"{label:11}" + clip(text, limit).rstrip().replace("\n", "\n" + " " * 11)

    tones = {"user": "heading", "reasoning": "quiet", "tool": "hint", "check": "good"}
    for step in steps:
        tone = "bad" if step.failed and step.role != "tool" else tones.get(step.role, "")
        yield Toned(block(step.role, step.text), tone)
        if step.result:
            label = "  error" if step.failed and step.role == "tool" else "  ->"
            yield Toned(block(label, step.result), "bad" if step.failed else "quiet")
        for drift in step.drifts:
            text = f"{drift.kind} ({drift.severity}) {drift.detail}"
            yield Toned(block("  drift", text), "warning")
