"""Backing off from a provider that struggles: for model calls, and for whole runs."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator

from zicato.base.errors import Refused, TryLater
from zicato.base.logs import log
from zicato.base.redact import redact
from zicato.base.text import one_line
from zicato.models.failures import Failure

PAUSES = (0.06, 0.2, 0.5, 1.6, 5, 15, 45)  # seconds, tripling: a lone error costs almost nothing
LEAST_TRIES = 4  # within the patience, however short that is
JITTER = 0.3  # keeps jobs that share a provider from retrying in step
REGAINED = 0.5  # of a slot, for each success; as in TCP, slower than slots are lost


class Throttle:
    """Halves the work in flight when a provider struggles, and wins it back as it recovers."""

    def __init__(self, limit: int, patience: float) -> None:
        self.ceiling = limit
        self.limit = float(limit)
        self.patience = patience  # seconds for which an outage is waited out
        self.active = 0
        self.streak = 0  # back-offs since the last success
        self.successes = 0
        self.failing_since: float | None = None
        self.resume_at = 0.0
        self.changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        while self.active >= int(self.limit) or time.monotonic() < self.resume_at:
            if (pause := self.resume_at - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            else:
                self.changed.clear()
                await self.changed.wait()
        self.active += 1
        try:
            yield
        finally:
            self.active -= 1
            self.changed.set()

    def succeeded(self) -> None:
        self.streak = 0
        self.failing_since = None
        self.successes += 1
        self.limit = min(self.ceiling, self.limit + REGAINED)

    def failed(self, failure: Failure) -> None:
        """Raises once waiting is of no more use."""
        detail = redact(failure.detail)  # a provider may echo the key, and reports quote this
        if failure.permanent:
            raise Refused(f"the provider refused the request: {detail}")
        now = time.monotonic()
        self.failing_since = self.failing_since or now
        if now + failure.retry_after - self.failing_since > self.patience:
            raise TryLater(f"an outage has outlasted {self.patience:g} s: {detail}")
        if now >= self.resume_at:  # failures that come together count as one
            self.limit = max(1.0, min(self.limit, self.active) / 2)
            self.streak += 1
            pause = PAUSES[min(self.streak, len(PAUSES)) - 1]
            pause = min(pause, self.patience / LEAST_TRIES)
            self.resume_at = now + pause * random.uniform(1 - JITTER, 1)
            log.warning("backing off", reason=one_line(detail, 160))
        self.resume_at = max(self.resume_at, now + failure.retry_after)
