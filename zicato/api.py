"""`zicato.evolve`, `run` and `compare`. The command line is a thin layer over these."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from zicato.base.errors import InvalidInput, TryLater, nearest
from zicato.base.imports import project_imports
from zicato.comparing import running
from zicato.comparing.result import Comparison
from zicato.contract.project import Project, load_project, project_environment
from zicato.contract.settings import read_settings
from zicato.jobs import evolve as evolving
from zicato.jobs import run as measuring
from zicato.jobs.options import News, Options
from zicato.reports.results import EvolveResult, Measurement
from zicato.runner.budget import Budget
from zicato.search.plan import Plan
from zicato.workspace.store import Workspace

__all__ = [
    "Comparison",
    "EvolveResult",
    "Measurement",
    "compare",
    "compare_async",
    "evolve",
    "evolve_async",
    "plan",
    "run",
    "run_async",
]

T = TypeVar("T")
Where = str | os.PathLike[str]

_ONE_JOB = threading.Lock()
_TURN_POLL_SECONDS = 0.05


class CommonOptions(TypedDict, total=False):
    concurrency: int | None
    seed: int
    harness_call_llm: str | None
    auxiliary_call_llm: str | None
    executor: Literal["local", "ray"]
    ray_address: str | None
    watch: Callable[[News, Budget], None]


class EvolveOptions(CommonOptions, total=False):
    max_runs: int | None
    max_proposals: int | None
    max_usd: float | None
    max_wall_clock_seconds: float | None
    rounds: int
    auto_epoch: bool


class RunOptions(CommonOptions, total=False):
    generation: str | None
    entries: Sequence[str]
    tags: Sequence[str]
    replicates: int
    max_usd: float | None


class CompareOptions(CommonOptions, total=False):
    model: str | None
    margin: float
    entries: Sequence[str]
    tags: Sequence[str]
    max_runs: int | None
    max_usd: float | None
    max_wall_clock_seconds: float | None


async def evolve_async(
    workspace: Where = ".zicato", **options: Unpack[EvolveOptions]
) -> EvolveResult:
    """`evolve`, for async code. If it is cancelled, the next call goes on from its records."""
    async with _turn():
        with _opened(workspace, dict(options), EvolveOptions) as opened:
            return await evolving.evolve(*opened)


async def run_async(workspace: Where = ".zicato", **options: Unpack[RunOptions]) -> Measurement:
    """`run`, for async code."""
    async with _turn():
        with _opened(workspace, dict(options), RunOptions) as opened:
            return await measuring.run(
                *opened,
                generation=options.get("generation"),
                entries=_names(options.get("entries", ())),
                tags=_names(options.get("tags", ())),
                replicates=options.get("replicates", 1),
            )


async def compare_async(
    base: str, other: str = "live", workspace: Where = ".zicato", **options: Unpack[CompareOptions]
) -> Comparison:
    """`compare`, for async code."""
    async with _turn():
        with _opened(workspace, dict(options), CompareOptions) as (store, project, common):
            request = running.Request(
                base=base,
                other=other,
                model=options.get("model"),
                margin=options.get("margin", running.MARGIN),
                entries=_names(options.get("entries", ())),
                tags=_names(options.get("tags", ())),
                max_runs=options.get("max_runs"),
                seed=common.seed,
                placement=common.placement,
                watch=common.watch,
            )
            return await running.compare(store, project, request)


def evolve(workspace: Where = ".zicato", **options: Unpack[EvolveOptions]) -> EvolveResult:
    """Improve the agent of the project that holds `workspace`, as `zicato evolve` does.

    The options are the command's: `max_runs`, `max_proposals`, `max_usd`,
    `max_wall_clock_seconds`, `rounds`, `auto_epoch`, `concurrency`, `seed`, `harness_call_llm`,
    `auxiliary_call_llm`, `executor` and `ray_address`.

    Raises InvalidInput for bad files or options, and TryLater in an outage.
    """
    return _wait(evolve_async(workspace, **options))


def run(workspace: Where = ".zicato", **options: Unpack[RunOptions]) -> Measurement:
    """Measure the live files, or a `generation`, as `zicato run` does.

    `entries` and `tags` choose a part of the board, and `replicates` repeats it. Also takes
    `concurrency`, `seed`, `harness_call_llm`, `auxiliary_call_llm`, `executor` and `ray_address`.
    """
    return _wait(run_async(workspace, **options))


def compare(
    base: str, other: str = "live", workspace: Where = ".zicato", **options: Unpack[CompareOptions]
) -> Comparison:
    """Test whether `other` is worse or better than `base`, as `zicato compare` does.

    A side is "live", a generation or a git ref. `model` runs `other` on another harness model.
    Also takes `margin`, `entries`, `tags`, `max_runs`, `max_usd`, `max_wall_clock_seconds` and the
    engine's options, as `run` does. The result's `regressed` says whether `other` is worse.
    """
    return _wait(compare_async(base, other, workspace, **options))


def plan(workspace: Where = ".zicato", **options: Unpack[EvolveOptions]) -> Plan:
    """What `evolve` would do with these options. Spends and writes nothing."""
    with _opened(workspace, dict(options), EvolveOptions) as opened:
        return evolving.dry_run(*opened)


@contextlib.asynccontextmanager
async def _turn() -> AsyncIterator[None]:
    """Jobs in one process take turns, since each loads its project's .env and modules into it."""
    while not _ONE_JOB.acquire(blocking=False):
        await asyncio.sleep(_TURN_POLL_SECONDS)
    try:
        yield
    finally:
        _ONE_JOB.release()


def _names(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


@contextlib.contextmanager
def _opened(
    where: Where, given: dict[str, Any], allowed: type
) -> Iterator[tuple[Workspace, Project, Options]]:
    if unknown := given.keys() - allowed.__annotations__.keys():
        hint = nearest(min(unknown), allowed.__annotations__)
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}{hint}")
    for name in ("rounds", "replicates"):
        if not isinstance(count := given.get(name, 1), int) or count < 1:
            raise InvalidInput(f"{name} must be a whole number of at least 1, not {count!r}")
    workspace = Workspace(where)
    caps = ("runs", "proposals", "usd", "wall_clock_seconds")
    try:
        written = read_settings(workspace.root)
    except InvalidInput:
        load_project(workspace.root, workspace.path)  # which names the other files' problems too
        raise
    settings = written.overridden(
        harness={"concurrency": given.get("concurrency")},
        models={role: given.get(f"{role}_call_llm") for role in ("harness", "auxiliary")},
        budget={cap: given.get(f"max_{cap}") for cap in caps},
    )
    own = {key: given[key] for key in Options.__annotations__ if key in given}
    with project_environment(workspace.root), project_imports(workspace.root):
        project = load_project(workspace.root, workspace.path, settings)
        yield workspace, project, Options(**own, address=given.get("ray_address"))


def _wait(job: Coroutine[Any, Any, T]) -> T:
    """Run a job to its end, in a thread of its own if this one has a loop, as in a notebook."""
    if not _in_a_loop():
        return asyncio.run(job)
    if _ONE_JOB.locked():  # to wait here could block the very loop that runs the other job
        job.close()
        raise TryLater("another zicato job is running in this process; await the async form")
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    own = runner.get_loop()
    task = own.create_task(job)

    def work() -> T:
        with runner:
            return own.run_until_complete(task)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(work).result()
        finally:
            with contextlib.suppress(RuntimeError):  # its loop is closed, unless we are interrupted
                own.call_soon_threadsafe(task.cancel)


def _in_a_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
