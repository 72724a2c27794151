"""Putting a case to the code that judges a live run. Labels never come this far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from zicato.contract.entry import Rubric
from zicato.drift import DriftKind
from zicato.events import DriftReported
from zicato.grading.by_model import (
    RUN_LIMIT,
    STEP_LIMIT,
    detector_rule,
    grade_rubric,
    rubric_work,
    turn_subjects,
)
from zicato.grading.detectors import detect
from zicato.grading.judging import Judgement, Rule, Subject, judge
from zicato.grading.python_judges import replay
from zicato.judge_evals.nodes import Node
from zicato.judge_evals.rules import MISSING_CONTEXT, RuleSpec
from zicato.judge_evals.spaces import Space
from zicato.models.gateway import Caller, Gateway
from zicato.text import clip

RELATED_LIMIT = 4000  # characters of each related node

_RESERVED = {
    MISSING_CONTEXT: "only if a mark such as [… 120 characters cut …] hides what you need to decide"
}


@dataclass(frozen=True)
class Question:
    """All that a model is shown of one case."""

    rule: Rule
    parts: tuple[tuple[str, str], ...]  # text and context: one for each turn, or just one
    rubric: Rubric | None = None
    reference: str | None = None

    @property
    def size(self) -> int:
        return sum(len(text) + len(context) for text, context in self.parts)


# Questions that have the same parts, which a request then holds only once.
Bundle = Sequence[Question]


def question_for(space: Space, rule: RuleSpec, node: Node) -> Question:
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
    related = space.family.related(node, rule.scope) if rule.scope else []
    context = "\n\n".join(
        f"Related as {' and '.join(relations)}:\n{clip(other.text, RELATED_LIMIT)}"
        for relations, other in related
    )
    return Question(asked, ((clip(node.text, RUN_LIMIT), clip(context, STEP_LIMIT)),))


async def ask(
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
    remaining, judgements = iter(answers), []
    for bundle in bundles:
        turns = [next(remaining) for _ in bundle[0].parts]
        judgements += [_of_run([turn[q.rule.name] for turn in turns]) for q in bundle]
    return judgements


def _of_run(turns: Sequence[Judgement]) -> Judgement:
    """A run fails if any of its turns does."""
    if len(turns) == 1:
        return turns[0]
    decisive = next((turn for turn in turns if turn.verdict == "fail"), turns[-1])
    chances = [turn.probabilities["pass"] for turn in turns if turn.probabilities]
    if len(chances) < len(turns):
        return Judgement(decisive.verdict, decisive.evidence)
    clean = math.prod(chances)
    return Judgement(decisive.verdict, decisive.evidence, {"pass": clean, "fail": 1 - clean})


def decide(rule: RuleSpec, node: Node) -> Judgement:
    """The verdict of a detector or a python judge. Raises whatever the judge raises."""
    if rule.mode == "python":
        spec = {"name": rule.id, "severity": "warning", "body": rule.body}
        details = [violation.detail for violation in replay(spec, node.events)]
    else:
        own = [event for event in node.events if not isinstance(event, DriftReported)]
        details = [drift.detail for drift in detect(own) if drift.kind == rule.wording]
    return Judgement("fail" if details else "pass", "; ".join(dict.fromkeys(details)))
