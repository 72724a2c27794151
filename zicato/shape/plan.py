"""What one trial is told. It travels as a board entry's `context`, so every value is text."""

import shlex
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from zicato.shape.battery import Config, Task

ENTRYPOINT = "zicato.shape.trial:run"
LOCATED = "located"  # in the context, when the tool was found once for a whole battery
KNOWN_HELP = "known_help"  # likewise: the pages of its help that earlier trials have read
GRACE_SECONDS = 120  # for reading the tool's help after the agent has finished

Runtime = Literal["claude", "builtin"]


class Plan(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    binary: str
    setup: str
    workdir: str
    turn_cap: int
    timeout_seconds: float
    runtime: Runtime
    model: str = ""  # for Claude Code; the built-in agent uses the harness model
    sandbox: bool = True
    cleanup: str = ""
    verify: str = ""
    skill: str = ""
    fixture_seconds: float = 120.0
    strip_env: tuple[str, ...] = ()
    keep_env: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()

    @field_validator("strip_env", "keep_env", "readable", "allowed", mode="before")
    @classmethod
    def _words(cls, value: Any) -> Any:
        return shlex.split(value) if isinstance(value, str) else value

    @property
    def budget_seconds(self) -> float:
        """For the whole run. The trial keeps the agent's own, shorter deadline."""
        return self.timeout_seconds + 3 * self.fixture_seconds + GRACE_SECONDS

    def context(self) -> Mapping[str, str]:
        return {
            key: shlex.join(value) if isinstance(value, tuple) else str(value)
            for key, value in self.model_dump(exclude_defaults=True).items()
        }


def plan_for(config: Config, task: Task, model: str, runtime: Runtime, sandbox: bool) -> Plan:
    return Plan(
        **config.fixture.model_dump(exclude={"files", "timeout_seconds"}),
        **config.subject.model_dump(include={"binary", "readable", "skill"}, exclude_none=True),
        **config.run.model_dump(include={"turn_cap", "timeout_seconds"}),
        fixture_seconds=config.fixture.timeout_seconds,
        allowed=config.commands.allowed,
        verify=task.verify,
        runtime=runtime,
        model=model if runtime == "claude" else "",
        sandbox=sandbox,
    )
