"""Backing off from a provider that struggles: for model calls, and for whole runs."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator

from zicato.errors import Refused, TryLater
from zicato.logs import log
from zicato.models.failures import Failure
from zicato.redact import redact
from zicato.text import one_line


class Throttle:
    """Halves the work in flight when a provider struggles, and wins it back as it recovers."""

    def __init__(self, limit: int, patience: float) -> None:
        self.ceiling, self.limit, self.patience = limit, float(limit), patience
        self.active, self.streak, self.successes = 0, 0, 0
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
        self.streak, self.failing_since = 0, None
        self.successes += 1
        self.limit = min(self.ceiling, self.limit + 0.5)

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
            pause = min(0.02 * 3 ** min(self.streak, 7), self.patience / 4) * random.uniform(0.7, 1)
            self.resume_at = now + pause
            log.warning("backing off", reason=one_line(detail, 160))
        self.resume_at = max(self.resume_at, now + failure.retry_after)
