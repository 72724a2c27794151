"""What the caller of a job chooses, besides the project's settings."""

from collections.abc import Callable
from dataclasses import dataclass

from zicato.reports.results import EvolveResult
from zicato.runner.budget import Budget
from zicato.search.plan import Plan
from zicato.workspace.records import Record

News = Record | Plan | EvolveResult  # an evolve's result is told even if it ends with an error


@dataclass(kw_only=True)
class Options:
    seed: int = 0
    rounds: int = 1
    auto_epoch: bool = True
    executor: str = "local"
    address: str | None = None
    watch: Callable[[News, Budget], None] = lambda news, budget: None

    @property
    def placement(self) -> tuple[str, str | None]:
        return self.executor, self.address
