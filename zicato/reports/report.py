"""Everything that a report says, gathered from the records. HTML and Markdown both show this."""

import time
from collections import Counter
from dataclasses import dataclass

from zicato.contract.board import Board
from zicato.redact import redact
from zicato.reports.comparison import Comparison, compare
from zicato.reports.evolves import Evolve, latest_evolve
from zicato.reports.samples import generation_runs, live_entries, measurements, project_root
from zicato.reports.verdict import Verdict, verdict
from zicato.workspace.history import History
from zicato.workspace.records import (
    Applied,
    EditRecord,
    EpochOpened,
    Estimate,
    GateClosed,
    GateOpened,
    ProposalFinished,
    Refusal,
)
from zicato.workspace.store import Epoch
from zicato.workspace.taking import tree_diff

MAX_COLUMNS = 8
MAX_EPOCHS = 14


@dataclass(frozen=True)
class EditRow:
    id: str
    hypothesis: str
    mode: str
    diff: str
    effect: Estimate | None  # the fall in loss, as the search estimated it
    fate: str


@dataclass(frozen=True)
class Refused:
    why: str
    diff: str  # of the first
    times: int


@dataclass(frozen=True)
class Standing:
    """A generation's loss at a gate."""

    epoch: str
    generation: str
    loss: float
    decision: str  # or baseline


@dataclass(frozen=True, kw_only=True)
class Report:
    project: str
    epoch: str
    goal: str
    written_at: float
    champion: str
    applied: bool  # whether `apply` has taken the champion
    verdict: Verdict
    evolve: Evolve | None
    gates: list[GateClosed]
    false_promotion_rate: float
    worst_loss: float
    losses: list[Standing]
    diff: str  # the champion against the files that the epoch began with
    edits: list[EditRow]
    dropped: list[EditRow]
    refused: list[Refused]
    comparison: Comparison | None


def gather(epoch: Epoch, epochs: list[Epoch], holder: str | None = None) -> Report:
    """`holder` is whoever has the workspace's lock."""
    history, trees = epoch.history, epoch.generations
    earlier = [other for other in epochs if other.info.number < epoch.info.number][-MAX_EPOCHS:]
    evolve = latest_evolve(epoch, holder)
    comparison = _comparison(epoch)
    commits = epoch.info.source, history.generations[history.champion].commit
    own = set(history.lineage(history.champion))
    edits = [
        _edit_row(record, history, "promoted" if record.id in own else "carried")
        for record in history.champion_edits()
    ]
    return Report(
        project=project_root(epoch).name,
        epoch=epoch.id,
        goal=epoch.info.goal,
        written_at=time.time(),
        champion=history.champion,
        applied=[record.generation for record in history.all(Applied)][-1:] == [history.champion],
        verdict=verdict(history, evolve),
        evolve=evolve,
        gates=history.all(GateClosed),
        false_promotion_rate=epoch.scoring.false_promotion_rate,
        worst_loss=epoch.scoring.worst_loss,
        losses=[standing for each in (*earlier, epoch) for standing in _standings(each)],
        diff=redact(tree_diff(*map(trees.tree, commits))) if edits else "",
        edits=_by_effect(edits),
        dropped=_by_effect(_dropped(history)),
        refused=_refused(history),
        comparison=comparison,
    )


def _comparison(epoch: Epoch) -> Comparison | None:
    """v0 against the champion or, while v0 is champion, against the latest challenger."""
    history, board = epoch.history, epoch.board
    runs = {name: own for name, own in generation_runs(history).items() if own}
    if not runs and (batches := measurements(history)):
        runs = {batches[-1][0].candidate: batches[-1]}
        board = Board(tuple(live_entries(epoch).values()))
    if not runs:
        return None
    before, latest = next(iter(runs)), list(runs)[-1]
    after = (
        latest if history.champion == before or history.champion not in runs else history.champion
    )
    shown = {before, after, *list(runs)[2 - MAX_COLUMNS :]}
    held = {gate.challenger: gate.examples for gate in history.all(GateOpened)}
    return compare(
        {name: own for name, own in runs.items() if name in shown},
        before,
        after if after != before else None,
        board.by_id,
        worst=epoch.scoring.worst_loss,
        holdout=board.holdout(epoch.scoring.holdout_fraction),
        examples=set(held.get(after, ())),
    )


def _standings(epoch: Epoch) -> list[Standing]:
    found: dict[str, Standing] = {}
    for gate in epoch.outline.all(GateClosed):
        if gate.champion_loss is not None and gate.challenger_loss is not None:
            first = Standing(epoch.id, gate.champion, gate.champion_loss, "baseline")
            found.setdefault(gate.champion, first)
            found[gate.challenger] = Standing(
                epoch.id, gate.challenger, gate.challenger_loss, gate.decision
            )
    return list(found.values())


def _edit_row(record: EditRecord, history: History, fate: str) -> EditRow:
    effect = history.effects.get(record.id, record.prior)
    diff = redact(record.edit.diff())  # the user's source may hold a key
    return EditRow(record.id, record.hypothesis, record.mode, diff, effect, fate)


def _by_effect(rows: list[EditRow]) -> list[EditRow]:
    return sorted(rows, key=lambda row: -abs(row.effect.value) if row.effect else 0)


def _dropped(history: History) -> list[EditRow]:
    kept = {record.id for record in history.champion_edits()}
    proposed = {edit.id for proposal in history.all(ProposalFinished) for edit in proposal.edits}
    fates: dict[str, str] = {}
    for gate in history.all(GateClosed):
        edits = history.generations[gate.challenger].edits
        fates |= dict.fromkeys(edits, f"{gate.challenger} was {gate.decision}: {gate.reason}")
    if waiting := history.open_gate:
        edits = history.generations[waiting.challenger].edits
        fates |= dict.fromkeys(edits, f"still at the gate, in {waiting.challenger}")
    fates |= dict.fromkeys(history.banned, "rolled back")
    return [
        _edit_row(record, history, fates.get(id) or _why_not(history.effects.get(id)))
        for id, record in history.edits.items()
        if id not in kept and (id in proposed or id in history.effects)
    ]


def _why_not(effect: Estimate | None) -> str:
    if effect is None:
        return "the search ended with no estimate of it"
    if effect.high < 0:
        return "it hurt"
    return "it helped, but was not among the best set" if effect.low > 0 else "no clear gain"


def _refused(history: History) -> list[Refused]:
    refusals = [
        Refusal(diff=conflict.diff, why=f"not carried: {conflict.why}")
        for opened in history.all(EpochOpened)
        for conflict in opened.conflicts
    ]
    for proposal in history.all(ProposalFinished):
        refusals += proposal.refused
        refusals += [Refusal(why=proposal.error)] if proposal.error else []
    first = {refusal.why: redact(refusal.diff) for refusal in reversed(refusals)}
    reasons = Counter(refusal.why for refusal in refusals)
    return [Refused(why, first[why], times) for why, times in reasons.most_common()]
