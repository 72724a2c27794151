"""An epoch, a runner and the project's proposers, as search and gate use them."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence

from zicato.base.events import Event, Usage
from zicato.base.text import one_line
from zicato.contract.project import Project
from zicato.diagnosis.causes import about_agent, name_causes, reader_in
from zicato.experiment.context import Context, Proposer
from zicato.models.gateway import Caller
from zicato.proposing.command import CodingAgent
from zicato.proposing.rewrite import Rewrite
from zicato.runner.engine import Job, Runner
from zicato.runner.paid import charge
from zicato.runner.processes.pool import Processes
from zicato.runner.processes.trees import SlotTree
from zicato.sdk.plugins import Proposal, ProposalRequest
from zicato.surface.points import Surface
from zicato.surface.snapshot import Tree
from zicato.workspace.carrying import carry_runs, shown_tasks
from zicato.workspace.history import run_number
from zicato.workspace.records import Record, RunFinished
from zicato.workspace.store import Epoch

CAUSES_AT_ONCE = 30  # failing runs, about as many as one request can show
REGRESSION_SECONDS = 1800  # a test suite that takes longer is taken to hang
OUTPUT_SHOWN = 300  # characters from the end of a failed test command's output


class EpochBackend:
    def __init__(self, project: Project, epochs: Sequence[Epoch], runner: Runner) -> None:
        """The last of the `epochs` is the runner's."""
        self.project = project
        self.epochs = epochs
        self.epoch = epochs[-1]
        self.runner = runner
        self._surfaces: dict[str, Surface] = {}

    def context(self, names: Sequence[str], plug_ins: Mapping[str, Proposer]) -> Context:
        project = self.project
        runner = self.runner
        settings = project.settings.proposer
        carry_runs(self.epochs)
        context = Context(
            backend=self,
            board=project.board,
            scoring=project.scoring,
            history=runner.history,
            budget=runner.budget,
            proposers={},
            adds_examples="examples" in names,
            brief=project.brief,
            slots=project.settings.harness.slots,
            seed=runner.seed,
            evidence_tokens=settings.evidence_tokens,
            shown_before=shown_tasks(self.epochs),
        )
        proposers = dict(plug_ins)
        if "rewrite" in names:
            points = self.surface("v0").points.values()
            own = {p.id: p for p in points if p.sort != "examples" or context.adds_examples}
            proposers["rewrite"] = Rewrite(runner.gateway, self._caller, own)
        if settings.command:
            proposers["command"] = CodingAgent(
                settings.command, context, project.root, self._charge
            )
        context.proposers = {name: self._in_time(ask) for name, ask in proposers.items()}
        return context

    def record(self, record: Record) -> None:
        self.runner.record(record)

    async def measure(self, job: Job) -> RunFinished:
        return await self.runner.measure(job)

    def events(self, run: RunFinished) -> Sequence[Event]:
        number = run_number(run.run_id)
        home = next(epoch for epoch in reversed(self.epochs) if epoch.info.counter <= number)
        return home.journal.events(run)

    async def with_causes(self, runs: Sequence[RunFinished]) -> Sequence[RunFinished]:
        """A run of one step shows its cause at a glance, so only longer ones are worth a call."""
        runner = self.runner
        entries = {run.entry_id: self.project.board.by_id[run.entry_id] for run in runs}
        is_long = any(run.tools or entries[run.entry_id].turn_limit > 1 for run in runs)
        if not is_long or reader_in(runner.gateway.specs) not in runner.gateway.specs:
            return runs
        background = about_agent(self.project.brief, self.surface(runner.history.champion).texts)
        named = await name_causes(
            runs,
            entries,
            self.epoch,
            runner.gateway,
            runner.budget,
            self._caller,
            background=background,
            most=CAUSES_AT_ONCE,
        )
        return named.runs

    def surface(self, generation: str) -> Surface:
        if generation not in self._surfaces:
            tree = self.epoch.generations.tree(self.runner.history.generations[generation].commit)
            self._surfaces[generation] = Surface(tree, self.project.rules)
        return self._surfaces[generation]

    def commit(self, name: str, parent: str, files: Tree, message: str) -> str:
        on = self.runner.history.generations[parent].commit
        return self.epoch.generations.commit(f"{self.epoch.id}/{name}", files, message, on)

    async def regression_failure(self, generation: str) -> str | None:
        if not (command := self.project.scoring.regression_test_command):
            return None
        processes = Processes(self.project.root, "auto")
        try:
            tree = processes.folder / "tree"
            await asyncio.to_thread(SlotTree(tree, self.surface(generation).tree).sync, {})
            paths = [str(tree), str(tree / "src"), os.environ.get("PYTHONPATH", "")]
            environment = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
            job = {"role": "hook", "command": command, "cwd": str(tree), "environment": environment}
            child = await processes.spawn(job)
            answer = await child.receive_within(REGRESSION_SECONDS)
            await child.stop()
        finally:
            await processes.close()
        if answer and answer["code"] == 0:
            return None
        ending = one_line(child.output[-OUTPUT_SHOWN:], OUTPUT_SHOWN)
        return f"regression_test_command failed: {ending}"

    @property
    def _caller(self) -> Caller:
        return Caller.outside_runs("proposer", self._charge, self.runner.budget.check_call)

    def _charge(self, usage: Usage) -> None:
        self.runner.record(charge(self.runner.budget, usage))

    def _in_time(self, proposer: Proposer) -> Proposer:
        """A proposal gets half of the time left at most, so that the gate still has some."""

        async def propose(request: ProposalRequest) -> Proposal | None:
            limit = self.project.settings.proposer.timeout_seconds
            seconds = max(0.0, min(limit, self.runner.budget.seconds_left / 2))
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(proposer(request), seconds)
            raise TimeoutError(f"no answer in {seconds:.0f} s")

        return propose
