"""One ledger for everything that a job spends, and the one policy for its dollar cap.

- The cap is checked before every model request, so it is passed by one request a slot at most.
- A run that the cap stops is unmeasured. One that alone takes too much of the cap is aborted.
- Spend that cannot be priced is named in `Budget.uncounted`. It stops the job if the model is
  hosted, or if the user gave the cap and the model is not plainly a local one.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from zicato.base.errors import InvalidInput
from zicato.base.events import Usage
from zicato.base.logs import log
from zicato.contract.settings import DEFAULT_USD, NO_CAP
from zicato.models.prices import is_hosted, is_local_model
from zicato.workspace.records import (
    Caps,
    Checkpoint,
    EvolveFinished,
    EvolveStarted,
    ProposalStarted,
    Record,
    RunFinished,
    RunStarted,
    Spending,
    Spent,
)

RESUME_SECONDS = 12 * 3600
UNLIMITED = Caps(runs=NO_CAP, usd=NO_CAP)
FIRST_RUNS = 3  # completed ones, before a job concludes what its runs are like
# One run's limit is the larger of these two. They are set wide, since an abort is scored.
RUN_SHARE = 0.1  # of the cap
TIMES_THE_DEAREST = 5  # of the runs that have completed
FIRST_RUN_SHARE = 0.5  # of the cap, while it is not known what a run costs
# A harness may report its dollars at the end of a run, so a run gets this far without a price.
UNPRICED_TOKENS = 500_000
# The parts of what is left that are counted on, since later runs may be dearer or slower.
USABLE_USD = 0.95
USABLE_SECONDS = 0.9
POLL_SECONDS = 0.05
UNSEEN_AGENT = "the agent (no model call seen)"
PROPOSER_COMMAND = "proposer.command"  # stands for the model of a coding agent
_LIFT = "lift the cap with --max-usd inf"
_REPORT = "session.record_usage(input_tokens, output_tokens, usd=…)"


class OutOfBudget(Exception):
    """A cap has been reached. The argument is its name."""


class RunTooCostly(Exception):
    """One run has taken an unreasonable share of the dollar cap."""


@dataclass
class Pace:
    """What a run takes in time and dollars, going by those since this process began."""

    since: dict[str, float] = field(default_factory=dict)  # of the runs in flight
    last: float = 0.0
    busy_seconds: float = 0.0  # with any run in flight; a gate never waits for a proposer
    slot_seconds: float = 0.0
    run_seconds: float = 0.0
    measured: int = 0
    usd: float = 0.0

    def count(self, record: RunStarted | RunFinished) -> None:
        if self.since:
            passed = max(0.0, record.at - self.last)
            self.busy_seconds += passed
            self.slot_seconds += passed * len(self.since)
        self.last = record.at
        if isinstance(record, RunStarted):
            self.since[record.run_id] = record.at
            return
        began = self.since.pop(record.run_id, record.at)
        if record.loss is not None:  # a run lost to an outage looks cheaper than it will be
            self.measured += 1
            self.run_seconds += max(0.0, record.at - began)
            self.usd += record.usd

    def runs_in(self, seconds: float) -> float:
        """How many runs, those in flight among them, would be done in this time."""
        if not (self.run_seconds and self.busy_seconds):
            return math.inf
        each = self.run_seconds / self.measured
        together = self.slot_seconds / self.busy_seconds
        return together * seconds / each


@dataclass
class RunCosts:
    """What the runs of this process have shown of the agent's spending."""

    completed: int = 0
    saw_the_agent: bool = False  # make a model call, or report one
    dearest_run: float = 0.0  # of the completed ones
    dearest_request: float | None = None  # None until one has been answered
    most_reports: int = 0  # of spend after the fact, in a completed run
    accounts: "set[RunAccount]" = field(default_factory=set)  # of the runs in flight

    @property
    def are_unseen(self) -> bool:
        return bool(self.completed) and not self.saw_the_agent

    @property
    def reserved_usd(self) -> float:
        """For the requests in flight beyond the one that each run may always have."""
        extra = sum(max(0, account.in_flight - 1) for account in self.accounts)
        return extra * (self.dearest_request or 0.0)


@dataclass
class Budget:
    caps: Caps = UNLIMITED
    cap_was_given: bool = False  # the user set the dollar cap; it is not the default one
    expected: int | None = None  # runs, where the job knows beforehand
    runs: int = 0
    finished: int = 0
    unmeasured: int = 0
    proposals: int = 0
    usd: float = 0.0
    run_usd: float = 0.0  # of finished runs
    proposer_usd: float = 0.0
    earlier_seconds: float = 0.0
    priced: bool = False  # whether any of the agent's own spend has been counted
    unpriced: set[str] = field(default_factory=set)  # the models whose spend is not in `usd`
    started: float = field(default_factory=time.monotonic)
    pace: Pace = field(default_factory=Pace)
    run_costs: RunCosts = field(default_factory=RunCosts)
    _why_cap_cannot_hold: str = ""

    @classmethod
    def after(cls, spent: Spending, caps: Caps, *, cap_was_given: bool = False) -> "Budget":
        counts = spent.model_dump(exclude={"seconds"})
        usd = spent.run_usd + spent.proposer_usd
        return cls(caps, cap_was_given, usd=usd, earlier_seconds=spent.seconds, **counts)

    @classmethod
    def of_dollars(cls, max_usd: float | None) -> "Budget":
        """For a job whose amount of work is fixed. None is the default cap, and inf lifts it."""
        caps = Caps(runs=NO_CAP, usd=min(max_usd or DEFAULT_USD, NO_CAP))
        return cls(caps, cap_was_given=max_usd is not None)

    @property
    def is_capped(self) -> bool:
        return self.caps.usd < NO_CAP

    @property
    def uncounted(self) -> list[str]:
        """What `usd` and the cap leave out. Whatever shows either must show this too."""
        names = [no_price(name) for name in sorted(self.unpriced)]
        return [*names, UNSEEN_AGENT] if self.run_costs.are_unseen else names

    def spending(self) -> Spending:
        return Spending(**{name: getattr(self, name) for name in Spending.model_fields})

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self.started

    @property
    def seconds_left(self) -> float:
        return (self.caps.wall_clock_seconds or math.inf) - self.seconds

    def count(self, record: Record) -> None:
        """`usd` is not counted here but by `charge`, at the moment it is spent."""
        match record:
            case RunStarted():
                self.runs += 1
                self.pace.count(record)
            case RunFinished():
                self.finished += 1
                self.unmeasured += record.status == "unmeasured"
                self.run_usd += record.usd
                self.pace.count(record)
            case ProposalStarted():
                self.proposals += 1
            case Spent():
                self.proposer_usd += record.usd

    def charge(self, usage: Usage) -> None:
        """For a call outside any run. A run's calls go through its `RunAccount`."""
        self.usd += usage.usd or 0.0
        if usage.usd is None:
            self.note_unpriced(usage)

    def note_unpriced(self, usage: Usage, *, may_stop: bool = True) -> None:
        name = usage.requested or usage.model or urlsplit(usage.url).netloc or "the harness"
        if name not in self.unpriced:
            self.unpriced.add(name)
            if usage.url:
                log.warning("a model has no price, so its cost is not counted", model=name)
        may_be_dear = is_hosted(usage) or (self.cap_was_given and not is_local_model(usage))
        if may_be_dear and may_stop:
            self._why_cap_cannot_hold = cannot_price(name, has_tokens=bool(usage.tokens))

    def check(self) -> None:
        """Call before a piece of work. Raises OutOfBudget, or as `check_call` does."""
        if cap := self.exhausted():
            raise OutOfBudget(cap)
        self.check_call()

    def check_call(self) -> None:
        """Call before a model request. Raises OutOfBudget, or InvalidInput if no cap can hold."""
        if not self.is_capped:
            return
        if self.usd >= self.caps.usd:
            raise OutOfBudget("max_usd")
        if self._why_cap_cannot_hold:
            raise InvalidInput(self._why_cap_cannot_hold)
        costs = self.run_costs
        if self.cap_was_given and costs.are_unseen and costs.completed >= FIRST_RUNS:
            raise InvalidInput(
                "a dollar cap is set, but zicato sees none of the agent's spend; report it in the "
                f"harness with {_REPORT}, which may be 0, or leave the cap out"
            )

    def exhausted(self) -> str | None:
        """The cap that allows no more runs, if one does."""
        if self.runs >= self.caps.runs:
            return "max_runs"
        if self.usd >= self.caps.usd:
            return "max_usd"
        if self.seconds_left <= 0:
            return "max_wall_clock_seconds"
        return None

    def runs_left(self) -> int:
        return int(min(self.runs_allowed().values()))

    def runs_allowed(self) -> dict[str, float]:
        """How many more runs each cap allows, going by the runs so far."""
        caps = self.caps
        pace = self.pace
        in_flight = self.runs - self.finished
        allowed: dict[str, float] = {"max_runs": caps.runs - self.runs}
        each = pace.usd / pace.measured if pace.measured else self._earlier_price()
        if each:
            unspent = caps.usd - self.run_usd - self.proposer_usd
            affordable = min(unspent / each - in_flight, (caps.usd - self.usd) / each)
            allowed["max_usd"] = USABLE_USD * affordable
        if caps.wall_clock_seconds:
            in_time = USABLE_SECONDS * pace.runs_in(self.seconds_left)
            allowed["max_wall_clock_seconds"] = in_time - in_flight
        if cap := self.exhausted():
            allowed[cap] = 0
        return {cap: max(0, runs) for cap, runs in allowed.items()}

    def proposals_left(self) -> int:
        if self.exhausted():
            return 0
        return NO_CAP if self.caps.proposals is None else self.caps.proposals - self.proposals

    def _earlier_price(self) -> float:
        return self.run_usd / max(1, self.finished - self.unmeasured)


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


def no_price(model: str) -> str:
    """An item of `Budget.uncounted`."""
    return f"{model} (no price)"


def cannot_price(model: str, *, has_tokens: bool = True) -> str:
    """The error for a model that keeps a dollar cap from holding."""
    if model == PROPOSER_COMMAND:
        return (
            "the dollar cap cannot hold, since proposer.command gave no cost; have its last line "
            f'be {{"total_cost_usd": …}}, or cap it with --max-proposals and {_LIFT}'
        )
    if has_tokens:
        return (
            f"the dollar cap cannot hold, since zicato has no price for {model}; give it "
            "usd_per_million = { input = …, output = … } under [models] (0 if it is free), "
            f"report its cost in the harness with {_REPORT}, or {_LIFT}"
        )
    return (
        f"the dollar cap cannot hold, since zicato sees no tokens and so has no price for {model}; "
        f"report its cost in the harness with {_REPORT}, give a free model "
        f"usd_per_million = {{ input = 0, output = 0 }} under [models], or {_LIFT}"
    )


def latest_spending(records: Iterable[Record]) -> tuple[Budget, float | None]:
    """What the latest evolve has spent over all its restarts and, if it is unfinished, when.

    `Journal.tail()` holds all the records that this needs.
    """
    budget = Budget()
    running = False
    unfinished = False
    latest = 0.0
    for record in records:
        if isinstance(record, EvolveStarted | Checkpoint):
            budget = Budget.after(record.spent or Spending(), record.caps)
            running = True
            unfinished = True
            latest = record.at
        elif getattr(record, "purpose", "") == "measure":
            continue
        # A killed run is closed by a later command, and is still this evolve's.
        if running or isinstance(record, RunFinished):
            budget.count(record)
            budget.usd += record.usd if isinstance(record, RunFinished | Spent) else 0.0
        if running and isinstance(record, RunStarted | ProposalStarted | EvolveFinished):
            budget.earlier_seconds += max(0.0, record.at - latest)
            latest = record.at
        if isinstance(record, EvolveFinished):
            running = False
            unfinished = record.interrupted
    budget.started = time.monotonic()
    budget.pace = Pace()
    return budget, latest if unfinished else None
