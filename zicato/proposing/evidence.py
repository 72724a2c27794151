"""What a proposer is shown: what fails how, raw runs, and what became of earlier revisions."""

import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from zicato.base.events import Checked, Ended, Usage, last, only
from zicato.base.redact import redact
from zicato.base.text import clip, count, narrate, quote, words
from zicato.diagnosis.modes import Grouping, Mode
from zicato.experiment.candidates import CHAMPION, Candidate
from zicato.experiment.context import Context
from zicato.experiment.outcomes import Outcomes
from zicato.grading.detectors import detect
from zicato.workspace.records import LeaderChosen, ProposalFinished, RunFinished, Symptom

BYTES_PER_TOKEN = 4  # usual for English; other scripts take more bytes and more tokens alike
FAILING_SHARE = 0.75  # of the budget; passing runs get the rest, and whatever is left over
RUNS_AT_LEAST = 6  # that the budget should hold, however long they are
MODES_LISTED = 15
TRIED = 24  # the latest revisions and edits that a proposer is told of
DRIFTS_LISTED = 8  # of one run
# In characters:
DIFF_LENGTH = 800
TRACEBACK_LENGTH = 1500
DETAIL_LENGTH = 400
COMPARED_LENGTH = 2000  # of a task and its reply, to find the runs that resemble it


@dataclass(frozen=True)
class Evidence:
    text: str
    runs: Sequence[RunFinished]  # those that it quotes


async def whole_picture(outcomes: Outcomes, leader: Candidate) -> Evidence:
    """The leader's failures of every kind, with passing runs that resemble them."""
    context = outcomes.context
    runs = outcomes.telling_runs(leader)
    runs = list(await context.backend.with_causes(runs))
    grouping = Grouping(runs, context.board.by_id)
    by_mode = _by_mode(runs, grouping)
    tasks = len({run.entry_id for run in runs})
    failed = len({run.entry_id for run in runs if run.symptoms})
    is_own = not leader.edits or any(run.edits for run in runs)
    texts = "these texts" if is_own else "the original texts"
    parts = [f"With {texts}, the agent went wrong on {failed} of {count(tasks, 'task')}."]
    lead = outcomes.difference(leader, CHAMPION, context.partition.training)
    if leader.edits and lead.entries:
        parts.append(
            f"These texts are already a revision. Against the original ones it repaired "
            f"{count(len(lead.repaired), 'task')} and broke {len(lead.broken)}."
        )
    counts = [f"{len(own)}: {mode.label}" for mode, own in by_mode.items()][:MODES_LISTED]
    parts.append(f"The tasks that fail, counted by how:\n{_lines('modes', counts)}")
    broken = {entry.id for entry in lead.broken}
    # One of each mode in turn, so that a small budget still shows every kind.
    failing = [run for turn in itertools.zip_longest(*by_mode.values()) for run in turn if run]
    failing.sort(key=lambda run: run.entry_id not in broken)
    return _with_runs(context, parts, failing, runs, broken)


def where_tokens_go(outcomes: Outcomes, leader: Candidate) -> Evidence:
    """The mean cost of a run by model, the size of each text, and runs to keep working."""
    context = outcomes.context
    runs = outcomes.training_runs(leader)
    by_model = defaultdict(list)
    for run in runs:
        for call in only(Usage, context.backend.events(run)):
            if call.role == "agent":
                by_model[call.model or "the agent"].append(call)
    lines = []
    for model, calls in by_model.items():
        totals = [
            [1, c.input_tokens, c.cache_read_tokens, c.output_tokens, c.usd or 0] for c in calls
        ]
        each = np.sum(totals, axis=0) / len(runs)
        lines.append(
            f"{model}: {each[0]:.1f} calls, {each[1]:,.0f} tokens in ({each[2]:,.0f} cached), "
            f"{each[3]:,.0f} out, ${each[4]:.5f}"
        )
    for id, text in {**context.champion.texts, **leader.texts}.items():
        lines.append(f"the text {id} is about {_size(text) // BYTES_PER_TOKEN:,} tokens")
    parts = [f"What one run costs on average:\n{_lines('costs', lines)}"]
    failing = {run.entry_id: run for run in runs if run.symptoms}
    return _with_runs(context, parts, list(failing.values())[:RUNS_AT_LEAST], runs, ())


def one_mode(
    context: Context, mode: Mode, runs: Sequence[RunFinished], grouping: Grouping
) -> Evidence:
    failing = _by_mode(runs, grouping).get(mode, [])
    return _with_runs(context, [f"Failure mode:\n{quote('mode', mode.label)}"], failing, runs, ())


def excerpt(context: Context, run: RunFinished, limit: int) -> str:
    """A run as text. Later lines of a step are indented, so that none can pose as a step."""
    events = context.backend.events(run)
    entry = context.board.by_id[run.entry_id]
    notes = []
    if entry.context:
        notes.append(f"context: {clip(json.dumps(entry.context, ensure_ascii=False), limit // 4)}")
    if (ended := last(Ended, events)) and run.status == "aborted":
        notes.append(f"aborted: {ended.traceback[-TRACEBACK_LENGTH:] or ended.reason}")
    if (checked := last(Checked, events)) and run.symptoms:
        notes.append(f"score: {checked.score:g} of 1. {clip(checked.detail, limit // 4)}".rstrip())
        if checked.metrics:
            notes.append(f"metrics: {clip(json.dumps(checked.metrics), DETAIL_LENGTH)}")
        if entry.expected is not None and checked.score < 1:
            notes.append(f"reference answer: {clip(entry.answer or '', limit // 4)}")
    notes += [f"cause: {s.cause}: {s.text}" for s in run.symptoms if _is_named(s, checked)]
    rules = {f"custom:{j.name}": f" ({j.body})" for j in entry.judges if j.mode == "inline"}
    drifts = dict.fromkeys(
        f"drift: {drift.kind}{rules.get(drift.kind, '')}: {clip(drift.detail, DETAIL_LENGTH)}"
        for drift in detect(events)
        if drift.kind not in ("tool_error", *context.board.disable_drift)
    )
    steps = ["\n    ".join(note.splitlines()) for note in [*notes, *list(drifts)[:DRIFTS_LISTED]]]
    return redact("\n".join([clip(narrate(events, limit // 2), limit), *steps]))


def tried(context: Context) -> list[dict[str, object]]:
    """The user's rejections, and the latest revisions, small edits and refusals."""
    history = context.history
    raced = {d.proposal: d for chosen in history.all(LeaderChosen) for d in chosen.drafts}
    in_use = {*history.lineage(history.champion), *history.leader()}
    items = []
    for proposal in sorted(history.all(ProposalFinished), key=lambda p: p.number)[-TRIED:]:
        records = [record for record in proposal.edits if record.id not in history.banned]
        hypothesis = proposal.hypothesis
        if any(record.example for record in records):
            continue
        if records and (result := raced.get(proposal.number)):
            fate = "kept" if result.kept else "not kept"
            outcome = f"repaired {result.repaired} and broke {result.broke} of {result.entries}"
            diff = "\n".join(record.edit.diff() for record in records)
            items.append(_item(records[0].id, hypothesis, diff, f"{outcome}; {fate}", result.gain))
        else:
            for record in records:
                effect = history.effects.get(record.id, record.prior)
                outcome = "kept" if record.id in in_use else "no sign that it helps"
                gain = effect.value if effect else None
                items.append(_item(record.id, hypothesis, record.edit.diff(), outcome, gain))
        for refusal in proposal.refused:
            items.append(_item(refusal.id, hypothesis, refusal.diff, f"refused: {refusal.why}"))
        if proposal.error:
            items.append(_item("", hypothesis, "", f"refused: {proposal.error}"))
    rejected = []
    for id in sorted(history.banned & history.edits.keys())[-TRIED:]:
        why = history.rejections.get(id)
        outcome = f"rejected by the user: {why}" if why else "rejected by the user"
        record = history.edits[id]
        rejected.append(_item(id, record.hypothesis, record.edit.diff(), outcome))
    return rejected + items[-TRIED:]


def _by_mode(runs: Sequence[RunFinished], grouping: Grouping) -> dict[Mode, list[RunFinished]]:
    """Each entry's latest run with the mode, under the commonest mode first."""
    found: dict[Mode, dict[str, RunFinished]] = defaultdict(dict)
    for run in runs:
        if main := run.main_symptom:
            found[grouping.mode_of(main, run.entry_id)][run.entry_id] = run
    ranked = sorted(found.items(), key=lambda item: -len(item[1]))
    return {mode: list(by_entry.values()) for mode, by_entry in ranked}


def _with_runs(
    context: Context,
    parts: list[str],
    failing: Sequence[RunFinished],
    runs: Sequence[RunFinished],
    broken: Collection[str],
) -> Evidence:
    budget = context.evidence_tokens * BYTES_PER_TOKEN
    limit = int(budget * FAILING_SHARE / RUNS_AT_LEAST)
    bad = _fitting(context, failing, int(budget * FAILING_SHARE), limit)
    for run in failing:
        if run.entry_id in broken and run.run_id in bad:
            bad[run.run_id] += "\nnote: this task passed with the original texts"
    shown = [run for run in failing if run.run_id in bad]
    passing = _resembling(context, shown, [run for run in runs if not run.symptoms])
    good = _fitting(context, passing, budget - sum(map(_size, bad.values())), limit)
    if bad:
        parts.append(f"{count(len(bad), 'run')} that went wrong:\n{_listed('failing-runs', bad)}")
    if good:
        title = f"{count(len(good), 'run')} that went well, which must go on doing so"
        parts.append(f"{title}:\n{_listed('passing-runs', good)}")
    return Evidence("\n\n".join(parts), shown + [run for run in passing if run.run_id in good])


def _fitting(
    context: Context, runs: Iterable[RunFinished], budget: int, limit: int
) -> dict[str, str]:
    """By run id, the excerpts of as many of the first runs as fit."""
    found: dict[str, str] = {}
    for run in runs:
        text = excerpt(context, run, limit)
        budget -= _size(text)
        if budget < 0 and found:
            break
        found[run.run_id] = text
    return found


def _resembling(
    context: Context, failing: Sequence[RunFinished], passing: Sequence[RunFinished]
) -> list[RunFinished]:
    """One passing run of each task, those first that are most like a failing task."""

    def vocabulary(run: RunFinished) -> set[str]:
        entry = context.board.by_id[run.entry_id]
        return set(
            words(" ".join([*entry.script, entry.answer or "", run.reply])[:COMPARED_LENGTH])
        )

    targets = [vocabulary(run) for run in failing[: MODES_LISTED * 2]]

    def likeness(run: RunFinished) -> float:
        own = vocabulary(run)
        return max((len(own & other) / (len(own | other) or 1) for other in targets), default=0)

    return sorted({run.entry_id: run for run in passing}.values(), key=likeness, reverse=True)


def _is_named(symptom: Symptom, checked: Checked | None) -> bool:
    """Whether a model gave this cause, which the check's own feedback does not hold."""
    return bool(symptom.cause and checked and symptom.cause not in checked.causes)


def _size(text: str) -> int:
    return len(text.encode(errors="replace")) + 2


def _lines(label: str, lines: Sequence[str]) -> str:
    return quote(label, "\n".join(lines))


def _listed(label: str, excerpts: Mapping[str, str]) -> str:
    return quote(label, "\n\n".join(excerpts.values()))


def _item(
    id: str, hypothesis: str, diff: str, outcome: str, effect: float | None = None
) -> dict[str, object]:
    about = {"id": id, "hypothesis": hypothesis, "diff": clip(redact(diff), DIFF_LENGTH)}
    return {**about, "outcome": outcome, "effect": effect}
