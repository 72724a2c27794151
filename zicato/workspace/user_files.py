"""Which edits the user's files have, and what `apply` would change in them.

`status`, `diff`, `apply`, the report and the next epoch all ask here, so that they agree.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from zicato.base.errors import InvalidInput
from zicato.surface.edits import Edit, units
from zicato.surface.merge import Conflicts, merge
from zicato.surface.points import Surface
from zicato.workspace import user_git
from zicato.workspace.known_edits import KnownEdits, champions
from zicato.workspace.merging import merge_base, surface_at, texts_of
from zicato.workspace.records import Applied, EditRecord, EpochOpened
from zicato.workspace.store import Epoch

DELETED = "The user removed or rewrote it after it was applied."


@dataclass(frozen=True)
class FileChange:
    """What one `apply` would do."""

    texts: dict[str, str]  # of the points that change
    conflicts: Conflicts
    added: list[EditRecord]
    removed: list[EditRecord]
    taken: Surface  # the generation, less the edits that are left out


class UserFiles:
    """The live files beside a generation: by default, the champion of the latest epoch.

    A named generation of an earlier epoch needs `latest`, which knows what the user has rejected.
    """

    def __init__(
        self, epoch: Epoch, live: Surface, name: str | None = None, latest: Epoch | None = None
    ) -> None:
        self.epoch = epoch
        self.live = live
        self.named = name is not None
        self.generation = epoch.history.generations[name or epoch.history.champion]
        self.known = KnownEdits(epoch, self.generation.name)
        self._latest = latest or epoch
        self._surfaces: dict[str, Surface] = {}

    @property
    def has_any_edits(self) -> bool:
        """If not, there is nothing to add or to take out, and no need to ask git."""
        return bool(self.known.steps) or self.generation.commit != self.epoch.info.source

    @cached_property
    def paths(self) -> set[str]:
        """Of the files that hold mutation points."""
        return {point.path for point in self._source.points.values()}

    @cached_property
    def edits(self) -> list[EditRecord]:
        """All that the generation has over the files that its epoch began with."""
        history = self.epoch.history
        carried = [record for opened in history.all(EpochOpened) for record in opened.carried]
        # An edit whose own epoch has lost its journal is still in the texts, but has no step.
        carried = [record for record in carried if record.id in self.known.records]
        kept = [r for r in carried if r.id not in history.banned or r.id in self._in_generation]
        own = [history.edits[id] for id in history.lineage(self.generation.name)]
        return list({record.id: record for record in (*kept, *own)}.values())

    @cached_property
    def held(self) -> set[str]:
        """The ids of the edits that the files have."""
        return (self._found - self._traceless) | set(filter(self._was_taken, self._traceless))

    @cached_property
    def pending(self) -> list[EditRecord]:
        """The edits that `apply` would write."""
        settled = self.held | self._refused
        return [record for record in self.edits if record.id not in settled]

    @cached_property
    def unwanted(self) -> list[EditRecord]:
        """Edits that were applied and then rejected or rolled back, which `apply` takes out."""
        history = self._latest.history
        barred = (history.banned - self._in_generation) | history.rejections.keys()
        own = {id for id in barred if history.rejections.get(id) == DELETED}  # put back by hand
        in_champion = set() if self.named else self._in_generation
        return self.known.in_order((barred & self.held & self._ever_given) - own - in_champion)

    @cached_property
    def deleted(self) -> list[EditRecord]:
        """Edits that the files had and have lost, and that are not yet on record as rejected."""
        if self._latest.id != self.epoch.id:
            return []
        given = self._given
        missing = given[-1] - self._found - self._traceless - self.epoch.history.banned
        missing = {id for id in missing if self._has_its_points(id)}
        # An `apply` may wait on another branch, unless the files have some of its other edits.
        doubtful = {id for id in missing if not _came_with(id, given) & self.held}
        return self.known.in_order(missing - self._on_other_branches(doubtful))

    @cached_property
    def unrecorded(self) -> set[str]:
        """The edits of an `apply` made elsewhere, as in a pull request, that has been merged."""
        recorded = set().union(*self._recorded)
        promoted = [r for r in self.epoch.history.champion_edits() if r.id in self.known.records]
        arrived = [r for r in promoted if r.id in self.held - recorded and self._is_in_place(r)]
        if not arrived:
            return set()
        newest = max(self.known.step_of[record.id] for record in arrived)
        return {record.id for record in promoted if self.known.step_of[record.id] <= newest}

    def change(
        self, only: Collection[str] | None = None, without: Collection[str] = ()
    ) -> FileChange:
        """`only` may name a rejected edit, which is the way to have it back."""
        known = self.known
        absent = {record.id for record in self.edits} - self.held
        declined = known.with_dependants(without, self._in_generation)
        removed = {record.id for record in self.unwanted} | (declined & self.held)
        if only is not None:
            wanted = known.with_needed(only) & absent
            removed -= set(only)
        else:
            wanted = {record.id for record in self.pending}
            if self.named:
                removed |= (self.held & self._ever_given) - self._in_generation
        wanted -= declined
        left_out = ((absent | self._refused) - wanted) | removed
        taken, conflicts = known.without(self._target, left_out & self._in_generation)
        # The base must differ from `taken` in the wanted edits alone, or the merge would undo
        # or repeat what the user did to the others.
        base = self._base()
        shared = (self.held & self._in_generation) - left_out
        ours, stuck = known.without(self.live, removed)
        if stuck:  # they cannot be taken out one by one, so the merge is left to do it
            ours = self.live
            shared |= removed
        base, _ = known.without(base, known.held(texts_of(base)) - shared - self._traceless)
        merged = merge(texts_of(base), texts_of(taken), ours, [r.edit for r in self.edits])
        texts = texts_of(ours) | merged.texts
        if stuck and known.held(texts) & removed:
            conflicts += stuck
        return FileChange(
            texts={id: text for id, text in texts.items() if text != self.live.points[id].text},
            conflicts=conflicts + merged.conflicts,
            added=[record for record in self.edits if record.id in wanted],
            removed=known.in_order(removed),
            taken=taken,
        )

    def expected_states(self) -> Iterator[Surface]:
        """What the files could be if the user had only chosen among the champions' edits."""
        yield self._source
        yield from self._champions()
        yield self.as_held()

    def as_held(self) -> Surface:
        """The generation, less the edits that the files lack."""
        return self.known.without(self._target, self._in_generation - self.held)[0]

    def commit(self, taken: Surface) -> str:
        """Keep a part of the generation, for an `Applied` record to point at."""
        if not (files := self._target.files(texts_of(taken))):
            return self.generation.commit
        ref = f"{self.epoch.id}/applied-{len(self.epoch.history.all(Applied))}"
        return self.epoch.generations.commit(ref, files, "Apply a part", self.generation.commit)

    @cached_property
    def _source(self) -> Surface:
        return surface_at(self.epoch, self.epoch.info.source)

    @property
    def _target(self) -> Surface:
        return self._surface(self.generation.commit)

    @cached_property
    def _in_generation(self) -> set[str]:
        lineage = self.epoch.history.lineage(self.generation.name)
        return self.known.held(texts_of(self._target)) | set(lineage)

    @cached_property
    def _found(self) -> set[str]:
        return self.known.held(texts_of(self.live))

    @cached_property
    def _traceless(self) -> set[str]:
        """Edits that a search of the text cannot find, as when one only moves a line."""
        differing = self.known.held(texts_of(self._target)) - self._recorded[0]
        return {record.id for record in self.edits} - differing

    def _was_taken(self, id: str) -> bool:
        """For a traceless edit, go by its points' whole texts and by the record."""
        history = self.epoch.history
        points = {r.point for r in self.known.records[id].edit.replacements}
        live = texts_of(self.live)

        def are_as_in(surface: Surface) -> bool:
            return all(live.get(point) == texts_of(surface).get(point) for point in points)

        applied = [record.generation for record in history.all(Applied)][-1:]
        own = id in history.lineage(self.generation.name)
        recorded = any(not own or id in history.lineage(name) for name in applied)
        return are_as_in(self._target) or (recorded and not are_as_in(self._source))

    @cached_property
    def _refused(self) -> set[str]:
        """What the user has rejected, unless they have put it back."""
        ids = {record.id for record in self.deleted} | self._latest.history.rejections.keys()
        return self.known.with_dependants(ids - self.held, self._in_generation - self.held)

    @cached_property
    def _taken(self) -> list[dict[str, str]]:
        """The epoch's source, and then what each `apply` wrote."""
        applied = [self._surface(record.commit) for record in self.epoch.history.all(Applied)]
        return [texts_of(surface) for surface in (self._source, *applied)]

    @cached_property
    def _recorded(self) -> list[set[str]]:
        return [self.known.held(texts) for texts in self._taken]

    @cached_property
    def _given(self) -> list[set[str]]:
        """The edits that the files were given: by the epoch's source, and after each `apply`."""
        if not self.unrecorded:
            return self._recorded
        return [*self._recorded, self._recorded[-1] | self.unrecorded]

    @cached_property
    def _ever_given(self) -> set[str]:
        return set().union(*self._given)

    def _surface(self, commit: str) -> Surface:
        if commit == self.epoch.info.source:
            return self._source
        if commit not in self._surfaces:
            self._surfaces[commit] = surface_at(self.epoch, commit, self.paths)
        return self._surfaces[commit]

    def _champions(self) -> Iterator[Surface]:
        history = self.epoch.history
        names = champions(history)
        for generation in reversed(history.generations.values()):
            if generation.name in names:
                yield self._surface(generation.commit)

    def _base(self) -> Surface:
        others = [texts_of(surface) for surface in (self._target, *self._champions())]
        return self._source.with_texts(merge_base(self.live, self._taken, others))

    def _has_its_points(self, id: str) -> bool:
        """To rename or drop a whole file says nothing of the edits in it."""
        return all(r.point in self.live.points for r in self.known.records[id].edit.replacements)

    def _is_in_place(self, record: EditRecord) -> bool:
        """Whether its new text stands where `apply` puts it, as a line copied by hand may not."""
        history = self.epoch.history
        champion = self._surface(history.generations[history.champion].commit)
        return _same_place(record.edit, texts_of(self.live), texts_of(champion))

    def _on_other_branches(self, ids: set[str]) -> set[str]:
        """Those that wait on another branch, as for a pull request, and were never on this one."""
        if not ids:
            return set()
        root = self.epoch.folder.parents[2]

        def held_in(commits: Sequence[str]) -> set[str]:
            found: set[str] = set()
            for commit in commits:
                with suppress(InvalidInput):  # a commit's markers may be broken
                    surface = Surface(user_git.files_at(root, commit, paths), self.live.rules)
                    found |= self.known.held(texts_of(surface))
            return found

        edits = [self.known.records[id].edit for id in ids]
        paths = {self.live.points[r.point].path for edit in edits for r in edit.replacements}
        waiting = ids & held_in(user_git.unmerged_commits(root, paths))
        if not waiting:
            return set()
        return waiting - held_in(user_git.own_commits(root, paths))


def _came_with(id: str, given: Sequence[set[str]]) -> set[str]:
    """The edits that the same `apply` brought; none if the epoch's source had it all along."""
    for number in range(len(given) - 1, 0, -1):
        if id not in given[number - 1]:
            return given[number] - given[number - 1]
    return set()


def _same_place(edit: Edit, ours: dict[str, str], theirs: dict[str, str]) -> bool:
    for r in edit.replacements:
        sides = [[u.strip() for u in units(t.get(r.point, ""), r.prose)] for t in (ours, theirs)]
        shared = set(sides[0]) & set(sides[1])
        first = next((unit.strip() for unit in r.new if unit.strip()), None)
        if first is not None and first in shared:
            above = [shared.intersection(side[: side.index(first)]) for side in sides]
            return above[0] == above[1]
    return False
