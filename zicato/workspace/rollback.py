"""Restoring an earlier champion, of this epoch or of one before it."""

from zicato.base.errors import InvalidInput
from zicato.contract.project import Project
from zicato.surface.merge import Conflicts
from zicato.workspace.known_edits import EditStep, KnownEdits, champions
from zicato.workspace.records import RolledBack
from zicato.workspace.rejecting import follow_files, without_edits
from zicato.workspace.store import Epoch, Workspace


def roll_back(
    workspace: Workspace, name: str | None = None, project: Project | None = None
) -> tuple[RolledBack, Conflicts]:
    """By default, undo the last promotion. Also gives what the user's later changes kept in."""
    with workspace.lock("rollback"):
        if project:
            follow_files(workspace, project)
        epochs = workspace.epochs()
        latest = epochs[-1]
        history = latest.history
        start = history.generations[history.champion]
        promotions = _promotions(epochs)
        if name:
            home, target = workspace.generation(name)
            if target.name not in champions(home.history):
                raise InvalidInput(
                    f"{target.name} was never the champion; choose v0 or a promoted one"
                )
            later = [step for step in promotions if step.epoch.info.number >= home.info.number]
            undone = _edits(later) - set(home.history.lineage(target.name))
            start = target if home.id == latest.id else start
        else:
            undone = _edits(promotions[-1:])
        undone -= history.rejections.keys()
        # An earlier champion may hold edits that the user has rejected since.
        rejected = set() if start.name == history.champion else set(history.rejections)
        reduced = without_edits(latest, KnownEdits(latest), start, undone | rejected)
        if not undone and reduced.champion.name == history.champion:
            raise InvalidInput(f"{history.champion} is the champion, with nothing to roll back")
        reduced.record(latest)
        record = RolledBack(to=reduced.champion.name, banned=tuple(sorted(undone)))
        latest.record(record)
    return record, reduced.conflicts


def _promotions(epochs: list[Epoch]) -> list[EditStep]:
    """The promotions of which something still stands, oldest first."""
    history = epochs[-1].history
    gone = history.banned - set(history.lineage(history.champion))
    steps = [
        EditStep(epoch, epoch.history.generations[gate.challenger])
        for epoch in epochs
        for gate in epoch.history.promotions()
    ]
    return [step for step in steps if not gone.issuperset(step.generation.edits)]


def _edits(steps: list[EditStep]) -> set[str]:
    return {id for step in steps for id in step.generation.edits}
