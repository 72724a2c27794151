"""The two jobs on a project: `evolve` it, or `run` it as it is."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from zicato.concurrency import map_limited
from zicato.contract.project import Project
from zicato.errors import InvalidInput, Refused, TryLater, ZicatoError
from zicato.events import Ended, last
from zicato.logs import log
from zicato.redact import redact
from zicato.reports.journal import close_epoch, write_journal
from zicato.reports.results import EvolveResult, Measurement, evolve_result, measurement
from zicato.runner.budget import Budget, OutOfBudget
from zicato.runner.engine import Job
from zicato.runner.opening import make_runner, open_gateway, running
from zicato.runner.resuming import close_proposals, evolve_start, still_allowed
from zicato.search.backend import EpochBackend
from zicato.search.ending import Stop
from zicato.search.plan import Plan, caps_for, make_plan
from zicato.search.proposing.proposers import plug_in, proposer_names
from zicato.search.rounds import Rounds
from zicato.workspace.carrying import shown_tasks
from zicato.workspace.epochs import drifted, open_epoch
from zicato.workspace.records import (
    EvolveFinished,
    MeasureStarted,
    Record,
    RunFinished,
    Spending,
)
from zicato.workspace.rejecting import follow_files
from zicato.workspace.store import Epoch, Workspace

# After these, the next evolve takes what is left of the budget.
_STOP_REASONS: dict[type, str] = {TryLater: "outage", Refused: "refused", OSError: "system_error"}


@dataclass(kw_only=True)
class Options:
    seed: int = 0
    rounds: int = 1
    auto_epoch: bool = True
    executor: str = "local"
    address: str | None = None
    watch: Callable[[Record | Plan, Budget], None] = lambda news, budget: None
    results: list[EvolveResult] = field(default_factory=list)  # filled however the evolve ends

    @property
    def placement(self) -> tuple[str, str | None]:
        return self.executor, self.address


def dry_run(workspace: Workspace, project: Project, options: Options) -> Plan:
    """The plan, without writing or spending anything."""
    _check_evolvable(project)
    latest = workspace.latest()
    rolled = _rolled(latest, project, options)
    stays = latest and not rolled and not latest.outline.closed
    runs = latest.latest_runs() if latest else ()
    return _plan(workspace, project, runs, latest.id if latest and stays else None, rolled, options)


async def evolve(workspace: Workspace, project: Project, options: Options) -> EvolveResult:
    """Open the epoch; then profile, propose, try and gate, for as many rounds as were asked."""
    _check_evolvable(project)
    names = proposer_names(project)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(workspace.lock("evolve"))
        gateway = open_gateway(project, project.board.entries, proposer="rewrite" in names)
        stack.push_async_callback(gateway.close)
        proposers = {name: plug_in(name) for name in names if ":" in name}
        for record in follow_files(workspace, project):
            log.info("you removed an edit, so it is rejected", id=record.id)
        epoch, rolled = _current_epoch(workspace, project, options)
        tree = epoch.surface("v0").tree
        runner = make_runner(
            project, epoch, epoch.history, gateway, tree, epoch.code, *options.placement
        )
        runner.seed = options.seed
        epochs = [*workspace.epochs()[:-1], epoch]
        stop = Stop("interrupted")
        start = None
        notes: list[str] = []

        @functools.cache  # once, however many searches there are
        def show_plan() -> None:
            plan = _plan(workspace, project, runner.history.runs, epoch.id, rolled, options)
            options.watch(plan, runner.budget)
            if plan.can_show_nothing and project.scoring.objective == "score":
                log.warning(
                    "this budget could not prove even a perfect agent, so tonight's best candidate "
                    "will be unproven; raise --max-runs, or let later evolves add to it",
                    loss=f"{plan.loss:.2f}",
                )

        try:
            async with running(runner.executor, runner.journal):
                close_proposals(epoch)
                await runner.recover(project.board.by_id)
                start = evolve_start(epochs, caps_for(project), options.seed)
                runner.budget = Budget.after(
                    start.spent or Spending(),
                    start.caps,
                    cap_was_given=project.settings.budget.usd is not None,
                )
                runner.record(start)
                runner.watchers.append(lambda record: options.watch(record, runner.budget))
                context = EpochBackend(project, epochs, runner).context(names, proposers)
                context.notes = notes
                rounds, alpha = still_allowed(runner.history, options.rounds, project.scoring)
                stop = await Rounds(context, alpha, show_plan).play(rounds)
        except Exception as raised:
            stop = Stop(_stop_reason(raised), redact(str(raised)))
            raise
        finally:
            result = evolve_result(
                epoch.id, rolled, runner.history, runner.budget, stop, notes, begun=bool(start)
            )
            options.results.append(result)
            if start:
                _finish(workspace, epoch, result)
        return result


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
    _check_has_entries(project)
    chosen = project.board.select(entries, tags)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(workspace.lock("run"))
        gateway = open_gateway(project, chosen)
        stack.push_async_callback(gateway.close)
        tree, candidate = project.source, "live"
        if generation:
            home, found = workspace.generation(generation)
            tree = home.generations.tree(found.commit)
            candidate = found.name if home.id == workspace.epoch().id else f"{home.id}/{found.name}"
        epoch = workspace.latest() or open_epoch(workspace, project)
        runner = make_runner(
            project, epoch, epoch.outline, gateway, tree, project.code, *options.placement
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

        async def measure(job: Job) -> RunFinished | None:
            with contextlib.suppress(OutOfBudget):
                return await runner.measure(job)
            return None

        runs = list(filter(None, await map_limited(measure, jobs, project.settings.harness.slots)))
        _check_it_loaded(project, epoch, runs)
        return measurement(epoch.id, candidate, runs, project.board, project.scoring, runner.budget)


def _check_has_entries(project: Project) -> None:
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


def _check_evolvable(project: Project) -> None:
    _check_has_entries(project)
    project.check_forbidden()
    if len(project.board.holdout(project.scoring.holdout_fraction)) == len(project.board.entries):
        raise InvalidInput(
            "board.jsonl: every entry is held out, so there is nothing to learn from"
        )


def _rolled(latest: Epoch | None, project: Project, options: Options) -> list[str]:
    rolled = drifted(latest, project) if latest else []
    if latest and not options.auto_epoch and (rolled or latest.outline.closed):
        cause = f"{' and '.join(rolled)} changed since" if rolled else "no epoch is open after"
        raise InvalidInput(f"{cause} {latest.id}; run `zicato epoch new`, or drop --no-auto-epoch")
    return rolled


def _current_epoch(
    workspace: Workspace, project: Project, options: Options
) -> tuple[Epoch, list[str]]:
    latest = workspace.latest()
    rolled = _rolled(latest, project, options)
    if latest and not latest.outline.closed:
        if not rolled:
            return latest, []
        log.info("the contract has changed", parts=", ".join(rolled), closing=latest.id)
        close_epoch(latest, f"{' and '.join(rolled)} changed")
    epoch = open_epoch(workspace, project)
    log.info("opened an epoch", epoch=epoch.id)
    return epoch, rolled


def _plan(
    workspace: Workspace,
    project: Project,
    runs: Sequence[RunFinished],
    epoch: str | None,
    rolled: list[str],
    options: Options,
) -> Plan:
    names = proposer_names(project)
    return make_plan(
        project,
        runs,
        epoch=epoch,
        rolled=rolled,
        proposers=names,
        rounds=options.rounds,
        shown=shown_tasks(workspace.epochs()),
    )


def _stop_reason(error: Exception) -> str:
    return next((why for kind, why in _STOP_REASONS.items() if isinstance(error, kind)), "error")


def _finish(workspace: Workspace, epoch: Epoch, result: EvolveResult) -> None:
    totals = result.model_dump(include=set(EvolveFinished.model_fields))
    resumable = result.stop_reason in ("interrupted", *_STOP_REASONS.values())
    with contextlib.closing(epoch.journal):
        epoch.record(EvolveFinished(**totals, interrupted=resumable))
    write_journal(epoch)
    if result.stop_reason in ("interrupted", "system_error"):
        return
    from zicato.reports.html import write_report

    try:
        write_report(workspace, epoch)
    except (OSError, ZicatoError) as error:
        log.warning("the report was not written", why=str(error))
