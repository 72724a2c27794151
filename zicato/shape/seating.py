"""Which trials a battery asks for, and which of them are already paid for."""

import dataclasses
import random
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from zicato.errors import InvalidInput, nearest
from zicato.events import Noted, Usage, last, only
from zicato.logs import log
from zicato.shape.battery import SECTIONS, Battery, Section, Task
from zicato.shape.checkpoint import Checkpoint
from zicato.shape.plan import Plan, Runtime, plan_for
from zicato.shape.records import Result, Trial, digest
from zicato.shape.sitting import Seat
from zicato.shape.specimen import Specimen
from zicato.shape.verdicts import judge_digest
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import RunFinished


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


class Seating:
    def __init__(self, battery: Battery, options: Options, journal: Journal) -> None:
        self.battery, self.options, self.journal = battery, options, journal
        self.runtimes = {model: runtime_of(battery, model) for model in battery.config.run.models}
        self.tasks = _chosen(battery, options)
        self.tool_digest = ""
        self.known_help: dict[str, str] = {}

    def inspect_tool(self, specimen: Specimen, confined: bool) -> None:
        """This comes before seating, since a trial of another tool is of no use."""
        with specimen.staged(confined) as stage:
            self.tool_digest = specimen.digest(stage)
            self.known_help = stage.manual.known

    def plan(self, task: Task, model: str) -> Plan:
        runtime = self.runtimes[model]
        name = self.battery.spec(model).name if model in self.battery.config.models else model
        name = name.removeprefix("anthropic/")
        return plan_for(self.battery.config, task, name, runtime, self.options.sandbox)

    def _conditions(self, task: Task, model: str) -> str:
        plan = self.plan(task, model).model_dump(exclude={"binary", "fixture_seconds"})
        spec = dataclasses.asdict(self.battery.spec(model))
        return digest(task.id, task.prompt, plan, model, spec["model"], spec["base_url"])

    def place(self, seat: Seat) -> str:
        return _place(self._conditions(seat.task, seat.model), self.tool_digest, seat.index)

    def seats(self, history: History, checkpoint: Checkpoint) -> list[Seat]:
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
                seat = Seat(section, task, model, index)
                seats.append(seat)
                place = _place(conditions, self.tool_digest, index)
                earlier, run = judged.get(place, []), runs.get(place)
                seat.trial = earlier[-1].trial if earlier else None
                if run and not (seat.trial and seat.trial.run_id == run.run_id):
                    seat.trial = self.trial(run, seat) or seat.trial
                for result in earlier:
                    if result.trial == seat.trial and result.verdict.judge_digest == judged_by:
                        seat.verdict = result.verdict
        return seats

    def trial(self, run: RunFinished, seat: Seat) -> Trial | None:
        events = self.journal.events(run)
        if not (noted := last(Noted, events)):
            return None
        self.known_help = noted.data["help"] | self.known_help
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
