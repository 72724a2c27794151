"""The one way to a model: it owns retries, rate limits and the count of what was spent."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from zicato.errors import InvalidInput, Unavailable
from zicato.events import Event, ProviderFailed, Role, Usage
from zicato.files import parse_json
from zicato.models.calls import Call, Completion, ModelSpec, Provider
from zicato.models.failures import Failure, provider_failure
from zicato.models.prices import price
from zicato.models.providers import CallableProvider, open_provider
from zicato.models.throttle import Throttle
from zicato.redact import redact
from zicato.text import one_line, quote, without_thinking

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

    @classmethod
    def outside_runs(cls, role: Role, charge: Callable[[Usage], None]) -> "Caller":
        """For calls that are in no run's ledger, so that only their cost is kept."""
        return cls(role, lambda event: charge(event) if isinstance(event, Usage) else None)


class Gateway:
    """Models by name. Building it reports any missing key, before anything is spent."""

    def __init__(self, specs: Mapping[str, ModelSpec], *, patience: float = 120.0) -> None:
        self.specs = dict(specs)
        self.providers: dict[str, Provider] = {n: open_provider(s) for n, s in specs.items()}
        self.throttles = {name: Throttle(MAX_IN_FLIGHT, patience) for name in specs}
        agent, auxiliary = self.providers.get("harness"), self.providers.get("auxiliary")
        if (
            isinstance(agent, CallableProvider)
            and isinstance(auxiliary, CallableProvider)
            and agent.function is auxiliary.function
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
    text = without_thinking(text).strip()
    if fenced := re.search(r"^```(?:json)?\s*(\{.*\})\s*```\s*\Z", text, re.S | re.M):
        text = fenced[1]
    try:
        parse_json(text)  # pydantic alone would take the last of a repeated key, and NaN
    except json.JSONDecodeError:
        raise ValueError("it is not one JSON object") from None
    try:
        return model.model_validate_json(text)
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
