"""What passes between the coordinator and an executor. All of it is plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from zicato.base.events import Event
from zicato.surface.snapshot import Tree


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """What an executor needs once, for all of its runs."""

    root: str
    harness: Mapping[str, Any]  # the [harness] table
    tree: Tree
    grading_code: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    grading_specs: tuple[str, ...] = ()
    slots: int = 1
    first_slot: int = 0  # keeps ZICATO_SLOT distinct across machines


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    run_id: str
    entry_id: str
    seed: int
    budget_seconds: float
    overlay: Tree  # the files that differ from the deployment's
    context: Mapping[str, Any]
    # For the grader alone; the harness's process never gets these.
    expectation: Mapping[str, Any] | None = None
    expected: Any = None
    judges: tuple[Mapping[str, Any], ...] = ()
    recorded: tuple[Mapping[str, Any], ...] = ()  # events to check again; then no harness runs


class Link(Protocol):
    """A run's line back to the coordinator. If a call raises, the run ends with that error."""

    def emit(self, event: Event) -> None: ...

    async def next_turn(self) -> str | None: ...

    async def complete(
        self, call: Mapping[str, Any], waiting: Callable[[bool], None]
    ) -> dict[str, Any]:
        """The harness model's `text`, or an `error`. Time spent `waiting` is off the clock.

        A call of `{"in_flight": n}` asks instead whether the agent's own client may send a request
        beside those n. The answer is empty, or has `wait`.
        """
        ...


class Executor(Protocol):
    async def start(self) -> None: ...

    async def execute(self, request: RunRequest, link: Link) -> None:
        """Run the harness and the entry's code checks. Emits one `Ended`, unless `recorded`."""
        ...

    async def close(self) -> None: ...
