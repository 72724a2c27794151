"""Getting a result into the user's hands: `diff`, `apply` and `export`."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zicato.base.errors import InvalidInput, ZicatoError
from zicato.base.files import write_together
from zicato.contract.project import Project
from zicato.surface.merge import Conflicts
from zicato.surface.snapshot import File, Tree
from zicato.workspace.known_edits import full_id
from zicato.workspace.records import Applied, EditsRestored
from zicato.workspace.rejecting import follow_files
from zicato.workspace.store import Workspace
from zicato.workspace.user_files import FileChange, UserFiles


def tree_diff(old: Tree, new: Tree) -> str:
    """A unified diff of the files in `new` that differ."""
    lines: list[bytes] = []
    for path, file in new.items():
        before = old.get(path, File(b""))
        if before.data != file.data:
            name = os.fsencode(path)
            if " " in path:
                name += b"\t"  # git marks the end of such a name in this way
            lines += difflib.diff_bytes(
                difflib.unified_diff,
                before.data.splitlines(keepends=True),
                file.data.splitlines(keepends=True),
                fromfile=b"a/" + name if path in old else b"/dev/null",
                tofile=b"b/" + name,
            )
    unfinished = b"\n\\ No newline at end of file\n"
    whole = b"".join(line if line.endswith(b"\n") else line + unfinished for line in lines)
    return whole.decode(errors="replace")


@dataclass(frozen=True)
class Choice:
    """What the user asks to take: a generation, or some of its edits."""

    generation: str | None = None
    only: Sequence[str] | None = None
    without: Sequence[str] = ()


def prepare(workspace: Workspace, project: Project, choice: Choice) -> tuple[UserFiles, FileChange]:
    """What `apply` would do. It writes nothing."""
    name = choice.generation
    if choice.only and not name:
        name = _generation_with(workspace, choice.only)
    epoch, generation = workspace.generation(name)
    files = UserFiles(epoch, project.surface, name and generation.name, workspace.epoch())
    ids = {record.id for record in (*files.edits, *files.unwanted)}
    only = None if choice.only is None else [full_id(id, ids) for id in choice.only]
    without = [full_id(id, ids) for id in choice.without]
    return files, files.change(only, without)


def pending(
    workspace: Workspace, project: Project, name: str | None = None
) -> tuple[Tree, Conflicts]:
    """The files that `apply` would write, and the conflicts that would stop it."""
    _, change = prepare(workspace, project, Choice(name))
    return project.surface.files(change.texts), change.conflicts


def apply(workspace: Workspace, project: Project, choice: Choice) -> tuple[UserFiles, FileChange]:
    """Write the chosen edits into the user's files: all of them, or none."""
    with workspace.lock("apply"):
        follow_files(workspace, project)
        files, change = prepare(workspace, project, choice)
        if change.conflicts:
            shown = "\n".join(f"{why}:\n{diff}" for diff, why in change.conflicts)
            raise ZicatoError(
                f"nothing was applied, since it would overwrite your own changes\n{shown}\n"
                "Leave such edits out with `zicato apply --without ID`, or merge by hand from "
                "`zicato export DIR`."
            )
        _write(workspace.root, project, project.surface.files(change.texts))
        if change.texts or change.added:
            commit = files.commit(change.taken)
            files.epoch.record(Applied(generation=files.generation.name, commit=commit))
        latest = workspace.epoch()
        asked = {record.id for record in change.added}
        asked |= {record.id for record in files.unwanted if record not in change.removed}
        if restored := asked & latest.history.banned:
            latest.record(EditsRestored(ids=tuple(sorted(restored))))
    return files, change


def _generation_with(workspace: Workspace, ids: Sequence[str]) -> str | None:
    """None if the champion has these edits, or else the latest generation that has them."""
    history = workspace.epoch().history
    candidates: dict[str | None, Sequence[str]] = {None: [r.id for r in history.champion_edits()]}
    for epoch in reversed(workspace.epochs()):
        for name in reversed(epoch.history.generations):
            candidates[f"{epoch.id}/{name}"] = epoch.history.lineage(name)
    wanted = {full_id(id, set().union(*candidates.values())) for id in ids}
    for candidate, own in candidates.items():
        if wanted.issubset(own):
            return candidate
    raise InvalidInput("no one generation has all of these edits; apply them one at a time")


def _write(root: Path, project: Project, files: Tree) -> None:
    targets = {path: (root / path).resolve() for path in files}
    for path, target in targets.items():
        if not target.is_relative_to(root):
            raise InvalidInput(f"{path}: a symlink leads out of the project; nothing was applied")
        read = project.source[path].data if path in project.source else None
        if read != (target.read_bytes() if target.exists() else None):
            raise ZicatoError(f"{path} changed just now; nothing was applied, so try again")
    write_together({targets[path]: file.data for path, file in files.items()})


def export(workspace: Workspace, folder: Path, name: str | None = None) -> list[str]:
    _, generation = workspace.generation(name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} is not an empty folder; export overwrites nothing")
    tree = workspace.generations.tree(generation.commit)
    for path, file in tree.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(file.data)
        if file.executable:
            (folder / path).chmod(0o755)
    return list(tree)
