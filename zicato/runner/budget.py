"""One ledger for everything that a job spends."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from zicato.events import Usage
from zicato.workspace.records import (
    Caps,
    EvolveFinished,
    EvolveStarted,
    ProposalStarted,
    Record,
    RunFinished,
    RunStarted,
    Spent,
)

RESUME_SECONDS = 12 * 3600
UNLIMITED = Caps(runs=10**12, usd=1e12)


class OutOfBudget(Exception):
    """A cap has been reached. The argument is its name."""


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
    earlier_seconds: float = 0.0
    priced: bool = False  # whether the agent's own spend has been seen
    unpriced: set[str] = field(default_factory=set)
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self.started

    def count(self, record: Record) -> None:
        """Dollars are not counted here but by `charge`, at the moment they are spent."""
        match record:
            case RunStarted():
                self.runs += 1
            case RunFinished():
                self.finished += 1
                self.unmeasured += record.status == "unmeasured"
                self.run_usd += record.usd
            case ProposalStarted():
                self.proposals += 1

    def charge(self, usage: Usage) -> None:
        self.usd += usage.usd or 0.0
        self.priced |= usage.role == "agent" and usage.usd is not None
        if usage.usd is None:
            self.unpriced.add(usage.model or "the harness")

    def exhausted(self) -> str | None:
        """The cap that allows no more runs, if one does."""
        if self.runs >= self.caps.runs:
            return "max_runs"
        if self.usd >= self.caps.usd:
            return "max_usd"
        if self.seconds >= (self.caps.wall_clock_seconds or math.inf):
            return "max_wall_clock_seconds"
        return None

    def runs_left(self) -> int:
        return int(min(self.runs_allowed().values()))

    def runs_allowed(self) -> dict[str, float]:
        """How many more runs each cap allows, going by the runs so far."""
        caps, in_flight = self.caps, self.runs - self.finished
        allowed: dict[str, float] = {"max_runs": caps.runs - self.runs}
        if self.run_usd:
            each = self.run_usd / self.finished
            allowed["max_usd"] = 0.95 * (caps.usd - self.usd) / each - in_flight
        if caps.wall_clock_seconds and self.finished > in_flight:
            each = self.seconds / self.finished
            allowed["max_wall_clock_seconds"] = (
                0.9 * (caps.wall_clock_seconds - self.seconds) / each
            )
        if cap := self.exhausted():
            allowed[cap] = 0
        return {cap: max(0, runs) for cap, runs in allowed.items()}

    def proposals_left(self) -> int:
        cap = self.caps.proposals
        return 0 if self.exhausted() else 10**9 if cap is None else cap - self.proposals


def latest_spending(records: Iterable[Record]) -> tuple[Budget, float | None]:
    """What the latest evolve has spent over all its restarts and, if it is unfinished, when."""
    budget, running, unfinished = Budget(), False, None
    for record in records:
        if isinstance(record, EvolveStarted):
            budget = budget if record.resumes else Budget()
            budget.caps, running, unfinished = record.caps, True, record.at
            continue
        measuring = getattr(record, "purpose", "") == "measure"
        # A killed run is closed by whichever command comes next, and is still this evolve's.
        if not measuring and (running or isinstance(record, RunFinished)):
            budget.count(record)
            budget.usd += record.usd if isinstance(record, RunFinished | Spent) else 0.0
        if (
            running
            and unfinished
            and isinstance(record, RunStarted | ProposalStarted)
            and not measuring
        ):
            budget.earlier_seconds += record.at - unfinished
            unfinished = record.at
        if isinstance(record, EvolveFinished):
            running, unfinished = False, record.at if record.interrupted else None
    return budget, unfinished
