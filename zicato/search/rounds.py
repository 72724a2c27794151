"""The rounds of one evolve, and how they share its budget and its chance of a false promotion."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

from zicato.search.baseline import CHAMPION, check_champion
from zicato.search.candidates import Candidates
from zicato.search.context import Context
from zicato.search.gate.power import MAX_PAIRS, Forecast
from zicato.search.gate.running import Gate, Schedule, open_gate, schedule
from zicato.search.outcomes import Outcomes
from zicato.search.pacing import LEAST_POWER, Pacing
from zicato.search.proposing.asking import Asking
from zicato.search.search import Search
from zicato.stats import mean_interval
from zicato.workspace.records import Estimate, GateClosed, Unproven

SURE = 0.99  # of the greatest power: a gate is no larger than this needs, whatever is left
LEAST_PAIRS = 40  # where they can be paid for: a forecast from a few runs is often too hopeful
SEARCHED = 0.2  # of a round; one that spent less on search is a night for the gate
SPARE = 0.01  # of the runs, kept for retries
LEAST_ALPHA = 1e-4  # of the error rate; no gate could pass with less
MOST_TO_ASK = 2000  # new entries
TOO_SMALL = "so small a gain cannot be proven"
TO_PROVE = 0.8  # the power for which the user is told what a proof would take


@dataclass(frozen=True)
class Stop:
    reason: str
    detail: str = ""


class Rounds:
    def __init__(self, context: Context, alpha: float, measured: Callable[[], None]) -> None:
        """`alpha` is what is left of this evolve's error rate. `measured` follows a baseline."""
        self.context = context
        self.alpha = alpha
        self.outcomes = Outcomes(context, Candidates(context))
        self.asking = Asking(self.outcomes)
        self.measured = measured
        self.search: Search | None = None
        self.flattened = False
        self.gates: list[GateClosed] = []

    async def play(self, rounds: int) -> Stop:
        if not await self._finish_open_gate(goes_on=rounds > 0):
            return self._stop()
        if rounds:
            await check_champion(self.outcomes)
        for remaining in range(rounds, 0, -1):
            if self.alpha < LEAST_ALPHA or not await self._round(1 / remaining):
                break
        if rounds and await self._use_unseen_entries():
            await self._round(1)
        self._leave_best()
        return self._stop()

    async def _finish_open_gate(self, goes_on: bool) -> bool:
        if not (opened := self.context.history.open_gate):
            return True
        # The level is settled by the budget alone, before this evolve has seen any of the runs.
        owed = Gate(self.outcomes, opened, opened.alpha).runs_owed()
        goes_on &= self.context.budget.runs_left() > owed + len(opened.pairs)
        level = min(opened.alpha, self.alpha / 2 if goes_on else self.alpha)
        return await self._hold(Gate(self.outcomes, opened, level))

    async def _round(self, share: float) -> bool:
        """Search, and gate the leader. False if another round could do nothing."""
        alpha = share * self.alpha if self.alpha >= LEAST_ALPHA else 0
        pacing = Pacing(self.outcomes, alpha, share)
        self.search = search = Search(self.outcomes, self.asking, pacing)
        await search.run(self.measured)
        self.flattened |= search.flattened
        if alpha and (planned := self._schedule(search)):
            opened = open_gate(self.outcomes, search.leader, planned, alpha)
            return await self._hold(Gate(self.outcomes, opened, alpha))
        if alpha and not search.flattened and search.leader.edits and pacing.left > 0:
            # No gate wants the runs that were kept for it, so search has them back.
            pacing.alpha = 0
            self.search = Search(self.outcomes, self.asking, pacing)
            await self.search.run(self.measured)
            self.flattened |= self.search.flattened
        return not self._is_clean() and not self.asking.complaint()

    async def _hold(self, gate: Gate) -> bool:
        closed = await gate.run()
        if closed:
            self.gates.append(closed)
        # Tests in a fixed order that stop at the first failure keep the level of one. So a
        # promotion hands its share of the error rate on, and any other end uses it up.
        if not closed or closed.decision != "promoted":
            self.alpha -= gate.alpha
        return closed is not None

    async def _use_unseen_entries(self) -> bool:
        """Once a gate has had them or cannot use them, search learns from the spare ones too."""
        context = self.context
        search = self.search
        if not search or context.history.open_gate or self._is_clean() or self.asking.is_broken():
            return False
        if context.budget.runs_left() < 3 * len(context.partition.training):
            return False
        if not context.budget.proposals_left():
            return False
        # With nothing to prove, and no idea for the failures seen, even the last spare ones go.
        is_stuck = bool(self.asking.complaint()) and not context.history.leader()
        released = context.partition.release(0) if is_stuck else context.partition.release()
        if released:
            self.asking.start_afresh()
        return released

    def _schedule(self, search: Search) -> Schedule | None:
        """The largest useful gate that the round can pay for, if any is worth holding."""
        pacing = search.pacing
        forecast = search.forecast()
        history = self.context.history
        if not search.leader.edits or forecast.gain < self.context.scoring.promote_margin / 2:
            return None
        if set(search.leader.edits) in history.rejected_challengers():
            return None
        runs = int(pacing.left * (1 - SPARE))
        if self.context.partition.can_release() and pacing.spent > pacing.whole * SEARCHED:
            runs = min(runs, pacing.gate_limit)  # search has more entries to learn from after it
        steady = self.outcomes.steady
        entries = len(self.context.board.entries)
        size = max(pacing.wanted_pairs(forecast, SURE), min(max(entries, LEAST_PAIRS), runs // 2))
        size = min(size, runs + entries + len(self.outcomes.training_runs(search.leader)) * 4)
        planned = schedule(self.outcomes, search.leader, size)
        while size > 1 and (cost := planned.runs + pacing.controls(size, forecast)) > runs:
            size = max(1, size - max(1, (cost - runs) // 2))
            planned = schedule(self.outcomes, search.leader, size)
        if history.latest_gate(search.leader.edits) and not planned.runs:
            return None
        informs = steady and self.context.partition.is_large and size >= entries
        return planned if informs or pacing.planner.power(forecast, size) >= LEAST_POWER else None

    def _is_clean(self) -> bool:
        runs = self.outcomes.training_runs(CHAMPION)
        return bool(runs) and not any(run.symptoms for run in runs)

    def _leave_best(self) -> None:
        """Keep an unproven leader as a generation, with its estimate and what would prove it."""
        history = self.context.history
        leader = self.outcomes.candidates.build(history.leader())
        if not self.search or not leader.edits:
            return
        generation = self.outcomes.candidates.generation(leader).name
        gate = next((g for g in history.all(GateClosed)[::-1] if g.challenger == generation), None)
        forecast = self.search.forecast()
        record = Unproven(generation=generation, champion=history.champion, basis="search")
        figures: dict[str, object] = {"gain": self._search_estimate(self.search)}
        if gate and gate.gain:
            figures = {"basis": "board", "gain": gate.gain, "score_gain": gate.score_gain}
        if gate and gate.holdout_gain:
            score_gain = gate.holdout_score_gain
            figures = {"basis": "held-out", "gain": gate.holdout_gain, "score_gain": score_gain}
        record = record.model_copy(update=figures)
        if record.gain and record.basis != "search":
            forecast = Forecast(record.gain.value, forecast.square, forecast.noise)
        advice = _to_prove(self.search.pacing, forecast)
        self.context.backend.record(record.model_copy(update={"to_prove": advice}))

    def _search_estimate(self, search: Search) -> Estimate | None:
        worst = self.context.scoring.worst_loss
        lead = self.outcomes.difference(search.leader, CHAMPION, self.context.partition.training)
        if search.mixing and not self.outcomes.steady:
            forecast = search.forecast()
            error = ((forecast.square + forecast.noise) / max(len(search.sample), 1)) ** 0.5
            gain = forecast.gain
            return Estimate(value=gain, low=gain - 2 * error, high=gain + 2 * error)
        return (
            Estimate(
                **asdict(mean_interval(lead.gains, -worst, worst, [e.weight for e in lead.entries]))
            )
            if lead.entries
            else None
        )

    def _stop(self) -> Stop:
        context = self.context
        budget = context.budget
        search = self.search
        allowed = budget.runs_allowed()
        cap = min(allowed, key=lambda name: allowed[name])
        if context.history.open_gate:
            return Stop(cap, "the next evolve finishes the open gate")
        flat = "search stopped once its gains had flattened" if self.flattened else ""
        if self.gates:
            gate = ([g for g in self.gates if g.decision == "promoted"] or self.gates)[-1]
            verdict = f"{gate.challenger} was {gate.decision}: {gate.reason}"
            return Stop("finished", "; ".join(filter(None, [verdict, flat])))
        if not search:
            return Stop("finished")
        if self._is_clean():
            return Stop("nothing_to_fix", "the champion passes the training entries cleanly")
        if context.history.leader():
            advice = context.history.all(Unproven)[-1].to_prove
            reason = "no_gain" if advice == TOO_SMALL else "no_gate_fits"
            return Stop(reason, f"the best candidate is unproven; {advice}")
        complaint = self.asking.complaint(at_end=True)
        if complaint and not self.outcomes.edits_change_nothing():
            return Stop("proposer_failing", complaint)
        if self.outcomes.edits_change_nothing():
            return Stop(
                "no_gain",
                "no edit changed any reply; does the agent read the mutable files, or does a "
                "response cache leave the prompt out of its key?",
            )
        tried = any(run.edits for run in context.history.runs)
        if not self.flattened and not tried and not budget.proposals_left() and allowed[cap]:
            return Stop("max_proposals", "the proposals ran out before an edit could be tried")
        if not tried and not self.flattened:
            return Stop(cap, f"{cap} left no room to try an edit; evolve again with a larger one")
        if not budget.proposals_left() and allowed[cap]:
            return Stop("max_proposals", "none of the edits tried helps")
        return Stop("no_gain" if allowed[cap] else cap, "none of the edits tried helps")


def _to_prove(pacing: Pacing, forecast: Forecast) -> str:
    planner = pacing.planner
    if forecast.gain < planner.scoring.promote_margin:
        return TOO_SMALL
    pairs = planner.pairs_for(forecast, TO_PROVE)
    if pairs < MAX_PAIRS:
        runs = pacing.gate_runs(pairs, forecast)
        return f"a gate would need about {runs:,} runs; evolve with --max-runs {2 * runs} or more"
    lacking = planner.unseen_for(forecast, TO_PROVE) - (planner.unseen or 0)
    if planner.unseen is None or lacking > MOST_TO_ASK:
        return TOO_SMALL
    return f"a proof would need about {max(lacking, 10):,} more entries that no proposer has seen"
