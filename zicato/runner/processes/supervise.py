"""Following one harness process from its first message to its end."""

import asyncio
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from zicato.base.concurrency import task_group
from zicato.base.events import Calling, Ended, Event, ProviderFailed, Reply, UserTurn, parse_event
from zicato.models.failures import stall
from zicato.runner.processes.clock import Clock
from zicato.runner.processes.pool import Child
from zicato.runner.requests import Link

MAX_EVENTS = 20_000
MAX_EVENT_TEXT = 64 * 2**20


@dataclass
class Supervisor:
    child: Child
    link: Link
    emit: Callable[[Event], None]
    budget: float
    last_message: dict[str, Any] = field(default_factory=dict)
    misplaced: str | None = None  # what it took from the live source
    _calling: dict[object, float] = field(default_factory=dict)  # when each open request began
    _tools: dict[int, str] = field(default_factory=dict)  # the tools that are running, by call
    _slowest: float = 0.0  # seconds, of the requests that were answered

    async def follow(self) -> Ended:
        """The process group is dead when this returns or raises."""
        try:
            async with asyncio.timeout(None) as timeout:
                clock = Clock(timeout, self.budget)
                async with task_group() as group:
                    calls: list[asyncio.Task[None]] = []
                    ended = await self._converse(clock, group, calls)
                    for call in calls:
                        call.cancel()
        except TimeoutError:
            where = f", in the tool {self._tools.popitem()[1]}" if self._tools else ""
            ended = Ended(outcome="timeout", reason=f"over its budget of {self.budget:g} s{where}")
            self._note_stall()
        finally:
            clock.stopped = True
            used = clock.used
            code = await self.child.stop()
        ended = ended or Ended(outcome="crashed", reason=_death(code))
        ended.runtime_ms = round(used * 1000)
        ended.output = self.child.output
        return ended

    async def _converse(
        self, clock: Clock, group: asyncio.TaskGroup, calls: list[asyncio.Task[None]]
    ) -> Ended | None:
        events = 0
        text = 0
        while message := await self.child.receive():
            match message.get("op"):
                case "event" if message["event"]["kind"] == Calling.kind:
                    self._note_waiting(Calling(**message["event"]))
                case "event":
                    events += 1
                    text += sum(len(str(value)) for value in message["event"].values())
                    if events > MAX_EVENTS or text > MAX_EVENT_TEXT:
                        reason = f"over the limit of {MAX_EVENTS:,} events or 64 MB of them"
                        return Ended(outcome="crashed", reason=reason)
                    self.emit(parse_event(message["event"]))
                case "misplaced":
                    self.misplaced = message["what"]
                    return Ended(outcome="crashed")
                case "model":
                    calls.append(group.create_task(self._call(message, clock)))
                case "turn":
                    clock.hold("turn", True)
                    if "reply" in message:
                        self.emit(Reply(text=message["reply"]))
                    if (turn := await self.link.next_turn()) is not None:
                        self.emit(UserTurn(text=turn))
                    self.child.send({"id": message["id"], "message": turn})
                    clock.hold("turn", False)
                case "end":
                    self.last_message = message
                    ending = message["ending"]
                    if failure := ending.pop("failure", None):
                        self.emit(ProviderFailed(**failure))
                    return Ended(**ending)
        # Its exit code says how it died, and a kill from us would hide that.
        await asyncio.wait([self.child.exited], timeout=1)
        return None

    async def _call(self, message: dict[str, Any], clock: Clock) -> None:
        id = message["id"]

        def waiting(holding: bool) -> None:
            clock.hold(id, holding)
            self._calling[id] = time.monotonic()

        self._note_request(id, True)
        answer = await self.link.complete(message["call"], waiting)
        self._note_request(id, False)
        self.child.send({"id": id, **answer})

    def _note_waiting(self, event: Calling) -> None:
        if not event.active:
            self._tools.pop(event.call, None)
        if not event.tool:
            self._note_request(("own", event.call), event.active)
        elif event.active:
            self._tools[event.call] = event.tool

    def _note_request(self, call: object, still_waiting: bool) -> None:
        now = time.monotonic()
        self._slowest = max(self._slowest, now - self._calling.pop(call, now))
        if still_waiting:
            self._calling[call] = now

    def _note_stall(self) -> None:
        """Blame the provider for a timeout if a request has waited far longer than the others.

        An agent that loops is usually cut off during a request too, but during an ordinary one.
        """
        silence = time.monotonic() - min(self._calling.values(), default=time.monotonic())
        if failure := stall(silence, least=self.budget / 2, slowest=self._slowest):
            self.emit(ProviderFailed(detail=failure.detail))


def _death(code: int) -> str:
    if code < 0:
        return f"the process was killed by {signal.strsignal(-code) or -code}"
    return f"the process exited with code {code}"
