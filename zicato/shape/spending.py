"""What a battery is likely to cost, and keeping the trials in flight inside its dollar cap."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable

from zicato.errors import InvalidInput
from zicato.events import Usage
from zicato.models.prices import price
from zicato.runner.budget import Budget, OutOfBudget
from zicato.shape.battery import Battery
from zicato.shape.plan import Runtime

# Rough token counts, in and out, for one call. Real costs replace them as trials finish.
_TYPICAL = {"claude": (4000, 200), "builtin": (1000, 150), "judge": (2000, 300)}
_TYPICAL_TURNS = 4


def agent_cost(battery: Battery, model: str, runtime: Runtime) -> float | None:
    each = _call_cost(battery, model, runtime)
    return each and each * min(battery.config.run.turn_cap, _TYPICAL_TURNS)


def judge_cost(battery: Battery) -> float:
    return sum(_call_cost(battery, name, "judge") or 0 for name in battery.config.judge.raters)


def require_prices(battery: Battery, models: Iterable[str]) -> None:
    """A cap that the user set means nothing on spend that cannot be priced."""
    if unknown := sorted({name for name in models if _call_cost(battery, name, "judge") is None}):
        raise InvalidInput(
            f"--max-usd is set, but there is no price for {', '.join(unknown)}; give it a "
            f"usd_per_million in a [models] table of {battery.path.name}"
        )


def _call_cost(battery: Battery, model: str, kind: str) -> float | None:
    spec, (tokens_in, tokens_out) = battery.spec(model), _TYPICAL[kind]
    usage = Usage(model=spec.model, input_tokens=tokens_in, output_tokens=tokens_out)
    return price(usage, spec.price)


class Allowance:
    """Starts work only while the cap has room for it and for all the work in flight."""

    def __init__(self, budget: Budget, guess: float) -> None:
        self.budget, self._each = budget, guess
        self._active = self._done = 0
        self._spent = 0.0  # by the work that is done
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Raises OutOfBudget. Work may always start alone, so the cap is passed by about one."""
        budget = self.budget
        while self._active and budget.usd + (self._active + 1) * self._each > budget.caps.usd:
            self._freed.clear()
            await self._freed.wait()
        if cap := budget.exhausted():
            raise OutOfBudget(cap)
        self._active += 1
        try:
            yield
        finally:
            self._active -= 1
            self._freed.set()

    def learn(self, usd: float) -> None:
        self._done, self._spent = self._done + 1, self._spent + usd
        self._each = self._spent / self._done
