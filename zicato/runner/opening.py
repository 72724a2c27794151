"""Putting a runner together for a project, and taking it down again."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence

from zicato.base.errors import InvalidInput
from zicato.contract.code import Module
from zicato.contract.entry import Entry
from zicato.contract.project import Project
from zicato.contract.settings import NO_CAP
from zicato.grading.by_model import needs_model
from zicato.models.clients import is_vendors
from zicato.models.gateway import Gateway
from zicato.models.prices import has_price
from zicato.models.throttle import Throttle
from zicato.runner.budget import cannot_price, no_price
from zicato.runner.engine import Runner
from zicato.runner.executors import open_executor
from zicato.runner.requests import Deployment, Executor
from zicato.surface.snapshot import Tree
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import RunFinished
from zicato.workspace.store import Epoch


def open_gateway(project: Project, entries: Sequence[Entry], *, proposer: bool = False) -> Gateway:
    """Reports a missing model or key now, before any run starts."""
    settings = project.settings
    specs = settings.models.specs()
    helped = [e.id for e in entries if e.user_persona or needs_model(e, project.scoring)]
    needs = {
        "harness": settings.harness.prompt and "a prompt harness",
        "auxiliary": helped and f"the emulated user, rubric or judges of {helped[0]!r}",
        "proposer": proposer and "the rewrite proposer",
    }
    missing = [
        f'zicato.toml: models.{role}: {who} needs one; set {role} = "provider/model" in [models]'
        for role, who in needs.items()
        if who and role not in specs
    ]
    if missing:
        raise InvalidInput(*missing)
    # A callable costs nothing to load, and the two-callable rule needs to see both.
    wanted = {
        role: spec
        for role, spec in specs.items()
        if needs[role] or role == "harness" or (role == "auxiliary" and not spec.name)
    }
    gateway = Gateway(wanted, patience=settings.budget.outage_seconds)
    if settings.budget.usd != NO_CAP:
        require_prices(gateway, [role for role in wanted if needs[role]])
    return gateway


def require_prices(gateway: Gateway, names: Iterable[str]) -> None:
    """Under a cap, report a hosted model with no price before anything is spent.

    Only for the vendors whose replies name the model that was asked for. Elsewhere the name may
    be an alias, and the first reply tells whether it has a price.
    """
    for name in names:
        spec = gateway.specs[name]
        url = gateway.providers[name].url
        is_own_name = spec.provider not in ("", "azure") and is_vendors(spec.provider, url)
        if is_own_name and not has_price(spec, url):
            raise InvalidInput(cannot_price(spec.model))


def uncounted_beforehand(project: Project, earlier: Sequence[RunFinished]) -> list[str]:
    """For a plan: what `Budget.uncounted` will name, going by the settings and earlier runs."""
    specs = project.settings.models.specs().values()
    names = sorted({no_price(s.model) for s in specs if not has_price(s, s.base_url or "")})
    completed = [run for run in earlier if run.status == "completed"]
    if completed and not any(run.usd for run in completed):
        names.append("the agent (no cost seen)")
    return names


def make_runner(
    project: Project,
    epoch: Epoch,
    history: History,
    gateway: Gateway,
    tree: Tree,
    code: Mapping[str, Module],
    executor: str = "local",
    address: str | None = None,
) -> Runner:
    settings = project.settings
    deployment = Deployment(
        root=str(project.root),
        harness=settings.harness.model_dump(mode="json"),
        tree=tree,
        grading_code={name: dataclasses.asdict(module) for name, module in code.items()},
        grading_specs=tuple(sorted({spec for e in project.board.entries for spec in e.code()})),
        slots=settings.harness.slots,
    )
    return Runner(
        journal=epoch.journal,
        history=history,
        executor=open_executor(executor, deployment, address),
        gateway=gateway,
        throttle=Throttle(deployment.slots, settings.budget.outage_seconds),
        scoring=project.scoring,
        disabled=project.board.disable_drift,
        epoch_id=epoch.id,
    )


@contextlib.asynccontextmanager
async def running(executor: Executor, journal: Journal) -> AsyncIterator[None]:
    """No process of the executor's outlives this block."""
    with contextlib.closing(journal):
        try:
            await executor.start()
            yield
        finally:
            await executor.close()
