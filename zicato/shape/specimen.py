"""The tool and the files around it, read once for all of a battery's trials."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from zicato.contract.project import OWN_FILES
from zicato.errors import InvalidInput
from zicato.runner.trees import SlotTree
from zicato.shape.battery import Battery
from zicato.shape.records import digest
from zicato.shape.stage import Stage
from zicato.shape.tool import Tool, full_path
from zicato.surface.snapshot import Tree, snapshot
from zicato.text import one_line

CANNOT_START = (126, 127)

# These hold the tasks' criteria, or earlier agents' answers.
_OUR_OUTPUT = re.compile(
    rb'\s*(\{\s*"section":|\{\s*"subject":.*"run_timestamp":|# Agent shape)|.*^\[\[tasks\.',
    re.S | re.M,
)
_PAPERWORK = re.compile(r"[^/]+\.(jsonl?|md|txt|log|out|toml|html)")


@dataclass(frozen=True)
class Specimen:
    battery: Battery
    tool: Tool
    tree: Tree

    @contextlib.contextmanager
    def staged(self, confined: bool) -> Iterator[Stage]:
        """The tool as a trial would meet it, but in an empty folder."""
        with tempfile.TemporaryDirectory(prefix="zicato-") as name:
            folder, fixture = Path(name).resolve(), self.battery.config.fixture
            SlotTree(folder / "tree", self.tree).sync({})
            (folder / "work").mkdir()
            stage = Stage(
                self.tool,
                root=self.battery.root,
                tree=folder / "tree",
                scratch=folder,
                workdir=folder / "work",
                confined=confined,
                strip_env=fixture.strip_env,
                keep_env=fixture.keep_env,
            )
            try:
                _check_it_starts(stage)
                yield stage
            finally:
                stage.reset()

    def digest(self, stage: Stage) -> str:
        """Changes with the tool, its help, its skill file or the fixture's files."""
        loose = {name for name in self.tree if _PAPERWORK.fullmatch(name)}
        # A saved log is no change, but a loose file that the rest refers to is part of the whole.
        fixture, skill = self.battery.config.fixture, self.battery.config.subject.skill
        texts = [f"{fixture.setup} {skill}".encode()]
        texts += [file.data for name, file in self.tree.items() if name not in loose]
        if full_path(fixture.workdir, self.battery.root) == self.battery.root:
            loose = set()
        unused = {name for name in loose if not any(os.fsencode(name) in text for text in texts)}
        files = {n: _hash(file.data) for n, file in self.tree.items() if n not in unused}
        outside = [Path(self.tool.program)]
        outside += [full_path(skill, self.battery.root)] if skill else []
        if code := self.tool.code and Path(self.tool.code):
            outside += sorted(code.rglob("*")) if code.is_dir() else [code]
        contents = [_hash(p.read_bytes()) for p in outside if p.is_file() and p.suffix != ".pyc"]
        said = stage.manual.page().text + stage.ask(["--version"]).output
        return digest(files, contents, said.replace(str(stage.scratch), ""))


def read_specimen(battery: Battery, leave_out: Iterable[Path] = ()) -> Specimen:
    root, subject = battery.root, battery.config.subject
    tool = battery.tool()
    if subject.skill and not full_path(subject.skill, root).is_file():
        raise InvalidInput(f"{battery.path.name}: subject.skill: there is no file {subject.skill}")
    if Path.home().resolve().is_relative_to(root) and "." in battery.config.fixture.files:
        raise InvalidInput(
            f"each trial gets a copy of {root}, and that holds your home; move "
            f"{battery.path.name} to a folder of its own, or list what to copy in fixture.files"
        )
    skipped = [battery.path, *(root / name for name in OWN_FILES), *map(Path.resolve, leave_out)]
    try:
        tree = snapshot(root, battery.config.fixture.files, skipped)
    except InvalidInput as error:
        problem = re.sub(r"^zicato.toml: harness\S* |; read data .*", "", str(error))
        problem = problem.replace("harness.source", "fixture.files")
        raise InvalidInput(
            f"{battery.path.name}: fixture.files, which lists what each trial gets a copy of: "
            + problem
        ) from None
    kept = {
        name: file
        for name, file in tree.items()
        if not (name.endswith((".json", ".jsonl", ".md", ".toml")) and _OUR_OUTPUT.match(file.data))
    }
    return Specimen(battery, tool, kept)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _check_it_starts(stage: Stage) -> None:
    """Or every trial would be paid for, and scored as the agent's failure."""
    status, output = stage.ask(["--help"])
    crashed = status and re.search(r"Traceback \(most|Cannot find module|rustup", output)
    if status is None or status in CANNOT_START or crashed:
        advice = "; list the folders that it needs in subject.readable" * stage.confined
        raise InvalidInput(
            f"`{stage.tool.program} --help` does not run{' in the sandbox' * stage.confined}: "
            f"{one_line(output[-300:], 300) or 'it never finished'}{advice}"
        )
