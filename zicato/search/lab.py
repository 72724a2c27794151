"""What search and gate work with. Nothing here touches a process or a disk but the bench."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from zicato.contract.board import Board
from zicato.contract.entry import Entry
from zicato.contract.scoring import Scoring
from zicato.events import Event
from zicato.plugins import Proposal, ProposalRequest
from zicato.runner.budget import Budget
from zicato.runner.engine import Job, seed_for
from zicato.surface.points import Surface
from zicato.surface.snapshot import Tree
from zicato.workspace.history import History
from zicato.workspace.records import Record, RunFinished

Proposer = Callable[[ProposalRequest], Awaitable[Proposal | None]]


class Bench(Protocol):
    """Real processes in an evolve, or a simulated world in a benchmark."""

    def record(self, record: Record) -> None: ...

    async def measure(self, job: Job) -> RunFinished: ...

    def events(self, run: RunFinished) -> Sequence[Event]: ...

    def surface(self, generation: str) -> Surface: ...

    def commit(self, name: str, parent: str, files: Tree, message: str) -> str: ...

    async def regression_failure(self, generation: str) -> str | None: ...


@dataclass(kw_only=True)
class Lab:
    bench: Bench
    board: Board
    scoring: Scoring
    history: History
    budget: Budget
    proposers: Mapping[str, Proposer]
    adds_examples: bool = False
    brief: str = ""
    slots: int = 1
    seed: int = 0

    @cached_property
    def holdout(self) -> frozenset[str]:
        return self.board.holdout(self.scoring.holdout_fraction)

    @cached_property
    def training(self) -> list[Entry]:
        return [entry for entry in self.board.entries if entry.id not in self.holdout]

    @cached_property
    def holdout_share(self) -> float:
        weights = {entry.id: entry.weight for entry in self.board.entries}
        return sum(weights[id] for id in self.holdout) / sum(weights.values())

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.next_seed())

    @property
    def champion(self) -> Surface:
        return self.bench.surface(self.history.champion)

    def next_seed(self) -> int:
        return seed_for(self.seed, self.history.counter)

    def trial(
        self, entry: Entry, edits: tuple[str, ...] = (), texts: Mapping[str, str] | None = None
    ) -> Job:
        """A search run of the champion with these edits, which give these texts."""
        champion, overlay = self.history.champion, self.overlay(self.champion, texts)
        return Job(entry=entry, purpose="search", candidate=champion, edits=edits, overlay=overlay)

    def overlay(self, surface: Surface, texts: Mapping[str, str] | None = None) -> Tree:
        """The files in which a candidate differs from v0, which the executor already has."""
        first = self.bench.surface("v0").tree
        paths = {point.path for point in surface.points.values()} & surface.tree.keys()
        changed = {p: surface.tree[p] for p in paths if surface.tree[p] != first.get(p)}
        return changed | surface.files(texts or {})
