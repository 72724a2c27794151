"""Paid work, as every job does it: kept as it arrives, held under a cap, and resumed.

A job looks up what it has already, and hands whatever is missing to `work_through`. So resuming is
no more than running the job again. An agent's runs are kept in the journal by the `Runner`, and any
other result by a `ResultStore`, under a key that covers all that the result depends on.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from zicato.base.concurrency import map_limited
from zicato.base.errors import ZicatoError
from zicato.base.events import Usage
from zicato.grading.loss import interrupted_loss
from zicato.models.gateway import Caller
from zicato.runner.budget import Budget, OutOfBudget
from zicato.workspace.journal import Journal
from zicato.workspace.records import (
    CUT_OFF,
    ProposalFinished,
    ProposalStarted,
    ResultKept,
    RunFinished,
    RunStarted,
    Spent,
)
from zicato.workspace.store import Epoch

T = TypeVar("T")


class CapReached(ZicatoError):
    """A cap kept some of the work from being done."""

    def __init__(self, cap: str, budget: Budget) -> None:
        which = f"${budget.caps.usd:g}" if cap == "max_usd" else cap
        super().__init__(
            f"the cap of {which} was reached, and the results so far are kept; "
            f"raise --{cap.replace('_', '-')} to go on"
        )
        self.cap = cap


class ResultStore:
    """Results and their cost, each written to a journal as it arrives, so a kill loses neither."""

    def __init__(self, journal: Journal, budget: Budget, *, fresh: bool = False) -> None:
        """With `fresh`, whatever the journal already holds is ignored."""
        self.journal = journal
        self.budget = budget
        self.results: dict[str, dict[str, Any]] = {}
        self.spent: list[Spent] = []  # one for each model call, those of earlier commands too
        for record in () if fresh else journal.read(ResultKept, Spent):
            if isinstance(record, ResultKept):
                self.results[record.key] = record.value
            elif isinstance(record, Spent):
                self.spent.append(record)

    def keep(self, key: str, value: dict[str, Any]) -> None:
        self.journal.append(ResultKept(key=key, value=value))
        self.results[key] = value

    def charge(self, usage: Usage) -> None:
        """For spend that is in no run's events."""
        record = charge(self.budget, usage)
        self.journal.append(record)
        self.spent.append(record)

    def judge_caller(self, calls: list[Usage]) -> Caller:
        """For a judge's calls. Each is checked against the cap, charged, and added to `calls`."""

        def note(usage: Usage) -> None:
            self.charge(usage)
            calls.append(usage)

        return Caller.outside_runs("judge", note, self.budget.check_call)


def charge(budget: Budget, usage: Usage) -> Spent:
    """Count a model call outside any run, and give the record to keep of it."""
    budget.charge(usage)
    unpriced = usage.model if usage.usd is None else None
    return Spent(usd=usage.usd or 0.0, tokens=usage.tokens, unpriced=unpriced)


def total_usd(calls: Iterable[Usage]) -> float | None:
    """None if any of them has no known price."""
    prices = [usage.usd for usage in calls]
    return None if None in prices else sum(filter(None, prices))


def typical_cost(run: RunFinished) -> float | None:
    """For `work_through`. A run that was lost to an outage looks cheaper than the others."""
    return None if run.loss is None else run.usd


async def work_through(
    do: Callable[[T], Awaitable[float | None]],
    items: Iterable[T],
    budget: Budget,
    *,
    concurrency: int,
    typical_usd: float = 0.0,
) -> None:
    """Do each item. Raises the first error that kept some from being done, such as `CapReached`.

    `do` returns what its item cost, or None if that says nothing of the others. The mean of these
    costs takes the place of `typical_usd`. After an error, the items in flight still finish.
    """
    room = _RoomUnderCap(budget, typical_usd)
    errors: list[ZicatoError] = []

    async def attempt(item: T) -> None:
        await room.enter()
        usd = None
        try:
            if errors:
                return
            budget.check()
            usd = await do(item)
        except OutOfBudget as reached:
            errors.append(CapReached(str(reached), budget))
        except ZicatoError as error:  # a lasting outage, a refused key, or a model with no price
            errors.append(error)
        finally:
            room.leave(usd)

    await map_limited(attempt, items, concurrency)
    if errors:
        raise errors[0]


class _RoomUnderCap:
    """Holds an item back until the cap has room for it and for all those in flight.

    Without this, the cap would cut off a half-done item in every slot, and waste what they cost.
    """

    def __init__(self, budget: Budget, typical_usd: float) -> None:
        self._budget = budget
        self._usd_each = typical_usd
        self._in_flight = 0
        self._done = 0
        self._done_usd = 0.0
        self._freed = asyncio.Event()
        self._queue = asyncio.Lock()  # so that no later item takes the room of one that waits

    async def enter(self) -> None:
        """An item may always start alone, since it may cost less than is typical."""
        async with self._queue:
            while self._in_flight and not self._has_room():
                self._freed.clear()
                await self._freed.wait()
            self._in_flight += 1

    def leave(self, usd: float | None) -> None:
        self._in_flight -= 1
        self._freed.set()
        if usd is not None:
            self._done += 1
            self._done_usd += usd
            self._usd_each = self._done_usd / self._done

    def _has_room(self) -> bool:
        needed = (self._in_flight + 1) * self._usd_each
        return self._budget.usd + needed <= self._budget.caps.usd


def close_run(journal: Journal, started: RunStarted, epoch_id: str) -> RunFinished:
    """The end of a run that a kill left open: its result, or else what it had spent."""
    loss = journal.loss(started)
    if not loss or loss.interrupted:
        loss = journal.write_loss(interrupted_loss(started, journal.events(started), epoch_id))
    return loss.summary()


def close_proposals(epoch: Epoch) -> None:
    """Give an end to each proposal that was cut off. It still counts against the cap."""
    history = epoch.history
    ended = {record.number for record in history.all(ProposalFinished)}
    for started in history.all(ProposalStarted):
        if started.number not in ended:
            epoch.record(ProposalFinished(number=started.number, error=CUT_OFF))
