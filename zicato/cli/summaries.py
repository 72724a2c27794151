"""The plan and the closing summaries, as lines of text."""

from collections.abc import Iterator
from pathlib import Path

from zicato.base.text import count, one_line
from zicato.cli.status_lines import alarm_lines, edit_lines, unproven_lines
from zicato.cli.terminal import Toned, labelled
from zicato.cli.views import next_line
from zicato.reports import REPORT_FILE
from zicato.reports.costs import cap_text, cost_text
from zicato.reports.figures import (
    cost_figures,
    dollars,
    duration,
    gate_figures,
    score_figures,
    with_interval,
    work_done,
)
from zicato.reports.gains import gain_rows
from zicato.reports.results import EvolveResult, Measurement
from zicato.reports.status import status
from zicato.search.plan import Plan
from zicato.workspace.store import Workspace

TROUBLED = 20


def plan_lines(plan: Plan) -> Iterator[str]:
    caps = plan.caps
    cause = f" ({' and '.join(plan.rolled)} changed)" if plan.rolled else ""
    limits = [count(caps.runs, "run"), cap_text(caps.usd, plan.uncounted)]
    if caps.proposals is not None:
        limits.append(count(caps.proposals, "proposal"))
    if caps.wall_clock_seconds:
        limits.append(duration(caps.wall_clock_seconds))
    cost = plan.estimated_usd and f"up to {dollars(plan.estimated_usd)}, and the proposer's calls"
    noise = "at the noise seen so far" if plan.noise_measured else "for a typically noisy agent"
    gain = plan.smallest_gain and f"a fall in loss of {plan.smallest_gain:.2f}, {noise}"
    yield f"Epoch       {plan.epoch or 'a new one'}{cause}"
    yield f"Board       {plan.training:,} to learn from, {plan.holdout:,} unseen"
    yield f"Proposers   {', '.join(plan.proposers)}"
    yield f"Budget      {', '.join(limits)}"
    yield f"Cost        {cost or 'unknown: no priced run yet'}"
    if plan.objective == "cost":
        yield "Objective   a lower cost, with a score that is shown to hold"
    else:
        yield f"Can detect  {gain or 'nothing: no gate fits this budget'}"


def evolve_lines(result: EvolveResult, workspace: Path) -> Iterator[str]:
    """What there is to take, and what to type next, are told as `status` tells them."""
    now = status(Workspace(workspace))
    yield from alarm_lines(now.alarm)
    if result.promoted:
        edits = count(len(result.changes), "edit")
        yield Toned(f"Promoted {result.champion} in {result.epoch}, with {edits}.", "good")
    else:
        stays = f"{result.champion} stays champion of {result.epoch}"
        yield Toned(f"Nothing promoted; {stays}.", "warning")
    yield f"  {result.detail or result.stop_reason}"
    yield from (f"  {note}" for note in result.notes)
    has_saved = bool(now.gain and now.gain.saving)
    for gate in result.gates:
        title = f"{gate.challenger} against {gate.champion} on {count(gate.pairs, 'pair')}"
        yield Toned(f"\n{title}: {gate.decision}", "heading")
        rows = score_figures(gate.champion_score, gate.challenger_score) + gate_figures(gate)
        costs = cost_figures(gate.champion_cost, gate.challenger_cost)
        yield from labelled(costs + rows if has_saved else rows + costs, "  ")
    by_effect = sorted(result.changes, key=lambda c: -c.effect.value if c.effect else 0)
    yield from edit_lines("What changed: {}", by_effect, "heading")
    tonight = {change.id for change in result.changes}
    earlier = [edit for edit in now.unapplied if edit.id not in tonight]
    yield from edit_lines("Promoted earlier, and never applied: {}", earlier)
    if now.unapplied and now.gain and now.gain.gates > 1:
        yield Toned("\nAll that `apply` would gain", "heading")
        yield from labelled(gain_rows(now.gain), "  ")
    yield from unproven_lines(now.unproven)
    work = work_done(result.runs, result.unmeasured, result.proposals)
    cost = cost_text(result.usd, result.uncounted)
    yield f"\nSpent {work} and {duration(result.seconds)}; {cost}."
    if (page := workspace / REPORT_FILE).exists():
        yield f"Report: {page}"
    yield next_line(workspace, *now.commands)


def run_lines(result: Measurement, workspace: Path) -> Iterator[str]:
    troubled = [run for run in result.results if run.loss != 0]
    for run in troubled[:TROUBLED]:
        first = run.symptoms[0] if run.symptoms else None
        symptom = f"{first.kind}: {first.source} {first.text}" if first else ""
        why = f"{run.status}: {run.abort_reason}" if run.abort_reason else symptom
        yield f"{run.run_id}  {run.entry_id}  {one_line(why, 140)}"
    if troubled:
        yield f"… and {len(troubled) - TROUBLED:,} more\n" if len(troubled) > TROUBLED else ""
    if result.score:
        yield Toned(f"Score  {with_interval(result.score, '.1%')}", "heading")
    if result.loss:
        yield f"Loss   {with_interval(result.loss)}"
    yield (
        f"{count(result.runs, 'run')} of {result.candidate}: {result.aborted:,} aborted, "
        f"{result.unmeasured:,} unmeasured, {cost_text(result.usd, result.uncounted)}, "
        f"{duration(result.seconds)}"
    )
    if troubled:
        yield next_line(workspace, "profile", f"show {troubled[0].run_id}")
