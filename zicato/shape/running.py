"""`shape run` and `shape rejudge`: plan the trials, reuse what is paid for, and do the rest."""

import asyncio
import contextlib
import dataclasses
import json
import random
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput, Unavailable, nearest
from zicato.base.events import GradingFailed, Noted, Usage, last, only
from zicato.base.logs import log
from zicato.base.text import count
from zicato.contract.entry import Entry
from zicato.contract.settings import BudgetSettings, HarnessSettings
from zicato.models.gateway import Gateway
from zicato.models.throttle import Throttle
from zicato.runner.budget import Budget, no_price
from zicato.runner.engine import Job, Runner
from zicato.runner.opening import require_prices, running
from zicato.runner.paid import ResultStore, total_usd
from zicato.runner.processes.local import LocalExecutor
from zicato.runner.requests import Deployment
from zicato.shape.battery import MEDIAN_TURNS, SECTIONS, Battery, BatteryTask, Section, digest
from zicato.shape.fixture import Unmeasurable, read_files
from zicato.shape.judging import BatteryOutcome, PlannedTrial, TrialJudging
from zicato.shape.records import (
    JudgedTrial,
    Trial,
    read_checkpoint,
)
from zicato.shape.sandbox import require_sandbox, sandbox_fault
from zicato.shape.trial import ENTRYPOINT, KNOWN_HELP, LOCATED, MODULE
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import Record, RunFinished
from zicato.workspace.store import Workspace

ROUNDING_USD = 1e-9  # a smaller difference between two sums of costs is no difference

Watch = Callable[[Record, Budget], None]


@dataclass(frozen=True, kw_only=True)
class BatteryOptions:
    sections: Collection[str] = SECTIONS
    tasks: Sequence[str] = ()
    sandbox: bool = True
    max_usd: float | None = None
    checkpoint: Path | None = None
    fresh: bool = False


def _trial_key(conditions: str, tool_digest: str, index: int) -> str:
    """The journal stores it as the `candidate` of the trial's run."""
    return f"{conditions}-{tool_digest}-{index}"


class BatteryRun:
    def __init__(self, battery: Battery, workspace: Workspace, options: BatteryOptions) -> None:
        self.battery = battery
        self.workspace = workspace
        self.options = options
        self.tasks = _chosen_tasks(battery, options)
        self.runtimes = {model: battery.runtime(model) for model in battery.config.run.models}
        self.journal = _journal_for(workspace, options.checkpoint)
        self.checkpoint = options.checkpoint or self.journal.folder / "checkpoint.jsonl"
        self.files = read_files(battery, leave_out=[workspace.path, self.checkpoint])
        self.budget = Budget.of_dollars(options.max_usd)
        self._tool_digest = ""
        self._known_help: dict[str, str] = {}

    def dry_run(self) -> dict[str, Any]:
        """What `run` would do. It calls no model and writes nothing."""
        fault = sandbox_fault() if self.options.sandbox else ""
        self._inspect_tool(confined=self.options.sandbox and not fault)
        planned, _ = self._plan(self.journal.history())
        unpriced = self.battery.unpriced([*self.runtimes, *self.battery.config.judge.raters])
        return {
            "subject": self.battery.config.subject.name,
            "binary": self.files.tool.program,
            "tasks": [task.id for _, task in self.tasks],
            "runtimes": self.runtimes,
            "n": self.battery.config.run.n,
            "trials": len(planned),
            "to_run": sum(item.trial is None for item in planned),
            "to_judge": sum(item.verdict is None for item in planned),
            "concurrency": self.battery.config.run.concurrency,
            "sandbox": self.options.sandbox,
            "sandbox_fault": fault,
            "estimated_usd": _estimate_usd(self.battery, planned),
            "unpriced": unpriced,
            "uncounted": [no_price(name) for name in unpriced],
            "max_usd": self.budget.caps.usd,
        }

    def run(self, watch: Watch = lambda record, budget: None) -> BatteryOutcome:
        self._require_it_can_run()
        self._inspect_tool(confined=self.options.sandbox)
        with _writing(self.workspace, self.journal):
            history = self.journal.history()
            planned, judging = self._plan(history)
            judging.write_checkpoint(planned)
            self.budget.expected = sum(item.trial is None for item in planned)
            already_run = len(planned) - self.budget.expected
            log.info("starting", trials=len(planned), already_run=already_run)
            if waiting := [item for item in planned if not item.verdict]:
                asyncio.run(self._run_trials(waiting, judging, history, watch))
        return judging.outcome(planned)

    def _require_it_can_run(self) -> None:
        if "claude" in self.runtimes.values() and not shutil.which("claude"):
            raise InvalidInput("no `claude` on PATH; install Claude Code, or use --runtime builtin")
        if self.options.sandbox:
            for runtime in set(self.runtimes.values()):
                require_sandbox(runtime)

    def _inspect_tool(self, confined: bool) -> None:
        with self.files.without_fixture(confined) as folder:
            self._tool_digest = self.files.tool_digest(folder)
            self._known_help = folder.help.known

    def _plan(self, history: History) -> tuple[list[PlannedTrial], TrialJudging]:
        """In rounds, each shuffled, so that a cap or a slow hour falls on all cells alike."""
        fresh = self.options.fresh
        store = ResultStore(self.journal, self.budget, fresh=fresh)
        judging = TrialJudging(self.battery, store, self.checkpoint, fresh=fresh)
        stored = self._stored_trials(() if fresh else history.runs, judging.in_checkpoint)
        by_conditions = defaultdict(list)
        for trial in stored.values():
            by_conditions[trial.conditions].append(trial)
        cells = [
            (section, task, model, self._conditions(task, model, by_conditions))
            for section, task in self.tasks
            for model in self.runtimes
        ]
        planned = []
        for index in range(self.battery.config.run.n):
            random.Random(index).shuffle(cells)
            for section, task, model, conditions in cells:
                key = _trial_key(conditions, self._tool_digest, index)
                item = PlannedTrial(section, task, model, index, key)
                if key in stored:
                    item.trial = _labelled(stored[key], item)
                planned.append(item)
        judging.find_verdicts(planned)
        return planned, judging

    def _stored_trials(
        self, runs: Iterable[RunFinished], in_checkpoint: Iterable[JudgedTrial]
    ) -> dict[str, Trial]:
        """The latest trial of today's tool under each key."""
        stored = {}
        for result in in_checkpoint:
            trial = result.trial
            if trial.tool_digest == self._tool_digest:
                stored[_trial_key(trial.conditions, trial.tool_digest, result.trial_index)] = trial
        latest = {run.candidate: run for run in runs if run.status != "unmeasured"}
        for key, run in latest.items():
            known = key in stored and stored[key].run_id == run.run_id
            if f"-{self._tool_digest}-" in key and not known and (found := self._read_trial(run)):
                stored[key] = found
        return stored

    def _conditions(self, task: BatteryTask, model: str, stored: dict[str, list[Trial]]) -> str:
        """A hash of all that a cell's trials depend on, other than the tool."""
        settings = self.battery.trial_settings(task, model, self.options.sandbox)
        fields = settings.model_dump(exclude={"binary", "fixture_seconds", "max_turns"})
        spec = self.battery.spec(model)
        conditions = digest(task.id, task.prompt, fields, model, spec.model, spec.base_url)
        if spec.params:
            conditions = digest(conditions, spec.params)
        # A new limit on turns matters only if it would have changed one of the stored trials.
        # The whole cell then starts again: keeping only its short trials would flatter the tool.
        if all(trial.fits(settings.max_turns) for trial in stored.get(conditions, ())):
            return conditions
        return digest(conditions, settings.max_turns)

    def _read_trial(self, run: RunFinished) -> Trial | None:
        events = self.journal.events(run)
        if not (noted := last(Noted, events)):
            return None
        self._known_help = noted.data["help"] | self._known_help
        for warning in noted.data["warnings"]:
            log.warning(warning, task=run.entry_id)
        calls = only(Usage, events)
        trial = Trial(**noted.data["trial"])
        trial.run_id = run.run_id
        trial.conditions, trial.tool_digest, _ = run.candidate.split("-")
        trial.input_tokens = sum(usage.input_tokens for usage in calls)
        trial.output_tokens = sum(usage.output_tokens for usage in calls)
        if trial.cost_usd is None:
            trial.cost_usd = total_usd(calls)
        return trial

    async def _run_trials(
        self, waiting: Sequence[PlannedTrial], judging: TrialJudging, history: History, watch: Watch
    ) -> None:
        battery = self.battery
        patience = BudgetSettings().outage_seconds
        harness = HarnessSettings(entrypoint=ENTRYPOINT, preload=(MODULE,))
        deployment = Deployment(
            root=str(battery.root),
            harness=harness.model_dump(mode="json"),
            tree=self.files.tree,
            slots=battery.config.run.concurrency,
        )
        executor = LocalExecutor(deployment)
        throttle = Throttle(deployment.slots, patience)
        runners: dict[str, Runner] = {}
        async with contextlib.AsyncExitStack() as gateways, running(executor, self.journal):
            # Each model has a runner of its own, in which it is the harness model.
            for model, runtime in self.runtimes.items():
                specs = {"harness": battery.spec(model)} if runtime == "builtin" else {}
                gateway = Gateway(specs, patience=patience)
                gateways.push_async_callback(gateway.close)
                if self.budget.is_capped:
                    require_prices(gateway, specs)
                runners[model] = Runner(
                    journal=self.journal,
                    history=history,
                    executor=executor,
                    gateway=gateway,
                    throttle=throttle,
                    budget=self.budget,
                    watchers=[lambda record: watch(record, self.budget)],
                )
            # Runs that an earlier command left open are closed outside this command's budget.
            await dataclasses.replace(runners[model], budget=Budget(), watchers=[]).recover({})
            await judging.complete(
                waiting,
                _estimate_usd(battery, waiting) / len(waiting),
                lambda item: self._run_trial(item, runners[item.model], judging.store),
            )

    async def _run_trial(self, item: PlannedTrial, runner: Runner, store: ResultStore) -> Trial:
        settings = self.battery.trial_settings(item.task, item.model, self.options.sandbox)
        shared = {
            LOCATED: json.dumps(vars(self.files.tool)),
            KNOWN_HELP: json.dumps(self._known_help),
        }
        entry = Entry(
            id=item.task.entry_id,
            kind="single_turn",
            input=item.task.prompt,
            turns=None,
            user_persona=None,
            wall_clock_budget_seconds=settings.budget_seconds,
            context={**settings.context(), **shared},
        )
        run = await runner.measure(Job(entry=entry, candidate=item.key))
        if run.status == "unmeasured" or not (trial := self._read_trial(run)):
            if run.status == "aborted" or last(GradingFailed, self.journal.events(run)):
                raise Unmeasurable(run.abort_reason)
            raise Unavailable(run.abort_reason)
        # Claude Code's own total can be more than the calls that it showed.
        if (unseen := (trial.cost_usd or 0) - run.usd) > ROUNDING_USD:
            store.charge(Usage(usd=unseen))
        return _labelled(trial, item)


def _labelled(trial: Trial, item: PlannedTrial) -> Trial:
    return trial.model_copy(update={"task_id": item.task.id, "model": item.model})


def _chosen_tasks(battery: Battery, options: BatteryOptions) -> list[tuple[Section, BatteryTask]]:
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


def rejudge(
    battery: Battery, workspace: Workspace, source: Path, target: Path, max_usd: float | None = None
) -> BatteryOutcome:
    """Judge a checkpoint's trials by today's rubric, without running any agent again."""
    tasks = {task.id: task for _, task in battery.tasks}
    stored = _latest_trials(read_checkpoint(source))
    if not stored:
        raise InvalidInput(f"--from: there are no trials in {source}")
    if unknown := sorted({result.task_id for result in stored} - tasks.keys()):
        raise InvalidInput(f"{source} has tasks that {battery.path.name} lacks: {unknown}")
    planned = []
    for result in stored:
        trial = result.trial
        within_cap = trial.num_turns <= battery.config.run.turn_cap
        trial.completed_under_turn_cap = within_cap and not trial.is_error
        item = PlannedTrial(result.section, tasks[result.task_id], result.model, result.trial_index)
        item.trial = _labelled(trial, item)
        if trial.setup_failed:  # jig stores these as if the agent had failed
            item.fault = "the setup failed"
        planned.append(item)
    journal = _journal_for(workspace, target)
    with _writing(workspace, journal):
        judging = TrialJudging(battery, ResultStore(journal, Budget.of_dollars(max_usd)), target)
        judging.find_verdicts(planned)
        judging.write_checkpoint(planned)
        waiting = [item for item in planned if not (item.verdict or item.fault)]
        asyncio.run(judging.complete(waiting, _judging_usd(battery)))
    return judging.outcome(planned)


def _latest_trials(results: Sequence[JudgedTrial]) -> list[JudgedTrial]:
    """A checkpoint may span edits to the tool or a task, and their trials must not be pooled."""
    conditions = {(result.task_id, result.model): result.trial.conditions for result in results}
    current = [
        result
        for result in results
        if result.trial.tool_digest == results[-1].trial.tool_digest
        and result.trial.conditions == conditions[result.task_id, result.model]
    ]
    if older := len(results) - len(current):
        log.warning(f"left out {count(older, 'trial')} of an earlier tool or task")
    latest = {(result.task_id, result.model, result.trial_index): result for result in current}
    return list(latest.values())


def _journal_for(workspace: Workspace, checkpoint: Path | None) -> Journal:
    """A named checkpoint has a journal of its own, so that a new name is a new start."""
    folder = workspace.path / "shape"
    return Journal(folder / digest(str(checkpoint.resolve())) if checkpoint else folder)


@contextlib.contextmanager
def _writing(workspace: Workspace, journal: Journal) -> Iterator[None]:
    workspace.root.mkdir(parents=True, exist_ok=True)
    with workspace.lock("shape"), contextlib.closing(journal):
        journal.folder.mkdir(parents=True, exist_ok=True)
        yield


def _estimate_usd(battery: Battery, planned: Sequence[PlannedTrial]) -> float:
    """For what is still to do, leaving out the models that have no price."""
    run = battery.config.run
    turns = min(run.turn_limit, MEDIAN_TURNS)
    call_usd = {model: battery.call_usd(model, battery.runtime(model)) for model in run.models}
    agents = sum(turns * (call_usd[item.model] or 0) for item in planned if item.trial is None)
    return agents + _judging_usd(battery) * sum(item.verdict is None for item in planned)


def _judging_usd(battery: Battery) -> float:
    return sum(battery.call_usd(name, "judge") or 0 for name in battery.config.judge.raters)
