"""The edits that a text may have from zicato, over all epochs: finding them and taking them out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from zicato.base.errors import InvalidInput
from zicato.surface.checks import problem
from zicato.surface.edits import Conflict, Edit, apply_edits, units
from zicato.surface.merge import Conflicts, merge, unit_keys
from zicato.surface.points import Surface
from zicato.workspace.history import History
from zicato.workspace.merging import surface_at, texts_of
from zicato.workspace.records import (
    Applied,
    EditRecord,
    EditsRejected,
    Generation,
    RolledBack,
)
from zicato.workspace.store import Epoch, Workspace

SHORTEST_ID = 4  # characters that the user must type, as with a commit in git


@dataclass(frozen=True)
class EditStep:
    """A generation, as the edits that it made to its parent."""

    epoch: Epoch
    generation: Generation

    @cached_property
    def records(self) -> list[EditRecord]:
        return [self.epoch.history.edits[id] for id in self.generation.edits]

    @cached_property
    def parent(self) -> Surface:
        parent = self.epoch.history.generations[str(self.generation.parent)]
        return surface_at(self.epoch, parent.commit)

    def texts_with(self, ids: Collection[str]) -> dict[str, str]:
        """The parent's texts with these of the step's edits."""
        edits = [record.edit for record in self.records if record.id in ids]
        return self.parent.texts | apply_edits(self.parent.texts, edits)


class KnownEdits:
    """The edits promoted or applied up to an epoch, and those of the generation `also`."""

    def __init__(self, epoch: Epoch, also: str | None = None) -> None:
        self.steps = [step for each in epochs_up_to(epoch)[:-1] for step in _steps(each)]
        self.steps += _steps(epoch, also)
        # An edit that was in several generations belongs to the latest.
        self.step_of = {id: n for n, step in enumerate(self.steps) for id in step.generation.edits}
        self.records = {
            record.id: record
            for number, step in enumerate(self.steps)
            for record in step.records
            if self.step_of[record.id] == number
        }
        self._later = self._rewriters()

    def held(self, texts: Mapping[str, str]) -> set[str]:
        """The edits that these texts have, whole or with later changes among their lines."""
        found: set[str] = set()
        for id, record in reversed(self.records.items()):
            later = [self.records[other].edit for other in self._later[id] & found]
            if record.edit.is_in(texts) or _is_spread(record.edit, later, texts):
                found.add(id)
        # A deletion seems to be in any text that never had the deleted lines. So it counts only
        # if the edit that added those lines was found too.
        for id in self.records:
            if id not in found:
                found -= {later for later in self._later[id] if not self.records[later].edit.added}
        return found

    def with_dependants(self, ids: Iterable[str], among: Collection[str]) -> set[str]:
        """These edits, and those that change their text and so cannot stand without them."""
        found = set(ids)
        for id in self.records:
            if id in found:
                found.update(other for other in self._later[id] if other in among)
        return found

    def with_needed(self, ids: Iterable[str]) -> set[str]:
        """These edits, and those whose text they change."""
        found = set(ids)
        for id in reversed(self.records):
            if self._later[id] & found:
                found.add(id)
        return found

    def without(self, surface: Surface, ids: Collection[str]) -> tuple[Surface, Conflicts]:
        """Take edits out, latest first, and keep every other change."""
        conflicts: Conflicts = []
        present = self.held(texts_of(surface)) | set(ids) if ids else set()
        for number in sorted({self.step_of[id] for id in ids if id in self.step_of}, reverse=True):
            step = self.steps[number]
            leaving = [r.edit for r in step.records if r.id in ids and self.step_of[r.id] == number]
            staying = present - {edit.id for edit in leaving}
            try:
                before = step.texts_with(present)
                after = step.texts_with(staying)
            except Conflict as error:
                conflicts += [(edit.diff(), str(error)) for edit in leaving]
                continue
            changed = {id: text for id, text in after.items() if text != step.parent.texts[id]}
            if fault := problem(step.parent, changed, changed):
                conflicts += [(edit.diff(), f"without it, {fault}") for edit in leaving]
            merged = merge(before, after, surface, leaving)
            surface = surface.with_texts(merged.texts)
            conflicts += merged.conflicts
        return surface, conflicts

    def in_order(self, ids: Collection[str]) -> list[EditRecord]:
        return [record for id, record in self.records.items() if id in ids]

    def _rewriters(self) -> dict[str, set[str]]:
        """For each edit, the later ones that replace or delete some of the text that it added."""
        removers = defaultdict(set)
        for id, record in self.records.items():
            for key in _units(record.edit, "old"):
                removers[key].add(id)
        return {
            id: {
                other
                for key in _units(record.edit, "new")
                for other in removers.get(key, ())
                if self.step_of[other] > self.step_of[id]
            }
            for id, record in self.records.items()
        }


def epochs_up_to(epoch: Epoch) -> list[Epoch]:
    """Oldest first, and ending with this one."""
    epochs = Workspace(epoch.folder.parents[1]).epochs()
    return [*(other for other in epochs if other.info.number < epoch.info.number), epoch]


def champions(history: History) -> set[str]:
    """Every generation that has been an epoch's champion."""
    return {"v0"} | _promoted(history) | _restored(history)


def full_id(given: str, ids: Collection[str]) -> str:
    """The id that the user means, who may type only its start."""
    start = given.strip().lower()
    found = sorted(id for id in ids if id.startswith(start)) if len(start) >= SHORTEST_ID else []
    if not found:
        raise InvalidInput(f"no edit has the id {given!r}; `zicato diff` shows the ids")
    if len(found) > 1:
        raise InvalidInput(f"the id {given!r} could be {' or '.join(found)}; give more of it")
    return found[0]


def _promoted(history: History) -> set[str]:
    return {gate.challenger for gate in history.promotions()}


def _restored(history: History) -> set[str]:
    """The generations that became champion by the user's word."""
    names = {record.champion for record in history.all(EditsRejected) if record.champion}
    return names | {record.to for record in history.all(RolledBack)}


def _steps(epoch: Epoch, also: str | None = None) -> list[EditStep]:
    history = epoch.history
    names = {also, *(record.generation for record in history.all(Applied))}
    for generation in reversed(history.generations.values()):
        if generation.name in names:
            names.add(generation.parent)
    # A champion that a rejection made has no edits but those of the promotions before it.
    names = (names - _restored(history)) | _promoted(history)
    return [
        EditStep(epoch, g) for g in history.generations.values() if g.name in names and g.parent
    ]


def _units(edit: Edit, side: str) -> set[tuple[str, str]]:
    return {(r.point, key) for r in edit.replacements for key in unit_keys(getattr(r, side))}


def _is_spread(edit: Edit, later: Sequence[Edit], texts: Mapping[str, str]) -> bool:
    """Whether its new lines are all there, if not side by side, but for those later removed."""
    new = _units(edit, "new")
    if not later and (len(new) < 2 or any(r.nth for r in edit.replacements)):
        return False
    have = {
        (r.point, key)
        for r in edit.replacements
        for key in unit_keys(units(texts.get(r.point, ""), r.prose))
    }
    old = _units(edit, "old")
    taken = {key for other in later for key in _units(other, "old")}
    put_back = {key for other in later for key in _units(other, "new")}
    return old != new and new - taken <= have and not (old - new - put_back) & have
