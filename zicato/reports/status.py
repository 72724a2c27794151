"""Where a workspace stands now. It reads no runs that it can do without, and takes no lock."""

import functools
from dataclasses import dataclass, field

from zicato.contract.project import load_project, project_environment
from zicato.errors import InvalidInput
from zicato.reports.evolves import Evolve, latest_evolve
from zicato.workspace.epochs import drifted
from zicato.workspace.history import History
from zicato.workspace.records import (
    EpochOpened,
    EvolveStarted,
    GateClosed,
    ProposalStarted,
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
    promotion: GateClosed | None = None  # the gate that the champion came through
    open_gate: str | None = None  # its challenger
    drifted: list[str] = field(default_factory=list)
    unapplied: list[Unapplied] = field(default_factory=list)
    rolled_back: bool = False  # since the latest gate
    barred: list[str] = field(default_factory=list)  # rolled back, and still in the user's files
    problems: list[str] = field(default_factory=list)  # of the live files


def status(workspace: Workspace) -> Status:
    # Asked first: an evolve that ends meanwhile is then seen as finished, never as killed.
    found = Status(busy=workspace.busy())
    epoch, project = workspace.latest(), None
    try:
        with project_environment(workspace.root):
            project = load_project(workspace.root, workspace.path)
        texts = {id: point.text for id, point in project.surface.points.items()}
    except InvalidInput as error:
        if not epoch and not (workspace.root / "zicato.toml").exists():
            raise
        project, found.problems = None, list(error.problems)
    if not epoch:
        return found
    history = epoch.outline
    found.epoch, found.closed, found.goal = epoch.id, history.closed, epoch.info.goal
    found.champion, found.generations = history.champion, len(history.generations)
    found.evolve = latest_evolve(epoch, found.busy)
    found.open_gate = history.open_gate.challenger if history.open_gate else None
    found.promotion = {g.challenger: g for g in history.all(GateClosed)}.get(history.champion)
    if found.evolve and found.evolve.state == "running":
        found.phase = _phase(history)
    turns = [record for record in history.records if isinstance(record, GateClosed | RolledBack)]
    found.rolled_back = bool(turns) and isinstance(turns[-1], RolledBack)
    if project:
        carried = {edit.id for opened in history.all(EpochOpened) for edit in opened.carried}
        found.drifted = drifted(epoch, project)
        edits = [record for record in history.champion_edits() if not record.edit.is_in(texts)]
        # A later edit may have replaced an earlier one, which `apply` then has no cause to write.
        # Nothing came after the newest, and reading the champion's tree is slow.
        newest = history.generations[history.champion].edits
        champion = functools.cache(lambda: epoch.surface(history.champion).texts)
        found.unapplied = [
            Unapplied(record.id, record.hypothesis, record.edit.diff(), record.id in carried)
            for record in edits
            if record.id in newest or record.edit.is_in(champion())
        ]
        undone = [history.edits[id].edit for id in sorted(history.banned & history.edits.keys())]
        found.barred = [e.diff() for e in undone if e.is_in(texts) and not e.is_in(champion())]
    return found


def _phase(history: History) -> str:
    if history.open_gate:
        return "gate"
    marks = (EvolveStarted, GateClosed, ProposalStarted, SearchFinished)
    last = next(record for record in reversed(history.records) if isinstance(record, marks))
    return "baseline" if isinstance(last, EvolveStarted | GateClosed) else "search"
