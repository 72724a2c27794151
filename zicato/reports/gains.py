"""What gates have shown of a set of edits. `status` and the report both give these figures."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from zicato.base.estimate import Estimate
from zicato.base.text import count
from zicato.reports.figures import cost_figures, gate_figures, score_figures
from zicato.workspace.known_edits import EditStep, KnownEdits
from zicato.workspace.records import GateClosed, RunCost


@dataclass(frozen=True)
class Saving:
    share: float
    unit: str  # dollars, or tokens if the runs had no price


@dataclass(frozen=True, kw_only=True)
class Gain:
    """What one gate measured, or a chain of them."""

    champion: str  # of an earlier epoch: EPOCH/vN
    challenger: str
    gates: int
    pairs: int
    others: int  # edits that the gates measured too, and that are not among these
    score_before: float | None
    score_after: float | None
    loss_before: float | None
    loss_after: float | None
    cost_before: RunCost | None
    cost_after: RunCost | None
    saving: Saving | None  # only if a gate promoted for cost
    score_gain: Estimate | None
    holdout_score_gain: Estimate | None
    gain: Estimate | None  # the fall in loss
    holdout_gain: Estimate | None


def gain_of(ids: Collection[str], known: KnownEdits, epoch_id: str) -> Gain | None:
    """From the gates that promoted these edits. Names are given as seen from this epoch."""
    steps = [known.steps[n] for n in sorted({known.step_of[id] for id in ids})]
    won = [(step, gate) for step in steps if (gate := _promotion(step))]
    if not won:
        return None
    chain = [gate for _, gate in won]
    first = chain[0]
    last = chain[-1]
    first_step = won[0][0]
    last_step = won[-1][0]
    worst = last_step.epoch.scoring.worst_loss
    is_for_cost = any(step.epoch.scoring.objective == "cost" for step, _ in won)
    score_gain = _added([gate.score_gain for gate in chain])
    gain = _added([gate.gain for gate in chain])
    score_before = first.champion_score
    loss_before = first.champion_loss
    if first_step.epoch.id != last_step.epoch.id:  # the first gate ran another board, or agent
        score_before = _before(last.challenger_score, score_gain.value if score_gain else None)
        loss_before = _before(last.challenger_loss, -gain.value if gain else None)

    def name(step: EditStep, generation: str) -> str:
        return generation if step.epoch.id == epoch_id else f"{step.epoch.id}/{generation}"

    # A sum over gates is cut to what there was to gain. One gate's interval is left as it is.
    room = 1 - (score_before or 0) if len(chain) > 1 else 1
    return Gain(
        champion=name(first_step, first.champion),
        challenger=name(last_step, last.challenger),
        gates=len(chain),
        pairs=sum(gate.pairs for gate in chain),
        others=sum(id not in ids for step, _ in won for id in step.generation.edits),
        score_before=score_before,
        score_after=last.challenger_score,
        loss_before=loss_before,
        loss_after=last.challenger_loss,
        cost_before=first.champion_cost,
        cost_after=last.challenger_cost,
        saving=_saving(first.champion_cost, last.challenger_cost) if is_for_cost else None,
        score_gain=_at_most(score_gain, room),
        holdout_score_gain=_at_most(_added([gate.holdout_score_gain for gate in chain]), 1),
        gain=_at_most(gain, (loss_before or worst) if len(chain) > 1 else worst),
        holdout_gain=_at_most(_added([gate.holdout_gain for gate in chain]), worst),
    )


def gain_rows(gain: Gain) -> list[tuple[str, str]]:
    """A gain as names and values, for the terminal and for Markdown."""
    gates = f", added over {gain.gates} gates" if gain.gates > 1 else ""
    sides = f"{gain.challenger} against {gain.champion}"
    rows = [("Compared", f"{sides}, on {count(gain.pairs, 'pair')} of runs{gates}")]
    if gain.others:
        rows.append(("Together with", f"{count(gain.others, 'other edit')}"))
    rows += score_figures(gain.score_before, gain.score_after)
    rows += gate_figures(gain)
    costs = cost_figures(gain.cost_before, gain.cost_after)
    if saving := gain.saving:
        return [("Saving", f"{saving.share:.0%} of a run's {saving.unit}"), *costs, *rows]
    return [*rows, *costs]


def _saving(before: RunCost | None, after: RunCost | None) -> Saving | None:
    """None if a chain of gates has left the agent no cheaper."""
    if not before or not after or not (before.usd or before.tokens):
        return None
    if before.usd:
        saving = Saving(1 - after.usd / before.usd, "dollars")
    else:
        saving = Saving(1 - after.tokens / before.tokens, "tokens")
    return saving if saving.share > 0 else None


def _promotion(step: EditStep) -> GateClosed | None:
    won = step.epoch.history.promotions()
    return next((gate for gate in won if gate.challenger == step.generation.name), None)


def _added(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """The errors of separate gates add in quadrature."""
    known = [estimate for estimate in estimates if estimate]
    if len(known) < len(estimates):
        return None
    value = sum(e.value for e in known)
    below = math.hypot(*(e.value - e.low for e in known))
    above = math.hypot(*(e.high - e.value for e in known))
    return Estimate(value=value, low=value - below, high=value + above)


def _at_most(estimate: Estimate | None, most: float) -> Estimate | None:
    """A sum of gains can pass what there was to gain."""
    if estimate is None:
        return None
    return Estimate(min(estimate.value, most), min(estimate.low, most), min(estimate.high, most))


def _before(after: float | None, change: float | None) -> float | None:
    return None if after is None or change is None else max(0.0, after - change)
