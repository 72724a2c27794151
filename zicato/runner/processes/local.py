"""The executor for this machine: a slot, a process group and a hard deadline for each run."""

import asyncio
import contextlib
import os
import resource
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from zicato.base.errors import InvalidInput, ZicatoError
from zicato.base.events import (
    Ended,
    Event,
    FileRead,
    GradingFailed,
    ToolObserved,
    only,
    parse_event,
)
from zicato.base.logs import log
from zicato.base.text import one_line
from zicato.contract.project import OWN_FILES
from zicato.grading.expectations import check
from zicato.runner.harnesses.adapters import modules_for
from zicato.runner.processes.child import NOT_RUNNABLE
from zicato.runner.processes.modules import SourceModules
from zicato.runner.processes.pool import IMPORT_SECONDS, Child, Processes, is_cancelling
from zicato.runner.processes.reads import AnswerFiles, ReadWatch
from zicato.runner.processes.removal import make_empty
from zicato.runner.processes.supervise import Supervisor
from zicato.runner.processes.trees import SlotTree
from zicato.runner.requests import Deployment, Link, RunRequest

T = TypeVar("T")

GRADER_MODULE = "zicato.runner.processes.grader"
HOOK_SECONDS = 600
HOOK_OUTPUT = 300  # characters from its end, for the message when it fails
PATTERN_SECONDS = 5
CODE_SECONDS = 60  # or the entry's own budget, if that is longer
LARGE_TREE = 200  # files; a smaller one is quicker to sync than to hand to a thread
OWN_DESCRIPTORS = 256  # the default limit of macOS, within which zicato itself works
SLOT_DESCRIPTORS = 16  # for the sockets and pipes of its children, its ledger and model calls


@dataclass
class Slot:
    number: int
    tree: SlotTree
    scratch: Path
    watch: ReadWatch
    grader: Child | None = None


class LocalExecutor:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.harness = deployment.harness
        self.root = Path(deployment.root)
        self.modules = SourceModules(deployment.tree, self.harness["entrypoint"])
        self._shared: set[str] = set()
        self._free: asyncio.LifoQueue[Slot] = asyncio.LifoQueue()
        self._tree_turn = asyncio.Lock()
        self._slots: list[Slot] = []
        self._processes: Processes | None = None

    @property
    def processes(self) -> Processes:
        assert self._processes, "start() comes first"
        return self._processes

    async def start(self) -> None:
        """Raises InvalidInput if the board's code does not load."""
        _allow_open_files(OWN_DESCRIPTORS + SLOT_DESCRIPTORS * self.deployment.slots)
        self._processes = Processes(self.root, self.harness["start"])
        folder = self.processes.folder
        if (self.root / "node_modules").is_dir():  # Node looks for it in every parent folder
            (folder / "node_modules").symlink_to(self.root / "node_modules")
        self._preload([*self._own_imports(), *self.modules.first_imports()], {})
        answer_files = AnswerFiles(self.deployment)
        for number in reversed(range(self.deployment.slots)):
            home = folder / str(number)
            tree = SlotTree(home / "tree", self.deployment.tree)
            watch = ReadWatch(answer_files, home / "hooks", tree.path)
            slot = Slot(self.deployment.first_slot + number, tree, home / "scratch", watch)
            self._slots.append(slot)
            self._free.put_nowait(slot)
        if self.deployment.grading_specs:
            await self._grader(self._slots[-1])

    async def execute(self, request: RunRequest, link: Link) -> None:
        async with self._slot(request) as slot:
            if request.recorded:
                return await self._run(slot, request, link)
            try:
                async with self._between_hooks(slot):
                    await self._run(slot, request, link)
            except _SetupFailed as error:
                link.emit(Ended(outcome="unavailable", reason=str(error)))

    async def close(self) -> None:
        if self._processes:
            await self._processes.close()
            for slot in self._slots:
                await self._drop_grader(slot)

    def _own_imports(self) -> list[str]:
        """The template starts without these, since each module that it holds slows every fork."""
        has_hooks = self.harness["setup"] or self.harness["teardown"]
        return modules_for(self.harness) + (["subprocess"] if has_hooks else [])

    @contextlib.asynccontextmanager
    async def _slot(self, request: RunRequest) -> AsyncIterator[Slot]:
        slot = await self._free.get()
        try:
            await self._on_tree(lambda: slot.tree.sync(request.overlay))
            make_empty(slot.scratch)
            slot.watch.take_notes()  # a run that was cut off has left its own
            yield slot
        finally:
            self._free.put_nowait(slot)

    async def _on_tree(self, work: Callable[[], T]) -> T:
        if len(self.deployment.tree) <= LARGE_TREE:
            return work()
        async with self._tree_turn:  # more threads would only fight the loop for the interpreter
            return await asyncio.to_thread(work)

    async def _left_state(self, slot: Slot) -> bool:
        """Whether the run may have left something that a predicate reads and that will not last."""
        if self.harness["setup"] or self.harness["teardown"]:
            return True
        if not slot.scratch.is_dir() or os.listdir(slot.scratch):
            return True
        return not await self._on_tree(slot.tree.is_untouched)

    @contextlib.asynccontextmanager
    async def _between_hooks(self, slot: Slot) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as children:

            async def hook(name: str) -> str:
                if not (command := self.harness[name]):
                    return ""
                job = {"role": "hook", "command": command, "cwd": str(self.root)}
                child = await self.processes.spawn(job | {"environment": self._environment(slot)})
                children.push_async_callback(child.stop)
                answer = await child.receive_within(HOOK_SECONDS)
                if answer and answer["code"] == 0:
                    return ""
                await child.stop()
                self.processes.check()
                said = one_line(child.output[-HOOK_OUTPUT:], HOOK_OUTPUT) or "no output"
                if answer and answer["code"] in NOT_RUNNABLE:
                    raise InvalidInput(f"zicato.toml: harness.{name}: cannot be run: {said}")
                return f"the {name} failed: {said}"

            fault = await hook("setup")
            try:
                if fault:
                    raise _SetupFailed(fault)
                yield
            finally:
                if not is_cancelling() and (fault := await hook("teardown")):
                    log.warning(fault)

    async def _run(self, slot: Slot, request: RunRequest, link: Link) -> None:
        expectation = request.expectation
        # Looking for a text runs no code of the user's and cannot hang, so it needs no process.
        needs_grader = request.judges or (expectation and expectation["kind"] != "expected_text")
        grader = await self._grader(slot) if needs_grader else None
        events: list[Event] = []

        def keep(event: Event) -> None:
            if grader:
                grader.send(event)
            events.append(event)

        def emit(event: Event) -> None:
            event.ts_ms = max(int(time.time() * 1000), events[-1].ts_ms + 1 if events else 0)
            keep(event)
            link.emit(event)

        try:
            if grader:
                about = {
                    key: getattr(request, key)
                    for key in ("run_id", "entry_id", "context", "expected")
                }
                about |= {"scratch": str(slot.scratch), "workdir": str(slot.tree.path)}
                grader.send({"about": about, "expectation": expectation, "judges": request.judges})
            for event in map(parse_event, request.recorded):
                keep(event)
            if not request.recorded:
                ended = await self._harness(slot, request, link, emit)
                arguments = (call.args_preview for call in only(ToolObserved, events))
                for path in slot.watch.collect(request.overlay, arguments):
                    emit(FileRead(path=path))
                if expectation and expectation["kind"] == "predicate":
                    ended.left_state = await self._left_state(slot)
                emit(ended)
            found: Sequence[Event] = ()
            if grader:
                found = await self._graded(slot, grader, request)
            elif expectation and only(Ended, events)[-1].outcome == "completed":
                found = [check(expectation, events, {})]
        except BaseException:
            await self._drop_grader(slot)  # it still waits for the rest of this run's events
            raise
        for event in found:
            link.emit(event)

    async def _harness(
        self, slot: Slot, request: RunRequest, link: Link, emit: Callable[[Event], None]
    ) -> Ended:
        workdir = str(slot.tree.path)
        roots = [os.path.normpath(f"{workdir}/{root}") for root in self.modules.roots]
        folders = [str(slot.watch.folder), *roots, os.environ.get("PYTHONPATH")]
        environment = self._environment(slot) | slot.watch.environment
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, folders)), "PWD": workdir}
        job = {
            "role": "harness",
            "harness": self.harness,
            "root": str(self.root),
            "cwd": workdir,
            "import_roots": roots,
            "own_modules": self.modules.own,
            "edited": list(request.overlay),
            "environment": environment,
            "watch": slot.watch.arguments,
            "context": request.context,
            "seed": request.seed,
        }
        supervisor = Supervisor(await self.processes.spawn(job), link, emit, request.budget_seconds)
        ended = await supervisor.follow()
        self.processes.check()
        imported = supervisor.last_message.get("imported", {})
        if wrong := supervisor.misplaced or self.modules.misplaced(imported, workdir):
            raise ZicatoError(
                f"the run {wrong}, not the candidate's copy, so edits would have no effect; "
                "import the agent by a name that starts at the project root or src/, find its "
                "files from __file__, and keep it out of harness.preload and changes to sys.path"
            )
        if ended.outcome == "crashed":
            self._name_the_missing_source(ended, supervisor.last_message.get("lacked", ()))
        shareable = self.modules.shareable(imported, workdir, str(self.root))
        if ended.outcome == "completed" and not self._shared.issuperset(shareable):
            self._preload(shareable, supervisor.last_message["environment"])
        return ended

    def _name_the_missing_source(self, ended: Ended, lacked: Sequence[str]) -> None:
        for path in lacked:
            private = path in OWN_FILES or path.startswith(".")
            if (
                not private
                and path not in self.deployment.tree
                and os.path.exists(self.root / path)
            ):
                advice = f"if {path} is part of the agent, list it under harness.source"
                ended.reason += f"; {advice}"
                ended.traceback += f"Runs see only the source: {advice}.\n"
                return

    def _environment(self, slot: Slot) -> dict[str, str]:
        return {"ZICATO_SLOT": str(slot.number), "ZICATO_RUN_SCRATCH_DIR": str(slot.scratch)}

    def _preload(self, modules: list[str], environment: dict[str, str]) -> None:
        self._shared.update(modules)
        self.processes.preload(
            {
                "root": str(self.root),
                "source": list(self.modules.paths.values()),
                "own_modules": self.modules.own,
                "shared": self.harness["preload"],
                "modules": modules,
                "environment": environment,
            }
        )

    async def _grader(self, slot: Slot) -> Child:
        if slot.grader is None:
            if GRADER_MODULE not in self._shared:
                self._preload([GRADER_MODULE], {})
            slot.grader = await self.processes.spawn(
                {
                    "role": "grader",
                    "root": str(self.root),
                    "cwd": str(self.root),
                    "environment": self._environment(slot),
                    "code": self.deployment.grading_code,
                    "specs": self.deployment.grading_specs,
                }
            )
            ready = await slot.grader.receive_within(2 * IMPORT_SECONDS)
            self.processes.check()
            if not ready:
                raise InvalidInput("board.jsonl: its code crashes or hangs on import")
            if ready["problems"]:
                raise InvalidInput(*ready["problems"])
        return slot.grader

    async def _graded(self, slot: Slot, grader: Child, request: RunRequest) -> list[Event]:
        is_code = request.judges or (request.expectation or {}).get("kind") == "predicate"
        seconds = max(CODE_SECONDS, request.budget_seconds) if is_code else PATTERN_SECONDS
        try:
            if answer := await asyncio.wait_for(grader.receive(), seconds):
                return [parse_event(event) for event in answer["events"]]
            fault = "a predicate or judge crashed its process"
        except TimeoutError:
            fault = f"the entry's expectation or judges did not finish in {seconds:g} s"
        await self._drop_grader(slot)
        self.processes.check()
        return [GradingFailed(detail=fault)]

    async def _drop_grader(self, slot: Slot) -> None:
        if grader := slot.grader:
            slot.grader = None
            await grader.stop()


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


class _SetupFailed(Exception):
    pass
