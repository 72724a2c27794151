"""`agent-shape.toml`, which is jig's schema with a few more keys, and one trial's share of it."""

import hashlib
import json
import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
)

from zicato.base.errors import InvalidInput, nearest
from zicato.base.events import Usage
from zicato.contract.entry import Text
from zicato.contract.schema import Count, Positive, UserModel, validate
from zicato.contract.settings import ModelSettings, read_toml
from zicato.models.calls import ModelSpec
from zicato.models.prices import has_price, price
from zicato.shape.tool import Tool, locate

Section = Literal["tuning", "holdout"]
SECTIONS: tuple[Section, ...] = get_args(Section)
Runtime = Literal["claude", "builtin"]

MEDIAN_TURNS = 12  # of the trials in jig's published reports
DEFAULT_MAX_TURNS = 5 * MEDIAN_TURNS  # only an agent that is going in circles should reach it
# Guesses at the tokens in and out of one call. Real costs replace them as trials finish.
TYPICAL_TOKENS = {"claude": (4000, 200), "builtin": (1000, 150), "judge": (2000, 300)}
FIXTURE_SECONDS = 120.0  # for each of setup, cleanup and verify
HELP_READING_SECONDS = 120  # allowed for reading the tool's help after the agent has finished
ID_LENGTH = 100  # well inside every file system's limit on a name
# A number beyond these is taken for a slip of the keyboard.
MAX_TRIALS = 100_000
MAX_CONCURRENCY = 1024

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Day = Annotated[str, BeforeValidator(lambda day: str(day) if isinstance(day, date) else day)]


class SubjectTable(UserModel):
    name: Name
    binary: Name
    description: str
    version_pin: str | None = None
    skill: Name | None = None  # a file that the agent is given before its task
    readable: tuple[Name, ...] = ()  # what else the tool needs to see in the sandbox


class FixtureTable(UserModel):
    setup: str
    workdir: Name
    cleanup: str = ""
    strip_env: tuple[Name, ...] = ()
    keep_env: tuple[Name, ...] = ()
    files: tuple[Name, ...] = (".",)  # what each trial gets a copy of
    timeout_seconds: Positive = FIXTURE_SECONDS


class RunTable(UserModel):
    n: Count
    models: Annotated[tuple[Name, ...], Field(min_length=1)]
    turn_cap: Count  # as in jig, it stops nothing: a trial only records whether it kept to it
    timeout_seconds: Positive
    runtime: Literal["auto", "claude", "builtin"] = "auto"
    concurrency: Annotated[Count, Field(le=MAX_CONCURRENCY)] = 8
    max_turns: Count | None = None

    @property
    def turn_limit(self) -> int:
        """The number of replies at which an agent is stopped."""
        return self.max_turns or max(DEFAULT_MAX_TURNS, self.turn_cap)


class JudgeTable(UserModel):
    model: Name
    rubric: Text
    required_fields: tuple[Name, ...]
    double_score: bool = True
    second_model: Name | None = None

    @property
    def raters(self) -> list[str]:
        """The model that gives each rating of a trial."""
        if not self.double_score:
            return [self.model]
        return [self.model, self.second_model or self.model]


class BatteryTask(UserModel):
    id: Name
    summary: str
    prompt: Text
    author: str
    created_at: Day
    sealed_against_tag: str
    success_criteria: tuple[Text, ...] = ()
    verify: str = ""  # a shell command that exits 0 if the task was done

    @property
    def entry_id(self) -> str:
        """jig takes any id, but an entry's must be safe as a folder name."""
        safe = re.sub(r"[^A-Za-z0-9_-]+", "-", self.id).strip("-")[:ID_LENGTH]
        return self.id if safe == self.id else f"{safe or 'task'}-{digest(self.id)[:6]}"


class TasksTable(UserModel):
    tuning: tuple[BatteryTask, ...] = ()
    holdout: tuple[BatteryTask, ...] = ()


class CommandsTable(UserModel):
    top_level: tuple[Name, ...] = ()
    allowed: tuple[Name, ...] = ()  # programs whose use does not count as a fallback


class BatteryFile(UserModel):
    subject: SubjectTable
    fixture: FixtureTable
    run: RunTable
    judge: JudgeTable
    tasks: TasksTable
    commands: CommandsTable = Field(default_factory=CommandsTable)
    models: dict[str, ModelSettings] = Field(default_factory=dict)


class TrialSettings(BaseModel):
    """What one trial is told. It travels as a board entry's `context`, with each value as text."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    binary: str
    setup: str
    workdir: str
    turn_cap: int
    max_turns: int = DEFAULT_MAX_TURNS
    timeout_seconds: float
    runtime: Runtime
    model: str = ""  # for Claude Code; the built-in agent uses the harness model
    sandbox: bool = True
    cleanup: str = ""
    verify: str = ""
    skill: str = ""
    fixture_seconds: float = FIXTURE_SECONDS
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
        """For the whole run: the agent, then setup, verify and cleanup, then reading the help."""
        return self.timeout_seconds + 3 * self.fixture_seconds + HELP_READING_SECONDS

    def context(self) -> Mapping[str, str]:
        return {
            key: shlex.join(value) if isinstance(value, tuple) else str(value)
            for key, value in self.model_dump(exclude_defaults=True).items()
        }


@dataclass(frozen=True)
class Battery:
    path: Path
    config: BatteryFile
    warnings: tuple[str, ...]
    program: str = ""  # from the command line: a build to run under the name of subject.binary

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def tasks(self) -> list[tuple[Section, BatteryTask]]:
        return [(name, task) for name in SECTIONS for task in getattr(self.config.tasks, name)]

    def tool(self) -> Tool:
        subject = self.config.subject
        found = locate(self.program or subject.binary, self.root, subject.readable)
        return replace(found, name=os.path.basename(subject.binary))

    def model(self, name: str) -> ModelSettings:
        """One of `[models]`, or a name as zicato.toml writes it, or a bare name as jig does."""
        if name in self.config.models:
            return self.config.models[name]
        full = f"anthropic/{name}" if self._is_bare(name) else name
        return validate(ModelSettings, full, self.path.name)

    def spec(self, name: str) -> ModelSpec:
        return self.model(name).spec()

    def call_usd(self, model: str, kind: str) -> float | None:
        """The cost of a typical call of this kind. None: the model has no known price."""
        spec = self.spec(model)
        tokens_in, tokens_out = TYPICAL_TOKENS[kind]
        usage = Usage(model=spec.model, input_tokens=tokens_in, output_tokens=tokens_out)
        usage.url = spec.base_url or ""
        return price(usage, spec.price) if self._has_price(model) else None

    def unpriced(self, models: Iterable[str]) -> list[str]:
        return sorted({name for name in models if not self._has_price(name)})

    def runtime(self, model: str) -> Runtime:
        """Under `auto`, a bare model name goes to Claude Code if that is installed."""
        chosen = self.config.run.runtime
        if chosen != "auto":
            return chosen
        return "claude" if self._is_bare(model) and shutil.which("claude") else "builtin"

    def trial_settings(self, task: BatteryTask, model: str, sandbox: bool) -> TrialSettings:
        config = self.config
        runtime = self.runtime(model)
        name = self.spec(model).name if model in config.models else model
        return TrialSettings(
            **config.fixture.model_dump(exclude={"files", "timeout_seconds"}),
            **config.subject.model_dump(include={"binary", "readable", "skill"}, exclude_none=True),
            **config.run.model_dump(include={"turn_cap", "timeout_seconds"}),
            max_turns=config.run.turn_limit,
            fixture_seconds=config.fixture.timeout_seconds,
            allowed=config.commands.allowed,
            verify=task.verify,
            runtime=runtime,
            model=name.removeprefix("anthropic/") if runtime == "claude" else "",
            sandbox=sandbox,
        )

    def _has_price(self, model: str) -> bool:
        spec = self.spec(model)
        return has_price(spec, spec.base_url or "")

    def _is_bare(self, model: str) -> bool:
        return model not in self.config.models and not re.search("[/:]", model)


def digest(*parts: Any) -> str:
    """A short hash of JSON values. Checkpoints and reports store these, so it must not change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def read_battery(path: Path, program: str = "", **overrides: dict[str, Any]) -> Battery:
    """`overrides` are the command line's values, by table; None leaves a value as it is."""
    data = read_toml(path)
    warnings = [f"{path.name}: {warning}" for warning in _drop_unknown(BatteryFile, data, "")]
    for table, values in overrides.items():
        if isinstance(data.get(table), dict):
            data[table] |= {key: value for key, value in values.items() if value is not None}
    config = validate(BatteryFile, data, path.name)
    root = Path(os.path.abspath(path)).parent.resolve()
    battery = Battery(root / path.name, config, tuple(warnings), program)
    if problems := list(_problems(battery)):
        raise InvalidInput(*(f"{path.name}: {problem}" for problem in problems))
    return battery


def _problems(battery: Battery) -> Iterator[str]:
    run = battery.config.run
    ids = [task.id for _, task in battery.tasks]
    for where, names in (("tasks: the id", ids), ("run.models: the model", run.models)):
        for name, times in Counter(names).items():
            if times > 1:
                yield f"{where} {name!r} is a duplicate; keep each once"
    if not ids:
        yield "tasks: there are none; add a [[tasks.tuning]]"
    if len(ids) * len(run.models) * run.n > MAX_TRIALS:
        yield f"run.n: the battery is over the limit of {MAX_TRIALS:,} trials"


def _drop_unknown(model: type[BaseModel], data: object, prefix: str) -> Iterator[str]:
    """jig ignores a key that it does not know, so a file that works there must work here."""
    if not isinstance(data, dict):
        return
    for key, value in list(data.items()):
        if key not in model.model_fields:
            del data[key]
            yield f"{prefix}{key}: unknown key, ignored{nearest(key, model.model_fields)}"
            continue
        kind = model.model_fields[key].annotation
        if (
            get_origin(kind) is tuple
            and get_args(kind)[0] is BatteryTask
            and isinstance(value, list)
        ):
            for index, item in enumerate(value):
                yield from _drop_unknown(BatteryTask, item, f"{prefix}{key}[{index}].")
        elif get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from _drop_unknown(kind, value, f"{prefix}{key}.")
