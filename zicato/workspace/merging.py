"""Bringing a generation's changes to the user's files, which may have moved on since."""

import difflib
from collections.abc import Collection, Sequence

from zicato.surface.edits import units
from zicato.surface.merge import Merged, merge
from zicato.surface.points import Point, Surface
from zicato.workspace.records import Applied, EpochOpened, Generation
from zicato.workspace.store import Epoch


def surface_at(epoch: Epoch, commit: str, paths: Collection[str] | None = None) -> Surface:
    """Naming the files that hold points saves reading a large tree again."""
    return Surface(epoch.generations.tree(commit, paths), epoch.info.rules)


def texts_of(surface: Surface) -> dict[str, str]:
    return {id: point.text for id, point in surface.points.items()}


def merged_with_live(epoch: Epoch, generation: Generation, live: Surface) -> Merged:
    history, source = epoch.outline, surface_at(epoch, epoch.info.source)
    paths = {point.path for point in source.points.values()}
    commits = {other.commit for other in history.generations.values()}
    known = {commit: texts_of(surface_at(epoch, commit, paths)) for commit in commits}
    taken = [texts_of(source), *(known[applied.commit] for applied in history.all(Applied))]
    base = dict(taken[-1])
    for id, point in live.points.items():
        if any(texts.get(id) == point.text for texts in (taken[0], *known.values())):
            base[id] = point.text  # it holds nothing of the user's own
        elif id in base:
            base[id] = _worked_from(point, [texts[id] for texts in taken])
    carried = [record for opened in history.all(EpochOpened) for record in opened.carried]
    records = [*carried, *(history.edits[id] for id in history.lineage(generation.name))]
    return merge(base, known[generation.commit], live, [record.edit for record in records])


def _worked_from(point: Point, versions: Sequence[str]) -> str:
    """The latest version of which the user's text shows a trace.

    An `apply` may never have reached these files, as when its pull request is still open.
    """
    ours, *earlier = (
        {unit.strip() for unit in units(text, point.is_prose)} for text in (point.text, *versions)
    )
    for number in range(len(versions) - 1, 0, -1):
        before, after = earlier[number - 1], earlier[number]
        added, removed = after - before, before - after
        if added & ours or (removed and not added and not removed & ours):
            return versions[number]
        own = ours - before
        reworded = {near for unit in added for near in difflib.get_close_matches(unit, own, 1, 0.7)}
        if any(
            difflib.get_close_matches(unit, before | added, 1, 0)[0] in added for unit in reworded
        ):
            return versions[number]
    return versions[0]
