"""`agent-shape.toml`: jig's schema, with a few optional keys of our own."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from zicato.contract.entry import Text
from zicato.contract.schema import Count, Positive, UserModel, validate
from zicato.contract.settings import ModelSettings, read_toml
from zicato.errors import InvalidInput, nearest
from zicato.models.calls import ModelSpec
from zicato.shape.tool import Tool, locate

Section = Literal["tuning", "holdout"]
SECTIONS: tuple[Section, ...] = get_args(Section)
MAX_TRIALS = 100_000

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Day = Annotated[str, BeforeValidator(lambda day: str(day) if isinstance(day, date) else day)]


class Subject(UserModel):
    name: Name
    binary: Name
    description: str
    version_pin: str | None = None
    skill: Name | None = None  # a file that the agent is given before its task
    readable: tuple[Name, ...] = ()  # what else the tool needs to see in the sandbox


class Fixture(UserModel):
    setup: str
    workdir: Name
    cleanup: str = ""
    strip_env: tuple[Name, ...] = ()
    keep_env: tuple[Name, ...] = ()
    files: tuple[Name, ...] = (".",)  # what each trial gets a copy of
    timeout_seconds: Positive = 120.0


class Run(UserModel):
    n: Count
    models: Annotated[tuple[Name, ...], Field(min_length=1)]
    turn_cap: Count
    timeout_seconds: Positive
    runtime: Literal["auto", "claude", "builtin"] = "auto"
    concurrency: Annotated[Count, Field(le=1024)] = 8


class Judge(UserModel):
    model: Name
    rubric: Text
    required_fields: tuple[Name, ...]
    double_score: bool = True
    second_model: Name | None = None

    @property
    def raters(self) -> list[str]:
        return [self.model, self.second_model or self.model][: 1 + self.double_score]


class Task(UserModel):
    id: Name
    summary: str
    prompt: Text
    author: str
    created_at: Day
    sealed_against_tag: str
    success_criteria: tuple[Text, ...] = ()
    verify: str = ""  # a shell command that exits 0 if the task was done


class Tasks(UserModel):
    tuning: tuple[Task, ...] = ()
    holdout: tuple[Task, ...] = ()


class Commands(UserModel):
    top_level: tuple[Name, ...] = ()
    allowed: tuple[Name, ...] = ()  # programs whose use is no fallback


class Config(UserModel):
    subject: Subject
    fixture: Fixture
    run: Run
    judge: Judge
    tasks: Tasks
    commands: Commands = Field(default_factory=Commands)
    models: dict[str, ModelSettings] = Field(default_factory=dict)


@dataclass(frozen=True)
class Battery:
    path: Path
    config: Config
    warnings: tuple[str, ...]
    program: str = ""  # from the command line: a build to run under the name of subject.binary

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def tasks(self) -> list[tuple[Section, Task]]:
        return [(name, task) for name in SECTIONS for task in getattr(self.config.tasks, name)]

    def tool(self) -> Tool:
        subject = self.config.subject
        found = locate(self.program or subject.binary, self.root, subject.readable)
        return replace(found, name=os.path.basename(subject.binary))

    def model(self, name: str) -> ModelSettings:
        """One of `[models]`, or as zicato.toml writes it; jig's bare names are Anthropic's."""
        if name in self.config.models:
            return self.config.models[name]
        full = name if re.search("[/:]", name) else f"anthropic/{name}"
        return validate(ModelSettings, full, self.path.name)

    def spec(self, name: str) -> ModelSpec:
        return self.model(name).spec()


def read_battery(path: Path, program: str = "", **overrides: dict[str, Any]) -> Battery:
    """`overrides` are the command line's values, by table; None leaves a value as it is."""
    data = read_toml(path)
    warnings = [f"{path.name}: {warning}" for warning in _drop_unknown(Config, data, "")]
    for table, values in overrides.items():
        if isinstance(data.get(table), dict):
            data[table] |= {key: value for key, value in values.items() if value is not None}
    config = validate(Config, data, path.name)
    battery = Battery(
        Path(os.path.abspath(path)).parent.resolve() / path.name, config, (*warnings,), program
    )
    if problems := list(_problems(battery)):
        raise InvalidInput(*(f"{path.name}: {problem}" for problem in problems))
    return battery


def _problems(battery: Battery) -> Iterator[str]:
    run, ids = battery.config.run, [task.id for _, task in battery.tasks]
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
        if get_origin(kind) is tuple and get_args(kind)[0] is Task and isinstance(value, list):
            for index, item in enumerate(value):
                yield from _drop_unknown(Task, item, f"{prefix}{key}[{index}].")
        elif get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from _drop_unknown(kind, value, f"{prefix}{key}.")
