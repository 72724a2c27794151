"""The rules that an eval measures, as a schema file declares them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from zicato.contract.entry import Rubric, Text
from zicato.contract.schema import UserModel, check_spec
from zicato.drift import DriftKind
from zicato.errors import nearest
from zicato.grading.by_model import MODEL_DETECTORS
from zicato.grading.detectors import DETECTED
from zicato.grading.judging import PASS_OR_FAIL
from zicato.judge_evals.nodes import Node, Relation

MISSING_CONTEXT = "missing-context"
DETECTORS = tuple(map(str, (*DETECTED, *MODEL_DETECTORS)))

Severity = Literal["critical", "error", "warning", "info", "ignore"]

# Beyond these, a rule has the keys that all modes share. The first is its wording.
_OWN_KEYS = {
    "inline": ("body",),
    "python": ("body",),
    "detector": ("body",),
    "rubric": ("rubric", "threshold", "scale", "reads"),
    "semantic": ("rubric", "verdicts", "scope"),
}


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Meaning(UserModel):
    description: Text
    guidance: str = ""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"description": value} if isinstance(value, str) else value


class RuleSpec(UserModel):
    id: Text = Field(validation_alias=AliasChoices("id", "name"))  # a board's judge has a name
    mode: Literal["semantic", "inline", "python", "rubric", "detector"] = "semantic"
    description: str = ""
    category: str = ""
    filter: dict[str, Annotated[tuple[Any, ...], BeforeValidator(listed)]] = Field(
        default_factory=dict
    )
    severity: Severity | dict[str, Severity] = "warning"
    body: str = ""
    rubric: str = ""
    threshold: float | None = None
    scale: tuple[float, float] = (0.0, 10.0)
    reads: Literal["final_output", "conversation_end"] = "final_output"
    verdicts: dict[Annotated[str, Field(pattern=r"^\w[\w -]*$")], Meaning] | None = None
    scope: Annotated[tuple[Relation, ...], BeforeValidator(listed)] = ()

    @model_validator(mode="after")
    def _fits_its_mode(self) -> Self:
        own = _OWN_KEYS[self.mode]
        others = {key for keys in _OWN_KEYS.values() for key in keys} - set(own)
        if foreign := others & self.model_fields_set:
            raise ValueError(f"mode {self.mode!r} takes no {min(foreign)!r}; remove it or set mode")
        if not self.wording.strip():
            raise ValueError(f"a rule of mode {self.mode!r} needs its {own[0]!r}")
        if self.mode == "python":
            check_spec(self.body)
        elif self.mode == "detector" and self.wording not in DETECTORS:
            hint = nearest(self.wording, DETECTORS) or f"; they are {', '.join(DETECTORS)}"
            raise ValueError(f"{self.wording!r} is no built-in detector{hint}")
        elif self.mode == "rubric":
            low, high = self.scale
            if self.threshold is None or not low < self.threshold <= high:
                raise ValueError(f"to give verdicts it needs a threshold in ({low:g}, {high:g}]")
        return self

    @model_validator(mode="after")
    def _tells_verdicts_apart(self) -> Self:
        names = list(self.meanings)
        if MISSING_CONTEXT in names:
            raise ValueError(f"the verdict {MISSING_CONTEXT!r} is reserved; rename it")
        if len({name.lower() for name in names}) < len(names):
            raise ValueError("verdicts must differ by more than letter case")
        for name in self.severity if isinstance(self.severity, dict) else ():
            if name not in (*names, MISSING_CONTEXT):
                raise ValueError(f"severity names {name!r}, which is no verdict of this rule")
        if not 0 < len(self.failing) < len(names):
            raise ValueError(
                "some verdicts must fail and some pass; name the failing ones in severity, "
                "as in severity: {VERDICT: 'warning'}"
            )
        return self

    @property
    def wording(self) -> str:
        """The criterion, the import path or the drift kind."""
        if self.mode == "detector":
            return self.body or self.id
        return self.body if self.mode == "python" else self.body or self.rubric or self.description

    @property
    def meanings(self) -> Mapping[str, str]:
        if self.verdicts is None:
            return PASS_OR_FAIL
        return {n: f"{m.description} {m.guidance}".strip() for n, m in self.verdicts.items()}

    @property
    def failing(self) -> set[str]:
        """The verdicts that raise an alarm."""
        levels: dict[str, str] = {"fail": "warning"}
        levels |= self.severity if isinstance(self.severity, dict) else {}
        return {name for name in self.meanings if levels.get(name, "ignore") != "ignore"}

    @property
    def needs_model(self) -> bool:
        if self.mode == "detector":
            return DriftKind(self.wording) in MODEL_DETECTORS
        return self.mode != "python"

    def as_rubric(self) -> Rubric | None:
        if self.mode != "rubric":
            return None
        return Rubric(rubric=self.wording, threshold=self.threshold, scale=self.scale)

    def skips(self, node: Node) -> str:
        """Why the rule does not judge a node, if it does not."""
        if self.mode in ("python", "detector") and not node.is_run:
            return "it judges runs, and this node is a document"
        if self.needs_model and node.data.get("status") == "aborted" and node.is_run:
            return "a model never judges an aborted run"
        for key, wanted in self.filter.items():
            if not any(value in wanted for value in listed(node.data.get(key))):
                return f"its filter on {key!r} leaves the node out"
        return ""
