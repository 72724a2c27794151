"""The two jobs on a project: `evolve` it, or `run` it as it is."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import structlog

from zicato.concurrency import map_limited
from zicato.contract.project import Project
from zicato.errors import InvalidInput, Refused, TryLater, ZicatoError
from zicato.events import Event, Usage
from zicato.models.gateway import Caller
from zicato.redact import redact
from zicato.reports.journal import close_epoch, write_journal
from zicato.reports.results import EvolveResult, Measurement, evolve_result, measurement
from zicato.runner.bench import EpochBench
from zicato.runner.budget import RESUME_SECONDS, Budget, latest_spending
from zicato.runner.engine import Job, Runner
from zicato.runner.opening import open_gateway, open_runner
from zicato.search.lab import Lab
from zicato.search.plan import Plan, caps_for, make_plan
from zicato.search.proposers import plug_in, proposer_names
from zicato.search.rewrite import Rewrite
from zicato.search.rounds import Stop, play
from zicato.workspace.epochs import drifted, open_epoch
from zicato.workspace.records import (
    Caps,
    EvolveFinished,
    EvolveStarted,
    GateClosed,
    MeasureStarted,
    Record,
    Spent,
)
from zicato.workspace.store import Epoch, Workspace

log = structlog.get_logger()


@dataclass(kw_only=True)
class Options:
    seed: int = 0
    rounds: int = 1
    auto_epoch: bool = True
    executor: str = "local"
    address: str | None = None
    watch: Callable[[Record | Plan, Budget], None] = lambda news, budget: None
    results: list[EvolveResult] = field(default_factory=list)  # filled however the evolve ends


def dry_run(workspace: Workspace, project: Project, options: Options) -> Plan:
    """The plan, without writing or spending anything."""
    _check_evolvable(project)
    latest = workspace.latest()
    rolled = _rolled(latest, project, options)
    stays = latest and not rolled and not latest.outline.closed
    return make_plan(
        project,
        latest.history.runs if latest else (),
        epoch=latest.id if latest and stays else None,
        rolled=rolled,
        proposers=proposer_names(project),
        rounds=options.rounds,
    )


async def evolve(workspace: Workspace, project: Project, options: Options) -> EvolveResult:
    """Open the epoch; then profile, propose, try and gate, for as many rounds as were asked."""
    _check_evolvable(project)
    names = proposer_names(project)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(workspace.lock("evolve"))
        gateway = open_gateway(project, project.board.entries, proposer="rewrite" in names)
        stack.push_async_callback(gateway.close)
        proposers = {name: plug_in(name) for name in names if ":" in name}
        epoch, rolled = _current_epoch(workspace, project, options)
        tree = epoch.surface("v0").tree
        runner = await stack.enter_async_context(
            open_runner(
                project, epoch, gateway, tree, epoch.code, options.executor, options.address
            )
        )
        runner.seed = options.seed
        runner.watchers.append(lambda record: options.watch(record, runner.budget))
        bench = EpochBench(project, epoch, runner)
        if "rewrite" in names:
            proposers["rewrite"] = Rewrite(
                gateway, _proposer_account(runner), bench.surface("v0").points
            )
        alpha = _start(epoch, runner, caps_for(project))
        lab = Lab(
            bench=bench,
            board=project.board,
            scoring=project.scoring,
            history=runner.history,
            budget=runner.budget,
            proposers=proposers,
            adds_examples="examples" in names,
            brief=project.brief,
            slots=project.settings.harness.slots,
            seed=options.seed,
        )

        def show_plan() -> None:
            runs, rounds = runner.history.runs, options.rounds
            plan = make_plan(
                project, runs, epoch=epoch.id, rolled=rolled, proposers=names, rounds=rounds
            )
            options.watch(plan, runner.budget)

        stop, interrupted = Stop("interrupted"), True
        try:
            stop, interrupted = await play(lab, options.rounds, alpha, show_plan), False
        except (ZicatoError, OSError) as error:
            reasons: dict[type, str] = {TryLater: "outage", Refused: "refused"}
            stop = Stop(reasons.get(type(error), "error"), redact(str(error)))
            interrupted = isinstance(error, TryLater | Refused | OSError)
            raise
        finally:
            result = evolve_result(epoch.id, rolled, runner.history, runner.budget, stop)
            options.results.append(result)
            _finish(workspace, epoch, runner, result, interrupted)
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
        runner = await stack.enter_async_context(
            open_runner(
                project, epoch, gateway, tree, project.code, options.executor, options.address
            )
        )
        jobs = [
            Job(entry=entry, candidate=candidate) for _ in range(replicates) for entry in chosen
        ]
        runner.seed, runner.budget = options.seed, Budget()
        runner.budget.expected = len(jobs)
        runner.watchers.append(lambda record: options.watch(record, runner.budget))
        runner.record(MeasureStarted(candidate=candidate))
        runs = await map_limited(runner.measure, jobs, project.settings.harness.slots)
        return measurement(epoch.id, candidate, runs, project.board, project.scoring, runner.budget)


def _check_has_entries(project: Project) -> None:
    if not project.board.entries:
        raise InvalidInput(
            "board.jsonl has no entries; add some with `zicato board import` or `add`"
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


def _start(epoch: Epoch, runner: Runner, caps: Caps) -> float:
    """Take up an interrupted evolve's budget, or a new one. Returns the error rate left."""
    budget, interrupted_at = latest_spending(epoch.journal.tail())
    resumes = interrupted_at is not None and time.time() - interrupted_at < RESUME_SECONDS
    runner.budget = budget if resumes else Budget()
    runner.budget.caps = caps
    runner.record(
        EvolveStarted(caps=caps, seed=runner.seed, resumes=resumes, spent=runner.budget.spending())
    )
    alpha = runner.scoring.false_promotion_rate
    for record in runner.history.records:
        if isinstance(record, EvolveStarted) and not record.resumes:
            alpha = runner.scoring.false_promotion_rate
        elif isinstance(record, GateClosed):
            alpha -= record.alpha
    return alpha


def _proposer_account(runner: Runner) -> Caller:
    def charge(event: Event) -> None:
        if isinstance(event, Usage):
            runner.budget.charge(event)
            runner.record(
                Spent(usd=event.usd or 0.0, tokens=event.input_tokens + event.output_tokens)
            )

    return Caller("proposer", charge)


def _finish(
    workspace: Workspace, epoch: Epoch, runner: Runner, result: EvolveResult, interrupted: bool
) -> None:
    totals = result.model_dump(include=set(EvolveFinished.model_fields))
    runner.record(EvolveFinished(**totals, interrupted=interrupted))
    write_journal(epoch)
