"""Everything that a report says, gathered from the records. HTML and Markdown both show this."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from zicato.base.estimate import Estimate
from zicato.base.redact import redact
from zicato.contract.board import Board
from zicato.reports.comparison import SideBySide, compare
from zicato.reports.evolves import Evolve, latest_evolve
from zicato.reports.nights import Night, nights
from zicato.reports.offer import (
    EditRow,
    Offer,
    UnprovenOffer,
    barred_why,
    by_effect,
    candidate_of,
    edit_row,
    offer_of,
)
from zicato.reports.samples import (
    generation_runs,
    live_entries,
    live_project,
    measurements,
    project_root,
)
from zicato.reports.verdict import Headline, verdict
from zicato.workspace.applying import tree_diff
from zicato.workspace.carrying import shown_tasks
from zicato.workspace.history import History
from zicato.workspace.known_edits import champions, epochs_up_to
from zicato.workspace.records import (
    EpochOpened,
    GateClosed,
    GateOpened,
    ProposalFinished,
    Refusal,
)
from zicato.workspace.store import Epoch, Workspace

LATEST_CHAMPIONS = 5  # columns in the table of entries; with the three sides, eight fit the page


class _Sides(NamedTuple):
    before: str  # the generation that the files have
    previous: str  # the champion that `after` met at its gate
    after: str


@dataclass(frozen=True)
class RefusedEdit:
    why: str
    diff: str  # of the first
    times: int


@dataclass(frozen=True, kw_only=True)
class Report:
    project: str
    epoch: str
    goal: str
    written_at: float
    champion: str
    applied: bool  # whether the champion has edits, and the files have them
    verdict: Headline
    offer: Offer | None  # None while the live files are not valid
    problems: list[str]  # of the live files
    unproven: UnprovenOffer | None
    evolve: Evolve | None
    unmeasured: dict[str, int]  # the latest evolve's unmeasured runs, by cause
    gates: list[GateClosed]
    false_promotion_rate: float
    worst_loss: float
    nights: list[Night]
    diff: str  # the champion against the files that the epoch began with
    edits: list[EditRow]  # likewise
    dropped: list[EditRow]
    refused: list[RefusedEdit]
    comparison: SideBySide | None


def gather(epoch: Epoch, epochs: list[Epoch], holder: str | None = None) -> Report:
    """`holder` is whoever has the workspace's lock."""
    history = epoch.history
    earlier = [other for other in epochs if other.info.number < epoch.info.number]
    latest = epochs[-1] if epochs and epochs[-1].id != epoch.id else epoch
    project, problems = live_project(Workspace(epoch.folder.parents[1]))
    offer = offer_of(epoch, latest, project) if project else None
    unproven = candidate_of(epoch, latest, project)
    evolve = latest_evolve(epoch, holder)
    trend = nights([*earlier, epoch], holder)  # before the comparison, which needs its carried runs
    commits = epoch.info.source, history.generations[history.champion].commit
    own = set(history.lineage(history.champion))
    edits = [
        edit_row(record, history, "promoted" if record.id in own else "carried")
        for record in history.champion_edits()
    ]
    shown = {row.id for row in (*edits, *(unproven.edits if unproven else ()))}
    return Report(
        project=project_root(epoch).name,
        epoch=epoch.id,
        goal=epoch.info.goal,
        written_at=time.time(),
        champion=history.champion,
        applied=bool(edits and offer and not offer.changes_files),
        verdict=verdict(epoch, evolve, offer, unproven),
        offer=offer,
        problems=problems,
        unproven=unproven,
        evolve=evolve,
        unmeasured=_unmeasured(history, evolve),
        gates=history.all(GateClosed),
        false_promotion_rate=epoch.scoring.false_promotion_rate,
        worst_loss=epoch.scoring.worst_loss,
        nights=trend,
        diff=redact(tree_diff(*map(epoch.generations.tree, commits))) if edits else "",
        edits=by_effect(edits),
        dropped=by_effect(row for row in _dropped(history) if row.id not in shown),
        refused=_refused(history),
        comparison=_comparison(epoch, offer, unproven),
    )


def _comparison(
    epoch: Epoch, offer: Offer | None, unproven: UnprovenOffer | None
) -> SideBySide | None:
    history = epoch.history
    board = epoch.board
    runs = {name: own for name, own in generation_runs(history).items() if own}
    if runs:
        sides = _sides(history, list(runs), offer, unproven)
    elif batches := measurements(history):
        measured = batches[-1][0].candidate
        runs = {measured: batches[-1]}
        sides = _Sides(before=measured, previous=measured, after=measured)
        board = Board(tuple(live_entries(epoch).values()))
    else:
        return None
    reigned = [name for name in runs if name in champions(history)]
    shown = {*sides, *reigned[-LATEST_CHAMPIONS:]}
    gate = {gate.challenger: gate for gate in history.all(GateOpened)}.get(sides.after)
    holdout = board.holdout(epoch.scoring.holdout_fraction, shown_tasks(epochs_up_to(epoch)))
    return compare(
        {name: own for name, own in runs.items() if name in shown},
        sides.before,
        sides.after if sides.after != sides.before else None,
        board.by_id,
        previous=sides.previous,
        worst=epoch.scoring.worst_loss,
        holdout=set(gate.unseen) if gate and gate.unseen else holdout,
        examples=set(gate.examples if gate else ()),
    )


def _sides(
    history: History, measured: list[str], offer: Offer | None, unproven: UnprovenOffer | None
) -> _Sides:
    """The champion comes after or, if no promotion waits, the unproven candidate does."""
    # A champion that a rejection has just made has no runs yet; the one that it came from has.
    reigned = [name for name in measured if name in champions(history)] or measured
    after = history.champion if history.champion in measured else reigned[-1]
    beaten = {gate.challenger: gate.champion for gate in history.promotions()}.get(after)
    waits = bool(offer and offer.edits)
    if unproven and unproven.generation in measured and not (waits and beaten in measured):
        return _Sides(before=after, previous=after, after=unproven.generation)
    previous = beaten if beaten and beaten in measured else after
    start = offer.gain.champion if offer and offer.gain else None
    return _Sides(start if start and start in measured else previous, previous, after)


def _unmeasured(history: History, evolve: Evolve | None) -> dict[str, int]:
    if not evolve or not evolve.unmeasured:
        return {}
    own = (run for run in history.runs if run.purpose != "measure" and run.at >= evolve.started_at)
    causes = Counter(run.abort_reason for run in own if run.status == "unmeasured")
    return dict(causes.most_common())


def _dropped(history: History) -> list[EditRow]:
    proposed = {edit.id for proposal in history.all(ProposalFinished) for edit in proposal.edits}
    fates: dict[str, str] = {}
    for gate in history.all(GateClosed):
        edits = history.generations[gate.challenger].edits
        fates |= dict.fromkeys(edits, f"{gate.challenger} was {gate.decision}: {gate.reason}")
    if waiting := history.open_gate:
        edits = history.generations[waiting.challenger].edits
        fates |= dict.fromkeys(edits, f"still at the gate, in {waiting.challenger}")
    fates |= {id: barred_why(id, history) for id in history.banned}
    return [
        edit_row(record, history, fates.get(id) or _why_not(history.effects.get(id)))
        for id, record in history.edits.items()
        if id in proposed or id in history.effects or id in history.rejections
    ]


def _why_not(effect: Estimate | None) -> str:
    if effect is None:
        return "not chosen, and not measured by itself"
    if effect.high < 0:
        return "it hurt"
    return "it seemed to help, but no gate has tested it" if effect.low > 0 else "no clear gain"


def _refused(history: History) -> list[RefusedEdit]:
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
    return [RefusedEdit(why, first[why], times) for why, times in reasons.most_common()]
