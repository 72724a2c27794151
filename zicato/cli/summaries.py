"""The plan and the closing summaries, as lines of text."""

from collections.abc import Iterator
from pathlib import Path

from zicato.cli.common import command_line
from zicato.reports.figures import dollars, gate_figures, with_interval
from zicato.reports.results import EvolveResult, Measurement
from zicato.search.plan import Plan
from zicato.text import count, one_line

SHOWN = 8


def plan_lines(plan: Plan) -> Iterator[str]:
    caps = plan.caps
    cause = f" ({' and '.join(plan.rolled)} changed)" if plan.rolled else ""
    limits = [count(caps.runs, "run"), dollars(caps.usd)]
    limits += [] if caps.proposals is None else [count(caps.proposals, "proposal")]
    limits += [f"{caps.wall_clock_seconds:g} s"] if caps.wall_clock_seconds else []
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
        yield f"Promoted {result.champion} in {result.epoch}, with {edits}."
    else:
        why = result.detail or result.stop_reason
        yield f"Nothing promoted; {result.champion} stays champion of {result.epoch}.\n  {why}"
    for gate in result.gates:
        pairs = count(gate.pairs, "fresh pair")
        yield f"\n{gate.challenger} against {gate.champion} on {pairs}: {gate.decision}"
        yield from (f"  {name:22}{text}" for name, text in gate_figures(gate))
    if result.changes:
        yield "\nWhat changed"
        for change in result.changes[:SHOWN]:
            point, *lines = change.diff.split("\n")
            added = [line for line in lines if line.startswith("+")] or lines
            yield f"  {point.removeprefix('@@ ')}: {one_line(' '.join(added), 90)}"
        if (more := len(result.changes) - SHOWN) > 0:
            yield f"  … and {more} more"
    lost = f" ({result.unmeasured:,} unmeasured)" if result.unmeasured else ""
    spent = f"{count(result.runs, 'run')}{lost}, {count(result.proposals, 'proposal')}"
    yield f"\nSpent {spent}, {dollars(result.usd)} and {result.seconds:,.0f} s."
    steps = ["diff", "apply"] if result.promoted else ["profile", "evolve"]
    yield "Next: " + ", then ".join(f"`{command_line(step, workspace)}`" for step in steps)


def run_lines(result: Measurement, workspace: Path) -> Iterator[str]:
    troubled = [run for run in result.results if run.loss != 0]
    for run in troubled[:20]:
        first = run.symptoms[0] if run.symptoms else None
        symptom = f"{first.kind}: {first.source} {first.text}" if first else ""
        why = f"{run.status}: {run.abort_reason}" if run.abort_reason else symptom
        yield f"{run.run_id}  {run.entry_id}  {one_line(why, 140)}"
    if troubled:
        yield f"… and {len(troubled) - 20:,} more\n" if len(troubled) > 20 else ""
    if score := result.score:
        yield f"Score  {score.value:.1%} (95% interval {score.low:.1%} to {score.high:.1%})"
    if result.loss:
        yield f"Loss   {with_interval(result.loss)}"
    yield (
        f"{count(result.runs, 'run')} of {result.candidate}: {result.aborted:,} aborted, "
        f"{result.unmeasured:,} unmeasured, {dollars(result.usd)}, {result.seconds:,.1f} s"
    )
    if troubled:
        yield f"Next: `{command_line(f'show {troubled[0].run_id}', workspace)}`"
