"""One line of a board."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self

import orjson
from pydantic import AliasChoices, Field, ValidationInfo, field_validator, model_validator

from zicato.base.drift import DriftSeverity
from zicato.base.errors import InvalidInput
from zicato.base.files import parse_json
from zicato.contract.reply_schemas import check_schema
from zicato.contract.schema import Count, DriftToken, Positive, UserModel, check_spec, validate
from zicato.predicates import check_expected

DEFAULT_MAX_TURNS = 8
BUILT_IN = "zicato.predicates"

Text = Annotated[str, Field(min_length=1)]

ID = re.compile(r"[A-Za-z0-9_]([A-Za-z0-9_.-]{0,126}[A-Za-z0-9_-])?")
JUDGE_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,127}")
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
OWN_FIELD = {
    "input": "single_turn",
    "turns": "multi_turn_scripted",
    "user_persona": "multi_turn_emulated",
}


class Header(UserModel):
    board_meta: Literal[True] = True
    disable_drift: tuple[DriftToken, ...] = ()
    judge_only: bool = False  # accepted, and changes nothing: zicato never steers a run


class Rubric(UserModel):
    rubric: Text
    threshold: float | None = None
    scale: tuple[float, float] = (0.0, 10.0)

    @model_validator(mode="after")
    def _in_scale(self) -> Self:
        low, high = self.scale
        if low >= high:
            raise ValueError("scale must be [low, high], with low below high")
        if self.threshold is not None and not low <= self.threshold <= high:
            raise ValueError(f"threshold must lie within the scale, {low:g} to {high:g}")
        return self


class Expectation(UserModel):
    kind: Literal["predicate", "expected_text", "regex", "json_schema", "rubric"]
    spec: Any  # text; a schema or rubric is held parsed, however it was written
    reads: Literal["final_output", "conversation_end"] = "final_output"

    @field_validator("spec")
    @classmethod
    def _usable(cls, spec: Any, info: ValidationInfo) -> Any:
        kind = info.data.get("kind")
        _storable(spec)
        if kind in ("json_schema", "rubric"):
            try:
                spec = parse_json(spec) if isinstance(spec, str) else spec
            except ValueError as error:
                shape = '{"rubric": "…", "threshold": 7}' if kind == "rubric" else "a JSON Schema"
                raise ValueError(f"not valid JSON ({error}); write {shape}") from None
            if kind == "rubric":
                return _rubric(spec)
            check_schema(_storable(spec))
            return spec
        if kind and not (isinstance(spec, str) and spec):
            raise ValueError("must be a string, and not empty")
        if kind == "regex":
            try:
                re.compile(spec)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"not a valid regular expression: {error}") from None
        return check_spec(spec) if kind == "predicate" else spec


class Judge(UserModel):
    hints: ClassVar = {"kind": "write 'mode'", "criterion": "write 'body'"}

    name: str
    mode: Literal["inline", "python"]
    body: Text
    severity: DriftSeverity = DriftSeverity.WARNING

    @field_validator("name")
    @classmethod
    def _slug(cls, name: str) -> str:
        if not JUDGE_NAME.fullmatch(name):
            raise ValueError("must be up to 128 of a-z 0-9 _ and -, as in 'no_made_up_numbers'")
        return name

    @field_validator("body")
    @classmethod
    def _importable(cls, body: str, info: ValidationInfo) -> str:
        return check_spec(body) if info.data.get("mode") == "python" else body


class Turn(UserModel):
    user: Text


class Persona(UserModel):
    goal: Text
    constraints: str
    stop_when: Text

    @field_validator("constraints", mode="before")
    @classmethod
    def _not_a_list(cls, value: object) -> object:
        if isinstance(value, list):
            raise ValueError("must be a single string, not a list; join the items")
        return value


class Entry(UserModel):
    hints: ClassVar = {
        "expectations": "write 'expectation': one object, not a list",
        "budget_s": "it is another name for wall_clock_budget_seconds, so keep one",
        "board_meta": "the header is no entry; put it on the board's first line",
        "disable_drift": 'it belongs in a first line {"board_meta": true, "disable_drift": […]}',
    }

    id: str
    kind: Literal["single_turn", "multi_turn_scripted", "multi_turn_emulated"]
    wall_clock_budget_seconds: Positive = Field(
        validation_alias=AliasChoices("wall_clock_budget_seconds", "budget_s")
    )
    weight: Positive = 1.0
    tags: tuple[str, ...] = ()
    context: dict[str, Any] = Field(default_factory=dict)
    input: Text | None = Field(None, validate_default=True)
    turns: Annotated[tuple[Turn, ...], Field(min_length=1)] | None = Field(
        None, validate_default=True
    )
    user_persona: Persona | None = Field(None, validate_default=True)
    max_turns: Count | None = None
    expectation: Expectation | None = None
    expected: Any = None
    judges: tuple[Judge, ...] = ()

    @field_validator("id")
    @classmethod
    def _safe_as_folder(cls, value: str) -> str:
        if not ID.fullmatch(value):
            raise ValueError(
                "must be safe as a folder name: up to 128 of A-Z a-z 0-9 _ - and ., "
                "not starting with - or . and not ending with ."
            )
        if _DEVICE.fullmatch(value):
            raise ValueError(f"{value!r} names a device on Windows; choose another id")
        return value

    @field_validator(*OWN_FIELD)
    @classmethod
    def _fits_kind(cls, value: object, info: ValidationInfo) -> object:
        kind = info.data.get("kind")
        owner = OWN_FIELD[str(info.field_name)]
        if kind == owner and value is None:
            raise ValueError(f"is required in a {kind} entry; add it")
        if kind not in (owner, None) and value is not None:
            raise ValueError(f"belongs to {owner} entries; remove it or change the kind")
        return value

    @field_validator("expectation")
    @classmethod
    def _readable(cls, value: Expectation | None, info: ValidationInfo) -> Expectation | None:
        if value and value.reads == "conversation_end" and info.data.get("kind") == "single_turn":
            raise ValueError("a single_turn entry cannot read conversation_end; use final_output")
        return value

    @field_validator("expected", "context")
    @classmethod
    def _storable(cls, value: object) -> object:
        return _storable(value)

    @field_validator("judges")
    @classmethod
    def _named_once(cls, judges: tuple[Judge, ...]) -> tuple[Judge, ...]:
        names = [judge.name for judge in judges]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"{repeated[0]!r} is listed twice; keep one")
        return judges

    @model_validator(mode="after")
    def _has_answer(self) -> Self:
        check = self.expectation
        if not (check and check.kind == "predicate" and check.spec.startswith(BUILT_IN)):
            return self
        if self.expected is None:
            raise ValueError("expected: a built-in predicate compares the reply with it; add it")
        try:
            check_expected(check.spec[len(BUILT_IN) + 1 :], self.expected)
        except ValueError as error:
            raise ValueError(f"expected: {error}") from None
        return self

    @property
    def script(self) -> list[str]:
        """The user's turns, where they are fixed."""
        turns = [self.input] if self.input else [turn.user for turn in self.turns or ()]
        return turns[: self.max_turns]

    @property
    def turn_limit(self) -> int:
        return len(self.script) or self.max_turns or DEFAULT_MAX_TURNS

    @property
    def answer(self) -> str | None:
        """The reference answer as text, if the entry gives one."""
        if isinstance(self.expected, str):
            return self.expected
        if self.expected is not None:
            return json.dumps(self.expected, ensure_ascii=False)
        if self.expectation and self.expectation.kind == "expected_text":
            return str(self.expectation.spec)
        return None

    def code(self) -> list[str]:
        """The import paths of its predicate and python judges."""
        specs = [judge.body for judge in self.judges if judge.mode == "python"]
        if self.expectation and self.expectation.kind == "predicate":
            specs.append(self.expectation.spec)
        return specs


def _rubric(spec: object) -> dict[str, Any]:
    try:
        return validate(Rubric, spec, "rubric").model_dump(mode="json")
    except InvalidInput as error:
        raise ValueError("; ".join(error.problems)) from None


def _storable(value: Any) -> Any:
    try:
        if orjson.loads(orjson.dumps(value)) == value:
            return value
    except TypeError:
        pass
    raise ValueError("holds half a Unicode character or too large a number; correct or quote it")
