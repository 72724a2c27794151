"""What `run` and `rejudge` share: taking each trial through the judge and into a checkpoint."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

from zicato.concurrency import map_limited
from zicato.errors import Unavailable, ZicatoError
from zicato.events import Usage
from zicato.models.gateway import BadReply, Caller, Gateway
from zicato.runner.budget import Budget, OutOfBudget
from zicato.shape.battery import Battery, Section, Task
from zicato.shape.checkpoint import Checkpoint
from zicato.shape.fixture import Unmeasurable
from zicato.shape.records import Result, Trial, Unmeasured, Verdict
from zicato.shape.spending import Allowance
from zicato.shape.verdicts import judge_trial
from zicato.workspace.journal import Journal
from zicato.workspace.records import Spent
from zicato.workspace.store import Workspace


@dataclass
class Seat:
    """A place in the battery, and whatever was already paid for in it."""

    section: Section
    task: Task
    model: str
    index: int
    trial: Trial | None = None
    verdict: Verdict | None = None
    fault: str = ""

    def label(self) -> dict[str, object]:
        return {
            "section": self.section,
            "task_id": self.task.id,
            "model": self.model,
            "trial_index": self.index,
        }

    def result(self) -> Result:
        return Result.model_validate(self.label() | {"trial": self.trial, "verdict": self.verdict})


@dataclass
class Sitting:
    battery: Battery
    seats: Sequence[Seat]
    checkpoint: Checkpoint
    journal: Journal
    budget: Budget
    stopped: ZicatoError | None = field(default=None, init=False)
    outage: bool = field(default=False, init=False)

    @property
    def results(self) -> list[Result]:
        return [seat.result() for seat in self.seats if seat.verdict]

    @property
    def unmeasured(self) -> list[Unmeasured]:
        unstarted = f"not run: {self.stopped}"
        return [
            Unmeasured.model_validate(seat.label() | {"reason": seat.fault or unstarted})
            for seat in self.seats
            if not seat.verdict
        ]

    async def work_through(
        self, guess: float, attempt: Callable[[Seat], Awaitable[Trial]] | None = None
    ) -> None:
        """Fill every seat that lacks a verdict. A cap or an outage stops it, and loses nothing."""
        battery, allowance = self.battery, Allowance(self.budget, guess)
        judges = Gateway({name: battery.spec(name) for name in battery.config.judge.raters})

        async def fill(seat: Seat) -> None:
            try:
                async with allowance.turn():
                    if self.stopped:
                        return
                    spent = 0.0
                    if seat.trial is None and attempt:
                        seat.trial = await attempt(seat)
                        spent = seat.trial.cost_usd or 0.0
                    seat.verdict = await self._judge(seat, judges)
                    self.checkpoint.add(seat.result())
                    allowance.learn(spent + seat.verdict.cost_usd)
            except (Unmeasurable, Unavailable) as error:
                seat.fault = str(error)
                self.outage |= isinstance(error, Unavailable)
            except BadReply as error:
                seat.fault = f"the judge gave no usable answer: {error}"
            except OutOfBudget:
                cap = f"the cap of ${self.budget.caps.usd:g} was reached"
                self.stopped = self.stopped or ZicatoError(f"{cap}; run it again to go on")
            except ZicatoError as error:  # a lasting outage or a refused key, as a rule
                self.stopped = self.stopped or error

        try:
            waiting = [seat for seat in self.seats if not (seat.verdict or seat.fault)]
            await map_limited(fill, waiting, battery.config.run.concurrency)
        finally:
            await judges.close()

    def charge(self, usage: Usage) -> None:
        """For spend that is in no run's ledger."""
        self.budget.charge(usage)
        self.journal.append(Spent(usd=usage.usd or 0.0, tokens=usage.tokens))

    async def _judge(self, seat: Seat, judges: Gateway) -> Verdict:
        costs = []

        def charge(usage: Usage) -> None:
            self.charge(usage)
            costs.append(usage.usd or 0.0)

        assert seat.trial
        caller = Caller.outside_runs("judge", charge)
        verdict = await judge_trial(self.battery, seat.task, seat.trial, judges, caller)
        return verdict.model_copy(update={"cost_usd": sum(costs)})


def shape_journal(workspace: Workspace) -> Journal:
    return Journal(workspace.path / "shape")


@contextlib.contextmanager
def writing(workspace: Workspace, journal: Journal) -> Iterator[None]:
    workspace.root.mkdir(parents=True, exist_ok=True)
    with workspace.lock("shape"), contextlib.closing(journal):
        journal.folder.mkdir(parents=True, exist_ok=True)
        yield
