"""The coordinator's side of a run: journal it, stream it to disk, grade it, and account for it."""

import contextlib
import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from zicato.concurrency import map_limited
from zicato.contract.entry import Entry
from zicato.contract.scoring import Scoring
from zicato.errors import Unavailable
from zicato.events import (
    Ended,
    Event,
    Graded,
    GradingFailed,
    ProviderFailed,
    Reply,
    Usage,
    last,
    only,
)
from zicato.grading.by_model import grade_by_model, needs_model
from zicato.grading.loss import grade, interrupted_loss, status_of
from zicato.models.calls import Call
from zicato.models.failures import Failure
from zicato.models.gateway import TRIES, BadReply, Caller, Gateway
from zicato.models.throttle import Throttle
from zicato.runner.budget import Budget, OutOfBudget
from zicato.runner.emulator import emulate_user
from zicato.runner.ledger import Ledger, reusable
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
    _given_up: dict[object, int] = field(default_factory=dict)  # the throttle's successes then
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
        """Run it, and again if the agent's side could not be measured. Raises OutOfBudget."""
        # Work that fails again after other work has succeeded is no sign of an outage.
        work = job.entry.id, job.candidate, job.edits
        alone = self._given_up.get(work, self.throttle.successes) < self.throttle.successes
        for _ in range(TRIES):
            async with self.throttle.turn():
                finished, failure = await self._attempt(job)
                if failure is None:
                    self.throttle.succeeded()
                    self._given_up.pop(work, None)
                    return finished
                if failure.permanent or not alone:
                    self.throttle.failed(failure)
        self._given_up.setdefault(work, self.throttle.successes)
        return finished

    async def recover(self, entries: Mapping[str, Entry], purpose: Purpose | None = None) -> None:
        """Close the runs that an earlier process left open, grading those whose agent was done."""

        async def close(started: RunStarted) -> None:
            events, entry = self.journal.events(started), entries.get(started.entry_id)
            loss = self.journal.loss(started)
            if loss and not loss.interrupted:
                self.record(loss.summary())
            elif entry and started.purpose != "measure" and (kept := reusable(events, entry)):
                await LiveRun(self, started, entry, kept).play({})
            else:
                loss = interrupted_loss(started, events, self.epoch_id)
                self.journal.write_loss(loss)
                self.record(loss.summary())

        open_runs = [r for r in self.history.unfinished.values() if purpose in (None, r.purpose)]
        await map_limited(close, open_runs, self.throttle.ceiling)

    async def _attempt(self, job: Job) -> tuple[RunFinished, Failure | None]:
        if cap := self.budget.exhausted():
            raise OutOfBudget(cap)
        label = {key: getattr(job, key) for key in RunLabel.model_fields if hasattr(job, key)}
        seed, kept = self.next_seed(), None
        earlier = self.history.unmeasured.get((job.gate, job.pair, job.side))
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
        self.runner, self.label, self.entry = runner, label, entry
        if kept:
            runner.journal.write_events(label, kept)
        self.ledger = Ledger(runner.journal.event_file(label), kept, entry)
        self.events = self.ledger.events

    async def play(self, overlay: Tree) -> RunFinished:
        """Do whatever the ledger still lacks, and record the loss."""
        runner = self.runner
        with self._kept_if_interrupted():
            if not last(Graded, self.events):
                request = _request(self.label, self.entry, overlay, self.events)
                try:
                    await runner.executor.execute(request, self)
                except Unavailable as error:
                    self.emit(Ended(outcome="unavailable", reason=str(error)))
            await self._grade_by_model()
        loss = grade(
            self.label,
            self.events,
            epoch_id=runner.epoch_id,
            scoring=runner.scoring,
            disabled=runner.disabled,
            has_expectation=bool(self.entry.expectation),
        )
        runner.budget.check_prices(only(Usage, self.events))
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
        if isinstance(event, Usage):
            event.usd = self.runner.gateway.price(event) if event.usd is None else event.usd
            self.runner.budget.charge(event)
        self.ledger.add(event)

    async def next_turn(self) -> str | None:
        entry, turn = self.entry, len(only(Reply, self.events))
        if turn >= entry.turn_limit:
            return None
        if entry.user_persona is None:
            return entry.script[turn]
        try:
            caller = Caller("emulator", self.emit)
            return await emulate_user(entry.user_persona, self.events, self.runner.gateway, caller)
        except BadReply as error:
            self.emit(GradingFailed(detail=f"the emulated user: {error}"))
            return None

    async def complete(
        self, call: Mapping[str, Any], waiting: Callable[[bool], None]
    ) -> dict[str, Any]:
        caller = Caller("agent", self.emit, waiting)
        try:
            completion = await self.runner.gateway.complete("harness", Call(**call), caller)
        except BadReply as error:
            return {"error": str(error)}
        return {"text": completion.text}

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
                Caller("judge", self.emit),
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
        except BaseException:
            runner, label = self.runner, self.label
            with contextlib.suppress(OSError):  # the next start closes it if the disk is full
                loss = interrupted_loss(label, self.events, runner.epoch_id)
                runner.journal.write_loss(loss)
                if label.purpose == "measure" or not reusable(self.events, self.entry):
                    runner.record(loss.summary())
            raise
        finally:
            self.ledger.file.close()


def seed_for(seed: int, counter: int) -> int:
    """Distinct for every counter, and small enough for any library's seed."""
    offset = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4])
    return (offset + counter * 1_327_217_885) % 2**31


def _request(run: RunLabel, entry: Entry, overlay: Tree, kept: Sequence[Event]) -> RunRequest:
    by_code = (
        entry.expectation if entry.expectation and entry.expectation.kind != "rubric" else None
    )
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
