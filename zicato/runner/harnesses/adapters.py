"""The ways into an agent. Each gives a function from a user's message to the reply."""

import functools
import inspect
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zicato.base.files import read_text
from zicato.base.imports import call_sync
from zicato.runner.observing.agent import Answer, observed
from zicato.sdk.session import Session


def modules_for(harness: Mapping[str, Any]) -> list[str]:
    """What `open_harness` imports for this kind of agent, and for no other."""
    if harness["prompt"]:
        return ["zicato.surface.checks", "zicato.surface.prompts"]
    return ["zicato.runner.harnesses.command"] if harness["command"] else []


def open_harness(harness: Mapping[str, Any], session: Session) -> Answer:
    """Called in the run's own process, with the candidate's tree as the working directory."""
    if harness["prompt"]:
        return _prompt(harness, session)
    if harness["command"]:
        from zicato.runner.harnesses.command import open_command

        return open_command(harness, session)
    return observed(session, lambda: _entrypoint(harness["entrypoint"], session))


def _entrypoint(spec: str, session: Session) -> Answer:
    function = pkgutil.resolve_name(spec)
    parameters = list(inspect.signature(function).parameters.values())
    if any(p.name == "session" and p.kind is not p.POSITIONAL_ONLY for p in parameters[1:]):
        function = functools.partial(function, session=session)
    elif any(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters[1:2]):
        return lambda message: call_sync(function, message, session)
    return lambda message: call_sync(function, message)


def _prompt(harness: Mapping[str, Any], session: Session) -> Answer:
    from zicato.surface.checks import read_examples
    from zicato.surface.prompts import read_prompt

    prompt = read_prompt(harness["prompt"], read_text(Path(harness["prompt"])))
    # As turns, not in the system prompt: small models learn from the one and ignore the other.
    shown = [
        {"role": role, "content": example[key]}
        for pattern in harness["examples"]
        for path in sorted(Path().glob(pattern))
        for example in read_examples(read_text(path))
        for role, key in (("user", "input"), ("assistant", "output"))
    ]
    return lambda message: session.chat(
        *prompt.request(message, session.context, session.history, shown)
    )
