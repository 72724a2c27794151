"""Putting every kind of watch around a Python agent."""

from collections.abc import Callable
from typing import Any

from zicato.runner.observing.clients import watch_clients
from zicato.runner.observing.frameworks import tracing
from zicato.runner.observing.tally import Tally
from zicato.runner.observing.turns import RecordedTurns
from zicato.sdk.session import Session

Answer = Callable[[str], Any]


def observed(session: Session, load: Callable[[], Answer]) -> Answer:
    """`load` imports the agent, and gives the function from a user's message to its reply."""
    turns = RecordedTurns(session.emit)
    session.emit = turns.emit
    tally = Tally(session)
    tools = watch_clients(tally)
    with tracing(tally):
        answer = load()

    def observed_answer(message: str) -> Any:
        turns.begin(message)
        reply = None
        try:
            reply = answer(message)
        finally:
            tools.end_turn()
            turns.end(reply)
        return reply

    return observed_answer
