"""Running the projects under examples/, and single runs that are never tried again."""

import asyncio
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from zicato.base.concurrency import map_limited
from zicato.base.events import Reply, Usage, last, only
from zicato.contract.settings import read_settings
from zicato.grading.loss import status_of
from zicato.runner.executors import open_executor
from zicato.runner.requests import Deployment, RunRequest
from zicato.surface.snapshot import snapshot

EXAMPLES = Path(__file__).parents[2] / "examples"
SHORT_EVOLVE = ("evolve", "--max-runs", 48)  # enough to prove the one repair that an example needs


def use_example(project, name):
    shutil.rmtree(project.root)
    shutil.copytree(EXAMPLES / name, project.root, ignore=shutil.ignore_patterns(".zicato"))


def drifts(loss):
    return {drift["kind"]: drift["count"] for drift in loss["drift_counts"]}


@dataclass
class Run:
    """The coordinator's end of one run, whose harness model shouts back what it is told."""

    turns: list
    events: list = field(default_factory=list)

    def emit(self, event):
        self.events.append(event)

    async def next_turn(self):
        return self.turns.pop(0) if self.turns else None

    async def complete(self, call, waiting):
        if "in_flight" in call:  # the agent's own client may always send
            return {}
        self.emit(Usage(role=call.get("role", "agent"), input_tokens=100, output_tokens=20))
        return {"text": call["messages"][-1]["content"].upper()}

    def only(self, kind):
        return only(kind, self.events)

    @property
    def status(self):
        return status_of(self.events)[0]

    @property
    def reason(self):
        return status_of(self.events)[1]

    @property
    def reply(self):
        assert self.status == "completed", self.events[-1]
        return last(Reply, self.events).text

    @property
    def tokens(self):
        return [(usage.input_tokens, usage.output_tokens) for usage in self.only(Usage)]


def run_cases(project, cases, budgets=None, slots=4):
    """A real run for each case, which is its message; " / " parts the turns of a conversation."""
    harness = read_settings(project.root).harness
    deployment = Deployment(
        root=str(project.root),
        harness=harness.model_dump(mode="json"),
        tree=snapshot(project.root, harness.source),
        slots=slots,
    )

    async def run_all():
        executor = open_executor("local", deployment)

        async def run_one(case):
            budget = (budgets or {}).get(case, 120)
            run = Run(case.split(" / "))
            about = {"run_id": case, "entry_id": case, "seed": 7, "context": {"plan": "gold"}}
            await executor.execute(RunRequest(**about, budget_seconds=budget, overlay={}), run)
            return case, run

        try:
            await executor.start()
            return dict(await map_limited(run_one, cases, slots))
        finally:
            await executor.close()

    with mock.patch.dict(os.environ, project.env, clear=True):
        return asyncio.run(run_all())
