"""How one round divides its budget among proposals, search runs and the gate."""

from zicato.search.lab import Lab
from zicato.search.power import Outlook, Planner
from zicato.workspace.records import ProposalFinished, SearchFinished

POWER = 0.95  # that the runs kept back should give the gate
LEAST_POWER = 0.2  # with less, the runs are better spent on learning for the next evolve
GATE_SHARE = 0.54
TINY_BOARD_GATE_SHARE = 0.65  # proving a repair of one entry in seven takes 120 runs of 200
RUNS_PER_PROPOSAL = 20
FIRST_PROPOSALS = 3
ASKING_SHARE = 0.7  # of the search: a later edit could not be tried properly
PROPOSER_DOLLARS = 0.5  # of the cap, at most


def gate_share(entries: int) -> float:
    """The most of a round that a gate may take. A tiny board leaves search less to learn."""
    return GATE_SHARE if entries > 10 else TINY_BOARD_GATE_SHARE


class Pacing:
    """Everything is counted in runs; the budget turns its dollars and seconds into those."""

    def __init__(self, lab: Lab, planner: Planner, share: float) -> None:
        """`share` is the part of what is left of the budget that this round may spend."""
        self.lab, self.planner, self.share = lab, planner, share
        self._first_run, self._first_proposal = lab.budget.runs, lab.budget.proposals
        steps = [r for r in lab.history.records if isinstance(r, ProposalFinished | SearchFinished)]
        self._concluded = bool(steps) and isinstance(steps[-1], SearchFinished)
        self.expect(Outlook(gain=0))

    @property
    def spent(self) -> int:
        return self.lab.budget.runs - self._first_run

    @property
    def whole(self) -> int:
        return int(self.share * (self.lab.budget.runs_left() + self.spent))

    @property
    def left(self) -> int:
        return self.whole - self.spent

    def expect(self, outlook: Outlook) -> None:
        self._outlook, self._gate_runs = outlook, 2 * self.planner.pairs_for(outlook, POWER)

    def runs_for_search(self) -> int:
        """What is left once the gate has its runs. It gets none while it could not succeed."""
        whole, left = self.whole, self.left
        most = whole * gate_share(len(self.lab.board.entries))
        if self._gate_runs <= most:
            return left - self._gate_runs
        if left > most and (self.spent or not self._concluded):
            return left
        # At the very start, what an earlier search concluded may be worth this whole budget.
        enough = 0.8 if left > most else LEAST_POWER
        return 0 if self.planner.power(self._outlook, left // 2) >= enough else left

    def may_propose(self, *, idle: bool, empty_handed: bool) -> bool:
        """Proposals are spread over the first part of the search, unless it has nothing to do."""
        budget, whole = self.lab.budget, self.whole
        asked = budget.proposals - self._first_proposal
        allowed = self.share * (budget.proposals_left() + asked)
        if asked >= allowed or budget.usd - budget.run_usd >= PROPOSER_DOLLARS * budget.caps.usd:
            return False
        progress = self.spent / max(ASKING_SHARE * (whole - min(self._gate_runs, whole * 0.45)), 1)
        due = FIRST_PROPOSALS + progress * min(allowed, whole / RUNS_PER_PROPOSAL)
        return (asked < due or idle) and (progress < 1 or empty_handed)
