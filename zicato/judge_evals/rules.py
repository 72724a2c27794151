"""The rules that an eval measures, and how each is put to the code that judges live runs.

Labels never come this far, so no judge can see one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from zicato.base.drift import DriftKind
from zicato.base.errors import nearest
from zicato.base.events import DriftReported
from zicato.base.text import clip
from zicato.contract.entry import Rubric, Text
from zicato.contract.schema import UserModel, check_spec
from zicato.grading.by_model import (
    MODEL_DETECTORS,
    RUN_LIMIT,
    STEP_LIMIT,
    detector_rule,
    grade_rubric,
    rubric_work,
    turn_subjects,
)
from zicato.grading.detectors import DETECTED, detect
from zicato.grading.judging import PASS_OR_FAIL, Judgement, Rule, Subject, judge
from zicato.grading.python_judges import replay
from zicato.judge_evals.nodes import Node, NodeTree, Relation
from zicato.models.gateway import Caller, Gateway

RELATED_LIMIT = 4000  # characters of each related node: about a page
MISSING_CONTEXT = "missing-context"
DETECTORS = tuple(map(str, (*DETECTED, *MODEL_DETECTORS)))

Severity = Literal["critical", "error", "warning", "info", "ignore"]

# The keys that belong to each mode. The first of them holds the wording of the rule.
_OWN_KEYS = {
    "inline": ("body",),
    "python": ("body",),
    "detector": ("body",),
    "rubric": ("rubric", "threshold", "scale", "reads"),
    "semantic": ("rubric", "verdicts", "scope"),
}
_STRUCTURED_CONTEXT_KEYS = ("id", "description", "category", "severity", *_OWN_KEYS["semantic"])
_RESERVED = {
    MISSING_CONTEXT: "only if a mark such as [… 120 characters cut …] hides what you need to decide"
}


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class VerdictMeaning(UserModel):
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
    verdicts: dict[Annotated[str, Field(pattern=r"^\w[\w -]*$")], VerdictMeaning] | None = None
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
    def _has_sound_verdicts(self) -> Self:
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
        if self.mode == "python":
            return self.body
        return self.body or self.rubric or self.description

    @property
    def meanings(self) -> Mapping[str, str]:
        if self.verdicts is None:
            return PASS_OR_FAIL
        return {n: f"{m.description} {m.guidance}".strip() for n, m in self.verdicts.items()}

    @property
    def failing(self) -> set[str]:
        """The verdicts that raise an alarm."""
        levels: dict[str, str] = {"fail": "warning"}
        if isinstance(self.severity, dict):
            levels |= self.severity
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


def from_structured_context(rules: Sequence[object]) -> tuple[dict[int, object], list[str]]:
    """Its semantic rules in our form, by their places in the list, and the ids of the others.

    There a rule's `type` is the type of the nodes that it judges, and `semantic` holds what the
    judge is told. The keys that only steer that tool's validator are left out.
    """
    semantic: dict[int, object] = {}
    others = []
    for index, rule in enumerate(rules):
        if not isinstance(rule, dict):
            semantic[index] = rule
            continue
        for_judge = rule.get("semantic", not rule.keys() & {"check", "$ref"})
        if for_judge in (False, None):
            others.append(str(rule.get("id", "")))
            continue
        if isinstance(for_judge, str):
            for_judge = {"rubric": for_judge}
        given = rule | for_judge if isinstance(for_judge, dict) else rule
        fields = {key: given[key] for key in _STRUCTURED_CONTEXT_KEYS if key in given}
        if fields.get("scope") in ("global", "local"):  # how often its validator runs the rule
            del fields["scope"]
        if "type" in rule:
            fields["filter"] = {"type": rule["type"]}
        semantic[index] = fields
    return semantic, others


@dataclass(frozen=True)
class Question:
    """All that a model is shown of one case. Its repr is in the key of each stored judgement."""

    rule: Rule
    parts: tuple[tuple[str, str], ...]  # text and context: one for each turn, or just one
    rubric: Rubric | None = None
    reference: str | None = None

    @property
    def size(self) -> int:
        return sum(len(text) + len(context) for text, context in self.parts)


# Questions that have the same parts, which a request then holds only once.
Bundle = Sequence[Question]


def question_for(tree: NodeTree, rule: RuleSpec, node: Node) -> Question:
    asked = Rule(rule.id, rule.wording, rule.meanings)
    if rubric := rule.as_rubric():
        if not node.is_run:
            return Question(asked, ((node.text, ""),), rubric)
        expected = node.data.get("expected")
        reference = None if expected is None else str(expected)
        return Question(asked, ((rubric_work(node.events, rule.reads), ""),), rubric, reference)
    if rule.mode == "detector":
        asked = detector_rule(DriftKind(rule.wording))
    if rule.mode != "semantic" and node.is_run:
        return Question(asked, tuple((s.text, s.context) for s in turn_subjects(node.events, ())))
    if rule.mode == "semantic" and (rule.scope or len(node.text) > RUN_LIMIT):
        asked = Rule(rule.id, rule.wording, {**rule.meanings, **_RESERVED})
    related = tree.related(node, rule.scope) if rule.scope else []
    context = "\n\n".join(
        f"Related as {' and '.join(relations)}:\n{clip(other.text, RELATED_LIMIT)}"
        for relations, other in related
    )
    return Question(asked, ((clip(node.text, RUN_LIMIT), clip(context, STEP_LIMIT)),))


async def ask_model(
    gateway: Gateway,
    model: str,
    bundles: Sequence[Bundle],
    caller: Caller,
    *,
    packed: bool = False,
    logprobs: bool = False,
) -> list[Judgement]:
    """A judgement for each question, in order. Unpacked, the requests are those of `evolve`."""
    first = bundles[0][0]
    if first.rubric:  # it has a request of its own
        work = first.parts[0][0]
        checked = await grade_rubric(gateway, model, first.rubric, work, first.reference, caller)
        evidence = f"Scored {checked.metrics['rubric_score']:g}. {checked.detail}"
        return [Judgement("pass" if checked.passed else "fail", evidence)]
    subjects = [
        Subject(text, list({q.rule.name: q.rule for q in bundle}.values()), context)
        for bundle in bundles
        for text, context in bundle[0].parts
    ]
    answers = []
    for request in [subjects] if packed else [[subject] for subject in subjects]:
        answers += await judge(gateway, model, request, caller, logprobs=logprobs)
    remaining = iter(answers)
    judgements = []
    for bundle in bundles:
        turns = [next(remaining) for _ in bundle[0].parts]
        judgements += [_judgement_of_run([turn[q.rule.name] for turn in turns]) for q in bundle]
    return judgements


def _judgement_of_run(turns: Sequence[Judgement]) -> Judgement:
    """A run fails if any of its turns does."""
    if len(turns) == 1:
        return turns[0]
    decisive = next((turn for turn in turns if turn.verdict == "fail"), turns[-1])
    chances = [turn.probabilities["pass"] for turn in turns if turn.probabilities]
    if len(chances) < len(turns):
        return Judgement(decisive.verdict, decisive.evidence)
    clean = math.prod(chances)
    return Judgement(decisive.verdict, decisive.evidence, {"pass": clean, "fail": 1 - clean})


def decide_by_code(rule: RuleSpec, node: Node) -> Judgement:
    """The verdict of a detector or a python judge. Raises whatever the judge raises."""
    if rule.mode == "python":
        spec = {"name": rule.id, "severity": "warning", "body": rule.body}
        details = [violation.detail for violation in replay(spec, node.events)]
    else:
        observed = [event for event in node.events if not isinstance(event, DriftReported)]
        details = [drift.detail for drift in detect(observed) if drift.kind == rule.wording]
    return Judgement("fail" if details else "pass", "; ".join(dict.fromkeys(details)))
