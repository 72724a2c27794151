"""The `examples` proposer: entries become worked examples. It needs no model."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence

from zicato.base.events import Reply, last
from zicato.contract.board import plain
from zicato.contract.entry import Entry
from zicato.experiment.candidates import Candidate, example_inputs
from zicato.experiment.outcomes import Outcomes
from zicato.sdk.plugins import Proposal

AT_ONCE = 30  # examples in one draft
CHARACTERS = 12_000  # in one draft, since every later run pays for them
OF_FAILURES = "Worked examples of failing tasks help with tasks like them."
OF_EACH_KIND = "Worked examples of every kind of answer show the agent what to do."


def example_drafts(outcomes: Outcomes, leader: Candidate) -> list[Proposal]:
    """One draft with the leader's failures, and one with an even spread of answers."""
    context = outcomes.context
    champion = context.champion
    point = next(id for id in champion.texts if champion.points[id].sort == "examples")
    text = leader.texts.get(point, champion.texts[point])
    text += "\n" if text and not text.endswith("\n") else ""
    taken = example_inputs(champion, leader.texts)
    answers = defaultdict(set)
    for entry in context.partition.training:
        answers[plain(entry.input or "")].add(entry.answer)
    # An example has no place for a context, so a task whose answer depends on one is left out.
    unclear = {task for task, found in answers.items() if len(found) > 1}
    runs = outcomes.runs(leader)
    lines = {}
    for entry in context.partition.training:
        is_new = (
            entry.input and plain(entry.input) not in taken and plain(entry.input) not in unclear
        )
        if is_new and entry.id in runs and (output := _right_answer(outcomes, entry)) is not None:
            lines[entry.id] = json.dumps(
                {"input": entry.input, "output": output}, ensure_ascii=False
            )
            taken.add(plain(entry.input or ""))
    entries = [context.board.by_id[id] for id in lines]
    failing = [entry for entry in entries if runs[entry.id][-1].symptoms]
    passing = [entry for entry in entries if not runs[entry.id][-1].symptoms]
    drafts = []
    for chosen, hypothesis in ((failing, OF_FAILURES), (failing + passing, OF_EACH_KIND)):
        added = [lines[entry.id] + "\n" for entry in _in_turns(chosen)[:AT_ONCE]]
        sizes = itertools.accumulate(map(len, added))
        fitting = max(1, sum(size <= CHARACTERS for size in sizes))
        if added:
            drafts.append(Proposal({point: text + "".join(added[:fitting])}, hypothesis))
    return drafts


def _in_turns(entries: Sequence[Entry]) -> list[Entry]:
    """One of each answer in turn: a model favours an answer that it sees often, or last."""
    by_answer = defaultdict(list)
    for entry in entries:
        by_answer[entry.answer].append(entry)
    return [entry for turn in itertools.zip_longest(*by_answer.values()) for entry in turn if entry]


def _right_answer(outcomes: Outcomes, entry: Entry) -> str | None:
    if entry.answer is not None:
        return entry.answer
    runs = [run for _, by_entry in outcomes.versions() for run in by_entry.get(entry.id, ())]
    good = [run for run in runs if run.score == 1 and not run.symptoms]
    reply = last(Reply, outcomes.context.backend.events(good[-1])) if good else None
    return reply.text if reply else None
