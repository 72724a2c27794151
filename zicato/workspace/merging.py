"""Finding the base for a merge with the user's files, which may have moved on."""

import difflib
from collections.abc import Collection, Mapping, Sequence

from zicato.surface.edits import units
from zicato.surface.points import Point, Surface
from zicato.workspace.store import Epoch

REWORDED = 0.7  # difflib's ratio from which two lines count as one, reworded; its default is 0.6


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
        if _rewords(ours - before, added, before):
            return versions[number]
    return versions[0]


def _rewords(own: set[str], added: set[str], before: set[str]) -> bool:
    """Whether one of the user's own lines is like an added one, and more so than any older one."""
    for unit in added:
        for similar in difflib.get_close_matches(unit, own, n=1, cutoff=REWORDED):
            (nearest,) = difflib.get_close_matches(similar, before | added, n=1, cutoff=0)
            if nearest in added:
                return True
    return False
