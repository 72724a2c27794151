"""The rounds of one evolve, and how they share its budget and its chance of a false promotion."""

from collections.abc import Callable
from dataclasses import dataclass

from zicato.contract.board import LARGE_BOARD
from zicato.search.baseline import run_baseline
from zicato.search.evidence import Evidence
from zicato.search.gate import open_gate, run_gate, runs_owed
from zicato.search.lab import Lab
from zicato.search.pacing import LEAST_POWER, Pacing
from zicato.search.power import MAX_PAIRS, Planner
from zicato.search.search import Finding, Search
from zicato.workspace.records import GateClosed

SURE = 0.99  # a gate is no larger than this much power needs, whatever is left
SPARE = 0.01  # of the runs, kept for retries


@dataclass(frozen=True)
class Stop:
    reason: str
    detail: str = ""


async def play(
    lab: Lab, rounds: int, alpha: float, profiled: Callable[[], None] = lambda: None
) -> Stop:
    """`alpha` is what is left of this evolve's error rate; `profiled` follows each baseline."""
    stop = Stop("finished")
    if gate := lab.history.open_gate:
        # The level is settled by the budget alone, before this evolve has seen any of the runs.
        goes_on = rounds > 0 and lab.budget.runs_left() > runs_owed(lab, gate) + len(gate.pairs)
        level = min(gate.alpha, alpha / 2 if goes_on else alpha)
        stop = _after(lab, await run_gate(lab, gate, level))
        alpha -= level
        if lab.history.open_gate:
            return stop
    for remaining in range(rounds, 0, -1):
        if alpha < 1e-4:
            break
        planner = Planner(lab.scoring, alpha / remaining, len(lab.board.entries) >= LARGE_BOARD)
        evidence, pacing = Evidence(lab), Pacing(lab, planner, 1 / remaining)
        await run_baseline(lab, evidence, pacing)
        if not evidence.runs:
            return Stop(lab.budget.exhausted() or "max_runs", "the budget ran out before any run")
        profiled()
        finding = await Search(lab, evidence, pacing).explore()
        pairs, stop = _size(finding, planner, pacing.left, len(lab.board.entries))
        if pairs:
            gate = open_gate(lab, finding, pairs, planner.alpha)
            stop = _after(lab, await run_gate(lab, gate, planner.alpha))
            alpha -= planner.alpha
        if lab.history.open_gate or stop.reason in ("nothing_to_fix", "proposer_failing"):
            break
    return stop


def _size(finding: Finding, planner: Planner, runs: int, entries: int) -> tuple[int, Stop]:
    """The pairs that the gate gets; or none, and why."""
    outlook = finding.outlook
    if not finding.edits or outlook.gain < planner.scoring.promote_margin:
        return 0, Stop(finding.stop_reason, finding.detail)
    # Seeing each entry once also makes the reported gains worth reading.
    pairs = min(int(runs * (1 - SPARE)) // 2, max(entries, planner.pairs_for(outlook, SURE)))
    if planner.power(outlook, pairs) >= LEAST_POWER * 0.75:
        return pairs, Stop("finished")
    needed = planner.pairs_for(outlook, 0.8)
    if needed >= MAX_PAIRS:
        return 0, Stop(finding.stop_reason, "the edits found so far show no clear gain")
    return 0, Stop(
        "no_gate_fits",
        f"the best edits may lower the loss by {outlook.gain:.3f}, and a gate would need about "
        f"{2 * needed:,} runs to show it; evolve again with --max-runs {3 * needed} or more",
    )


def _after(lab: Lab, closed: GateClosed | None) -> Stop:
    if closed is None:
        return Stop(lab.budget.exhausted() or "max_runs", "the next evolve finishes the open gate")
    return Stop("finished", f"{closed.challenger} was {closed.decision}: {closed.reason}")
