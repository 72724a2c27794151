"""One ledger for everything that a job spends."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from zicato.contract.settings import DEFAULT_USD
from zicato.events import Usage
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
UNLIMITED = Caps(runs=10**12, usd=1e12)


class OutOfBudget(Exception):
    """A cap has been reached. The argument is its name."""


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
        each, together = self.run_seconds / self.measured, self.slot_seconds / self.busy_seconds
        return together * seconds / each


@dataclass
class Budget:
    caps: Caps = UNLIMITED
    expected: int | None = None  # runs, where the job knows beforehand
    runs: int = 0
    finished: int = 0
    unmeasured: int = 0
    proposals: int = 0
    usd: float = 0.0
    run_usd: float = 0.0  # of finished runs
    proposer_usd: float = 0.0
    earlier_seconds: float = 0.0
    priced: bool = False  # whether the agent's own spend has been seen
    unpriced: set[str] = field(default_factory=set)
    started: float = field(default_factory=time.monotonic)
    pace: Pace = field(default_factory=Pace)

    @classmethod
    def after(cls, spent: Spending, caps: Caps) -> "Budget":
        counts = spent.model_dump(exclude={"seconds"})
        usd = spent.run_usd + spent.proposer_usd
        return cls(caps, usd=usd, earlier_seconds=spent.seconds, **counts)

    @classmethod
    def of_dollars(cls, max_usd: float | None) -> "Budget":
        """For a job whose amount of work is fixed."""
        return cls(Caps(runs=UNLIMITED.runs, usd=max_usd or DEFAULT_USD))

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
        self.usd += usage.usd or 0.0
        if usage.usd is None and usage.role != "agent":
            self.unpriced.add(usage.model)

    def check_prices(self, run: Sequence[Usage]) -> None:
        """A harness that reports its own dollars needs no price for its model."""
        own = [usage for usage in run if usage.role == "agent"]
        self.priced |= any(usage.usd is not None for usage in own)
        if not any(usage.usd is not None and not usage.model for usage in own):
            self.unpriced.update(usage.model or "the harness" for usage in own if usage.usd is None)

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
        caps, pace, in_flight = self.caps, self.pace, self.runs - self.finished
        allowed: dict[str, float] = {"max_runs": caps.runs - self.runs}
        if each := pace.usd / pace.measured if pace.measured else self._earlier_price():
            unspent = caps.usd - self.run_usd - self.proposer_usd
            dearer = min(unspent / each - in_flight, (caps.usd - self.usd) / each)
            allowed["max_usd"] = 0.95 * dearer
        if caps.wall_clock_seconds:
            allowed["max_wall_clock_seconds"] = 0.9 * pace.runs_in(self.seconds_left) - in_flight
        if cap := self.exhausted():
            allowed[cap] = 0
        return {cap: max(0, runs) for cap, runs in allowed.items()}

    def proposals_left(self) -> int:
        cap = self.caps.proposals
        return 0 if self.exhausted() else 10**9 if cap is None else cap - self.proposals

    def _earlier_price(self) -> float:
        return self.run_usd / max(1, self.finished - self.unmeasured)


def latest_spending(records: Iterable[Record]) -> tuple[Budget, float | None]:
    """What the latest evolve has spent over all its restarts and, if it is unfinished, when.

    `Journal.tail()` holds all the records that this needs.
    """
    budget, running, latest, unfinished = Budget(), False, 0.0, False
    for record in records:
        if isinstance(record, EvolveStarted | Checkpoint):
            budget = Budget.after(record.spent or Spending(), record.caps)
            running, unfinished, latest = True, True, record.at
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
            running, unfinished = False, record.interrupted
    budget.started, budget.pace = time.monotonic(), Pace()
    return budget, latest if unfinished else None
