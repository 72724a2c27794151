"""What search and gate work with. Only the backend touches a process or a disk."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from zicato.base.events import Event
from zicato.contract.board import Board
from zicato.contract.scoring import Scoring
from zicato.experiment.partition import Partition
from zicato.runner.budget import Budget
from zicato.runner.engine import Job, seed_for
from zicato.sdk.plugins import Proposal, ProposalRequest
from zicato.surface.points import Surface
from zicato.surface.snapshot import Tree
from zicato.workspace.history import History
from zicato.workspace.records import Record, RunFinished, TasksShown

Proposer = Callable[[ProposalRequest], Awaitable[Proposal | None]]


class Backend(Protocol):
    """Real processes in an evolve, or a simulated world in a test."""

    def record(self, record: Record) -> None: ...

    async def measure(self, job: Job) -> RunFinished: ...

    def events(self, run: RunFinished) -> Sequence[Event]: ...

    async def with_causes(self, runs: Sequence[RunFinished]) -> Sequence[RunFinished]:
        """The same runs, with the causes that a model names as their symptoms, if one can."""

    def surface(self, generation: str) -> Surface: ...

    def commit(self, name: str, parent: str, files: Tree, message: str) -> str: ...

    async def regression_failure(self, generation: str) -> str | None: ...


@dataclass(kw_only=True)
class Context:
    backend: Backend
    board: Board
    scoring: Scoring
    history: History
    budget: Budget
    proposers: Mapping[str, Proposer]
    adds_examples: bool = False
    brief: str = ""
    slots: int = 1
    seed: int = 0
    evidence_tokens: int = 12_000
    shown_before: frozenset[str] = frozenset()  # the tasks that proposers saw in earlier epochs
    notes: list[str] = field(default_factory=list)  # what the user should hear at the end

    @cached_property
    def partition(self) -> Partition:
        shown = {task for record in self.history.all(TasksShown) for task in record.tasks}
        return Partition(self.board, self.scoring.holdout_fraction, shown | self.shown_before)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.next_seed())

    @property
    def champion(self) -> Surface:
        return self.backend.surface(self.history.champion)

    def next_seed(self) -> int:
        return seed_for(self.seed, self.history.counter)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
