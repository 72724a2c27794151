"""The `examples` proposer: entries become worked examples. It needs no model."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from zicato.base.events import Reply, last
from zicato.contract.board import plain
from zicato.contract.entry import Entry
from zicato.experiment.candidates import Candidate, example_inputs
from zicato.experiment.outcomes import Outcomes
from zicato.sdk.plugins import Proposal

FEW = 15  # examples; a small chat model did as well with 10 or 20 as with 40
AT_ONCE = 30  # examples in one draft, at most
CHARACTERS = 12_000  # in one draft, since every later run pays for them
CHANCE = 0.5  # the spread of the random factor on an entry's length, in logs
OF_FAILURES = "Worked examples of failing tasks help with tasks like them."
MORE = "More worked examples of every kind of answer cover more of the tasks."
OF_EACH_KIND = "A few short worked examples of every kind of answer show the agent what to do."


def example_drafts(outcomes: Outcomes, leader: Candidate) -> list[Proposal]:
    """A fresh draw of a few short examples; and the leader's own, with its failures added.

    Once added failures have won a race, more examples serve this agent better than others would.
    """
    context = outcomes.context
    champion = context.champion
    point = next(id for id in champion.texts if champion.points[id].sort == "examples")
    text = leader.texts.get(point, champion.texts[point])
    runs = outcomes.runs(leader)
    usable = [entry for entry in _usable(outcomes) if entry.id in runs]
    few = _few_short(_not_among(usable, example_inputs(champion, {})), context.rng)
    unused = _not_among(usable, example_inputs(champion, leader.texts))
    failing = [entry for entry in unused if runs[entry.id][-1].symptoms]
    passing = [entry for entry in unused if not runs[entry.id][-1].symptoms]
    choices = [(champion.texts[point], few, OF_EACH_KIND), (text, _in_turns(failing), OF_FAILURES)]
    in_use = [*context.history.lineage(context.history.champion), *leader.edits]
    if any(context.history.edits[id].hypothesis == OF_FAILURES for id in in_use):
        choices[0] = (text, _in_turns(failing + passing), MORE)
    return [
        Proposal({point: _with_examples(outcomes, text, entries)}, hypothesis)
        for text, entries, hypothesis in choices
        if entries
    ]


def _usable(outcomes: Outcomes) -> list[Entry]:
    """One training entry of each input whose right answer is known."""
    training = outcomes.context.partition.training
    answers = defaultdict(set)
    for entry in training:
        answers[plain(entry.input or "")].add(entry.answer)
    # An example has no place for a context, so a task whose answer depends on one is left out.
    clear = [entry for entry in training if entry.input and len(answers[plain(entry.input)]) == 1]
    known = [entry for entry in clear if _right_answer(outcomes, entry) is not None]
    return list({plain(entry.input or ""): entry for entry in known}.values())


def _not_among(entries: Sequence[Entry], inputs: set[str]) -> list[Entry]:
    return [entry for entry in entries if plain(entry.input or "") not in inputs]


def _few_short(entries: Sequence[Entry], rng: np.random.Generator) -> list[Entry]:
    """Short ones cost less and are plainer. Chance has a say, so that each draw is new."""
    sizes = [len(entry.input or "") * rng.lognormal(sigma=CHANCE) for entry in entries]
    by_size = [entries[row] for row in np.argsort(sizes).tolist()]
    answers = len({entry.answer for entry in entries})
    are_labels = 2 * answers <= len(entries)  # then each answer needs an example
    return _in_turns(by_size)[: max(FEW, answers) if are_labels else FEW]


def _with_examples(outcomes: Outcomes, text: str, entries: Sequence[Entry]) -> str:
    examples = [{"input": e.input, "output": _right_answer(outcomes, e)} for e in entries[:AT_ONCE]]
    lines = [json.dumps(example, ensure_ascii=False) + "\n" for example in examples]
    fitting = sum(size <= CHARACTERS for size in itertools.accumulate(map(len, lines)))
    if text and not text.endswith("\n"):
        text += "\n"
    return text + "".join(lines[: max(1, fitting)])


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
