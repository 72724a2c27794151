"""`zicato.toml`."""

import json
import math
import posixpath
import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, field_validator, model_validator

from zicato.base.errors import InvalidInput, nearest
from zicato.base.files import MAX_SMALL_FILE_BYTES, read_text
from zicato.contract.schema import Amount, Count, Positive, Spec, UserModel, check_spec, validate
from zicato.models.calls import PROVIDER_NAMES, ModelSpec, Price

BUILT_IN_PROPOSERS = ("rewrite", "examples")
DEFAULT_CONCURRENCY = 8
DEFAULT_USD = 10.0
NO_CAP = 10**12  # stands for infinity, which JSON cannot hold
# zicato sets these parts of a request itself.
_NOT_PARAMETERS = ("model", "messages", "system", "stream", "stream_options", "n")
_ONLY_FOR = {"region": ("bedrock", "vertex"), "project": ("vertex",), "api_version": ("azure",)}


def _inside_project(path: str) -> str:
    if not path.strip() or "\0" in path:
        raise ValueError('must name a file or folder; "." is the whole project')
    clean = posixpath.normpath(path.replace("\\", "/"))
    if clean.startswith("/") or clean.split("/")[0] == "..":
        raise ValueError(f"{path!r} must be a path inside the project, relative to its root")
    if any("**" in step and step != "**" for step in clean.split("/")):
        raise ValueError(f"in {path!r}, ** must stand alone between slashes, as in prompts/**/*.md")
    return clean


ProjectPath = Annotated[str, AfterValidator(_inside_project)]
Command = Annotated[tuple[str, ...], Field(min_length=1)]


class HarnessSettings(UserModel):
    entrypoint: Spec | None = None
    command: Command | None = None
    protocol: Literal["text", "jsonl", "claude"] = "text"
    prompt: ProjectPath | None = None
    source: tuple[ProjectPath, ...] = ()
    mutable: tuple[ProjectPath, ...] = ()
    examples: tuple[ProjectPath, ...] = ()
    preload: tuple[str, ...] = ()
    setup: Command | None = None
    teardown: Command | None = None
    concurrency: Annotated[Count, Field(le=1024)] | None = None
    start: Literal["auto", "fork", "spawn"] = "auto"

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if sum(way is not None for way in (self.entrypoint, self.command, self.prompt)) != 1:
            raise ValueError("give exactly one of entrypoint, command and prompt")
        if self.protocol != "text" and not self.command:
            raise ValueError("protocol applies only to a command; remove it")
        return self

    @property
    def slots(self) -> int:
        return self.concurrency or (1 if self.setup else DEFAULT_CONCURRENCY)


class Prices(UserModel):
    input: Amount
    output: Amount


class ModelSettings(UserModel):
    hints: ClassVar[Mapping[str, str]] = {
        name: f"request parameters go in a table, as params = {{ {name} = … }}"
        for name in ("temperature", "top_p", "reasoning_effort", "thinking", "seed")
    }

    model: str
    base_url: str | None = None
    api_key_env: str | None = None
    usd_per_million: Prices | None = None
    max_tokens: Count | None = None
    timeout_seconds: Positive | None = None
    params: dict[str, JsonValue] = Field(default_factory=dict)
    region: str | None = None
    project: str | None = None
    api_version: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @field_validator("model")
    @classmethod
    def _known_provider(cls, model: str) -> str:
        provider, slash, name = model.partition("/")
        if name and provider in PROVIDER_NAMES:
            return model
        if not slash and ":" in model:
            return check_spec(model)
        raise ValueError(
            f"write {model!r} as anthropic/MODEL, openai/MODEL or module:callable; the other "
            "providers are azure, bedrock and vertex, and any compatible server is "
            "openai/MODEL with a base_url"
        )

    @field_validator("params")
    @classmethod
    def _sendable(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in params:
            if name in ("max_tokens", "max_completion_tokens"):
                raise ValueError(f"set max_tokens beside the model, not {name} here")
            if name in _NOT_PARAMETERS:
                raise ValueError(f"zicato sets {name} itself; remove it")
        try:
            json.dumps(params, allow_nan=False)
        except ValueError:
            raise ValueError("a request cannot hold inf or nan") from None
        return params

    @model_validator(mode="after")
    def _keys_fit_the_provider(self) -> Self:
        provider = self.spec().provider
        for key, providers in _ONLY_FOR.items():
            if getattr(self, key) and provider not in providers:
                raise ValueError(f"{key} applies only to {' and '.join(providers)}; remove it")
        if self.params and not provider:
            raise ValueError("a callable is given no params; set them inside it")
        return self

    def meaning(self) -> object:
        """Its part in the contract: what changes the replies, wherever the model is served."""
        return [self.model, self.params] if self.params else self.model

    def spec(self) -> ModelSpec:
        price = Price(**self.usd_per_million.model_dump()) if self.usd_per_million else None
        return ModelSpec(**self.model_dump(exclude={"usd_per_million"}), price=price)


class Models(UserModel):
    harness: ModelSettings | None = None
    auxiliary: ModelSettings | None = None
    proposer: ModelSettings | None = None

    def specs(self) -> dict[str, ModelSpec]:
        roles = dict(self) | {"proposer": self.proposer or self.auxiliary}
        return {role: model.spec() for role, model in roles.items() if model}


def _proposer(name: str) -> str:
    if name in BUILT_IN_PROPOSERS:
        return name
    if ":" not in name:
        hint = nearest(name, BUILT_IN_PROPOSERS)
        raise ValueError(f"{name!r} is not rewrite, examples or module:callable{hint}")
    return check_spec(name)


class ProposerSettings(UserModel):
    use: tuple[Annotated[str, AfterValidator(_proposer)], ...] | None = None
    evidence_tokens: Annotated[int, Field(ge=1000, strict=True)] = 12_000  # of runs, in one request
    command: Command | None = None  # a coding agent to run as the proposer
    timeout_seconds: Positive = 1800.0  # for one proposal

    @field_validator("command", mode="before")
    @classmethod
    def _split_like_a_shell(cls, command: Any) -> Any:
        return tuple(shlex.split(command)) if isinstance(command, str) else command


class BudgetSettings(UserModel):
    runs: Count | None = None
    usd: Annotated[float, Field(gt=0, le=NO_CAP, strict=True)] | None = None
    proposals: Annotated[int, Field(ge=0, strict=True)] | None = None
    wall_clock_seconds: Positive | None = None
    outage_seconds: Positive = 120.0

    @field_validator("usd", mode="before")
    @classmethod
    def _inf_lifts_the_cap(cls, usd: Any) -> Any:
        return NO_CAP if usd == math.inf else usd


class Settings(UserModel):
    harness: HarnessSettings
    models: Models = Field(default_factory=Models)
    proposer: ProposerSettings = Field(default_factory=ProposerSettings)
    budget: BudgetSettings = Field(default_factory=BudgetSettings)

    def overridden(self, **sections: dict[str, Any]) -> "Settings":
        """With the values given on the command line; None leaves a value as it is."""
        fields = self.model_dump()
        for section, values in sections.items():
            fields[section] |= {key: value for key, value in values.items() if value is not None}
        return validate(Settings, fields, "options")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_SMALL_FILE_BYTES)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InvalidInput(f"{path.name}: nested too deeply") from None
    except ValueError as error:
        hint = ""
        if "overwrite" in str(error) or "twice" in str(error):
            hint = "; a duplicate key or table, so keep one"
        elif place := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(place[1]) - 1]
            hint = f": {line[:100]!a}"  # escapes show a curly quote or a no-break space
        raise InvalidInput(f"{path.name}: not valid TOML: {error}{hint}") from None


def no_project(root: Path) -> InvalidInput:
    above = next((folder for folder in root.parents if (folder / "zicato.toml").exists()), None)
    first = f"work from {above}, which has one" if above else "run `zicato init`"
    return InvalidInput(
        f"no zicato.toml in {root}; {first}, or point --workspace at PROJECT/.zicato"
    )


def read_settings(root: Path) -> Settings:
    path = root / "zicato.toml"
    if not path.exists():
        raise no_project(root)
    return validate(Settings, read_toml(path), path.name)
