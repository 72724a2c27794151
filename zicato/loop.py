"""The steps of one evolve, and how they share its budget and its chance of a false promotion."""

from collections.abc import Callable

from zicato.experiment.baseline import champion_is_clean, check_champion
from zicato.experiment.candidates import Candidates
from zicato.experiment.context import Context
from zicato.experiment.outcomes import Outcomes
from zicato.gate.running import Gate, open_gate
from zicato.proposing.asking import Asking
from zicato.search.ending import Stop, leave_best, why_stopped
from zicato.search.improving import Improving
from zicato.search.pacing import FURTHER_SEARCH, Pacing
from zicato.search.saving import CuttingCost
from zicato.search.search import Search
from zicato.workspace.records import GateClosed

LEAST_ALPHA = 1e-4  # of the error rate; no gate could pass with less


class Loop:
    def __init__(self, context: Context, alpha: float, measured: Callable[[], None]) -> None:
        """`alpha` is what is left of this evolve's error rate. `measured` follows a baseline."""
        self.context = context
        self.alpha = alpha
        self.measured = measured
        self.outcomes = Outcomes(context, Candidates(context))
        self.asking = Asking(self.outcomes)
        self.searches: list[Search] = []
        self.gates: list[GateClosed] = []

    async def run(self, rounds: int) -> Stop:
        """Check the champion; search, and gate the leader; leave the best; say why it stopped."""
        if await self._finish_open_gate(goes_on=rounds > 0) and rounds:
            await check_champion(self.outcomes)
            for remaining in range(rounds, 0, -1):
                if self.alpha < LEAST_ALPHA or not await self._round(1 / remaining):
                    break
            if self._release_spare_entries():
                await self._round(1)
        if self.searches:
            leave_best(self.searches[-1])
        return why_stopped(self.outcomes, self.searches, self.gates)

    async def _round(self, share: float) -> bool:
        """Search, and gate the leader. False if another round could do nothing."""
        alpha = share * self.alpha if self.alpha >= LEAST_ALPHA else 0
        pacing = Pacing(self.outcomes, alpha, share)
        search = await self._search(pacing)
        if planned := pacing.gate_for(search.leader, search.forecast(), is_idle=search.flattened):
            opened = open_gate(self.outcomes, search.leader, planned, alpha)
            return await self._hold(Gate(self.outcomes, opened, alpha))
        if alpha and search.leader.edits and not search.flattened and pacing.left > 0:
            pacing.alpha = 0  # no gate wants the runs that were kept for it, so search has them
            await self._search(pacing)
        return not champion_is_clean(self.outcomes) and not self.asking.complaint()

    async def _search(self, pacing: Pacing) -> Search:
        kind = CuttingCost if self.context.scoring.objective == "cost" else Improving
        search = kind(self.outcomes, self.asking, pacing)
        self.searches.append(search)
        await search.run(self.measured)
        return search

    async def _finish_open_gate(self, goes_on: bool) -> bool:
        if not (opened := self.context.history.open_gate):
            return True
        # The level is settled by the budget alone, before this evolve has seen any of the runs.
        owed = Gate(self.outcomes, opened, opened.alpha).runs_owed()
        goes_on &= self.context.budget.runs_left() > owed + len(opened.pairs)
        level = min(opened.alpha, self.alpha / 2 if goes_on else self.alpha)
        return await self._hold(Gate(self.outcomes, opened, level))

    async def _hold(self, gate: Gate) -> bool:
        """False if the budget ran out first."""
        closed = await gate.run()
        if closed:
            self.gates.append(closed)
        # Tests in a fixed order that stop at the first failure keep the level of one. So a
        # promotion hands its share of the error rate on, and any other end uses it up.
        if not closed or closed.decision != "promoted":
            self.alpha -= gate.alpha
        return closed is not None

    def _release_spare_entries(self) -> bool:
        """Once a gate has had them or cannot use them, search learns from them too."""
        context = self.context
        if not self.searches or context.history.open_gate or context.scoring.objective == "cost":
            return False
        if champion_is_clean(self.outcomes) or self.asking.is_broken():
            return False
        too_few = context.budget.runs_left() < FURTHER_SEARCH * len(context.partition.training)
        if too_few or not context.budget.proposals_left():
            return False
        # With nothing to prove, and no idea for the failures seen, even the last spare ones go.
        is_stuck = bool(self.asking.complaint()) and not context.history.leader()
        released = context.partition.release(0) if is_stuck else context.partition.release()
        if released:
            self.asking.start_afresh()
        return released
