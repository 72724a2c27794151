"""How well verdicts match labels. The field names, in camel case, are those of `--json`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict, field_serializer
from pydantic.alias_generators import to_camel

from zicato.base.estimate import Estimate
from zicato.base.redact import redact
from zicato.base.stats import cohen_kappa, mean_interval
from zicato.grading.judging import Judgement
from zicato.judge_evals.rules import MISSING_CONTEXT
from zicato.judge_evals.suites import Case
from zicato.workspace.records import Spent

CLOSEST_SHOWN = 3  # for each rule, as structured-context shows
ALL_RULES = "*"  # the id of the score over all of an eval's rules

JudgementOrError = Judgement | str


@dataclass(frozen=True)
class JudgedCase:
    case: Case
    results: list[JudgementOrError]  # one for each run

    @property
    def judgements(self) -> list[Judgement]:
        return [result for result in self.results if isinstance(result, Judgement)]

    @property
    def verdicts(self) -> list[str]:
        return [judgement.verdict for judgement in self.judgements]

    @property
    def agreement(self) -> float:
        return sum(verdict in self.case.accepted for verdict in self.verdicts) / len(self.results)

    @property
    def has_errors(self) -> bool:
        return len(self.judgements) < len(self.results)

    @property
    def is_stable(self) -> bool:
        return not self.has_errors and len(set(self.verdicts)) == 1

    @property
    def probabilities(self) -> list[float]:
        """Of an accepted verdict, in each judgement that has probabilities."""
        return [
            sum(judgement.probabilities.get(verdict, 0.0) for verdict in self.case.accepted)
            for judgement in self.judgements
            if judgement.probabilities
        ]

    @property
    def alarms(self) -> list[bool]:
        """For each judgement, whether its verdict is a failing one."""
        failing = self.case.rule.failing
        return [verdict in failing for verdict in self.verdicts]

    @property
    def should_fail(self) -> bool | None:
        """None if the label accepts a passing verdict and a failing one, or neither."""
        failing = self.case.rule.failing
        sides = {verdict in failing for verdict in self.case.accepted if verdict != MISSING_CONTEXT}
        return sides.pop() if len(sides) == 1 else None


class _Reported(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True)


class MissedCase(_Reported):
    node_id: str
    expected: tuple[str, ...]
    got: list[str]
    evidence: str | None


class CloseCase(_Reported):
    node_id: str
    probability: float


class RuleScore(_Reported):
    rule_id: str
    cases: int
    runs: int
    agreement: float
    agreement_interval: Estimate
    stable: float
    expected_probability: float | None
    with_probabilities: int  # how many judgements have them
    kappa: float | None
    false_alarm_rate: Estimate | None
    miss_rate: Estimate | None
    precision: float | None
    recall: float | None
    confusion: dict[str, dict[str, int]]  # judgements by label, then by verdict
    reserved: int
    errors: int
    misses: list[MissedCase]
    closest: list[CloseCase]

    @field_serializer("agreement_interval")
    def _bounds(self, interval: Estimate) -> tuple[float, float]:
        return interval.low, interval.high


class EvalReport(_Reported):
    eval: str
    provider: str
    scores: list[RuleScore]
    overall: RuleScore  # of all its rules together
    requests: int
    tokens: int
    usd: float | None  # None: the price is unknown
    runs: list[list[dict[str, Any]]]


def score_eval(
    eval: str, provider: str, cases: Sequence[JudgedCase], calls: Sequence[Spent] = ()
) -> EvalReport:
    by_rule = defaultdict(list)
    for judged in cases:
        by_rule[judged.case.rule.id].append(judged)
    return EvalReport(
        eval=eval,
        provider=provider,
        scores=[score_rule(rule_id, of_rule) for rule_id, of_rule in by_rule.items()],
        overall=score_rule(ALL_RULES, cases).model_copy(update={"misses": [], "closest": []}),
        requests=len(calls),
        tokens=sum(call.tokens for call in calls),
        usd=None if any(call.unpriced for call in calls) else sum(call.usd for call in calls),
        runs=[
            [_run_entry(judged.case, judged.results[run]) for judged in cases]
            for run in range(len(cases[0].results))
        ],
    )


def score_rule(rule_id: str, cases: Sequence[JudgedCase]) -> RuleScore:
    """A case enters each interval once, as its mean over the runs: repeats are not new evidence."""
    agreement = mean_interval([judged.agreement for judged in cases], 0, 1)
    probabilities = [chance for judged in cases for chance in judged.probabilities]
    closest = [
        CloseCase(node_id=judged.case.node.id, probability=fmean(judged.probabilities))
        for judged in cases
        if judged.agreement == 1 and judged.probabilities
    ]

    alarms_due = [judged.alarms for judged in cases if judged.should_fail is True]
    alarms_not_due = [judged.alarms for judged in cases if judged.should_fail is False]
    miss_rate = _rate([[not alarm for alarm in alarms] for alarms in alarms_due])
    true_alarms = sum(map(sum, alarms_due))
    all_alarms = true_alarms + sum(map(sum, alarms_not_due))

    pairs = [
        (judged.case.accepted[0], verdict)
        for judged in cases
        if len(judged.case.accepted) == 1
        for verdict in judged.verdicts
    ]
    confusion: dict[str, dict[str, int]] = defaultdict(dict)
    for (label, verdict), number in sorted(Counter(pairs).items()):
        confusion[label][verdict] = number

    return RuleScore(
        rule_id=rule_id,
        cases=len(cases),
        runs=len(cases[0].results),
        agreement=agreement.value,
        agreement_interval=agreement,
        stable=fmean(judged.is_stable for judged in cases),
        expected_probability=fmean(probabilities) if probabilities else None,
        with_probabilities=len(probabilities),
        kappa=cohen_kappa(pairs),
        false_alarm_rate=_rate(alarms_not_due),
        miss_rate=miss_rate,
        precision=true_alarms / all_alarms if all_alarms else None,
        recall=1 - miss_rate.value if miss_rate else None,
        confusion=confusion,
        reserved=sum(judged.verdicts.count(MISSING_CONTEXT) for judged in cases),
        errors=sum(judged.has_errors for judged in cases),
        misses=[_missed(judged) for judged in cases if judged.agreement < 1],
        closest=sorted(closest, key=lambda close: close.probability)[:CLOSEST_SHOWN],
    )


def as_json(reports: Sequence[EvalReport]) -> list[dict[str, Any]]:
    return redact([r.model_dump(mode="json", by_alias=True, exclude_none=True) for r in reports])


def _rate(cases: Sequence[Sequence[bool]]) -> Estimate | None:
    """Over the cases that got any verdict."""
    means = [fmean(runs) for runs in cases if runs]
    return mean_interval(means, 0, 1) if means else None


def _missed(judged: JudgedCase) -> MissedCase:
    case = judged.case
    got = [r.verdict if isinstance(r, Judgement) else f"error: {r}" for r in judged.results]
    wrong = [one for one in judged.judgements if one.verdict not in case.accepted]
    evidence = wrong[0].evidence if wrong else ""
    return MissedCase(
        node_id=case.node.id, expected=case.accepted, got=got, evidence=evidence or None
    )


def _run_entry(case: Case, result: JudgementOrError) -> dict[str, Any]:
    fields = {"error": result} if isinstance(result, str) else vars(result)
    shown = {key: value for key, value in fields.items() if value}
    return {"nodeId": case.node.id, "ruleId": case.rule.id, "result": shown}
