"""Where a workspace stands now. It reads no runs that it can do without, and takes no lock."""

from dataclasses import dataclass, field

from zicato.contract.settings import no_project
from zicato.reports.evolves import Evolve, latest_evolve
from zicato.reports.gains import Gain
from zicato.reports.offer import EditRow, UnprovenOffer, candidate_of, offer_of
from zicato.reports.samples import live_project
from zicato.reports.verdict import Alarm, verdict
from zicato.workspace.epochs import changed_parts
from zicato.workspace.history import History
from zicato.workspace.records import (
    EvolveStarted,
    GateClosed,
    ProposalStarted,
    Refusal,
    RolledBack,
    SearchFinished,
)
from zicato.workspace.store import Workspace


@dataclass(frozen=True)
class Unapplied:
    """An edit that the champion has and the user's files do not."""

    id: str
    hypothesis: str
    diff: str
    carried: bool  # from an earlier epoch


@dataclass(kw_only=True)
class Status:
    epoch: str | None = None
    closed: bool = False
    goal: str = ""
    champion: str | None = None
    generations: int = 0
    busy: str | None = None
    phase: str | None = None  # of a running evolve
    evolve: Evolve | None = None
    regressed: bool = False
    alarm: Alarm | None = None
    promotion: GateClosed | None = None  # the gate that the champion came through
    gain: Gain | None = None  # of the unapplied edits, or else of those applied in this epoch
    open_gate: str | None = None  # its challenger
    drifted: list[str] = field(default_factory=list)
    unapplied: list[Unapplied] = field(default_factory=list)
    unproven: UnprovenOffer | None = None
    rolled_back: bool = False  # since the latest gate
    unwanted: list[EditRow] = field(default_factory=list)  # barred, and still in the user's files
    barred: list[str] = field(default_factory=list)  # their diffs
    deleted: list[EditRow] = field(default_factory=list)  # by the user, since the latest evolve
    conflicts: list[Refusal] = field(default_factory=list)  # that would stop `apply`
    problems: list[str] = field(default_factory=list)  # of the live files
    commands: tuple[str, ...] = ("evolve",)  # to type next


def status(workspace: Workspace) -> Status:
    # Asked first: an evolve that ends meanwhile is then seen as finished, never as killed.
    found = Status(busy=workspace.busy())
    epoch = workspace.latest()
    if not epoch and not (workspace.root / "zicato.toml").exists():
        raise no_project(workspace.root)
    project, found.problems = live_project(workspace)
    if not epoch:
        found.commands = ("evolve",) if project else ("doctor",)
        return found
    history = epoch.history
    found.epoch = epoch.id
    found.closed = history.closed
    found.goal = epoch.info.goal
    found.champion = history.champion
    found.generations = len(history.generations)
    found.evolve = latest_evolve(epoch, found.busy)
    found.open_gate = history.open_gate.challenger if history.open_gate else None
    found.promotion = {g.challenger: g for g in history.all(GateClosed)}.get(history.champion)
    if found.evolve and found.evolve.state == "running":
        found.phase = _phase(history)
    found.rolled_back = isinstance(history.last(GateClosed, RolledBack), RolledBack)
    found.unproven = candidate_of(epoch, epoch, project)
    offer = None
    if project:
        found.drifted = changed_parts(epoch, project)
        offer = offer_of(epoch, epoch, project)
        found.unapplied = [
            Unapplied(row.id, row.hypothesis, row.diff, row.fate == "carried")
            for row in offer.edits
        ]
        found.unwanted = offer.removed
        found.barred = [row.diff for row in offer.removed]
        found.deleted = offer.deleted
        found.conflicts = offer.conflicts
    headline = verdict(epoch, found.evolve, offer, found.unproven)
    found.gain = headline.gain
    found.alarm = headline.alarm
    found.regressed = bool(headline.alarm and headline.alarm.regressed)
    found.commands = headline.commands
    return found


def _phase(history: History) -> str:
    if history.open_gate:
        return "gate"
    last = history.last(EvolveStarted, GateClosed, ProposalStarted, SearchFinished)
    return "baseline" if isinstance(last, EvolveStarted | GateClosed) else "search"
