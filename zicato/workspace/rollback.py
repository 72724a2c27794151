"""Restoring an earlier champion, of this epoch or of one before it."""

from collections.abc import Iterator

from zicato.errors import InvalidInput
from zicato.surface.merge import merge
from zicato.workspace.history import History
from zicato.workspace.merging import surface_at, texts_of
from zicato.workspace.records import GateClosed, Generation, RolledBack
from zicato.workspace.store import Epoch, Workspace

Promotion = tuple[Epoch, Generation]


def roll_back(
    workspace: Workspace, name: str | None = None
) -> tuple[RolledBack, list[tuple[str, str]]]:
    """By default, undo the last promotion. Also gives what the user's later changes kept in."""
    with workspace.lock("rollback"):
        home, target = workspace.generation(name)
        epochs = workspace.epochs()
        latest, history = epochs[-1], epochs[-1].outline
        promotions = list(_promotions(epochs))
        if name:
            _check_was_champion(home.outline, target)
            kept = set(home.outline.lineage(target.name))
            undone = [
                (epoch, generation)
                for epoch, generation in promotions
                if epoch.info.number > home.info.number
                or (epoch.id == home.id and not kept.issuperset(generation.edits))
            ]
        else:
            undone = promotions[:1]
            home = undone[0][0] if undone else latest
            target = home.outline.generations[str(undone[0][1].parent)] if undone else target
        if not undone and (home.id != latest.id or target.name == history.champion):
            raise InvalidInput(f"{history.champion} is the champion, with nothing to roll back")
        conflicts: list[tuple[str, str]] = []
        if home.id != latest.id:
            target, conflicts = _without(latest, undone)
            latest.record(target)
        banned = {id for _, generation in undone for id in generation.edits}
        record = RolledBack(to=target.name, banned=tuple(sorted(banned)))
        latest.record(record)
    return record, conflicts


def _promotions(epochs: list[Epoch]) -> Iterator[Promotion]:
    """The generations that led to the champion, latest first."""
    banned = epochs[-1].outline.banned
    for epoch in reversed(epochs):
        generation = epoch.outline.generations[epoch.outline.champion]
        while generation.parent:
            if epoch is epochs[-1] or not banned.issuperset(generation.edits):
                yield epoch, generation
            generation = epoch.outline.generations[generation.parent]


def _check_was_champion(history: History, generation: Generation) -> None:
    promoted = [gate.challenger for gate in history.all(GateClosed) if gate.decision == "promoted"]
    if generation.parent and generation.name not in promoted:
        raise InvalidInput(f"{generation.name} was never the champion; choose v0 or a promoted one")


def _without(latest: Epoch, undone: list[Promotion]) -> tuple[Generation, list[tuple[str, str]]]:
    """A new start for the epoch: its champion with these promotions taken out."""
    generations = latest.outline.generations
    parent = generations[latest.outline.champion].commit
    start = surface = surface_at(latest, parent)
    conflicts = []
    for epoch, generation in undone:
        earlier = epoch.outline.generations[str(generation.parent)]
        after, before = (texts_of(surface_at(epoch, g.commit)) for g in (generation, earlier))
        edits = [epoch.outline.edits[id].edit for id in generation.edits]
        merged = merge(after, before, surface, edits)
        surface = surface.with_texts(merged.texts)
        conflicts += merged.conflicts
    name = f"v{len(generations)}"
    files = start.files(texts_of(surface))
    commit = latest.generations.commit(f"{latest.id}/{name}", files, "Roll back", parent)
    return Generation(name=name, commit=commit), conflicts
