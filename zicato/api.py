"""`zicato.evolve` and `zicato.run`. The command line is a thin layer over these."""

import asyncio
import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, TypedDict, TypeVar, Unpack

from zicato import loop
from zicato.contract.project import Project, load_project, project_environment
from zicato.contract.settings import read_settings
from zicato.errors import InvalidInput
from zicato.imports import project_imports
from zicato.logs import ensure_logging
from zicato.reports.results import EvolveResult, Measurement
from zicato.runner.budget import Budget
from zicato.search.plan import Plan
from zicato.workspace.records import Record
from zicato.workspace.store import Workspace

__all__ = ["EvolveResult", "Measurement", "evolve", "evolve_async", "plan", "run", "run_async"]

T = TypeVar("T")
Where = str | os.PathLike[str]


class CommonOptions(TypedDict, total=False):
    concurrency: int | None
    seed: int
    harness_call_llm: str | None
    auxiliary_call_llm: str | None
    executor: str
    ray_address: str | None
    watch: Callable[[Record | Plan, Budget], None]


class EvolveOptions(CommonOptions, total=False):
    max_runs: int | None
    max_proposals: int | None
    max_usd: float | None
    max_wall_clock_seconds: float | None
    rounds: int
    auto_epoch: bool
    results: list[EvolveResult]


class RunOptions(CommonOptions, total=False):
    generation: str | None
    entries: Sequence[str]
    tags: Sequence[str]
    replicates: int


async def evolve_async(
    workspace: Where = ".zicato", **options: Unpack[EvolveOptions]
) -> EvolveResult:
    """Improve the agent whose project holds this workspace."""
    with _opened(workspace, dict(options), EvolveOptions) as opened:
        return await loop.evolve(*opened)


async def run_async(workspace: Where = ".zicato", **options: Unpack[RunOptions]) -> Measurement:
    """Measure the live files, or a generation."""
    own = {key: value for key, value in options.items() if key not in CommonOptions.__annotations__}
    with _opened(workspace, dict(options), RunOptions) as opened:
        return await loop.run(*opened, **own)  # type: ignore[arg-type]


def evolve(workspace: Where = ".zicato", **options: Unpack[EvolveOptions]) -> EvolveResult:
    """Improve the agent whose project holds this workspace."""
    return _wait(evolve_async(workspace, **options))


def run(workspace: Where = ".zicato", **options: Unpack[RunOptions]) -> Measurement:
    """Measure the live files, or a generation."""
    return _wait(run_async(workspace, **options))


def plan(workspace: Where = ".zicato", **options: Unpack[EvolveOptions]) -> Plan:
    """What `evolve` would do with these options. Spends and writes nothing."""
    with _opened(workspace, dict(options), EvolveOptions) as opened:
        return loop.dry_run(*opened)


@contextlib.contextmanager
def _opened(
    where: Where, given: dict[str, Any], allowed: type
) -> Iterator[tuple[Workspace, Project, loop.Options]]:
    if unknown := given.keys() - allowed.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if min(given.get("rounds", 1), given.get("replicates", 1)) < 1:
        raise InvalidInput("rounds and replicates must be at least 1")
    ensure_logging()
    workspace = Workspace(where)
    caps = ("runs", "proposals", "usd", "wall_clock_seconds")
    settings = read_settings(workspace.root).overridden(
        harness={"concurrency": given.get("concurrency")},
        models={role: given.get(f"{role}_call_llm") for role in ("harness", "auxiliary")},
        budget={cap: given.get(f"max_{cap}") for cap in caps},
    )
    own = {key: given[key] for key in loop.Options.__annotations__ if key in given}
    with project_environment(workspace.root), project_imports(workspace.root):
        project = load_project(workspace.root, workspace.path, settings)
        yield workspace, project, loop.Options(**own, address=given.get("ray_address"))


def _wait(job: Coroutine[Any, Any, T]) -> T:
    """Run a job to its end, in a thread of its own if this one has a loop, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            own = asyncio.new_event_loop()
            task = own.create_task(job)
            future = pool.submit(own.run_until_complete, task)
            try:
                return future.result()
            finally:
                own.call_soon_threadsafe(task.cancel)  # after an interrupt, let it tidy up
                concurrent.futures.wait([future])
                own.close()
    return asyncio.run(job)
