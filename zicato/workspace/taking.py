"""Taking a result: `diff`, `apply` and `export`."""

import difflib
import os
from pathlib import Path

from zicato.contract.project import Project
from zicato.errors import InvalidInput, ZicatoError
from zicato.files import write_together
from zicato.surface.snapshot import File, Tree
from zicato.workspace.merging import merged_with_live
from zicato.workspace.records import Applied
from zicato.workspace.store import Workspace


def tree_diff(old: Tree, new: Tree) -> str:
    """A unified diff of the files in `new` that differ."""
    lines: list[bytes] = []
    for path, file in new.items():
        before = old.get(path, File(b""))
        if before.data != file.data:
            sides = [side.data.splitlines(keepends=True) for side in (before, file)]
            name = os.fsencode(path) + b"\t" * (" " in path)  # as git ends a name with spaces
            names = [b"a/" + name if path in old else b"/dev/null", b"b/" + name]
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
    merged = merged_with_live(epoch, generation, project.surface)
    return project.surface.files(merged.texts), merged.conflicts


def apply(workspace: Workspace, project: Project, name: str | None = None) -> list[str]:
    """Write a generation's changes into the user's files: all of them, or none."""
    with workspace.lock("apply"):
        files, conflicts = pending(workspace, project, name)
        if conflicts:
            shown = "\n".join(f"{why}:\n{diff}" for diff, why in conflicts)
            raise ZicatoError(
                f"nothing was applied, since it would overwrite your own changes\n{shown}\n"
                "Merge by hand from `zicato export DIR`, or run `zicato epoch new`, which keeps "
                "your side and carries the other edits, and apply again."
            )
        targets = {path: (workspace.root / path).resolve() for path in files}
        for path, target in targets.items():
            if not target.is_relative_to(workspace.root):
                raise InvalidInput(
                    f"{path}: a symlink leads out of the project; nothing was applied"
                )
            read = project.source[path].data if path in project.source else None
            if read != (target.read_bytes() if target.exists() else None):
                raise ZicatoError(f"{path} changed just now; nothing was applied, so try again")
        write_together({targets[path]: file.data for path, file in files.items()})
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
