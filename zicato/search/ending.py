"""The end of an evolve: the best candidate that it leaves, and why it stopped."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from zicato.experiment.baseline import champion_is_clean
from zicato.experiment.outcomes import Outcomes
from zicato.gate.power import MAX_PAIRS, USUAL_POWER, Forecast
from zicato.search.improving import Improving
from zicato.search.pacing import Pacing
from zicato.search.search import Search
from zicato.workspace.records import GateClosed, Unproven

LEAST_TO_ASK = 10
MOST_TO_ASK = 2000  # new entries
TOO_SMALL = "so small a gain cannot be proven"


@dataclass(frozen=True)
class Stop:
    reason: str
    detail: str = ""


def leave_best(search: Search) -> None:
    """Keep an unproven leader as a generation, with its estimate and what would prove it."""
    context = search.context
    history = context.history
    leader = search.outcomes.candidates.build(history.leader())
    if not leader.edits:
        return
    generation = search.outcomes.candidates.generation(leader).name
    gates = [gate for gate in history.all(GateClosed) if gate.challenger == generation]
    measured = gates[-1].holdout_gain if gates else search.estimate()
    did_worse = isinstance(search, Improving) and measured is not None and measured.value < 0
    if did_worse and history.champion != "v0":
        return  # a champion that was proven is the better bet
    figures: dict[str, object] = {"basis": "search", "gain": search.estimate()}
    forecast = search.forecast()
    if gates and (gain := gates[-1].holdout_gain or gates[-1].gain):
        basis = "held-out" if gates[-1].holdout_gain else "board"
        score_gain = gates[-1].holdout_score_gain or gates[-1].score_gain
        figures = {"basis": basis, "gain": gain, "score_gain": score_gain}
        if isinstance(search, Improving):
            forecast = Forecast(gain.value, forecast.square, forecast.noise)
    about = {"generation": generation, "champion": history.champion}
    advice = _to_prove(search.pacing, forecast)
    context.backend.record(Unproven.model_validate(about | figures | {"to_prove": advice}))


def why_stopped(
    outcomes: Outcomes, searches: Sequence[Search], gates: Sequence[GateClosed]
) -> Stop:
    context = outcomes.context
    history = context.history
    allowed = context.budget.runs_allowed()
    cap = min(allowed, key=lambda name: allowed[name])
    flattened = any(search.flattened for search in searches)
    if history.open_gate:
        return Stop(cap, "the next evolve finishes the open gate")
    if gates:
        gate = ([gate for gate in gates if gate.decision == "promoted"] or gates)[-1]
        flat = "; search stopped once its gains had flattened" if flattened else ""
        return Stop("finished", f"{gate.challenger} was {gate.decision}: {gate.reason}{flat}")
    if not searches:
        return Stop("finished")
    if champion_is_clean(outcomes):
        return Stop("nothing_to_fix", "the champion passes the training entries cleanly")
    if history.leader() and (left := history.evolve.last(Unproven)):
        reason = "no_gain" if left.to_prove == TOO_SMALL else "no_gate_fits"
        return Stop(reason, f"the best candidate is unproven; {left.to_prove}")
    if context.scoring.objective == "score" and outcomes.edits_change_nothing():
        return Stop(
            "no_gain",
            "no edit changed any reply; does the agent read the mutable files, or does a "
            "response cache leave the prompt out of its key?",
        )
    if complaint := searches[-1].asking.complaint(at_end=True):
        return Stop("proposer_failing", complaint)
    if allowed[cap] and not context.budget.proposals_left():
        cap = "max_proposals"
    elif allowed[cap] and flattened:
        cap = "no_gain"
    if not flattened and not any(run.edits for run in history.runs):
        return Stop(cap, f"{cap} left no room to try an edit; evolve again with a larger one")
    return Stop(cap, "none of the edits tried helps")


def _to_prove(pacing: Pacing, forecast: Forecast) -> str:
    planner = pacing.planner
    forecast = dataclasses.replace(forecast, doubt=0)  # supposing that its estimate is right
    if forecast.gain < planner.scoring.promote_margin:
        return TOO_SMALL
    pairs = planner.pairs_for(forecast, USUAL_POWER)
    if pairs < MAX_PAIRS:
        runs = int(float(f"{pacing.gate_runs(pairs, forecast):.2g}"))  # it is a rough figure
        return f"a gate would need about {runs:,} runs; evolve with --max-runs {2 * runs} or more"
    lacking = planner.unseen_for(forecast, USUAL_POWER) - (planner.unseen or 0)
    if planner.unseen is None or lacking > MOST_TO_ASK:
        return TOO_SMALL
    lacking = max(lacking, LEAST_TO_ASK)
    return f"a proof would need about {lacking:,} more entries that no proposer has seen"
