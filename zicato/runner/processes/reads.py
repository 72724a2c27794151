"""Finding out what a run read of the board, the checks and the workspace, which hold the answers.

Python and Node processes report the files that they open. Other programs and native libraries
cannot, so there the signs are what a command, a tool call or an edit to code names.
"""

import fnmatch
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from zicato.base.imports import module_of
from zicato.runner.processes import read_hook
from zicato.runner.processes.read_hook import COMMAND, OPENED, ROOT_VARIABLE
from zicato.runner.requests import Deployment
from zicato.surface.snapshot import Tree

_PYTHON_HOOK = Path(read_hook.__file__)
_NODE_HOOK = _PYTHON_HOOK.with_suffix(".cjs")
_NODE_SOURCE = (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts")
_PROSE = (".md", ".mdx", ".txt", ".rst", ".jsonl")  # where naming a file does not open it
_WORD = r"""[^\s"'`;,|&<>()\\]+"""


class AnswerFiles:
    """The files and folders that a run has no business in, by their paths from the root."""

    def __init__(self, deployment: Deployment) -> None:
        self.root = deployment.root
        self.source = deployment.tree
        self.uses_node = any(path.endswith(_NODE_SOURCE) for path in self.source)
        repositories = Path(self.root).glob("*/generations.git")
        workspaces = {".zicato", *(repository.parent.name for repository in repositories)}
        self.names = sorted({"board.jsonl", *workspaces, *_checks(deployment)})
        self.real_paths = {os.path.realpath(f"{self.root}/{name}"): name for name in self.names}

    def named_in_command(self, text: str) -> Iterator[str]:
        """By a path from the project's root, or by any word after a change to that folder."""
        if self.root not in text and ROOT_VARIABLE not in text:
            return
        root = rf"""(?:{re.escape(self.root)}|\$\{{?{ROOT_VARIABLE}\}}?)\\?["']?"""
        paths = re.findall(rf"{root}/({_WORD})", text)
        if change := re.search(rf"""(?:\bcd|-C) +\\?["']?{root}/?(?!{_WORD})""", text):
            paths += re.findall(_WORD, text[change.end() :].replace(":", " "))
        for path in map(os.path.normpath, paths):
            for name in self.names:
                is_match = path.strip("*") and fnmatch.fnmatchcase(name, path)
                if is_match or path.startswith(name + "/"):
                    yield name

    def named_by_edits(self, overlay: Tree) -> Iterator[str]:
        """In code that knows where the project is, and did not name them before."""
        for path, file in overlay.items():
            knows_root = ROOT_VARIABLE.encode() in file.data or os.fsencode(self.root) in file.data
            if knows_root and not path.endswith(_PROSE):
                before = self.source[path].data if path in self.source else b""
                yield from self._named_in_code(file.data) - self._named_in_code(before)

    def _named_in_code(self, data: bytes) -> set[str]:
        text = os.fsdecode(data)
        bare = {
            name for name in self.names if re.search(rf"[\"'`]/?{re.escape(name)}[\"'`/]", text)
        }
        return bare | set(self.named_in_command(text))


class ReadWatch:
    """One slot's hooks, and the log that they write."""

    def __init__(self, files: AnswerFiles, folder: Path, tree: Path) -> None:
        self.files = files
        self.folder = folder
        self._log = folder / "log"
        copies = {f"{tree}/{name}": name for name in files.names if name in files.source}
        watched = files.real_paths | copies
        self.arguments: list[Any] = [files.root, watched, str(self._log)]  # of read_hook.watch
        self.environment: dict[str, str] = {}
        folder.mkdir(parents=True)
        calls = f"watch(*{self.arguments!a})\nrun_next_sitecustomize()\n"
        (folder / "sitecustomize.py").write_text(_PYTHON_HOOK.read_text() + calls)
        if files.uses_node:
            hook = folder / _NODE_HOOK.name
            hook.write_text(f"{_NODE_HOOK.read_text()}watch(...{json.dumps(self.arguments[1:])});")
            option = f"--require {json.dumps(str(hook), ensure_ascii=False)}"
            self.environment["NODE_OPTIONS"] = f"{os.environ.get('NODE_OPTIONS', '')} {option}"

    def collect(self, overlay: Tree, tool_arguments: Iterable[str]) -> list[str]:
        """What the run that has just ended read."""
        found = set(self.files.named_by_edits(overlay))
        commands = list(tool_arguments)
        for note in self.take_notes():
            if note.startswith(OPENED):
                found.add(note.removeprefix(OPENED))
            else:
                commands.append(note.removeprefix(COMMAND))
        for command in commands:
            found.update(self.files.named_in_command(command))
        return sorted(found.intersection(self.files.names))

    def take_notes(self) -> list[str]:
        """Empties the log, for the slot's next run."""
        if not os.path.isfile(self._log):
            return []
        notes = os.fsdecode(self._log.read_bytes()).split("\0")
        self._log.unlink()
        return notes


def _checks(deployment: Deployment) -> Iterator[str]:
    """The modules that the board names, and those of their imports that are not the agent's."""
    named = set(map(module_of, deployment.grading_specs))
    entrypoint = module_of(deployment.harness["entrypoint"] or "")
    for name, module in deployment.grading_code.items():
        if name != entrypoint and (name in named or module["path"] not in deployment.tree):
            yield module["path"]
