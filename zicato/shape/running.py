"""`shape run`: seat the battery, take what is already paid for, and run the rest on the engine."""

import asyncio
import dataclasses
import json
import random
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zicato.contract.entry import Entry
from zicato.contract.settings import BudgetSettings, HarnessSettings
from zicato.errors import InvalidInput, Unavailable, nearest
from zicato.events import GradingFailed, Noted, Usage, last, only
from zicato.logs import log
from zicato.models.gateway import Gateway, Throttle
from zicato.runner.budget import Budget
from zicato.runner.engine import Job, Runner
from zicato.runner.local import LocalExecutor
from zicato.runner.requests import Deployment
from zicato.shape.battery import SECTIONS, Battery, Section, Task
from zicato.shape.checkpoint import Checkpoint
from zicato.shape.fixture import Unmeasurable
from zicato.shape.plan import ENTRYPOINT, KNOWN_HELP, LOCATED, Plan, Runtime, plan_for
from zicato.shape.records import Result, Trial, digest
from zicato.shape.report import Report, build_report
from zicato.shape.sandbox import require_sandbox, sandbox_fault
from zicato.shape.sitting import Seat, Sitting, new_budget, shape_journal, writing
from zicato.shape.specimen import read_specimen
from zicato.shape.spending import agent_cost, judge_cost, require_prices
from zicato.shape.verdicts import judge_digest
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import Record, RunFinished
from zicato.workspace.store import Workspace

Watch = Callable[[Record, Budget], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    sections: Collection[str] = SECTIONS
    tasks: Sequence[str] = ()
    sandbox: bool = True
    max_usd: float | None = None
    checkpoint: Path | None = None
    fresh: bool = False


def runtime_of(battery: Battery, model: str) -> Runtime:
    """Under `auto`, a model named as jig names them goes to Claude Code, if that is installed."""
    if (chosen := battery.config.run.runtime) != "auto":
        return chosen
    bare = model not in battery.config.models and not re.search("[/:]", model)
    return "claude" if bare and shutil.which("claude") else "builtin"


def entry_id(task: Task) -> str:
    """jig takes any id, and an entry's must be safe as a folder name."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", task.id).strip("-")[:100]
    return task.id if safe == task.id else f"{safe or 'task'}-{digest(task.id)[:6]}"


class BatteryRun:
    def __init__(self, battery: Battery, workspace: Workspace, options: Options) -> None:
        self.battery, self.workspace, self.options = battery, workspace, options
        self.runtimes = {model: runtime_of(battery, model) for model in battery.config.run.models}
        self.tasks = _chosen(battery, options)
        self.journal = shape_journal(workspace)
        if options.checkpoint:  # a new checkpoint is a new start
            name = digest(str(options.checkpoint.resolve()))
            self.journal = Journal(self.journal.folder / name)
        self.checkpoint_path = options.checkpoint or self.journal.folder / "checkpoint.jsonl"
        self.specimen = read_specimen(battery, [workspace.path, self.checkpoint_path])
        self.tool_digest = ""
        self._known_help: dict[str, str] = {}

    def dry_run(self) -> dict[str, Any]:
        """What `run` would do. It calls no model and writes nothing."""
        self._inspect_tool(confined=self.options.sandbox and not sandbox_fault())
        seats = self._seats(History(self.journal.read()), Checkpoint(self.checkpoint_path))
        return {
            "subject": self.battery.config.subject.name,
            "binary": self.specimen.tool.program,
            "tasks": [task.id for _, task in self.tasks],
            "runtimes": self.runtimes,
            "n": self.battery.config.run.n,
            "trials": len(seats),
            "to_run": sum(seat.trial is None for seat in seats),
            "to_judge": sum(seat.verdict is None for seat in seats),
            "concurrency": self.battery.config.run.concurrency,
            "sandbox": self.options.sandbox,
            "sandbox_fault": sandbox_fault() if self.options.sandbox else "",
            "estimated_usd": self._estimate(seats),
            "unpriced": [m for m, r in self.runtimes.items() if self._cost(m, r) is None],
            "max_usd": new_budget(self.options.max_usd).caps.usd,
        }

    def run(self, watch: Watch = lambda record, budget: None) -> tuple[Report, Sitting]:
        self._check_it_can_run()
        self._inspect_tool(confined=self.options.sandbox)
        with writing(self.workspace, self.journal):
            history, checkpoint = History(self.journal.read()), Checkpoint(self.checkpoint_path)
            seats, budget = self._seats(history, checkpoint), new_budget(self.options.max_usd)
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

    def _inspect_tool(self, confined: bool) -> None:
        with self.specimen.staged(confined) as stage:
            self.tool_digest = self.specimen.digest(stage)
            self._known_help = stage.manual.known

    def _plan(self, task: Task, model: str) -> Plan:
        runtime = self.runtimes[model]
        name = self.battery.spec(model).name if model in self.battery.config.models else model
        name = name.removeprefix("anthropic/")
        return plan_for(self.battery.config, task, name, runtime, self.options.sandbox)

    def _conditions(self, task: Task, model: str) -> str:
        plan = self._plan(task, model).model_dump(exclude={"binary", "fixture_seconds"})
        spec = dataclasses.asdict(self.battery.spec(model))
        return digest(task.id, task.prompt, plan, model, spec["model"], spec["base_url"])

    def _seats(self, history: History, checkpoint: Checkpoint) -> list[Seat]:
        """In rounds, each shuffled, so that a cap or a slow hour falls on all cells alike."""
        judged = {} if self.options.fresh else _by_place(checkpoint)
        runs = {
            run.candidate: run
            for run in (() if self.options.fresh else history.runs)
            if run.status != "unmeasured"
        }
        cells = [
            (section, task, model, self._conditions(task, model), judge_digest(self.battery, task))
            for section, task in self.tasks
            for model in self.runtimes
        ]
        seats = []
        for index in range(self.battery.config.run.n):
            random.Random(index).shuffle(cells)
            for section, task, model, conditions, judged_by in cells:
                seats.append(seat := Seat(section, task, model, index))
                place = _place(conditions, self.tool_digest, index)
                earlier, run = judged.get(place, []), runs.get(place)
                seat.trial = earlier[-1].trial if earlier else None
                if run and not (seat.trial and seat.trial.run_id == run.run_id):
                    seat.trial = self._trial(run, seat) or seat.trial
                for result in earlier:
                    if result.trial == seat.trial and result.verdict.judge_digest == judged_by:
                        seat.verdict = result.verdict
        return seats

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
        await executor.start()  # first, so that it loads while the model clients do
        runners: dict[str, Runner] = {}
        try:
            for model, runtime in self.runtimes.items():  # each is the harness model of its trials
                specs = {"harness": battery.spec(model)} if runtime == "builtin" else {}
                runners[model] = Runner(
                    journal=self.journal,
                    history=history,
                    executor=executor,
                    gateway=Gateway(specs, patience=patience),
                    throttle=throttle,
                    budget=sitting.budget,
                    watchers=[lambda record: watch(record, sitting.budget)],
                )
            await dataclasses.replace(runners[model], budget=Budget(), watchers=[]).recover({})
            waiting = [seat for seat in sitting.seats if not seat.verdict]
            await sitting.work_through(
                self._estimate(waiting) / len(waiting),
                lambda seat: self._attempt(seat, runners[seat.model], sitting),
            )
        finally:
            await executor.close()
            for runner in runners.values():
                await runner.gateway.close()

    async def _attempt(self, seat: Seat, runner: Runner, sitting: Sitting) -> Trial:
        plan = self._plan(seat.task, seat.model)
        shared = {LOCATED: vars(self.specimen.tool), KNOWN_HELP: self._known_help}
        entry = Entry(
            id=entry_id(seat.task),
            kind="single_turn",
            input=seat.task.prompt,
            turns=None,
            user_persona=None,
            wall_clock_budget_seconds=plan.budget_seconds,
            context={**plan.context(), **{key: json.dumps(part) for key, part in shared.items()}},
        )
        place = _place(self._conditions(seat.task, seat.model), self.tool_digest, seat.index)
        run = await runner.measure(Job(entry=entry, candidate=place))
        if run.status == "unmeasured" or not (trial := self._trial(run, seat)):
            for_good = run.status == "aborted" or last(GradingFailed, self.journal.events(run))
            raise (Unmeasurable if for_good else Unavailable)(run.abort_reason)
        if (unseen := (trial.cost_usd or 0) - run.usd) > 1e-9:
            sitting.charge(Usage(usd=unseen))
        return trial

    def _trial(self, run: RunFinished, seat: Seat) -> Trial | None:
        events = self.journal.events(run)
        if not (noted := last(Noted, events)):
            return None
        self._known_help = noted.data["help"] | self._known_help
        for warning in noted.data["warnings"]:
            log.warning(warning, task=seat.task.id)
        trial, usage = Trial(**noted.data["trial"]), only(Usage, events)
        trial.task_id, trial.model, trial.run_id = seat.task.id, seat.model, run.run_id
        trial.conditions, trial.tool_digest, _ = run.candidate.split("-")
        trial.input_tokens = sum(item.input_tokens for item in usage)
        trial.output_tokens = sum(item.output_tokens for item in usage)
        if trial.cost_usd is None and all(item.usd is not None for item in usage):
            trial.cost_usd = run.usd
        return trial


def _place(conditions: str, tool_digest: str, index: int) -> str:
    """A trial may stand in for another only if this is the same."""
    return f"{conditions}-{tool_digest}-{index}"


def _by_place(checkpoint: Checkpoint) -> dict[str, list[Result]]:
    places = defaultdict(list)
    for result in checkpoint.results:
        trial = result.trial
        places[_place(trial.conditions, trial.tool_digest, result.trial_index)].append(result)
    return dict(places)


def _chosen(battery: Battery, options: Options) -> list[tuple[Section, Task]]:
    ids = [task.id for _, task in battery.tasks]
    for name in options.tasks:
        if name not in ids:
            raise InvalidInput(f"--task: {battery.path.name} has no {name!r}{nearest(name, ids)}")
    tasks = [
        (section, task)
        for section, task in battery.tasks
        if section in options.sections and task.id in (options.tasks or ids)
    ]
    if not tasks:
        raise InvalidInput(f"{battery.path.name} has no such {' or '.join(options.sections)} task")
    return tasks
