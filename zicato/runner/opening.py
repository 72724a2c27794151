"""Putting a runner together for a project, and taking it down again."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Mapping, Sequence

from zicato.contract.code import Module
from zicato.contract.entry import Entry
from zicato.contract.project import Project
from zicato.errors import InvalidInput
from zicato.grading.by_model import needs_model
from zicato.models.gateway import Gateway
from zicato.models.throttle import Throttle
from zicato.runner.engine import Runner
from zicato.runner.executors import open_executor
from zicato.runner.requests import Deployment, Executor
from zicato.surface.snapshot import Tree
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.store import Epoch


def open_gateway(project: Project, entries: Sequence[Entry], *, proposer: bool = False) -> Gateway:
    """Reports a missing model or key now, before any run starts."""
    settings, specs = project.settings, project.settings.models.specs()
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
    return Gateway(wanted, patience=settings.budget.outage_seconds)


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
