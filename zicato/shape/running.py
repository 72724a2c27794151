"""`shape run`: seat the battery, take what is already paid for, and run the rest on the engine."""

import asyncio
import contextlib
import dataclasses
import json
import re
import shutil
from collections.abc import Callable, Sequence
from typing import Any

from zicato.contract.entry import Entry
from zicato.contract.settings import BudgetSettings, HarnessSettings
from zicato.errors import InvalidInput, Unavailable
from zicato.events import GradingFailed, Usage, last
from zicato.logs import log
from zicato.models.gateway import Gateway
from zicato.models.throttle import Throttle
from zicato.runner.budget import Budget
from zicato.runner.engine import Job, Runner
from zicato.runner.local import LocalExecutor
from zicato.runner.opening import running
from zicato.runner.requests import Deployment
from zicato.shape.battery import Battery, Task
from zicato.shape.checkpoint import Checkpoint
from zicato.shape.fixture import Unmeasurable
from zicato.shape.plan import ENTRYPOINT, KNOWN_HELP, LOCATED, Runtime
from zicato.shape.records import Trial, digest
from zicato.shape.report import Report
from zicato.shape.sandbox import require_sandbox, sandbox_fault
from zicato.shape.seating import Options, Seating
from zicato.shape.sitting import Seat, Sitting, shape_journal, writing
from zicato.shape.specimen import read_specimen
from zicato.shape.spending import agent_cost, judge_cost, require_prices
from zicato.shape.summary import build_report
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import Record
from zicato.workspace.store import Workspace

Watch = Callable[[Record, Budget], None]


def entry_id(task: Task) -> str:
    """jig takes any id, and an entry's must be safe as a folder name."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", task.id).strip("-")[:100]
    return task.id if safe == task.id else f"{safe or 'task'}-{digest(task.id)[:6]}"


class BatteryRun:
    def __init__(self, battery: Battery, workspace: Workspace, options: Options) -> None:
        self.battery, self.workspace, self.options = battery, workspace, options
        self.journal = shape_journal(workspace)
        if options.checkpoint:  # a new checkpoint is a new start
            name = digest(str(options.checkpoint.resolve()))
            self.journal = Journal(self.journal.folder / name)
        self.seating = Seating(battery, options, self.journal)
        self.runtimes = self.seating.runtimes
        self.checkpoint_path = options.checkpoint or self.journal.folder / "checkpoint.jsonl"
        self.specimen = read_specimen(battery, [workspace.path, self.checkpoint_path])

    def dry_run(self) -> dict[str, Any]:
        """What `run` would do. It calls no model and writes nothing."""
        fault = sandbox_fault() if self.options.sandbox else ""
        self.seating.inspect_tool(self.specimen, confined=self.options.sandbox and not fault)
        seats = self.seating.seats(History(self.journal.read()), Checkpoint(self.checkpoint_path))
        return {
            "subject": self.battery.config.subject.name,
            "binary": self.specimen.tool.program,
            "tasks": [task.id for _, task in self.seating.tasks],
            "runtimes": self.runtimes,
            "n": self.battery.config.run.n,
            "trials": len(seats),
            "to_run": sum(seat.trial is None for seat in seats),
            "to_judge": sum(seat.verdict is None for seat in seats),
            "concurrency": self.battery.config.run.concurrency,
            "sandbox": self.options.sandbox,
            "sandbox_fault": fault,
            "estimated_usd": self._estimate(seats),
            "unpriced": [m for m, r in self.runtimes.items() if self._cost(m, r) is None],
            "max_usd": Budget.of_dollars(self.options.max_usd).caps.usd,
        }

    def run(self, watch: Watch = lambda record, budget: None) -> tuple[Report, Sitting]:
        self._check_it_can_run()
        self.seating.inspect_tool(self.specimen, confined=self.options.sandbox)
        with writing(self.workspace, self.journal):
            history, checkpoint = History(self.journal.read()), Checkpoint(self.checkpoint_path)
            seats = self.seating.seats(history, checkpoint)
            budget = Budget.of_dollars(self.options.max_usd)
            sitting = Sitting(self.battery, seats, checkpoint, self.journal, budget)
            budget.expected = sum(seat.trial is None for seat in seats)
            log.info("starting", trials=len(seats), already_run=len(seats) - budget.expected)
            if not all(seat.verdict for seat in seats):
                asyncio.run(self._sit(sitting, history, watch))
        return build_report(sitting), sitting

    def _check_it_can_run(self) -> None:
        if "claude" in self.runtimes.values() and not shutil.which("claude"):
            raise InvalidInput("no `claude` on PATH; install Claude Code, or use --runtime builtin")
        for runtime in set(self.runtimes.values()) if self.options.sandbox else ():
            require_sandbox(runtime)
        if self.options.max_usd:  # Claude Code reports its own costs
            builtin = [model for model, runtime in self.runtimes.items() if runtime == "builtin"]
            require_prices(self.battery, [*builtin, *self.battery.config.judge.raters])

    def _cost(self, model: str, runtime: Runtime) -> float | None:
        return agent_cost(self.battery, model, runtime)

    def _estimate(self, seats: Sequence[Seat]) -> float:
        agents = {
            model: self._cost(model, runtime) or 0 for model, runtime in self.runtimes.items()
        }
        judging = judge_cost(self.battery) * sum(seat.verdict is None for seat in seats)
        return judging + sum(agents[seat.model] for seat in seats if seat.trial is None)

    async def _sit(self, sitting: Sitting, history: History, watch: Watch) -> None:
        battery, patience = self.battery, BudgetSettings().outage_seconds
        harness = HarnessSettings(entrypoint=ENTRYPOINT, preload=(ENTRYPOINT.partition(":")[0],))
        deployment = Deployment(
            root=str(battery.root),
            harness=harness.model_dump(mode="json"),
            tree=self.specimen.tree,
            slots=battery.config.run.concurrency,
        )
        executor, throttle = LocalExecutor(deployment), Throttle(deployment.slots, patience)
        runners: dict[str, Runner] = {}
        async with contextlib.AsyncExitStack() as gateways, running(executor, self.journal):
            for model, runtime in self.runtimes.items():  # each is the harness model of its trials
                specs = {"harness": battery.spec(model)} if runtime == "builtin" else {}
                gateway = Gateway(specs, patience=patience)  # it loads while the executor does
                gateways.push_async_callback(gateway.close)
                runners[model] = Runner(
                    journal=self.journal,
                    history=history,
                    executor=executor,
                    gateway=gateway,
                    throttle=throttle,
                    budget=sitting.budget,
                    watchers=[lambda record: watch(record, sitting.budget)],
                )
            # What an earlier command left open is no part of this one's spending.
            await dataclasses.replace(runners[model], budget=Budget(), watchers=[]).recover({})
            waiting = [seat for seat in sitting.seats if not seat.verdict]
            await sitting.work_through(
                self._estimate(waiting) / len(waiting),
                lambda seat: self._attempt(seat, runners[seat.model], sitting),
            )

    async def _attempt(self, seat: Seat, runner: Runner, sitting: Sitting) -> Trial:
        plan = self.seating.plan(seat.task, seat.model)
        shared = {LOCATED: vars(self.specimen.tool), KNOWN_HELP: self.seating.known_help}
        entry = Entry(
            id=entry_id(seat.task),
            kind="single_turn",
            input=seat.task.prompt,
            turns=None,
            user_persona=None,
            wall_clock_budget_seconds=plan.budget_seconds,
            context={**plan.context(), **{key: json.dumps(part) for key, part in shared.items()}},
        )
        run = await runner.measure(Job(entry=entry, candidate=self.seating.place(seat)))
        if run.status == "unmeasured" or not (trial := self.seating.trial(run, seat)):
            for_good = run.status == "aborted" or last(GradingFailed, self.journal.events(run))
            raise (Unmeasurable if for_good else Unavailable)(run.abort_reason)
        if (unseen := (trial.cost_usd or 0) - run.usd) > 1e-9:
            sitting.charge(Usage(usd=unseen))
        return trial
