"""The one way to a model: it owns retries, rate limits and the count of what was spent."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from zicato.base.errors import InvalidInput, Unavailable
from zicato.base.events import Event, ProviderFailed, Role, Usage
from zicato.base.files import parse_json
from zicato.base.redact import redact
from zicato.base.text import one_line, quote, without_thinking
from zicato.models.calls import DEFAULT_MAX_TOKENS, Call, Completion, ModelSpec, Provider
from zicato.models.failures import Failure, provider_failure
from zicato.models.prices import price
from zicato.models.providers import CallableProvider, open_provider
from zicato.models.throttle import Throttle

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

TRIES = 3
TRIES_IN_OUTAGE = 24  # ends the retries of one request that always fails while others succeed
MAX_IN_FLIGHT = 256
REASON_LENGTH = 200


class BadReply(Exception):
    """The model answered, but not usably."""


@dataclass(frozen=True)
class Caller:
    """Whom a call is for."""

    role: Role
    emit: Callable[[Event], None]  # gets its usage and failures
    waiting: Callable[[bool], None] = lambda waiting: None  # is told of each wait for a turn
    check: Callable[[], None] = lambda: None  # raises if a request may not be sent

    @classmethod
    def outside_runs(
        cls, role: Role, charge: Callable[[Usage], None], check: Callable[[], None] = lambda: None
    ) -> "Caller":
        """For calls that are in no run's ledger, so that only their cost is kept."""

        def emit(event: Event) -> None:
            if isinstance(event, Usage):
                charge(event)

        return cls(role, emit, check=check)


class Gateway:
    """Models by name. Building it reports any missing key, before anything is spent."""

    def __init__(self, specs: Mapping[str, ModelSpec], *, patience: float = 120.0) -> None:
        self.specs = dict(specs)
        self.providers: dict[str, Provider] = {n: open_provider(s) for n, s in specs.items()}
        self.throttles = {name: Throttle(MAX_IN_FLIGHT, patience) for name in specs}
        agent = self.providers.get("harness")
        auxiliary = self.providers.get("auxiliary")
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
        spec = self.specs[name]
        throttle = self.throttles[name]
        model = str(call.model or "").removeprefix(f"{spec.provider}/")
        allows_more = (spec.max_tokens or call.max_tokens) > DEFAULT_MAX_TOKENS
        call = replace(call, model=model, is_long=caller.role == "proposer" or allows_more)

        def count(usage: Usage) -> None:
            usage.role = caller.role
            usage.requested = f"{spec.provider}/{model}" if model and spec.name else spec.model
            usage.model = f"{spec.provider}/{usage.model}" if usage.model else usage.requested
            if spec.price or usage.usd is None:
                usage.usd = price(usage, spec.price)
            caller.emit(usage)

        for _ in range(TRIES_IN_OUTAGE):
            caller.waiting(True)
            async with throttle.turn():
                caller.waiting(False)
                caller.check()
                spent: list[Usage] = []
                try:
                    completion = await self.providers[name].complete(call, spent.append)
                except Exception as error:
                    raised = error
                else:
                    throttle.succeeded()
                    completion.usage.stop = completion.stop
                    return completion
                finally:
                    for usage in spent:
                        count(usage)
                failure = _failure(raised)
                caller.emit(ProviderFailed(**vars(failure), role=caller.role))
                throttle.failed(failure)
        raise Unavailable(f"{spec.model} kept failing on one request")

    async def ask(
        self, name: str, call: Call, caller: Caller, read: Callable[[Completion], T]
    ) -> T:
        """Ask until `read` accepts a whole reply; it rejects one by raising ValueError.

        The model is shown that error's message on the next try.
        """
        fault = ""
        asked = call.messages
        for _ in range(TRIES):
            completion = await self.complete(name, call, caller)
            if completion.stop == "refusal":  # the same request would be refused, and billed, again
                reason = one_line(redact(completion.refusal or completion.text), REASON_LENGTH)
                raise BadReply(f"the model refused: {reason or 'it gave no reason'}")
            if completion.stop == "length":
                fault = "the reply was cut off"
                call = replace(call, max_tokens=2 * call.max_tokens)
            elif completion.stop != "end":
                fault = f"the model stopped with: {completion.stop}"
            else:
                try:
                    return read(completion)
                except ValueError as error:
                    reason = one_line(redact(str(error)), REASON_LENGTH)
                    fault = f"the reply was garbled: {reason}"
                    call = replace(call, messages=_with_refusal(asked, reason))
        raise BadReply(f"{fault} ({TRIES} tries)")

    def price(self, usage: Usage) -> float | None:
        """The cost of a call that the agent made by itself, at the user's own price if any."""
        names = {usage.model, usage.requested} - {""}
        if not names and (harness := self.specs.get("harness")):
            as_harness = replace(usage, model=harness.model, url=self.providers["harness"].url)
            return price(as_harness, harness.price)
        names |= {name.partition("/")[2] for name in names if "/" in name}
        own = [spec.price for spec in self.specs.values() if spec.price and spec.name in names]
        return price(usage, own[0] if own else None)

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


def _failure(error: Exception) -> Failure:
    """Raises BadReply if the request itself was at fault."""
    if isinstance(error, TimeoutError):
        return Failure("the model stalled")
    if failure := provider_failure(error):
        return failure
    raise BadReply(redact(f"{type(error).__name__}: {error}")) from error


def _with_refusal(messages: Sequence[Mapping[str, str]], reason: str) -> list[Mapping[str, str]]:
    """The reason is quoted, since it may repeat text from the material or the reply."""
    *earlier, request = messages
    note = f"Your last reply was refused:\n{quote('reason', reason)}\nReply again, in full."
    return [*earlier, {**request, "content": f"{request['content']}\n\n{note}"}]
