"""Validation shared by users' files: strict models, and errors that name the field and the fix."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from zicato.base.drift import DriftKind
from zicato.base.errors import InvalidInput, nearest
from zicato.base.text import one_line

M = TypeVar("M", bound=BaseModel)

_PLAINER = {
    "tuple_type": "must be a list, in [ ]",
    "dict_type": "must be an object, with keys and values",
    "model_type": "must be an object, with keys and values",
    "string_type": "must be a string, in double quotes",
    "string_unicode": "must be whole Unicode text",
    "string_too_short": "must have some text",
    "too_short": "must have an item",
    "float_type": "must be a number, without quotes",
    "int_type": "must be a whole number, without quotes",
}


class UserModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    hints: ClassVar[Mapping[str, str]] = {}  # for keys that people often get wrong

    @model_validator(mode="wrap")
    @classmethod
    def _explain_unknown_keys(cls, data: Any, handler: ModelWrapValidatorHandler[Any]) -> Any:
        try:
            return handler(data)
        except ValidationError as error:
            details = [cls._explained(detail) for detail in error.errors()]
            raise ValidationError.from_exception_data(cls.__name__, details) from None

    @classmethod
    def _explained(cls, detail: ErrorDetails) -> InitErrorDetails:
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            key = str(detail["loc"][-1])
            valid = f"; the keys here are {', '.join(cls.model_fields)}"
            fix = f"; {cls.hints[key]}" if key in cls.hints else nearest(key, cls.model_fields)
            message = f"unknown key{fix or valid}"
        elif detail["type"] == "missing":
            message = "is required; add it"
        elif detail["type"] not in ("explained", "value_error"):
            message = _PLAINER.get(detail["type"]) or message.replace("Input should", "must")
            message += f", not {one_line(repr(detail['input']), 40)}"
        error = PydanticCustomError("explained", "{message}", {"message": message})
        return {"type": error, "loc": detail["loc"], "input": detail["input"]}


def validate(model: type[M], data: object, where: str) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InvalidInput(*(_problem(where, detail) for detail in error.errors())) from None


def _problem(where: str, detail: ErrorDetails) -> str:
    parts = [f"[{p}]" if isinstance(p, int) else f".{p}" for p in detail["loc"] if p != "[key]"]
    field = "".join(parts).removeprefix(".")
    field = one_line(field, 120)
    return f"{where}: {field}: {detail['msg']}" if field else f"{where}: {detail['msg']}"


def _known_drift(token: object) -> object:
    if token in list(DriftKind):
        return token
    short = str(token).lower().removeprefix("drift_kind_")
    if short in list(DriftKind):
        raise ValueError(f"write {token!r} as {short!r}: drift kinds are short and lowercase")
    raise ValueError(f"unknown drift kind {token!r}; the valid ones are {', '.join(DriftKind)}")


def check_spec(spec: str) -> str:
    names = spec.replace(":", ".", 1).split(".")
    if len(names) < 2 or not all(name.isidentifier() for name in names):
        raise ValueError(f"{one_line(spec, 60)!r} is not an import path; write module:function")
    return spec


DriftToken = Annotated[DriftKind, BeforeValidator(_known_drift)]
Spec = Annotated[str, AfterValidator(check_spec)]
Amount = Annotated[float, Field(ge=0, le=1e9, strict=True)]
Positive = Annotated[float, Field(gt=0, le=1e9, strict=True)]
Count = Annotated[int, Field(gt=0, le=10**9, strict=True)]
