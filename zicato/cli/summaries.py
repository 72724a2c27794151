"""The plan and the closing summaries, as lines of text."""

from collections.abc import Iterator
from pathlib import Path

from zicato.cli.terminal import Toned, labelled
from zicato.cli.views import edit_lines, next_line
from zicato.reports import REPORT_FILE
from zicato.reports.costs import cap_text, cost_text
from zicato.reports.figures import dollars, duration, gate_figures, spending, with_interval
from zicato.reports.results import EvolveResult, Measurement
from zicato.search.plan import Plan
from zicato.text import count, one_line

TROUBLED = 20
ADVICE = {  # what to type when nothing was promoted, by stop reason
    "nothing_to_fix": ["doctor"],
    "no_gain": ["profile", "doctor"],
    "proposer_failing": ["journal"],
}


def plan_lines(plan: Plan) -> Iterator[str]:
    caps = plan.caps
    cause = f" ({' and '.join(plan.rolled)} changed)" if plan.rolled else ""
    limits = [count(caps.runs, "run"), cap_text(caps.usd, plan.uncounted)]
    limits += [] if caps.proposals is None else [count(caps.proposals, "proposal")]
    limits += [duration(caps.wall_clock_seconds)] if caps.wall_clock_seconds else []
    cost = plan.estimated_usd and f"up to {dollars(plan.estimated_usd)}, and the proposer's calls"
    noise = "at the noise seen so far" if plan.noise_measured else "for a typically noisy agent"
    gain = plan.smallest_gain and f"a fall in loss of {plan.smallest_gain:.2f}, {noise}"
    yield f"Epoch       {plan.epoch or 'a new one'}{cause}"
    yield f"Board       {plan.training:,} to learn from, {plan.holdout:,} held out"
    yield f"Proposers   {', '.join(plan.proposers)}"
    yield f"Budget      {', '.join(limits)}"
    yield f"Cost        {cost or 'unknown: no priced run yet'}"
    yield f"Can detect  {gain or 'nothing: no gate fits this budget'}"


def evolve_lines(result: EvolveResult, workspace: Path) -> Iterator[str]:
    if result.promoted:
        edits = count(len(result.changes), "edit")
        yield Toned(f"Promoted {result.champion} in {result.epoch}, with {edits}.", "good")
    else:
        stays = f"{result.champion} stays champion of {result.epoch}"
        yield Toned(f"Nothing promoted; {stays}.", "warning")
        yield f"  {result.detail or result.stop_reason}"
    for gate in result.gates:
        pairs = count(gate.pairs, "fresh pair")
        title = f"{gate.challenger} against {gate.champion} on {pairs}: {gate.decision}"
        yield Toned(f"\n{title}", "heading")
        yield from labelled(gate_figures(gate), "  ")
    if result.changes:
        yield Toned("\nWhat changed", "heading")
        by_effect = sorted(result.changes, key=lambda c: -c.effect.value if c.effect else 0)
        yield from edit_lines([change.diff for change in by_effect])
    spent = spending(result.runs, result.unmeasured, result.proposals, result.usd)
    yield f"\nSpent {spent} and {duration(result.seconds)}."
    if (page := workspace / REPORT_FILE).exists():
        yield f"Report: {page}"
    steps = ["diff", "apply"] if result.promoted else ADVICE.get(result.stop_reason, ["evolve"])
    yield next_line(workspace, *steps)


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
