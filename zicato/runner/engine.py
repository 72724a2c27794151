"""The coordinator's side of a run: journal it, stream it to disk, grade it, and account for it."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from zicato.contract.entry import Entry
from zicato.contract.scoring import Scoring
from zicato.errors import Unavailable
from zicato.events import Ended, Event, GradingFailed, ProviderFailed, Reply, Usage, last, only
from zicato.grading.by_model import grade_by_model, needs_model
from zicato.grading.loss import grade, status_of
from zicato.models.calls import Call
from zicato.models.failures import Failure
from zicato.models.gateway import TRIES, BadReply, Caller, Gateway, Throttle
from zicato.models.prices import price
from zicato.redact import redact
from zicato.runner.budget import Budget, OutOfBudget
from zicato.runner.emulator import emulate_user
from zicato.runner.requests import Executor, RunRequest
from zicato.surface.snapshot import Tree
from zicato.text import clip
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import Purpose, Record, RunFinished, RunLabel, RunStarted, Side

PREVIEW = 4000
_CLIPPED = ("args_preview", "result_preview", "error_message", "detail", "reason", "traceback")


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
        for _ in range(TRIES):
            async with self.throttle.turn():
                finished, failure = await self._attempt(job)
                if failure is None:
                    self.throttle.succeeded()
                    break
                self.throttle.failed(failure)
        return finished

    async def recover(self, entries: Mapping[str, Entry]) -> None:
        """Close the runs that a killed process left open, keeping all that they had paid for."""
        for started in list(self.history.unfinished.values()):
            if loss := self.journal.loss(started):
                self.record(loss.summary())
                continue
            with contextlib.closing(LiveRun(self, started, entries.get(started.entry_id))) as run:
                run.events = self.journal.events(started)
                run.finish(interrupted=True)

    async def _attempt(self, job: Job) -> tuple[RunFinished, Failure | None]:
        if cap := self.budget.exhausted():
            raise OutOfBudget(cap)
        label = {key: getattr(job, key) for key in RunLabel.model_fields if hasattr(job, key)}
        run_id, entry = f"r{self.history.counter:06}", job.entry
        started = RunStarted(run_id=run_id, entry_id=entry.id, seed=self.next_seed(), **label)
        self.record(started)
        with contextlib.closing(LiveRun(self, started, entry)) as run:
            try:
                await self.executor.execute(_request(started, job), run)
                agent_status, reason = status_of(
                    [e for e in run.events if not isinstance(e, GradingFailed)]
                )
                await run.grade_by_model()
            except Unavailable as error:
                run.emit(Ended(outcome="unavailable", reason=str(error)))
                return run.finish(), Failure(str(error))
            except BaseException:
                with contextlib.suppress(OSError):  # the next start closes it if the disk is full
                    run.finish(interrupted=True)
                raise
            trouble = last(ProviderFailed, run.events) or ProviderFailed(detail=reason)
            failure = Failure(reason, trouble.permanent, trouble.retry_after)
            return run.finish(), failure if agent_status == "unmeasured" else None


class LiveRun:
    """A run in progress: the executor's link to the ledger, the user and the models."""

    def __init__(self, runner: Runner, label: RunLabel, entry: Entry | None) -> None:
        self.runner, self.label, self._entry = runner, label, entry
        self.events: list[Event] = []
        self.file = runner.journal.event_file(label)
        self.file.path.parent.mkdir(parents=True, exist_ok=True)

    @property
    def entry(self) -> Entry:
        assert self._entry, "only a run that is being closed can have lost its entry"
        return self._entry

    def emit(self, event: Event) -> None:
        fields = redact(dict(vars(event)))
        fields |= {key: clip(fields[key], PREVIEW) for key in _CLIPPED if key in fields}
        floor = self.events[-1].ts_ms + 1 if self.events else 0
        fields["ts_ms"] = max(event.ts_ms or int(time.time() * 1000), floor)
        event = type(event)(**fields)
        if isinstance(event, Usage):
            event.usd = price(event) if event.usd is None else event.usd
            self.runner.budget.charge(event)
        self.events.append(event)
        self.file.append(event)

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
            return {
                "text": (await self.runner.gateway.complete("harness", Call(**call), caller)).text
            }
        except BadReply as error:
            return {"error": str(error)}

    async def grade_by_model(self) -> None:
        runner = self.runner
        if status_of(self.events)[0] != "completed" or not needs_model(self.entry, runner.scoring):
            return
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

    def finish(self, *, interrupted: bool = False) -> RunFinished:
        runner = self.runner
        loss = grade(
            self.label,
            [event for event in self.events if not (interrupted and isinstance(event, Ended))],
            epoch_id=runner.epoch_id,
            scoring=runner.scoring,
            disabled=runner.disabled,
            has_expectation=bool(self._entry and self._entry.expectation),
        )
        runner.journal.write_loss(loss)
        runner.record(finished := loss.summary())
        return finished

    def close(self) -> None:
        self.file.close()


def seed_for(seed: int, counter: int) -> int:
    """Distinct for every counter, and small enough for any library's seed."""
    offset = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:4])
    return (offset + counter * 1_327_217_885) % 2**31


def _request(run: RunLabel, job: Job) -> RunRequest:
    entry = job.entry
    by_code = (
        entry.expectation if entry.expectation and entry.expectation.kind != "rubric" else None
    )
    return RunRequest(
        run_id=run.run_id,
        entry_id=entry.id,
        seed=run.seed,
        budget_seconds=entry.wall_clock_budget_seconds,
        overlay=job.overlay,
        context=entry.context,
        expectation=by_code.model_dump() if by_code else None,
        expected=entry.expected,
        judges=tuple(j.model_dump(mode="json") for j in entry.judges if j.mode == "python"),
    )
