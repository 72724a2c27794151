"""`shape rejudge`: stored trials before today's rubric, with no agent run again."""

import asyncio
from pathlib import Path

from zicato.errors import InvalidInput
from zicato.logs import log
from zicato.runner.budget import Budget
from zicato.shape.battery import Battery
from zicato.shape.checkpoint import Checkpoint
from zicato.shape.records import Result
from zicato.shape.report import Report
from zicato.shape.sitting import Seat, Sitting, shape_journal, writing
from zicato.shape.spending import judge_cost, require_prices
from zicato.shape.summary import build_report
from zicato.shape.verdicts import judge_digest
from zicato.text import count
from zicato.workspace.store import Workspace


def rejudge(
    battery: Battery, workspace: Workspace, source: Path, target: Path, max_usd: float | None = None
) -> tuple[Report, Sitting]:
    tasks, stored = {task.id: task for _, task in battery.tasks}, _latest(Checkpoint(source))
    if not stored:
        raise InvalidInput(f"--from: there are no trials in {source}")
    if unknown := sorted({result.task_id for result in stored} - tasks.keys()):
        raise InvalidInput(f"{source} has tasks that {battery.path.name} lacks: {unknown}")
    if max_usd:
        require_prices(battery, battery.config.judge.raters)
    journal, turn_cap = shape_journal(workspace), battery.config.run.turn_cap
    with writing(workspace, journal):
        checkpoint, seats = Checkpoint(target), []
        done = {(_place(r), r.verdict.judge_digest): r for r in checkpoint.results}
        for result in stored:
            task, trial = tasks[result.task_id], result.trial
            trial.completed_under_turn_cap = trial.num_turns <= turn_cap and not trial.is_error
            seat = Seat(result.section, task, result.model, result.trial_index, trial)
            seats.append(seat)
            earlier = done.get((_place(result), judge_digest(battery, task)))
            if trial.setup_failed:  # jig stores these as if the agent had failed
                seat.fault = "the setup failed"
            elif earlier and earlier.trial == trial:
                seat.verdict = earlier.verdict
        sitting = Sitting(battery, seats, checkpoint, journal, Budget.of_dollars(max_usd))
        asyncio.run(sitting.work_through(judge_cost(battery)))
    return build_report(sitting), sitting


def _place(result: Result) -> tuple[str, str, int]:
    return result.task_id, result.model, result.trial_index


def _latest(checkpoint: Checkpoint) -> list[Result]:
    """A checkpoint may span edits to the tool or a task, and those must not be pooled."""
    results = checkpoint.results
    conditions = {(result.task_id, result.model): result.trial.conditions for result in results}
    current = [
        result
        for result in results
        if result.trial.tool_digest == results[-1].trial.tool_digest
        and result.trial.conditions == conditions[result.task_id, result.model]
    ]
    if older := len(results) - len(current):
        log.warning(f"left out {count(older, 'trial')} of an earlier tool or task")
    return list({_place(result): result for result in current}.values())
