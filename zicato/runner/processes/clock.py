"""A run's wall-clock budget, which counts the harness's own time and nothing else."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio


class OutOfTime(Exception):
    """Raised by a harness that keeps a deadline of its own: the run counts as timed out."""


class Clock:
    """Moves a timeout's deadline, so that it stands still while anything holds it."""

    def __init__(self, timeout: "asyncio.Timeout", budget: float) -> None:
        self._timeout = timeout
        self._budget = budget
        self._holds: set[object] = {"turn"}  # it starts with the first message
        self._used = 0.0
        self._since = 0.0
        self.stopped = False

    @property
    def used(self) -> float:
        return self._used + (0.0 if self._holds else time.monotonic() - self._since)

    def hold(self, who: object, holding: bool) -> None:
        if self.stopped or self._timeout.expired():
            return
        self._used = self.used
        self._since = time.monotonic()
        if holding:
            self._holds.add(who)
        else:
            self._holds.discard(who)
        left = self._budget - self._used
        self._timeout.reschedule(None if self._holds and left > 0 else self._since + left)
