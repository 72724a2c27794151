"""Finding the base for a merge with the user's files, which may have moved on."""

import difflib
from collections.abc import Collection, Mapping, Sequence

from zicato.surface.edits import units
from zicato.surface.points import Point, Surface
from zicato.workspace.store import Epoch


def surface_at(epoch: Epoch, commit: str, paths: Collection[str] | None = None) -> Surface:
    """Naming the files that hold points saves reading a large tree again."""
    return Surface(epoch.generations.tree(commit, paths), epoch.info.rules)


def texts_of(surface: Surface) -> dict[str, str]:
    return {id: point.text for id, point in surface.points.items()}


def merge_base(
    live: Surface, taken: Sequence[Mapping[str, str]], others: Sequence[Mapping[str, str]]
) -> dict[str, str]:
    """For each point, the text of zicato's that the user's own changes began from.

    `taken` is the epoch's source and then what each `apply` wrote. `others` are generations that
    may have reached the files in some other way.
    """
    base = dict(taken[-1])
    for id, point in live.points.items():
        if any(texts.get(id) == point.text for texts in (*taken, *others)):
            base[id] = point.text  # it holds nothing of the user's own
        elif id in base:
            base[id] = _worked_from(point, [texts[id] for texts in taken])
    return {id: base[id] for id in taken[0]}


def _worked_from(point: Point, versions: Sequence[str]) -> str:
    """The latest version of which the user's text shows a trace.

    An `apply` may never have reached these files, as when its pull request is still open.
    """
    ours, *earlier = (
        {unit.strip() for unit in units(text, point.is_prose)} for text in (point.text, *versions)
    )
    for number in range(len(versions) - 1, 0, -1):
        before = earlier[number - 1]
        added = earlier[number] - before
        removed = before - earlier[number]
        if added & ours or (removed and not added and not removed & ours):
            return versions[number]
        own = ours - before
        reworded = {near for unit in added for near in difflib.get_close_matches(unit, own, 1, 0.7)}
        if any(
            difflib.get_close_matches(unit, before | added, 1, 0)[0] in added for unit in reworded
        ):
            return versions[number]
    return versions[0]
