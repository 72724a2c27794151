"""An epoch and a runner, as search and gate use them."""

import asyncio
import os
from collections.abc import Sequence

from zicato.contract.project import Project
from zicato.errors import InvalidInput
from zicato.events import Event
from zicato.runner.engine import Job, Runner
from zicato.runner.processes import Processes
from zicato.runner.trees import SlotTree
from zicato.surface.points import Surface
from zicato.surface.snapshot import Tree
from zicato.text import one_line
from zicato.workspace.records import Record, RunFinished
from zicato.workspace.store import Epoch

FIRST_RUNS = 3
REGRESSION_SECONDS = 1800


class EpochBench:
    def __init__(self, project: Project, epoch: Epoch, runner: Runner) -> None:
        self.project, self.epoch, self.runner = project, epoch, runner
        self._surfaces: dict[str, Surface] = {}
        self._completed = 0

    def record(self, record: Record) -> None:
        self.runner.record(record)

    async def measure(self, job: Job) -> RunFinished:
        run = await self.runner.measure(job)
        self._completed += run.status == "completed"
        if self._completed >= FIRST_RUNS and self.project.settings.budget.usd:
            self._check_spend_is_seen()
        return run

    def events(self, run: RunFinished) -> Sequence[Event]:
        return self.epoch.journal.events(run)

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
        return f"regression_test_command failed: {one_line(child.output[-300:], 300)}"

    def _check_spend_is_seen(self) -> None:
        budget = self.runner.budget
        if budget.unpriced or not budget.priced:
            unknown = ", ".join(sorted(budget.unpriced))
            raise InvalidInput(
                "a dollar cap is set, but zicato "
                + (f"has no price for {unknown}" if unknown else "sees none of the agent's spend")
                + "; call session.record_usage(input_tokens, output_tokens, usd=…) in the harness, "
                "give the model a usd_per_million under [models], or cap runs instead"
            )
