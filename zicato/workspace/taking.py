"""Taking a result: `diff`, `apply`, `export` and `rollback`."""

import difflib
from pathlib import Path

from zicato.contract.project import Project
from zicato.errors import InvalidInput, ZicatoError
from zicato.files import write_atomic
from zicato.surface.snapshot import File, Tree
from zicato.workspace.merging import merged_with_live
from zicato.workspace.records import Applied, GateClosed, RolledBack
from zicato.workspace.store import Workspace


def tree_diff(old: Tree, new: Tree) -> str:
    """A unified diff of the files in `new` that differ."""
    lines: list[bytes] = []
    for path, file in new.items():
        before = old.get(path, File(b""))
        if before.data != file.data:
            sides = [side.data.splitlines(keepends=True) for side in (before, file)]
            names = [f"a/{path}".encode() if path in old else b"/dev/null", f"b/{path}".encode()]
            lines += difflib.diff_bytes(
                difflib.unified_diff, sides[0], sides[1], names[0], names[1]
            )
    unfinished = b"\n\\ No newline at end of file\n"
    whole = b"".join(line if line.endswith(b"\n") else line + unfinished for line in lines)
    return whole.decode(errors="replace")


def pending(
    workspace: Workspace, project: Project, name: str | None = None
) -> tuple[Tree, list[tuple[str, str]]]:
    """The files that `apply` would write, and the conflicts that would stop it."""
    epoch, generation = workspace.generation(name)
    texts, conflicts = merged_with_live(epoch, generation, project.surface)
    return project.surface.files(texts), conflicts


def apply(workspace: Workspace, project: Project, name: str | None = None) -> list[str]:
    """Write a generation's changes into the user's files: all of them, or none."""
    with workspace.lock("apply"):
        files, conflicts = pending(workspace, project, name)
        if conflicts:
            shown = "\n".join(f"{why}:\n{diff}" for diff, why in conflicts)
            raise ZicatoError(
                f"nothing was applied, since it would overwrite your own changes\n{shown}\n"
                "Merge by hand from `zicato export DIR`, or run `zicato evolve`, which keeps your "
                "side and carries the other edits."
            )
        targets = {path: (workspace.root / path).resolve() for path in files}
        for path, target in targets.items():
            if not target.is_relative_to(workspace.root):
                raise InvalidInput(
                    f"{path}: a symlink leads out of the project; nothing was applied"
                )
        for path, file in files.items():
            write_atomic(targets[path], file.data)
        epoch, generation = workspace.generation(name)
        epoch.record(Applied(generation=generation.name, commit=generation.commit))
    return list(files)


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


def rollback(workspace: Workspace, name: str | None = None) -> RolledBack:
    """Make an earlier champion the champion again: by default, the one before this."""
    with workspace.lock("rollback"):
        epoch, generation = workspace.generation(name)
        history = epoch.outline
        if epoch.id != workspace.epoch().id:
            raise InvalidInput(f"{epoch.id} is over; use `zicato apply {name}` to take its files")
        target = generation.name if name else generation.parent
        if target is None or target == history.champion:
            raise InvalidInput(f"{history.champion} is the champion, with nothing to roll back")
        promoted = [g.challenger for g in history.all(GateClosed) if g.decision == "promoted"]
        if target not in ("v0", *promoted):
            raise InvalidInput(f"{target} was never the champion; choose v0 or a promoted one")
        undone = set(history.lineage(history.champion)) - set(history.lineage(target))
        record = RolledBack(to=target, banned=tuple(sorted(undone)))
        epoch.record(record)
    return record
