"""The first screen of a report: is it better, and by how much?"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from zicato.reports.evolves import Evolve
from zicato.text import count
from zicato.workspace.history import History
from zicato.workspace.records import Estimate, GateClosed, RolledBack


@dataclass(frozen=True, kw_only=True)
class Gain:
    """What one gate measured, or a chain of them."""

    champion: str
    challenger: str
    promoted: bool
    gates: int
    pairs: int
    score_gain: Estimate | None
    holdout_score_gain: Estimate | None
    gain: Estimate | None  # the fall in loss
    holdout_gain: Estimate | None


@dataclass(frozen=True)
class Verdict:
    title: str
    why: str
    tone: str
    gain: Gain | None


def verdict(history: History, evolve: Evolve | None) -> Verdict:
    champion, chain = history.champion, promotions(history)
    standing = total_gain(chain)
    if not evolve:
        return Verdict("No evolve has run in this epoch", "", "quiet", None)
    undone = [record for record in history.all(RolledBack) if record.at > evolve.started_at]
    if undone and not any(gate.at > undone[-1].at for gate in chain):
        why = f"{count(len(undone[-1].banned), 'edit')} barred from being proposed again."
        return Verdict(f"Rolled back to {champion}", why, "warning", standing)
    ending = {
        "running": "The evolve is still running.",
        "interrupted": "The evolve was cut short; the next one goes on from its records.",
        "finished": "",
    }[evolve.state]
    if won := [gate for gate in chain if gate in evolve.gates]:
        edits = count(sum(len(history.generations[g.challenger].edits) for g in won), "edit")
        why = f"With {edits} it beat {won[0].champion} on fresh runs. {ending}"
        return Verdict(
            f"{champion} is better, and was promoted", why.strip(), "good", total_gain(won)
        )
    why = evolve.detail or evolve.stop_reason.replace("_", " ")
    why = why if re.match(r"v\d", why) else why[:1].upper() + why[1:]
    earlier = "The gains shown are from earlier evolves." if chain and not evolve.gates else ""
    so_far = " so far" if evolve.state == "running" else ""
    return Verdict(
        f"Nothing promoted{so_far}; {champion} stays champion",
        " ".join(filter(None, [why and f"{why.rstrip('.')}.", ending, earlier])),
        "warning",
        total_gain(evolve.gates[-1:]) or standing,
    )


def promotions(history: History) -> list[GateClosed]:
    """The gates on the way from v0 to the champion."""
    won = {gate.challenger: gate for gate in history.all(GateClosed)}
    chain: list[GateClosed] = []
    while gate := won.get(chain[0].champion if chain else history.champion):
        chain.insert(0, gate)
    return chain


def total_gain(chain: Sequence[GateClosed]) -> Gain | None:
    if not chain:
        return None
    return Gain(
        champion=chain[0].champion,
        challenger=chain[-1].challenger,
        promoted=chain[-1].decision == "promoted",
        gates=len(chain),
        pairs=sum(gate.pairs for gate in chain),
        score_gain=_added([gate.score_gain for gate in chain]),
        holdout_score_gain=_added([gate.holdout_score_gain for gate in chain]),
        gain=_added([gate.gain for gate in chain]),
        holdout_gain=_added([gate.holdout_gain for gate in chain]),
    )


def _added(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """Gates share no runs, so their errors add in quadrature."""
    known = [estimate for estimate in estimates if estimate]
    if len(known) < len(estimates):
        return None
    value = sum(e.value for e in known)
    below = math.hypot(*(e.value - e.low for e in known))
    above = math.hypot(*(e.high - e.value for e in known))
    return Estimate(value=value, low=value - below, high=value + above)
