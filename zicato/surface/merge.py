"""A three-way merge of mutation points, in which the user's side always wins."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from zicato.surface.checks import problem
from zicato.surface.edits import Edit, Replacement, Units, overlap, replacements, splice
from zicato.surface.points import Point, Surface

Conflicts = list[tuple[str, str]]  # each change that could not be made, as (diff, why)


@dataclass(frozen=True)
class Merged:
    texts: dict[str, str]  # of the points that change
    conflicts: Conflicts


def merge(
    base: Mapping[str, str], theirs: Mapping[str, str], ours: Surface, edits: Iterable[Edit] = ()
) -> Merged:
    """Make the changes from `base` to `theirs` in ours. Each of `edits` goes in whole or not."""
    own: dict[str, list[Replacement]] = {}
    wanted: list[Replacement] = []
    lost: dict[Replacement, str] = {}
    for id, text in theirs.items():
        point = ours.points.get(id)
        if text == base.get(id, text) or (point and point.text == text):
            continue
        if not point or point.locked:
            hunks = replacements(id, base[id], text, prose=True)
            lost |= dict.fromkeys(hunks, f"{id} is no longer open to edits")
            continue
        own[id] = _changes(point, base[id], point.text)
        for hunk in _changes(point, base[id], text):
            if _made_already(hunk, own[id], point):
                continue
            wanted.append(hunk)
            if any(overlap(hunk.span, mine.span) for mine in own[id]):
                lost[hunk] = f"you changed the same part of {id}"
    families = [[hunk for hunk in [*wanted, *lost] if _part_of(hunk, edit)] for edit in edits]
    while True:
        settled = len(lost)
        for family in families:
            if cause := next((hunk for hunk in family if hunk in lost), None):
                lost = dict.fromkeys(family, f"it goes with a lost change to {cause.point}") | lost
        texts = {}
        for id, mine in own.items():
            if kept := [hunk for hunk in wanted if hunk.point == id and hunk not in lost]:
                whole = not mine and all(hunk.point != id for hunk in lost)
                text = theirs[id] if whole else splice(base[id], [(r.span, r) for r in mine + kept])
                texts[id] = text
                if not whole and (fault := _fault(ours, id, text, theirs[id])):
                    lost |= dict.fromkeys(kept, f"with your change, {fault}")
        if len(lost) == settled:
            return Merged(texts, [(Edit((hunk,)).diff(), why) for hunk, why in lost.items()])


def _fault(ours: Surface, id: str, text: str, theirs: str) -> str | None:
    return problem(ours, {id: text}, {id: text + theirs})  # growth was judged when it was proposed


def _changes(point: Point, old: str, new: str) -> list[Replacement]:
    hunks = replacements(point.id, old, new, point.is_prose)
    return [line for hunk in hunks for line in _by_line(hunk)] if _loose(point) else hunks


def _loose(point: Point) -> bool:
    """Whether each of its lines can be merged by itself, which is not so in code."""
    return point.is_prose or point.sort == "examples"


def _by_line(hunk: Replacement) -> list[Replacement]:
    if not hunk.new:
        return [replace(hunk, old=(u,), index=hunk.index + n) for n, u in enumerate(hunk.old)]
    if hunk.old or hunk.leads:
        return [hunk]
    lines: list[Units] = []
    for unit in hunk.new:
        lines.append((unit,) if "\n" in unit or not lines else (*lines.pop(), unit))
    # The position within the hunk keeps two equal lines apart.
    return [replace(hunk, new=line, nth=number) for number, line in enumerate(lines)]


def _made_already(hunk: Replacement, own: list[Replacement], point: Point) -> bool:
    if any((mine.span, mine.new) == (hunk.span, hunk.new) for mine in own):
        return True
    added = unit_keys(unit for mine in own for unit in mine.new)
    removed = unit_keys(unit for mine in own for unit in mine.old)
    new = unit_keys(hunk.new)
    return _loose(point) and bool(new) and new <= added and unit_keys(hunk.old) <= removed


def _part_of(hunk: Replacement, edit: Edit) -> bool:
    return len(edit.replacements) > 1 and any(
        r.point == hunk.point and unit_keys(r.old + r.new) & unit_keys(hunk.old + hunk.new)
        for r in edit.replacements
    )


def unit_keys(parts: Iterable[str]) -> set[str]:
    """Lines or sentences, without the space around them."""
    return {unit.strip() for unit in parts if unit.strip()}
