"""The coordinator's side of a run: journal it, stream it to disk, grade it, and account for it."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from zicato.base.concurrency import map_limited
from zicato.base.errors import Unavailable
from zicato.base.events import (
    Ended,
    Event,
    Graded,
    GradingFailed,
    ProviderFailed,
    Role,
    Usage,
    last,
)
from zicato.contract.entry import Entry
from zicato.contract.scoring import Scoring
from zicato.grading.by_model import grade_by_model, needs_model
from zicato.grading.loss import grade, interrupted_loss, status_of
from zicato.models.calls import Call
from zicato.models.failures import Failure
from zicato.models.gateway import TRIES, BadReply, Caller, Gateway
from zicato.models.throttle import Throttle
from zicato.runner.account import RunAccount, RunTooCostly
from zicato.runner.budget import Budget, OutOfBudget
from zicato.runner.emulator import emulate_user
from zicato.runner.ledger import Ledger, reusable
from zicato.runner.paid import close_run
from zicato.runner.requests import Executor, RunRequest
from zicato.runner.unscored import UnscoredRuns
from zicato.surface.snapshot import Tree
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import (
    Checkpoint,
    Purpose,
    Record,
    RunFinished,
    RunLabel,
    RunStarted,
    Side,
)

CHECKPOINT_RUNS = 250
STOPPED_BY_CAP = "stopped by the dollar cap"
_SEEDS = 2**31
_SEED_STEP = 1_327_217_885  # _SEEDS over the golden ratio; odd, so that every seed comes once


@dataclass(frozen=True, kw_only=True)
class Job:
    entry: Entry
    purpose: Purpose = "measure"
    candidate: str = "live"
    edits: tuple[str, ...] = ()
    overlay: Tree = field(default_factory=dict)
    gate: int | None = None
    pair: int | None = None
    side: Side | None = None
    first_seed: int | None = None  # for its first try, in place of a new one


@dataclass(kw_only=True)
class Runner:
    """Every job runs its entries through one of these."""

    journal: Journal
    history: History
    executor: Executor
    gateway: Gateway
    throttle: Throttle  # of runs, which sees the outages that an agent's own client meets
    budget: Budget = field(default_factory=Budget)
    scoring: Scoring = field(default_factory=Scoring)
    disabled: Collection[str] = ()
    epoch_id: str = ""
    seed: int = 0
    watchers: list[Callable[[Record], None]] = field(default_factory=list)
    # For each piece of work that ran out of tries: how many runs had succeeded by then.
    _given_up: dict[object, int] = field(default_factory=dict)
    _unscored: UnscoredRuns = field(default_factory=UnscoredRuns)

    def record(self, record: Record) -> None:
        self.journal.append(record)
        self.history.add(record)
        self.budget.count(record)
        for watcher in self.watchers:
            watcher(record)

    def next_seed(self) -> int:
        return seed_for(self.seed, self.history.counter)

    async def measure(self, job: Job) -> RunFinished:
        """Run it, and again if the agent's side could not be measured.

        Raises OutOfBudget if a cap allows no run, or stops this one, which is then unmeasured.
        """
        # Work that fails again after other work has succeeded is no sign of an outage.
        work = job.entry.id, job.candidate, job.edits
        fails_alone = self._given_up.get(work, self.throttle.successes) < self.throttle.successes
        for _ in range(TRIES):
            async with self.throttle.turn():
                finished, failure = await self._attempt(job)
                if failure is None:
                    self.throttle.succeeded()
                    self._given_up.pop(work, None)
                    return finished
                if failure.permanent or not fails_alone:
                    self.throttle.failed(failure)
        self._given_up.setdefault(work, self.throttle.successes)
        return finished

    async def recover(self, entries: Mapping[str, Entry], purpose: Purpose | None = None) -> None:
        """Close the runs that an earlier process left open, grading those whose agent was done."""

        async def close(started: RunStarted) -> None:
            events = self.journal.events(started)
            entry = entries.get(started.entry_id)
            loss = self.journal.loss(started)
            lacks_grade = started.purpose != "measure" and (not loss or loss.interrupted)
            if entry and lacks_grade and (kept := reusable(events, entry)):
                await LiveRun(self, started, entry, kept).play({})
            else:
                self.record(close_run(self.journal, started, self.epoch_id))

        open_runs = [r for r in self.history.unfinished.values() if purpose in (None, r.purpose)]
        await map_limited(close, open_runs, self.throttle.ceiling)

    async def _attempt(self, job: Job) -> tuple[RunFinished, Failure | None]:
        self.budget.check()
        label = {key: getattr(job, key) for key in RunLabel.model_fields if hasattr(job, key)}
        earlier = self.history.unmeasured_run(job.gate, job.pair, job.side)
        seed = self.next_seed() if earlier or job.first_seed is None else job.first_seed
        kept = None
        if earlier and (kept := reusable(self.journal.events(earlier), job.entry)):
            # Only its grading failed, and the earlier run has paid for all of this.
            kept = [replace(e, usd=0.0) if isinstance(e, Usage) else e for e in kept]
            seed = earlier.seed
        run_id = f"r{self.history.counter:06}"
        started = RunStarted(run_id=run_id, entry_id=job.entry.id, seed=seed, **label)
        self.record(started)
        if job.purpose != "measure" and self.budget.runs % CHECKPOINT_RUNS == 0:
            self.record(Checkpoint(caps=self.budget.caps, spent=self.budget.spending()))
        run = LiveRun(self, started, job.entry, kept or ())
        finished = await run.play(job.overlay)
        self._unscored.note(job.entry, finished, last(GradingFailed, run.events))
        return finished, run.outage()


class LiveRun:
    """A run in progress: the executor's link to the ledger, the user and the models."""

    def __init__(
        self, runner: Runner, label: RunLabel, entry: Entry, kept: Sequence[Event]
    ) -> None:
        self.runner = runner
        self.label = label
        self.entry = entry
        self.account = RunAccount(runner.budget)
        self._turns = 0  # given to the harness, which may record more of its own
        if kept:
            runner.journal.write_events(label, kept)
        self.ledger = Ledger(runner.journal.event_file(label), kept, entry)
        self.events = self.ledger.events

    async def play(self, overlay: Tree) -> RunFinished:
        """Do whatever the ledger still lacks, and record the loss."""
        runner = self.runner
        with self._kept_if_interrupted():
            if not last(Graded, self.events):
                await self._execute(overlay)
            await self._grade_by_model()
        loss = grade(
            self.label,
            self.events,
            epoch_id=runner.epoch_id,
            scoring=runner.scoring,
            disabled=runner.disabled,
            has_expectation=bool(self.entry.expectation),
        )
        self.account.close(completed=loss.status == "completed" and bool(self._turns))
        loss = runner.journal.write_loss(loss)  # as it was written, with its secrets masked
        finished = loss.summary()
        runner.record(finished)
        return finished

    def outage(self) -> Failure | None:
        """What kept the agent's own side from being measured, if anything did."""
        status, reason = status_of([e for e in self.events if not isinstance(e, GradingFailed)])
        trouble = last(ProviderFailed, self.events) or ProviderFailed(detail=reason)
        failure = Failure(reason, trouble.permanent, trouble.retry_after)
        return failure if status == "unmeasured" else None

    def emit(self, event: Event) -> None:
        """For what comes from the executor. Raises if the run must stop for its cost."""
        if not isinstance(event, Usage):
            self.ledger.add(event)
            return
        if event.usd is None:
            event.usd = self.runner.gateway.price(event)
        self._emit_for_harness(event)
        if event.url and self.account.own_requests:  # it asked before it was sent
            self.account.own_requests -= 1
        else:
            self.account.check_after_report()

    async def next_turn(self) -> str | None:
        entry = self.entry
        turn = self._turns
        if turn >= entry.turn_limit:
            return None
        self._turns += 1
        if entry.user_persona is None:
            return entry.script[turn]
        try:
            caller = self._helper("emulator")
            return await emulate_user(entry.user_persona, self.events, self.runner.gateway, caller)
        except BadReply as error:
            self.emit(GradingFailed(detail=f"the emulated user: {error}"))
            return None

    async def complete(
        self, call: Mapping[str, Any], waiting: Callable[[bool], None]
    ) -> dict[str, Any]:
        if "in_flight" in call:
            return self._permit(call["in_flight"])
        fields = dict(call)
        role = fields.pop("role", "agent")
        caller = Caller(role, self._emit_for_harness, waiting, self.runner.budget.check_call)
        try:
            async with self.account.request(waiting):
                completion = await self.runner.gateway.complete("harness", Call(**fields), caller)
        except BadReply as error:
            return {"error": str(error)}
        return {"text": completion.text}

    def _permit(self, in_flight: int) -> dict[str, Any]:
        """The agent's own client has this many requests in flight, and asks to send one more."""
        self.account.own_requests = in_flight
        if not self.account.may_request(in_flight):
            return {"wait": True}
        self.account.own_requests += 1
        return {}

    def _emit_for_harness(self, event: Event) -> None:
        if isinstance(event, Usage):
            self.account.charge_harness(event)
        self.ledger.add(event)

    def _helper(self, role: Role) -> Caller:
        """For the judges and the emulated user, whose spend is not the agent's doing."""
        budget = self.runner.budget

        def emit(event: Event) -> None:
            if isinstance(event, Usage):
                budget.charge(event)
            self.ledger.add(event)

        return Caller(role, emit, check=budget.check_call)

    async def _execute(self, overlay: Tree) -> None:
        request = _request(self.label, self.entry, overlay, self.events)
        began = time.monotonic()
        try:
            await self.runner.executor.execute(request, self)
        except Unavailable as error:
            self.emit(Ended(outcome="unavailable", reason=str(error)))
        except RunTooCostly as error:
            runtime_ms = round(1000 * (time.monotonic() - began))
            self.emit(Ended(outcome="crashed", reason=str(error), runtime_ms=runtime_ms))
        self.account.own_requests = 0

    async def _grade_by_model(self) -> None:
        runner = self.runner
        if not needs_model(self.entry, runner.scoring) or status_of(self.events)[0] != "completed":
            return
        if not last(Graded, self.events):
            self.emit(Graded())
        try:
            found = await grade_by_model(
                self.entry,
                self.events,
                runner.gateway,
                self._helper("judge"),
                scoring=runner.scoring,
                disabled=runner.disabled,
            )
        except (BadReply, Unavailable) as error:
            found = [GradingFailed(detail=f"the judge or rubric: {error}")]
        for event in found:
            self.emit(event)

    @contextlib.contextmanager
    def _kept_if_interrupted(self) -> Iterator[None]:
        """A run that lacks only its grading stays open in the journal, for the next evolve."""
        try:
            yield
        except BaseException as error:
            runner = self.runner
            label = self.label
            self.account.close(completed=False)
            with contextlib.suppress(OSError):  # the next start closes it if the disk is full
                loss = interrupted_loss(label, self.events, runner.epoch_id)
                if isinstance(error, OutOfBudget):
                    loss = loss.model_copy(update={"abort_reason": STOPPED_BY_CAP})
                runner.journal.write_loss(loss)
                if label.purpose == "measure" or not reusable(self.events, self.entry):
                    runner.record(loss.summary())
            raise
        finally:
            self.ledger.file.close()


def seed_for(seed: int, counter: int) -> int:
    """Distinct for every counter, and small enough for any library's seed."""
    offset = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4])
    return (offset + counter * _SEED_STEP) % _SEEDS


def _request(run: RunLabel, entry: Entry, overlay: Tree, kept: Sequence[Event]) -> RunRequest:
    expectation = entry.expectation
    by_code = expectation if expectation and expectation.kind != "rubric" else None
    return RunRequest(
        run_id=run.run_id,
        entry_id=entry.id,
        seed=run.seed,
        budget_seconds=entry.wall_clock_budget_seconds,
        overlay=overlay,
        context=entry.context,
        expectation=by_code.model_dump() if by_code else None,
        expected=entry.expected,
        judges=tuple(j.model_dump(mode="json") for j in entry.judges if j.mode == "python"),
        recorded=tuple(map(vars, kept)),
    )
