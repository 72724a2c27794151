"""How one round divides its budget between search and the gate. All is counted in runs."""

import math

from zicato.experiment.candidates import CHAMPION, Candidate
from zicato.experiment.outcomes import Outcomes
from zicato.gate.power import Forecast, Planner
from zicato.gate.running import Schedule, schedule

# Shares of a round that a gate may take.
LEAST_GATE_SHARE = 0.15  # search's last runs gain little, and a gate that runs out stays open
NOISY_GATE_SHARE = 0.35
STEADY_GATE_SHARE = 0.42
SMALL_STEADY_SHARE = 0.62  # proving a repair of one entry in seven takes 120 runs of 200
ENOUGH = 0.95  # of the power that any number of runs could give
SURE = 0.99  # of that power: a gate is no larger than this needs, whatever is left
SPARE = 0.01  # of the runs, kept for retries
SEARCHED = 0.2  # of a round; one that spent less on search gives the gate all the rest
FURTHER_SEARCH = 3  # passes over the training entries, that the runs after a gate must buy for one
FEWEST_PAIRS = 40  # where they can be paid for: a forecast from a few runs is often too hopeful
LEAST_POWER = 0.15  # with less, the runs are better spent on learning for the next evolve
WHOLE_ROUND_POWER = 0.7  # for which an earlier evolve's leader gets all of this round's runs
STEADY_PAIRS = 120  # with fewer, the test on the board misses gains that unseen entries show
FULL_PASS = 300  # pairs; up to here, a steady agent's gate sees every entry
FULL_PASS_SHARE = 0.25  # of a round; at a higher price, search leaves only what the test needs
CONTROLS = 1.25  # times as many as expected, since a gate that runs out stays open
MOST_CONTROLS = 0.4  # of the pairs
PROPOSER_DOLLARS = 0.5  # of the cap, at most


def gate_share(*, steady: bool, has_unseen: bool) -> float:
    """On a small board, a steady agent's search is soon done, and its gate needs many repeats."""
    if not steady:
        return NOISY_GATE_SHARE
    return STEADY_GATE_SHARE if has_unseen else SMALL_STEADY_SHARE


class Pacing:
    def __init__(self, outcomes: Outcomes, alpha: float, share: float) -> None:
        """`share` is the round's part of the budget left. With no `alpha`, no gate follows."""
        self.outcomes = outcomes
        self.context = outcomes.context
        self.alpha = alpha
        self.share = share
        self.saves = self.context.scoring.objective == "cost"
        self._first_run = self.context.budget.runs
        self._first_proposal = self.context.budget.proposals

    @property
    def planner(self) -> Planner:
        context = self.context
        partition = context.partition
        unseen = partition.unseen_tasks if partition.is_large and not self.saves else None
        alpha = self.alpha or context.scoring.false_promotion_rate
        return Planner(context.scoring, alpha, len(context.board.entries), unseen)

    @property
    def spent(self) -> int:
        return self.context.budget.runs - self._first_run

    @property
    def whole(self) -> int:
        return int(self.share * (self.context.budget.runs_left() + self.spent))

    @property
    def left(self) -> int:
        return self.whole - self.spent

    def proposals_left(self) -> int:
        budget = self.context.budget
        if budget.usd - budget.run_usd >= PROPOSER_DOLLARS * budget.caps.usd:
            return 0
        asked = budget.proposals - self._first_proposal
        return int(self.share * (budget.proposals_left() + asked) + 0.5) - asked

    def room(self, forecast: Forecast) -> int:
        """The runs that search may still make. The gate keeps none that it could not use."""
        left = self.left
        if not self.alpha:
            return left
        needed = self.gate_runs(self.kept_pairs(forecast), forecast)
        kept = min(max(needed, int(LEAST_GATE_SHARE * self.whole)), self.gate_limit)
        if left > kept:
            return left - kept
        return 0 if self.power(forecast, left) >= LEAST_POWER else left

    def gate_needs_round(self, forecast: Forecast) -> bool:
        """Whether a gate needs this whole round, and would likely succeed with it."""
        shared = self.power(forecast, self.gate_limit)
        return bool(self.alpha) and shared < WHOLE_ROUND_POWER <= self.power(forecast, self.left)

    def gate_for(self, leader: Candidate, forecast: Forecast, *, is_idle: bool) -> Schedule | None:
        """The largest useful gate that the round can pay for, if any is worth holding.

        `is_idle`: search has no more use for the runs.
        """
        context = self.context
        if not self.alpha or not leader.edits or forecast.gain < context.scoring.promote_margin / 2:
            return None
        if set(leader.edits) in context.history.rejected_challengers():
            return None
        planned = self._largest_schedule(leader, forecast)
        size = len(planned.pairs)
        if context.history.latest_gate(leader.edits) and not planned.runs:
            return None
        # One pass over a steady agent's board is cheap, and tells what the leader is worth.
        is_full_pass = size >= len(context.board.entries)
        informs = self.outcomes.steady and context.partition.is_large and is_full_pass
        # Even a weak gate's pairs count again on later nights.
        adds_up = is_idle and not self.outcomes.steady and not context.partition.can_release()
        if informs or (adds_up and planned.runs >= FEWEST_PAIRS):
            return planned
        return planned if self.planner.power(forecast, size) >= LEAST_POWER else None

    def _largest_schedule(self, leader: Candidate, forecast: Forecast) -> Schedule:
        """As many pairs as could add power, cut down to what the runs left can pay for."""
        steady = self.outcomes.steady
        entries = len(self.context.board.entries)
        runs = int(self.left * (1 - SPARE))
        if self._search_follows() and not steady:
            runs = min(runs, self.gate_limit)
        size = max(self.wanted_pairs(forecast, SURE), min(max(entries, FEWEST_PAIRS), runs // 2))
        if steady:
            size = max(size, min(entries, FULL_PASS))
        if self._search_follows() and steady:
            size = min(size, max(entries, STEADY_PAIRS))
        size = min(size, runs + entries + len(self.context.history.earlier_pairs(leader.edits)))
        planned = schedule(self.outcomes, leader, size)
        while size > 1 and (cost := planned.runs + self.controls(size, forecast)) > runs:
            size = max(1, size - max(1, (cost - runs) // 2))
            planned = schedule(self.outcomes, leader, size)
        return planned

    def _search_follows(self) -> bool:
        """Whether search will have more entries to learn from after the gate, and runs to do so."""
        partition = self.context.partition
        has_searched = self.spent > self.whole * SEARCHED
        has_runs = self.left >= self.gate_limit + FURTHER_SEARCH * len(partition.training)
        return partition.can_release() and has_searched and has_runs and not self.saves

    def wanted_pairs(self, forecast: Forecast, enough: float = ENOUGH) -> int:
        planner = self.planner
        return planner.pairs_for(forecast, enough * planner.ceiling(forecast))

    def kept_pairs(self, forecast: Forecast) -> int:
        """Those that search leaves runs for. One pass settles most gates of a steady agent."""
        pairs = self.wanted_pairs(forecast)
        if not self.outcomes.steady:
            return pairs
        planner = self.planner
        full_pass = min(planner.entries, FULL_PASS)
        if self.gate_runs(full_pass, forecast) <= FULL_PASS_SHARE * self.whole:
            pairs = max(pairs, full_pass)
        return pairs if planner.unseen is None else min(pairs, max(planner.entries, STEADY_PAIRS))

    def power(self, forecast: Forecast, runs: int) -> float:
        """Of the largest gate that these runs buy."""
        entries = self.planner.entries
        first_pass = self.gate_runs(entries, forecast)
        pairs = entries * runs // first_pass if runs < first_pass else entries
        return self.planner.power(forecast, pairs + max(0, runs - first_pass) // 2)

    def gate_runs(self, pairs: int, forecast: Forecast) -> int:
        """About what a gate takes, given that it reuses a steady agent's known runs."""
        if not self.outcomes.steady or self.saves:
            return 2 * pairs
        context = self.context
        entries = len(context.board.entries)
        known = self.outcomes.own_runs(CHAMPION)
        searched = len(context.partition.training)
        known_unseen = len(known.keys() & context.partition.unseen)
        fresh = 2 * (entries - searched) - known_unseen
        first = min(pairs, entries)
        return fresh * first // entries + 1 + 2 * (pairs - first) + self.controls(pairs, forecast)

    def controls(self, pairs: int, forecast: Forecast) -> int:
        """The runs that may be needed to confirm a steady agent's gains."""
        if not self.outcomes.steady or self.saves:
            return 0
        # The share of entries that gain, if each gains or loses a whole failure.
        share = min(CONTROLS * (forecast.square + abs(forecast.gain)) / 2, MOST_CONTROLS)
        return math.ceil(share * min(pairs, len(self.context.board.entries)))

    @property
    def gate_limit(self) -> int:
        """The most runs that search leaves for a gate."""
        steady = self.outcomes.steady or self.saves
        share = gate_share(steady=steady, has_unseen=self.planner.unseen is not None)
        return int(share * self.whole)
