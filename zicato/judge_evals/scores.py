"""How well verdicts match labels. The field names, in camel case, are those of `--json`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from zicato.grading.judging import Judgement
from zicato.judge_evals.rules import MISSING_CONTEXT
from zicato.judge_evals.suites import Case
from zicato.judge_evals.trials import Result, Trial
from zicato.stats import Interval, cohen_kappa, mean_interval

CLOSEST = 3

Row = tuple[Case, Sequence[Result]]


class _Reported(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True)


class Miss(_Reported):
    node_id: str
    expected: tuple[str, ...]
    got: list[str]
    evidence: str | None


class Close(_Reported):
    node_id: str
    probability: float


class Score(_Reported):
    rule_id: str
    cases: int
    runs: int
    agreement: float
    agreement_interval: tuple[float, float]
    stable: float
    expected_probability: float | None
    with_probabilities: int  # judgements
    kappa: float | None
    false_alarm_rate: Interval | None
    miss_rate: Interval | None
    precision: float | None
    recall: float | None
    confusion: dict[str, dict[str, int]]  # judgements by label, then by verdict
    reserved: int
    errors: int
    misses: list[Miss]
    closest: list[Close]


class Report(_Reported):
    eval: str
    provider: str
    scores: list[Score]
    overall: Score  # of all its rules together
    requests: int
    tokens: int
    usd: float | None  # None: the price is unknown
    runs: list[list[dict[str, Any]]]


def report(trial: Trial) -> Report:
    rows: list[Row] = list(zip(trial.cases, trial.results, strict=True))
    by_rule = defaultdict(list)
    for row in rows:
        by_rule[row[0].rule.id].append(row)
    prices = [usage.usd for usage in trial.usage]
    return Report(
        eval=trial.eval,
        provider=trial.provider,
        scores=[score(rule_id, own) for rule_id, own in by_rule.items()],
        overall=score("*", rows).model_copy(update={"misses": [], "closest": []}),
        requests=len(trial.usage),
        tokens=sum(usage.tokens for usage in trial.usage),
        usd=None if None in prices else sum(filter(None, prices)),
        runs=[
            [_record(case, result) for case, result in zip(trial.cases, run, strict=True)]
            for run in zip(*trial.results, strict=True)
        ],
    )


def score(rule_id: str, rows: Sequence[Row]) -> Score:
    """A case enters each interval once, as its mean over the runs: repeats are not new evidence."""
    agreed, misses, closest = [], [], []
    chances: list[float] = []
    false_alarms: list[list[bool]] = []
    caught: list[list[bool]] = []
    pairs: list[tuple[str, str]] = []
    stable = errors = reserved = 0
    for case, results in rows:
        judged = [result for result in results if isinstance(result, Judgement)]
        verdicts = [judgement.verdict for judgement in judged]
        agreed.append(sum(verdict in case.accepted for verdict in verdicts) / len(results))
        errors += len(judged) < len(results)
        stable += len(judged) == len(results) and len(set(verdicts)) == 1
        reserved += verdicts.count(MISSING_CONTEXT)
        own = [
            sum(judgement.probabilities.get(verdict, 0.0) for verdict in case.accepted)
            for judgement in judged
            if judgement.probabilities
        ]
        chances += own
        if agreed[-1] < 1:
            misses.append(_miss(case, results))
        elif own:
            closest.append(Close(node_id=case.node.id, probability=fmean(own)))
        if len(case.accepted) == 1:
            pairs += [(case.accepted[0], verdict) for verdict in verdicts]
        failing = case.rule.failing
        alarms = [verdict in failing for verdict in verdicts]
        due = {verdict in failing for verdict in case.accepted if verdict != MISSING_CONTEXT}
        if alarms and len(due) == 1:
            (caught if True in due else false_alarms).append(alarms)

    agreement = mean_interval(agreed, 0, 1)
    miss_rate = _rate([[not alarm for alarm in alarms] for alarms in caught])
    right, wrong = sum(map(sum, caught)), sum(map(sum, false_alarms))
    confusion: dict[str, dict[str, int]] = defaultdict(dict)
    for (label, verdict), number in sorted(Counter(pairs).items()):
        confusion[label][verdict] = number
    return Score(
        rule_id=rule_id,
        cases=len(rows),
        runs=len(rows[0][1]),
        agreement=agreement.value,
        agreement_interval=(agreement.low, agreement.high),
        stable=stable / len(rows),
        expected_probability=fmean(chances) if chances else None,
        with_probabilities=len(chances),
        kappa=cohen_kappa(pairs),
        false_alarm_rate=_rate(false_alarms),
        miss_rate=miss_rate,
        precision=right / (right + wrong) if right + wrong else None,
        recall=1 - miss_rate.value if miss_rate else None,
        confusion=confusion,
        reserved=reserved,
        errors=errors,
        misses=misses,
        closest=sorted(closest, key=lambda close: close.probability)[:CLOSEST],
    )


def _rate(cases: Sequence[Sequence[bool]]) -> Interval | None:
    return mean_interval([fmean(case) for case in cases], 0, 1) if cases else None


def _miss(case: Case, results: Sequence[Result]) -> Miss:
    got = [r.verdict if isinstance(r, Judgement) else f"error: {r}" for r in results]
    wrong = (r for r in results if isinstance(r, Judgement) and r.verdict not in case.accepted)
    evidence = next((judgement.evidence for judgement in wrong), "")
    return Miss(node_id=case.node.id, expected=case.accepted, got=got, evidence=evidence or None)


def _record(case: Case, result: Result) -> dict[str, Any]:
    fields = {"error": result} if isinstance(result, str) else vars(result)
    shown = {key: value for key, value in fields.items() if value}
    return {"nodeId": case.node.id, "ruleId": case.rule.id, "result": shown}
