"""One run's spending: when it may send a request, and when it has cost too much."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from zicato.base.errors import InvalidInput
from zicato.base.events import Usage
from zicato.contract.settings import NO_CAP
from zicato.runner.budget import FIRST_RUNS, Budget, OutOfBudget

# One run's limit is the larger of these two. They are set wide, since an abort is scored.
RUN_SHARE = 0.1  # of the cap
TIMES_THE_DEAREST = 5  # of the runs that have completed
FIRST_RUN_SHARE = 0.5  # of the cap, while it is not known what a run costs
# A harness may report its dollars at the end of a run, so a run gets this far without a price.
UNPRICED_TOKENS = 500_000
POLL_SECONDS = 0.05  # between two looks for room under the cap; a model call takes far longer


class RunTooCostly(Exception):
    """One run has taken an unreasonable share of the dollar cap."""


class RunAccount:
    """What one run spends of a budget."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.costs = budget.run_costs
        self.costs.accounts.add(self)
        self.usd = 0.0  # of the harness's calls, without those that grade it
        self.own_requests = 0  # in flight from the agent's own clients
        self._gateway_requests = 0
        self._reports = 0
        self._unpriced: list[Usage] = []
        self._unpriced_tokens = 0

    @property
    def in_flight(self) -> int:
        return self.own_requests + self._gateway_requests

    def charge_harness(self, usage: Usage) -> None:
        """For a call that the harness made, through zicato or by itself."""
        usd = usage.usd or 0.0
        self.usd += usd
        self.budget.usd += usd
        self.costs.dearest_request = max(self.costs.dearest_request or 0.0, usd)
        self.costs.saw_the_agent |= usage.role == "agent"
        if usage.usd is None:
            self._unpriced.append(usage)
            self._unpriced_tokens += usage.tokens
            return
        self.budget.priced |= usage.role == "agent"
        if not (usage.url or usage.requested):
            # A report by the harness or its framework covers the calls that zicato could not read.
            # One of dollars with no tokens is also the price of the calls that it could.
            self._unpriced = [
                call
                for call in self._unpriced
                if call.role != usage.role or (call.tokens and usage.tokens)
            ]
            self._unpriced_tokens = sum(call.tokens for call in self._unpriced)

    def may_request(self, in_flight: int) -> bool:
        """Beside this many others. False: ask again soon. Raises once the run may send no more."""
        if not self.budget.is_capped:
            return True
        left = self.budget.caps.usd - self.budget.usd - self.costs.reserved_usd
        if not in_flight:
            self.check()
            return left > 0
        # Requests side by side need room for all of them. Those in flight are never cut off.
        each = self.costs.dearest_request
        if each is None or self._must_stop():
            return False
        return each <= left and self.usd + in_flight * each <= self._limit()

    @contextlib.asynccontextmanager
    async def request(self, waiting: Callable[[bool], None]) -> AsyncIterator[None]:
        """Around a request that the harness sends through zicato's gateway."""
        while not self.may_request(self._gateway_requests):
            waiting(not self._gateway_requests)  # the run's clock goes on while it waits for itself
            await asyncio.sleep(POLL_SECONDS)
        self._gateway_requests += 1
        try:
            yield
        finally:
            self._gateway_requests -= 1

    def check_after_report(self) -> None:
        """For spend that is told only after the fact, so that no request can be held back."""
        self._reports += 1
        if self._reports != self.costs.most_reports:  # a run that is likely done may finish
            self.check()

    def check(self) -> None:
        """Raises RunTooCostly, or as `Budget.check_call` does."""
        if self._unpriced_tokens > UNPRICED_TOKENS:
            self._note_unpriced()
        self.budget.check_call()
        if self.usd > (limit := self._limit()):
            raise RunTooCostly(
                f"over the limit for one run, ${limit:.2f} of a cap of "
                f"${self.budget.caps.usd:.2f}; if that is its true cost, raise --max-usd"
            )

    def close(self, *, completed: bool) -> None:
        self.costs.accounts.discard(self)
        # A run that broke off may have been about to report its dollars.
        never_reports = not self.budget.priced and self.budget.finished >= FIRST_RUNS
        self._note_unpriced(may_stop=completed or never_reports)
        if completed:
            self.costs.completed += 1
            self.costs.dearest_run = max(self.costs.dearest_run, self.usd)
            self.costs.most_reports = max(self.costs.most_reports, self._reports)

    def _note_unpriced(self, *, may_stop: bool = True) -> None:
        while self._unpriced:
            self.budget.note_unpriced(self._unpriced.pop(), may_stop=may_stop)

    def _must_stop(self) -> bool:
        try:
            self.check()
        except (OutOfBudget, InvalidInput, RunTooCostly):
            return True
        return False

    def _limit(self) -> float:
        cap = self.budget.caps.usd
        limit = FIRST_RUN_SHARE * cap
        if self.costs.completed >= FIRST_RUNS:
            limit = RUN_SHARE * cap
        fair_share = cap / (self.budget.expected or NO_CAP)  # a job of few runs gives each more
        return max(limit, TIMES_THE_DEAREST * max(self.costs.dearest_run, fair_share))
