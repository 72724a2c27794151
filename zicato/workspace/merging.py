"""Bringing a generation's changes to the user's files, which may have moved on since."""

from dataclasses import replace

from zicato.surface.checks import problem
from zicato.surface.edits import Edit, merge, replacements
from zicato.surface.points import Surface
from zicato.workspace.records import Applied, Generation
from zicato.workspace.store import Epoch


def merged_with_live(
    epoch: Epoch, generation: Generation, live: Surface
) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """New texts for live points, and each change that could not be made, as (diff, why)."""

    def at(commit: str) -> Surface:
        return Surface(epoch.generations.tree(commit), epoch.info.rules)

    source, target = at(epoch.info.source), at(generation.commit)
    applied = epoch.outline.all(Applied)
    base = at(applied[-1].commit) if applied else source
    known = [source, *(at(other.commit) for other in epoch.outline.generations.values())]
    texts: dict[str, str] = {}
    conflicts: list[tuple[str, str]] = []
    for id, point in target.points.items():
        ours = live.points[id].text if id in live.points else None
        start = base.points[id].text if id in base.points else point.text
        if ours is not None and any(id in k.points and k.points[id].text == ours for k in known):
            start = ours  # it holds nothing of the user's own
        if point.text in (start, ours):
            continue
        lost = replacements(id, start, point.text, point.is_prose)
        why = f"{id} is no longer open to edits"
        if ours is not None and id in live.texts:
            text, beaten = merge(start, ours, point.text, point.is_prose)
            fault = start != ours and problem(live, {id: text}, {id: text})
            why = (
                f"with your change, this {fault}" if fault else f"you changed the same part of {id}"
            )
            if not fault:
                texts[id], lost = text, beaten
        conflicts += [(Edit((replace(r, point=id),)).diff(), why) for r in lost]
    return texts, conflicts
