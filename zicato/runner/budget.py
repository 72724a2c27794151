"""What a job has used of its caps, and the one policy for its dollar cap.

- The cap is checked before every model request, so it is passed by one request a slot at most.
- A run that the cap stops is unmeasured. One that alone takes too much of the cap is aborted.
- Spend that cannot be priced is named in `Budget.uncounted`. It stops the job if the model is
  hosted, or if the user gave the cap and the model is not plainly a local one.
"""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from zicato.base.errors import InvalidInput
from zicato.base.events import Usage
from zicato.base.logs import log
from zicato.contract.settings import DEFAULT_USD, NO_CAP
from zicato.models.prices import is_hosted, is_local_model
from zicato.workspace.history import EvolveRecords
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

if TYPE_CHECKING:
    from zicato.runner.account import RunAccount

RESUME_SECONDS = 12 * 3600  # a restart on the same night goes on, and the next night starts anew
UNLIMITED = Caps(runs=NO_CAP, usd=NO_CAP)
FIRST_RUNS = 3  # completed ones, before a job concludes what its runs are like
# The parts of what is left that are counted on, since later runs may be dearer or slower.
USABLE_USD = 0.95
USABLE_SECONDS = 0.9
UNSEEN_AGENT = "the agent (no model call seen)"
PROPOSER_COMMAND = "proposer.command"  # stands for the model of a coding agent
_SIGNS_OF_WORK = (EvolveStarted, Checkpoint, RunStarted, ProposalStarted, EvolveFinished)
_LIFT = "lift the cap with --max-usd inf"
_REPORT = "session.record_usage(input_tokens, output_tokens, usd=…)"


class OutOfBudget(Exception):
    """A cap has been reached. The argument is its name."""


@dataclass
class Pace:
    """What a run takes in time and dollars, going by those since this process began."""

    since: dict[str, float] = field(default_factory=dict)  # when each run in flight began
    last: float = 0.0  # when a run last began or ended
    busy_seconds: float = 0.0  # with any run in flight, which leaves out waits for a proposer
    slot_seconds: float = 0.0  # the same, times the runs in flight
    run_seconds: float = 0.0  # of the measured runs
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
    most_reports: int = 0  # the most times that one run has reported spend afterwards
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

    def count_earlier(self, records: Iterable[Record]) -> None:
        """For a job that resumes: what it had used and spent before it was stopped."""
        for record in records:
            self.count(record)
            if isinstance(record, RunFinished | Spent):
                self.usd += record.usd
        self.pace = Pace()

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


def may_resume(stopped_at: float) -> bool:
    """Whether a job that was cut short at this time goes on with what it left of its budget."""
    return time.time() - stopped_at < RESUME_SECONDS


def evolve_budget(evolve: EvolveRecords, runs: Sequence[Record] = ()) -> tuple[Budget, float]:
    """What an evolve has used over all its restarts, and when it was last at work.

    `runs` are the records of its runs since its last checkpoint, if they are known.
    """
    summed, later = evolve.since_checkpoint()
    later += runs
    # Other records can come from a later command, such as the end of a run that was killed.
    active_at = max(record.at for record in [summed, *later] if isinstance(record, _SIGNS_OF_WORK))
    budget = Budget.after(summed.spent or Spending(), summed.caps)
    budget.count_earlier(later)
    budget.earlier_seconds += active_at - summed.at
    return budget, active_at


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
