"""Mutation points that the agent seems never to read, going by its source alone."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from zicato.base.files import unix_lines
from zicato.base.text import count
from zicato.contract.project import Project
from zicato.reports.doctor.findings import Finding
from zicato.surface.points import Point

_WORD = re.compile(r"\w+")
_COMMENT = re.compile(r"^[ \t]*(#|//).*", re.M)
_LISTS_FILES = re.compile(r"glob|listdir|iterdir|scandir|readdir|walk|Loader|[*}]\.\w", re.I)


def unread_points(project: Project) -> Iterator[Finding]:
    source = _Source(project)
    points = [project.surface.points[id] for id in project.surface.texts]
    unread = {point.id: why for point in points if (why := source.why_unread(point))}
    for id, why in unread.items():
        advice = "Edits to it would change nothing; use it, or stop marking it."
        yield Finding("points", "warning", f"{id} may never be read: {why}", [id], advice)
    if live := [path for path, text in source.texts.items() if f"{project.root}/" in text]:
        yield Finding(
            "points",
            "warning",
            "the source names the project by its absolute path",
            live,
            "A file read that way is the live one, never a candidate's; use a relative path.",
        )
    yield Finding(
        "points",
        "note" if unread else "ok",
        f"the source names {len(points) - len(unread):,} of {count(len(points), 'mutation point')}",
        advice="Nothing was run: a point may be named and never used, or read by a computed name.",
    )


class _Source:
    def __init__(self, project: Project) -> None:
        self.harness = project.settings.harness
        self.texts = {
            path: unix_lines(file.data.decode("utf-8-sig", "replace"))
            for path, file in project.source.items()
            if b"\0" not in file.data
        }
        way_in = [self.harness.entrypoint or "", *(self.harness.command or ())]
        self.texts[""] = " ".join([*way_in, *(self.harness.setup or ())])
        # A name in a comment, such as the marker's own id, reads nothing.
        self.code = {path: _COMMENT.sub("", text) for path, text in self.texts.items()}
        self.words = {path: Counter(_WORD.findall(text)) for path, text in self.code.items()}

    def why_unread(self, point: Point) -> str | None:
        harness = self.harness
        path = PurePosixPath(point.path)
        if harness.prompt:
            used = point.path == harness.prompt or point.sort == "examples"
            return None if used else "a prompt harness reads only its prompt and examples"
        if harness.protocol == "claude" and (path.name == "CLAUDE.md" or ".claude" in path.parts):
            return None
        if not self._names_file(path):
            return f"no other source file names {point.path}"
        name = self._holder(point) if path.suffix == ".py" and point.sort != "file" else None
        if name and sum(words[name] for words in self.words.values()) < 2:
            return f"nothing uses the name {name}"
        return None

    def _names_file(self, path: PurePosixPath) -> bool:
        stem = path.parent.name if path.stem in ("__init__", "__main__", "index") else path.stem
        # `prompt` is a common word, so a data file must be named whole or as a string of its own.
        quoted = re.compile(rf"{re.escape(path.name)}|[\"'`/]{re.escape(stem)}[\"'`]")
        for other, text in self.code.items():
            if other == str(path):
                continue
            imported = path.suffix == ".py" and stem in self.words[other]
            in_folder = path.parent.name in text and _LISTS_FILES.search(text)
            if imported or in_folder or (stem in text and quoted.search(text)):
                return True
        return False

    def _holder(self, point: Point) -> str | None:
        """The top-level variable or undecorated function that holds the point."""
        text = self.texts[point.path]
        line = text.count("\n", 0, point.start) + 1
        for node in ast.parse(text).body:
            if node.lineno <= line <= (node.end_lineno or 0):
                match node:
                    case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                        ast.Name(name), _, value
                    ):
                        # A call may register its result, which then needs no name.
                        return None if isinstance(value, ast.Call) else name
                    case (
                        ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[])
                    ):
                        return node.name
        return None
