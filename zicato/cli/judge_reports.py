"""What `zicato judges` prints."""

import math
from collections.abc import Iterator, Sequence

from zicato.base.drift import DriftKind
from zicato.base.estimate import Estimate
from zicato.base.events import Ended, Usage, last, only
from zicato.base.text import count, narrate, one_line
from zicato.cli.common import print_table
from zicato.cli.terminal import Toned, print_lines
from zicato.grading.by_model import MODEL_DETECTORS
from zicato.grading.judging import EVIDENCE_LENGTH
from zicato.judge_evals.nodes import Node
from zicato.judge_evals.rules import RuleSpec
from zicato.judge_evals.running import CODE, EvalOptions
from zicato.judge_evals.scores import ALL_RULES, EvalReport, RuleScore
from zicato.reports.figures import NO_FIGURE, dollars, figure

DETAIL_LENGTH = 1000  # characters: about half a screen

COLUMNS = (
    "Eval",
    "Provider",
    "Rule",
    "Cases",
    "Agreement",
    "Stable",
    "p(expected)",
    "Reserved",
    "Errors",
    "Kappa",
    "False alarms",
    "Missed",
)


def print_reports(reports: Sequence[EvalReport], options: EvalOptions) -> None:
    title = f"Judge evals: {count(options.runs, 'run')}{', per node' if options.per_node else ''}"
    print_lines([Toned(title, "heading"), "In brackets: 95% intervals, over cases.", ""])
    rows = (
        (report.eval, report.provider, *_cells(score))
        for report in reports
        for score in _shown_scores(report)
    )
    print_table(COLUMNS, rows)
    sections = {"Misses": _misses, "Closest cases": _closest, "Cost": _costs}
    for heading, lines_of in sections.items():
        if lines := list(lines_of(reports)):
            print_lines(["", Toned(heading, "heading"), *lines])


def _shown_scores(report: EvalReport) -> list[RuleScore]:
    return [*report.scores, report.overall] if len(report.scores) > 1 else report.scores


def _cells(score: RuleScore) -> tuple[object, ...]:
    probability = figure(score.expected_probability, ".0%")
    if 0 < score.with_probabilities < score.cases * score.runs:
        probability += f" (n={score.with_probabilities})"
    return (
        "(all)" if score.rule_id == ALL_RULES else one_line(score.rule_id),
        score.cases,
        _percent(score.agreement_interval),
        figure(score.stable if score.runs > 1 else None, ".0%"),
        probability,
        score.reserved,
        score.errors,
        figure(score.kappa, "z.2f"),
        _percent(score.false_alarm_rate),
        _percent(score.miss_rate),
    )


def _percent(rate: Estimate | None) -> str:
    if rate is None:
        return NO_FIGURE
    return f"{rate.value:.0%} ({math.floor(100 * rate.low)}-{math.ceil(100 * rate.high)})"


def _where(report: EvalReport, score: RuleScore, node_id: str) -> str:
    return f"  {report.eval}, {report.provider}, {one_line(score.rule_id)}, {one_line(node_id)}"


def _misses(reports: Sequence[EvalReport]) -> Iterator[str]:
    for report in reports:
        for score in report.scores:
            for miss in score.misses:
                expected = " or ".join(miss.expected)
                got = ", ".join(miss.got)
                yield f"{_where(report, score, miss.node_id)}: expected {expected}, got {got}"
                if miss.evidence:
                    yield Toned(f"    {one_line(miss.evidence, EVIDENCE_LENGTH)}", "quiet")


def _closest(reports: Sequence[EvalReport]) -> Iterator[str]:
    for report in reports:
        for score in report.scores:
            for close in score.closest:
                yield f"{_where(report, score, close.node_id)}: p(expected) {close.probability:.0%}"


def _costs(reports: Sequence[EvalReport]) -> Iterator[str]:
    for provider in dict.fromkeys(r.provider for r in reports if r.provider != CODE):
        own = [report for report in reports if report.provider == provider]
        known = [report.usd for report in own if report.usd is not None]
        cost = dollars(sum(known)) if len(known) == len(own) else "price unknown"
        requests = count(sum(report.requests for report in own), "request")
        yield f"  {provider}: {cost}, {requests}, {count(sum(r.tokens for r in own), 'token')}"


def print_run(node: Node) -> None:
    lines = ["", Toned(f"Run {node.id}, of {node.data['entry_id']}", "heading")]
    lines += narrate(node.events).split("\n")
    usage = only(Usage, node.events)
    stops = {item.stop for item in usage if item.role == "agent"} - {"end"}
    lines += [f"a model reply stopped with: {stop}" for stop in sorted(stops)]
    if (ended := last(Ended, node.events)) and ended.outcome != "completed":
        lines.append(f"{ended.outcome}: {one_line(ended.reason, DETAIL_LENGTH)}")
    if node.data["expected"] is not None:
        lines.append(f"reference answer: {one_line(node.data['expected'], DETAIL_LENGTH)}")
    print_lines(lines)


def print_rule(rule: RuleSpec) -> None:
    text = rule.wording
    if rule.mode == "detector":
        text = MODEL_DETECTORS.get(DriftKind(text), "The run shows no drift of this kind.")
    elif rule.mode == "rubric":
        text += f" (passes from {rule.threshold:g} of {rule.scale[1]:g})"
    print_lines(["", Toned(f"{rule.id}: {text}", "hint")])
