"""`zicato evolve`: its lock, epoch, runner and reports. The steps are in loop.py."""

import contextlib
from collections.abc import Mapping, Sequence

from zicato.base.errors import InvalidInput, Refused, TryLater, ZicatoError
from zicato.base.logs import log
from zicato.base.redact import redact
from zicato.contract.project import Project
from zicato.experiment.context import Proposer
from zicato.jobs.backend import EpochBackend
from zicato.jobs.options import Options
from zicato.jobs.run import check_has_entries
from zicato.loop import Loop
from zicato.models.gateway import Gateway
from zicato.proposing.proposers import plug_in, proposer_names
from zicato.reports.journal import close_epoch, write_journal
from zicato.reports.results import EvolveResult, evolve_result
from zicato.runner.budget import Budget, evolve_budget, may_resume
from zicato.runner.opening import make_runner, open_gateway, running
from zicato.runner.paid import close_proposals
from zicato.search.ending import Stop
from zicato.search.plan import Plan, caps_for, make_plan
from zicato.workspace.carrying import shown_tasks
from zicato.workspace.epochs import changed_parts, open_epoch
from zicato.workspace.records import (
    EvolveFinished,
    EvolveStarted,
    GateClosed,
    GateOpened,
    RunFinished,
    Spending,
)
from zicato.workspace.rejecting import follow_files
from zicato.workspace.store import Epoch, Workspace

# After these, the next evolve takes what is left of the budget.
_STOP_REASONS: dict[type, str] = {TryLater: "outage", Refused: "refused", OSError: "system_error"}


def dry_run(workspace: Workspace, project: Project, options: Options) -> Plan:
    """The plan, without writing or spending anything."""
    _check_evolvable(project)
    latest = workspace.latest()
    rolled = _rolled(latest, project, options)
    stays = latest and not rolled and not latest.history.closed
    runs = latest.latest_runs() if latest else ()
    return _plan(workspace, project, runs, latest.id if latest and stays else None, rolled, options)


async def evolve(workspace: Workspace, project: Project, options: Options) -> EvolveResult:
    _check_evolvable(project)
    names = proposer_names(project)
    with workspace.lock("evolve"):
        gateway = open_gateway(project, project.board.entries, proposer="rewrite" in names)
        try:
            plug_ins = {name: plug_in(name) for name in names if ":" in name}
            return await _Evolve(workspace, project, options, gateway).run(names, plug_ins)
        finally:
            await gateway.close()


class _Evolve:
    def __init__(
        self, workspace: Workspace, project: Project, options: Options, gateway: Gateway
    ) -> None:
        self.workspace = workspace
        self.project = project
        self.options = options
        for record in follow_files(workspace, project):
            log.info("you removed an edit, so it is rejected", id=record.id)
        self.epoch, self.rolled = _current_epoch(workspace, project, options)
        epoch = self.epoch
        self.epochs = [*workspace.epochs()[:-1], epoch]
        tree = epoch.surface("v0").tree
        self.runner = make_runner(
            project, epoch, epoch.history, gateway, tree, epoch.code, *options.placement
        )
        self.runner.seed = options.seed
        self._notes: list[str] = []
        self._has_begun = False
        self._has_shown_plan = False

    async def run(self, names: Sequence[str], plug_ins: Mapping[str, Proposer]) -> EvolveResult:
        runner = self.runner
        stop = Stop("interrupted")
        try:
            async with running(runner.executor, runner.journal):
                await self._begin()
                context = EpochBackend(self.project, self.epochs, runner).context(names, plug_ins)
                self._notes = context.notes
                rounds, alpha = self._still_allowed()
                stop = await Loop(context, alpha, self._show_plan).run(rounds)
        except Exception as error:
            stop = Stop(_stop_reason(error), redact(str(error)))
            raise
        finally:
            result = self._end(stop)
        return result

    async def _begin(self) -> None:
        """Close what an interrupted evolve left open, and take what it left of the budget."""
        runner = self.runner
        close_proposals(self.epoch)
        await runner.recover(self.project.board.by_id)
        spent = _unfinished_spending(self.epochs)
        caps = caps_for(self.project)
        is_given = self.project.settings.budget.usd is not None
        runner.budget = Budget.after(spent or Spending(), caps, cap_was_given=is_given)
        self._has_begun = True
        runner.record(EvolveStarted(caps=caps, seed=runner.seed, resumes=bool(spent), spent=spent))
        runner.watchers.append(lambda record: self.options.watch(record, runner.budget))

    def _still_allowed(self) -> tuple[int, float]:
        """The rounds and the error rate that this evolve has left after its earlier gates."""
        evolve = self.runner.history.evolve
        rounds = max(0, self.options.rounds - len(evolve.all(GateOpened)))
        used = sum(gate.alpha for gate in evolve.all(GateClosed) if gate.decision != "promoted")
        return rounds, self.project.scoring.false_promotion_rate - used

    def _show_plan(self) -> None:
        """Once, when the champion's first runs have told what a run costs and how noisy it is."""
        if self._has_shown_plan:
            return
        self._has_shown_plan = True
        runs = self.runner.history.runs
        plan = _plan(self.workspace, self.project, runs, self.epoch.id, self.rolled, self.options)
        self.options.watch(plan, self.runner.budget)
        if plan.can_show_nothing and self.project.scoring.objective == "score":
            log.warning(
                "this budget could not prove even a perfect agent, so tonight's best candidate "
                "will be unproven; raise --max-runs, or let later evolves add to it",
                loss=f"{plan.loss:.2f}",
            )

    def _end(self, stop: Stop) -> EvolveResult:
        runner = self.runner
        result = evolve_result(
            self.epoch.id,
            self.rolled,
            runner.history,
            runner.budget,
            stop,
            self._notes,
            begun=self._has_begun,
        )
        self.options.watch(result, runner.budget)
        if self._has_begun:
            _finish(self.workspace, self.epoch, result)
        return result


def _unfinished_spending(epochs: Sequence[Epoch]) -> Spending | None:
    """What the evolve that this one resumes has spent, even if that was in an earlier epoch."""
    epoch = next((epoch for epoch in reversed(epochs) if epoch.history.evolves), None)
    if not epoch or epoch.history.evolve.is_finished:
        return None
    budget, active_at = evolve_budget(epoch.history.evolve, epoch.journal.runs_since_checkpoint())
    return budget.spending() if may_resume(active_at) else None


def _check_evolvable(project: Project) -> None:
    check_has_entries(project)
    project.check_forbidden()
    if len(project.board.holdout(project.scoring.holdout_fraction)) == len(project.board.entries):
        raise InvalidInput(
            "board.jsonl: every entry is held out, so there is nothing to learn from"
        )


def _rolled(latest: Epoch | None, project: Project, options: Options) -> list[str]:
    rolled = changed_parts(latest, project) if latest else []
    if latest and not options.auto_epoch and (rolled or latest.history.closed):
        cause = f"{' and '.join(rolled)} changed since" if rolled else "no epoch is open after"
        raise InvalidInput(f"{cause} {latest.id}; run `zicato epoch new`, or drop --no-auto-epoch")
    return rolled


def _current_epoch(
    workspace: Workspace, project: Project, options: Options
) -> tuple[Epoch, list[str]]:
    latest = workspace.latest()
    rolled = _rolled(latest, project, options)
    if latest and not latest.history.closed:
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
