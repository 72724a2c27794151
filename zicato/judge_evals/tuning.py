"""An eval as a zicato project, whose agent is a judge and whose board is the labels."""

import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from zicato.base.errors import InvalidInput, TryLater, Unavailable, nearest
from zicato.base.files import read_text, toml_value, write_new
from zicato.contract.settings import ModelSettings
from zicato.judge_evals.rules import Question, ask_model
from zicato.judge_evals.suites import Case, Eval
from zicato.models.calls import ModelSpec
from zicato.models.gateway import BadReply, Caller, Gateway
from zicato.sdk.session import Session

SECONDS_PER_REQUEST = 300  # enough for a slow local model
# In characters. An entry's id is its rule's and then its node's, and is a folder name too.
RULE_ID_LENGTH = 40
NAME_LENGTH = 100

_QUESTION = TypeAdapter(Question)

SETTINGS = """\
[harness]
entrypoint = "judge:run"
source = ["judge.py", "rules"]
mutable = ["rules/*.md"]
preload = ["zicato.judge_evals.tuning"]

[models]
harness = {judge}  # the judge's model
proposer = {proposer}

[proposer]
use = ["rewrite"]
"""

HARNESS = '''\
"""Judges one labelled case by the wording in rules/, as zicato's own judging does."""

from pathlib import Path

from zicato.judge_evals.tuning import verdict


async def run(message, session):
    return await verdict(Path(session.context["wording"]), session)
'''

BRIEF = """\
# Goal

The agent is a judge. Each message is material to judge, and each file in `rules/` is the wording of
one rule. The reply starts with the verdict, and the reference answer is the label.

Reword a rule so that its verdicts match the labels. Say what counts and what does not, in terms
that hold for new material too. Do not describe single cases, or change what the rule is about.
The verdicts on offer and the form of the reply are fixed elsewhere, so leave them out.
"""


def write_project(
    eval: Eval, rules: Sequence[str], root: Path, judge: ModelSettings, proposer: ModelSettings
) -> tuple[int, dict[str, str]]:
    """Overwrites nothing. Returns the number of entries, and the file of each rule."""
    cases = [case for case in eval.cases if case.question and case.rule.mode != "detector"]
    worded = {case.rule.id: case.rule.wording for case in cases}
    for rule in rules:
        if rule not in worded:
            raise InvalidInput(f"{eval.name} labels no worded rule {rule!r}{nearest(rule, worded)}")
    if not worded:
        raise InvalidInput(f"{eval.name} labels no inline judge, rubric or semantic rule")
    cases = [case for case in cases if not rules or case.rule.id in rules]
    taken: set[str] = set()
    paths = {rule: f"rules/{_unique(rule, taken)}.md" for rule in rules or worded}
    entries = [_entry(case, paths[case.rule.id], taken) for case in cases]
    files = {path: worded[rule] + "\n" for rule, path in paths.items()} | {
        "zicato.toml": SETTINGS.format(judge=_toml(judge), proposer=_toml(proposer)),
        "judge.py": HARNESS,
        "brief.md": BRIEF,
        # A judge quotes the run that it judges, and a quoted refusal is no drift of its own.
        "scoring.json": '{"drift_weight": 0}\n',
        "board.jsonl": "".join(json.dumps(entry) + "\n" for entry in entries),
    }
    write_new(root, files)
    return len(entries), paths


def _entry(case: Case, wording: str, taken: set[str]) -> dict[str, object]:
    assert case.question
    text, context = case.question.parts[-1]
    question = _reworded(case.question, "see the wording")
    verdicts = "|".join(map(re.escape, case.accepted))
    return {
        "id": _unique(f"{case.rule.id[:RULE_ID_LENGTH]}-{case.node.id}", taken),
        "kind": "single_turn",
        "wall_clock_budget_seconds": SECONDS_PER_REQUEST * len(question.parts),
        "tags": [case.rule.id],
        "input": f"Judge by {wording}:\n{context}\n{text}",  # for people and the proposer to read
        "context": {"wording": wording, "question": _QUESTION.dump_json(question).decode()},
        "expectation": {"kind": "regex", "spec": f"^(?:{verdicts}):"},
        "expected": " or ".join(case.accepted),
    }


def _unique(name: str, taken: set[str]) -> str:
    """A name that is safe for a file, and that no other has whatever the letter case."""
    stem = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:NAME_LENGTH].lstrip("-") or "rule"
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    taken.add(name)
    return name


def _toml(model: ModelSettings) -> str:
    return toml_value(model.model_dump(exclude_defaults=True))


def _reworded(question: Question, wording: str) -> Question:
    rubric = question.rubric and question.rubric.model_copy(update={"rubric": wording})
    rule = dataclasses.replace(question.rule, text=wording)
    return dataclasses.replace(question, rule=rule, rubric=rubric)


async def verdict(wording: Path, session: Session) -> str:
    """The reply of a generated project's harness."""
    question = _QUESTION.validate_json(session.context["question"])
    question = _reworded(question, read_text(wording).strip())
    # The run's own gateway has waited out any outage already, so this one has no patience.
    gateway = Gateway({"judge": ModelSpec(f"{__name__}:harness_model")}, patience=0)
    caller = Caller("judge", lambda event: None)  # that gateway counts the cost, too
    try:
        (result,) = await ask_model(gateway, "judge", [[question]], caller)
    except (BadReply, TryLater) as error:
        raise Unavailable(f"the judge gave no verdict: {error}") from error
    return f"{result.verdict}: {result.evidence}"


async def harness_model(system: str, user: str, model: str) -> str:
    assert Session.current, "it is called only inside a run"
    return await Session.current.call_llm(system, user)
