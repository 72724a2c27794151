"""Rejecting edits, by command or by deleting them: they leave the champion, and stay out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from zicato.base.errors import ZicatoError
from zicato.contract.project import Project
from zicato.surface.merge import Conflicts
from zicato.surface.points import Surface
from zicato.workspace.known_edits import KnownEdits, champions, full_id
from zicato.workspace.merging import surface_at, texts_of
from zicato.workspace.records import Applied, EditRecord, EditsRejected, EditsRestored, Generation
from zicato.workspace.store import Epoch, Workspace
from zicato.workspace.user_files import DELETED, UserFiles


def follow_files(workspace: Workspace, project: Project) -> list[EditRecord]:
    """Record what the user has done to zicato's edits in their files, and give those they deleted.

    The caller holds the workspace's lock.
    """
    latest = workspace.latest()
    return note_files(latest, project.surface) if latest else []


def note_files(epoch: Epoch, live: Surface) -> list[EditRecord]:
    """`follow_files`, for a caller that has the latest epoch open."""
    files = UserFiles(epoch, live)
    deleted = files.deleted
    back = [id for id, why in epoch.history.rejections.items() if why == DELETED]
    if back := [id for id in back if id in files.held]:
        epoch.record(EditsRestored(ids=tuple(back)))
    applied = None
    if files.unrecorded:
        applied = Applied(generation=files.generation.name, commit=files.commit(files.as_held()))
    if deleted:
        # A conflict stops nothing here: the files then differ from every champion, so the next
        # epoch starts from them.
        ids = [record.id for record in deleted]
        _record(epoch, deleted, DELETED, without_edits(epoch, files.known, files.generation, ids))
    if applied:  # last, since after it a kill would hide the deletions for good
        epoch.record(applied)
    epoch.journal.close()
    return deleted


def reject(
    workspace: Workspace,
    project: Project,
    ids: Sequence[str],
    why: str = "",
    *,
    unless_applied: bool = False,
) -> list[EditRecord]:
    """Bar these edits, and those that rewrite them."""
    with workspace.lock("reject"):
        epoch = workspace.epoch()
        note_files(epoch, project.surface)
        files = UserFiles(epoch, project.surface)
        records = epoch.history.edits | files.known.records
        if unless_applied:
            chosen = {record.id for record in files.pending if record.id in ids}
        else:
            chosen = {full_id(id, records) for id in ids}
        in_champion = files.known.held(epoch.surface(files.generation.name).texts)
        chosen = files.known.with_dependants(chosen, in_champion)
        rejected = [record for id, record in records.items() if id in chosen]
        if rejected:
            reduced = without_edits(epoch, files.known, files.generation, chosen)
            if reduced.conflicts:
                shown = "\n".join(f"{why}:\n{diff}" for diff, why in reduced.conflicts)
                raise ZicatoError(
                    f"nothing was rejected, since the champion cannot do without it\n{shown}\n"
                    "Name the edits that go with it too, or use `zicato rollback`."
                )
            _record(epoch, rejected, why, reduced)
    return rejected


@dataclass(frozen=True)
class ReducedChampion:
    """A generation less some edits. Nothing of it is on record until `record` is called."""

    champion: Generation  # an earlier one, if one is the same
    conflicts: Conflicts
    new: tuple[Generation, ...] = ()

    def record(self, epoch: Epoch) -> None:
        for generation in self.new:
            epoch.record(generation)


def without_edits(
    epoch: Epoch, known: KnownEdits, start: Generation, ids: Collection[str]
) -> ReducedChampion:
    history = epoch.history
    lineage = history.lineage(start.name)
    surface = surface_at(epoch, start.commit)
    leaving = (known.held(texts_of(surface)) | set(lineage)).intersection(ids)
    less, conflicts = known.without(surface, leaving)
    edits = tuple(id for id in lineage if id not in leaving)
    for name in (start.name, *sorted(champions(history))):
        if history.lineage(name) == edits and texts_of(epoch.surface(name)) == texts_of(less):
            return ReducedChampion(history.generations[name], conflicts)
    new: list[Generation] = []

    def add(reduced: Surface, parent: str | None, own: tuple[str, ...] = ()) -> None:
        name = f"v{len(history.generations) + len(new)}"
        files = surface.files(texts_of(reduced))
        commit = epoch.generations.commit(f"{epoch.id}/{name}", files, "Take out", start.commit)
        new.append(Generation(name=name, commit=commit, parent=parent, edits=own))

    root = start
    while root.parent:
        root = history.generations[root.parent]
    # Search knows a version by its root and its lineage. So to lose an edit of an earlier epoch
    # makes a new root, or the runs with and without that edit would be pooled.
    if older := leaving - set(lineage):
        add(known.without(surface_at(epoch, root.commit), older)[0] if edits else less, None)
    if edits or not new:
        add(less, (new[0] if new else root).name, edits)
    return ReducedChampion(new[-1], conflicts, tuple(new))


def _record(epoch: Epoch, edits: Sequence[EditRecord], why: str, reduced: ReducedChampion) -> None:
    name = reduced.champion.name
    reduced.record(epoch)
    rejection = EditsRejected(
        ids=tuple(record.id for record in edits),
        edits=tuple(edits),
        why=why,
        champion=None if name == epoch.history.champion else name,
    )
    epoch.record(rejection)
