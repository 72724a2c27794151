"""`zicato run`: measuring the agent as it is."""

import contextlib
from collections.abc import Sequence

from zicato.base.errors import InvalidInput
from zicato.base.events import Ended, last
from zicato.contract.project import Project
from zicato.jobs.options import Options
from zicato.reports.results import Measurement, measurement
from zicato.runner.budget import Budget
from zicato.runner.engine import Job, Runner
from zicato.runner.opening import make_runner, open_gateway, running
from zicato.runner.paid import CapReached, typical_cost, work_through
from zicato.workspace.epochs import open_epoch
from zicato.workspace.records import MeasureStarted, RunFinished
from zicato.workspace.store import Epoch, Workspace


async def run(
    workspace: Workspace,
    project: Project,
    options: Options,
    *,
    generation: str | None = None,
    entries: Sequence[str] = (),
    tags: Sequence[str] = (),
    replicates: int = 1,
) -> Measurement:
    """Measure the live files, or a generation, on the live board."""
    check_has_entries(project)
    chosen = project.board.select(entries, tags)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(workspace.lock("run"))
        gateway = open_gateway(project, chosen)
        stack.push_async_callback(gateway.close)
        tree = project.source
        candidate = "live"
        if generation:
            home, found = workspace.generation(generation)
            tree = home.generations.tree(found.commit)
            candidate = found.name if home.id == workspace.epoch().id else f"{home.id}/{found.name}"
        epoch = workspace.latest() or open_epoch(workspace, project)
        runner = make_runner(
            project, epoch, epoch.history, gateway, tree, project.code, *options.placement
        )
        await stack.enter_async_context(running(runner.executor, runner.journal))
        await runner.recover({}, "measure")  # an evolve's runs are graded under its own contract
        jobs = [
            Job(entry=entry, candidate=candidate) for _ in range(replicates) for entry in chosen
        ]
        runner.seed = options.seed
        runner.budget = Budget.of_dollars(project.settings.budget.usd)
        runner.budget.expected = len(jobs)
        runner.watchers.append(lambda record: options.watch(record, runner.budget))
        runner.record(MeasureStarted(candidate=candidate))
        runs = await _measure(runner, jobs, project.settings.harness.slots)
        _check_it_loaded(project, epoch, runs)
        return measurement(epoch.id, candidate, runs, project.board, project.scoring, runner.budget)


async def _measure(runner: Runner, jobs: Sequence[Job], slots: int) -> list[RunFinished]:
    """The runs that the cap allows, in the order of their jobs."""
    runs: dict[int, RunFinished] = {}

    async def do(number: int) -> float | None:
        runs[number] = await runner.measure(jobs[number])
        return typical_cost(runs[number])

    with contextlib.suppress(CapReached):
        await work_through(do, range(len(jobs)), runner.budget, concurrency=slots)
    return [runs[number] for number in sorted(runs)]


def check_has_entries(project: Project) -> None:
    if not project.board.entries:
        raise InvalidInput(
            "board.jsonl has no entries; add some with `zicato board import` or `add`"
        )


def _check_it_loaded(project: Project, epoch: Epoch, runs: Sequence[RunFinished]) -> None:
    """An entrypoint that never loads is one mistake in the files, and no score of zero."""
    for run in runs:
        ended = last(Ended, epoch.journal.events(run)) if run.status == "aborted" else None
        if not ended or ended.loaded or ended.outcome != "crashed":
            return
    if runs:
        raise InvalidInput(
            f"zicato.toml: harness.entrypoint: {project.settings.harness.entrypoint} does not "
            f"load: {runs[0].abort_reason}\n`zicato show {runs[0].run_id}` has the traceback"
        )
