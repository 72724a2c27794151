"""The one way to a model: it owns retries, rate limits and the count of what was spent."""

import asyncio
import contextlib
import random
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from zicato.errors import InvalidInput, Refused, TryLater, Unavailable
from zicato.events import Event, ProviderFailed, Role, Usage
from zicato.logs import log
from zicato.models.calls import Call, Completion, ModelSpec, Provider
from zicato.models.failures import Failure, provider_failure
from zicato.models.prices import price
from zicato.models.providers import CallableProvider, open_provider
from zicato.redact import redact
from zicato.text import one_line, quote

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

TRIES = 3
MAX_IN_FLIGHT = 256


class BadReply(Exception):
    """The model answered, but not usably."""


@dataclass(frozen=True)
class Caller:
    """Whom a call is for. `emit` gets its usage and failures; `waiting` is told of each wait."""

    role: Role
    emit: Callable[[Event], None]
    waiting: Callable[[bool], None] = lambda waiting: None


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


class Gateway:
    """Models by name. Building it reports any missing key, before anything is spent."""

    def __init__(self, specs: Mapping[str, ModelSpec], *, patience: float = 120.0) -> None:
        self.specs = dict(specs)
        self.providers: dict[str, Provider] = {n: open_provider(s) for n, s in specs.items()}
        self.throttles = {name: Throttle(MAX_IN_FLIGHT, patience) for name in specs}
        agent, helper = self.providers.get("harness"), self.providers.get("auxiliary")
        if (
            isinstance(agent, CallableProvider)
            and isinstance(helper, CallableProvider)
            and agent.function is helper.function
        ):
            raise InvalidInput(
                "the harness and auxiliary models are the same callable object, so the agent and "
                "its emulated user or judges could share state; give two distinct callables"
            )

    async def complete(self, name: str, call: Call, caller: Caller) -> Completion:
        """Retries through an outage. Raises BadReply if the request itself is turned down."""
        if name not in self.specs:
            raise InvalidInput(f"zicato.toml: models.{name}: a model is needed here; set one")
        spec, throttle = self.specs[name], self.throttles[name]
        provider = spec.model.partition("/")[0]
        call = replace(call, model=str(call.model or "").removeprefix(f"{provider}/"))
        for _ in range(8 * TRIES):
            caller.waiting(True)
            async with throttle.turn():
                caller.waiting(False)
                try:
                    async with asyncio.timeout(spec.timeout_seconds):
                        completion = await self.providers[name].complete(call)
                except Exception as error:
                    stalled = isinstance(error, TimeoutError)
                    failure = Failure("the model stalled") if stalled else provider_failure(error)
                    if failure is None:
                        raise BadReply(redact(f"{type(error).__name__}: {error}")) from error
                    caller.emit(ProviderFailed(**vars(failure), role=caller.role))
                    throttle.failed(failure)
                    continue
                throttle.succeeded()
            usage = completion.usage
            usage.role, usage.stop = caller.role, completion.stop
            swapped = call.model and spec.name and spec.model.replace(spec.name, call.model)
            usage.model = swapped or spec.model
            usage.usd = price(usage, spec.price)
            caller.emit(usage)
            return completion
        raise Unavailable(f"{spec.model} kept failing on one request")

    async def ask(
        self, name: str, call: Call, caller: Caller, read: Callable[[Completion], T]
    ) -> T:
        """Ask until `read` accepts a whole reply; it rejects one by raising ValueError.

        The model is shown that error's message on the next try.
        """
        fault, asked = "", call.messages
        for _ in range(TRIES):
            completion = await self.complete(name, call, caller)
            if completion.stop == "length":
                fault, call = "the reply was cut off", replace(call, max_tokens=2 * call.max_tokens)
            elif completion.stop != "end":
                fault = f"the model stopped with: {completion.stop}"
            else:
                try:
                    return read(completion)
                except ValueError as error:
                    reason = one_line(redact(str(error)), 200)
                    fault = f"the reply was garbled: {reason}"
                    call = replace(call, messages=_with_refusal(asked, reason))
        raise BadReply(f"{fault} ({TRIES} tries)")

    def price(self, usage: Usage) -> float | None:
        """The cost of a call that the agent made by itself, at the user's own price if any."""
        name = usage.model.partition("/")[2] or usage.model
        for role, spec in self.specs.items():
            if spec.name in (name, usage.model) if name else role == "harness":
                return price(replace(usage, model=spec.model), spec.price)
        return price(usage)

    async def close(self) -> None:
        for provider in self.providers.values():
            await provider.close()


def parse_reply(model: type[M], text: str) -> M:
    """Validate a JSON reply on our side, since a server may ignore the schema it was sent."""
    fenced = re.search(r"^```(?:json)?\s*(\{.*\})\s*```\s*\Z", text.strip(), re.S | re.M)
    try:
        return model.model_validate_json(fenced[1] if fenced else text)
    except ValidationError as error:
        first = error.errors()[0]
    field = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        raise ValueError(f"it lacks {field}")
    if not field:
        raise ValueError("it is not one JSON object")
    raise ValueError(f"{field} {first['msg'].removeprefix('Input ')}")


def _with_refusal(messages: Sequence[Mapping[str, str]], reason: str) -> list[Mapping[str, str]]:
    """The reason is quoted, since it may repeat text from the material or the reply."""
    *earlier, request = messages
    note = f"Your last reply was refused:\n{quote('reason', reason)}\nReply again, in full."
    return [*earlier, {**request, "content": f"{request['content']}\n\n{note}"}]
