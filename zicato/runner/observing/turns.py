"""Turns that a harness records itself, without repeating its first message and its reply."""

from collections.abc import Callable

from zicato.base.events import Calling, Event, Reply, Usage, UserTurn


class RecordedTurns:
    """Sits before the ledger. The harness's message and its return value are turns already."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._opening: str | None = None
        self._held: Reply | None = None  # until it is known not to be the return value

    def begin(self, message: str) -> None:
        self._opening = message

    def emit(self, event: Event) -> None:
        if isinstance(event, UserTurn | Reply):
            is_opening = isinstance(event, UserTurn) and event.text == self._opening
            self._opening = None
            if is_opening:
                return
        if not isinstance(event, Calling | Usage):  # a simulated user may be deciding to stop
            self.end(None)
        if isinstance(event, Reply):
            self._held = event
        else:
            self._emit(event)

    def end(self, returned: object) -> None:
        held = self._held
        self._held = None
        if held and held.text != returned:
            self._emit(held)
