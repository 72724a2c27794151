"""The first screen of a report: what happened, what `apply` would do, and what to type next."""

import re
from dataclasses import dataclass

from zicato.base.text import count
from zicato.reports.evolves import Evolve, cause, next_commands
from zicato.reports.figures import moment
from zicato.reports.gains import Gain
from zicato.reports.offer import Offer, UnprovenOffer
from zicato.workspace.history import History
from zicato.workspace.records import ChampionChanged, EditsRejected, GateClosed, Record, RolledBack
from zicato.workspace.store import Epoch

_ENDINGS = {
    "running": "The evolve is still running.",
    "interrupted": "The evolve was cut short; the next one goes on from its records.",
}


@dataclass(frozen=True)
class Alarm:
    """The champion no longer does as it did, though its files are the same."""

    title: str
    why: str
    regressed: bool


@dataclass(frozen=True, kw_only=True)
class Headline:
    title: str
    why: str
    tone: str
    gain: Gain | None
    alarm: Alarm | None
    commands: tuple[str, ...]  # to type next, each without its `zicato`


def verdict(
    epoch: Epoch, evolve: Evolve | None, offer: Offer | None, candidate: UnprovenOffer | None
) -> Headline:
    """`offer` is None while the live files are not valid."""
    title, why, tone = _headline(epoch, evolve, offer)
    alarm = _alarm(epoch.history, evolve)
    return Headline(
        title=title,
        why=" ".join(filter(None, [why, _ENDINGS.get(evolve.state) if evolve else ""])),
        tone=tone,
        # What applied edits once gained says nothing of an agent that has changed since.
        gain=offer.gain if offer and (offer.edits or not alarm) else None,
        alarm=alarm,
        commands=_commands(evolve, offer, candidate, alarm),
    )


def _headline(epoch: Epoch, evolve: Evolve | None, offer: Offer | None) -> tuple[str, str, str]:
    """Its title, its reason and its tone."""
    history = epoch.history
    champion = history.champion
    changes = _champion_changes(history, evolve)
    match changes[-1] if changes else None:
        case RolledBack(banned=ids):
            barred = f"{count(len(ids), 'edit')} barred from being proposed again."
            return f"Rolled back to {champion}", barred, "warning"
        case EditsRejected(ids=ids):
            title = f"{champion} is the champion, less {count(len(ids), 'edit')} that you rejected"
            return title, "", "quiet"
        case GateClosed(reason=reason) if epoch.scoring.objective == "cost":
            return f"{champion} is cheaper, and was promoted", _sentence(reason), "good"
        case GateClosed():
            won = [change for change in changes if isinstance(change, GateClosed)]
            edits = sum(len(history.generations[gate.challenger].edits) for gate in won)
            why = f"With {count(edits, 'edit')} it beat {won[0].champion} at the gate."
            return f"{champion} is better, and was promoted", why, "good"
    waits = offer and offer.edits
    if not evolve:
        title = f"{champion} waits to be applied" if waits else "No evolve has run in this epoch"
        return title, "", "quiet"
    why = _sentence(cause(evolve))
    if waits:
        night = f"The latest evolve promoted nothing more. {why}".strip()
        better = "cheaper" if offer and offer.gain and offer.gain.saving else "better"
        return f"{champion} is {better} than your files, and waits to be applied", night, "good"
    if evolve.failed:
        return "The evolve failed", why, "bad"
    so_far = " so far" if evolve.state == "running" else ""
    return f"Nothing promoted{so_far}; {champion} stays champion", why, "warning"


def _champion_changes(history: History, evolve: Evolve | None) -> list[Record]:
    """The promotions and rollbacks since the evolve began, and the rejections since it ended."""
    started_at = evolve.started_at if evolve else 0
    ended_at = evolve.ended_at if evolve and evolve.stop_reason else 0

    def counts(record: Record) -> bool:
        match record:
            case RolledBack() | GateClosed(decision="promoted"):
                return True
            case EditsRejected(champion=str()):
                return record.at > ended_at
        return False

    return [record for record in history.records if record.at >= started_at and counts(record)]


def _sentence(text: str) -> str:
    if not text:
        return ""
    is_name = re.match(r"v\d|\w+[_.]\w", text)
    return (text if is_name else text[0].upper() + text[1:]).rstrip(".") + "."


def _alarm(history: History, evolve: Evolve | None) -> Alarm | None:
    """A fall stands until the champion changes again. Other news is told for one night."""
    changes = history.all(ChampionChanged)
    if not changes or not evolve:
        return None
    change = changes[-1]
    is_new = change.at >= evolve.started_at
    won = history.promotions()
    if not is_new and (not change.regressed or any(gate.at > change.at for gate in won)):
        return None
    moved = f"its loss went from {change.loss_before:.3f} to {change.loss_after:.3f}"
    if change.score_before is not None and change.score_before != change.score_after:
        moved = f"its score went from {change.score_before:.0%} to {change.score_after:.0%}"
    entries = count(change.entries, "entry", "entries")
    why = f"On fresh runs of {entries} at {moment(change.at)}, {moved}."
    title = f"{change.champion} has got better by itself"
    if change.models_before and not set(change.models_before) >= set(change.models_after):
        title = "The provider serves another model"
        why += f" The model was {', '.join(change.models_before)}"
        why += f", and is now {', '.join(change.models_after)}."
    if change.regressed:
        title = f"{change.champion} has got worse, though its files are the same"
    return Alarm(title, f"{why} Earlier runs are no longer counted.", change.regressed)


def _commands(
    evolve: Evolve | None, offer: Offer | None, candidate: UnprovenOffer | None, alarm: Alarm | None
) -> tuple[str, ...]:
    if not offer:
        return ("doctor",)
    if offer.changes_files:
        return tuple(f"{verb} {offer.argument}".strip() for verb in ("diff", "apply"))
    if alarm and alarm.regressed:
        return ("profile",)
    if not evolve or evolve.promoted:
        return ("evolve",)
    if candidate and candidate.looks_better and evolve.state == "finished":
        return (f"diff {candidate.argument}", f"apply {candidate.argument}")
    return next_commands(evolve.stop_reason, evolve.caps)
