"""A project's live files, read once, and the contract that they make."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import TypeVar

from zicato.contract.board import Board, parse_board
from zicato.contract.brief import brief_meaning, forbidden_points
from zicato.contract.code import Module, collect_code, project_path
from zicato.contract.schema import validate
from zicato.contract.scoring import Scoring
from zicato.contract.settings import BUILT_IN_PROPOSERS, Settings, read_settings
from zicato.errors import InvalidInput, nearest
from zicato.files import read_bytes, read_json, read_text
from zicato.imports import module_of
from zicato.redact import learn_secrets
from zicato.surface.points import Rules, Surface
from zicato.surface.snapshot import Tree, snapshot

T = TypeVar("T")

PARTS = ("board", "brief", "scoring", "harness")
OWN_FILES = ("zicato.toml", "board.jsonl", "brief.md", "scoring.json")


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    board: Board
    brief: str
    scoring: Scoring
    files: dict[str, bytes]  # the board, brief and scoring as they were read, for freezing
    code: dict[str, Module]
    source: Tree

    @cached_property
    def rules(self) -> Rules:
        harness = self.settings.harness
        models = [spec.model for spec in self.settings.models.specs().values()]
        specs = [spec for entry in self.board.entries for spec in entry.code()]
        specs += [model for model in models if "/" not in model]
        specs += [use for use in self.settings.proposer.use or () if use not in BUILT_IN_PROPOSERS]
        protected = {project_path(module, self.root) for module in set(map(module_of, specs))}
        return Rules(
            mutable=(*harness.mutable, *filter(None, [harness.prompt])),
            examples=harness.examples,
            forbidden=tuple(sorted(forbidden_points(self.brief))),
            protected=tuple(sorted(filter(None, protected))),
        )

    @cached_property
    def surface(self) -> Surface:
        return Surface(self.source, self.rules)

    @cached_property
    def hashes(self) -> dict[str, str]:
        """By meaning. The source files are compared apart, since `apply` may change them."""
        harness, models = self.settings.harness, self.settings.models
        code = {
            name: brief_meaning(module.source)
            for name, module in self.code.items()
            if module.path not in self.source or module.path in self.rules.protected
        }
        way_in = harness.model_dump(include={"entrypoint", "command", "protocol", "prompt"})
        callers = [model and model.model for model in (models.harness, models.auxiliary)]
        parts = {
            "board": [self.board.meaning(), code],
            "brief": brief_meaning(self.brief),
            "scoring": self.scoring.meaning(),
            "harness": [way_in, callers],
        }
        return {part: _digest(meaning) for part, meaning in parts.items()}

    def check_forbidden(self) -> None:
        """A misspelt id in the brief would leave the real point open to edits."""
        known = [*self.surface.points, *self.source]
        for name in self.rules.forbidden:
            if name not in known and (hint := nearest(name, known, cutoff=0.85)):
                raise InvalidInput(f"brief.md: the forbidden id {name!r} names nothing{hint}")


def load_project(root: Path, workspace: Path, settings: Settings | None = None) -> Project:
    """Read and validate everything, reporting the problems of all files together."""
    problems: list[str] = []

    def attempt(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except InvalidInput as error:
            problems.extend(error.problems)
            return None

    settings = settings or read_settings(root)
    paths = [root / name for name in OWN_FILES[1:]]
    files = {p.name: read_bytes(p) for p in paths if p.exists() or p.name == "board.jsonl"}
    board = attempt(lambda: parse_board(files["board.jsonl"]))
    brief = attempt(lambda: read_text(root / "brief.md") if "brief.md" in files else "")
    scoring = attempt(lambda: read_scoring(root / "scoring.json"))
    source = attempt(lambda: _read_source(root, workspace, settings))
    specs = [spec for entry in board.entries for spec in entry.code()] if board else []
    code = attempt(lambda: collect_code(specs, root))
    if board is None or brief is None or scoring is None or source is None or code is None:
        raise InvalidInput(*problems)
    return Project(root, settings, board, brief, scoring, files, code, source)


def read_scoring(path: Path) -> Scoring:
    return validate(Scoring, read_json(path) if path.exists() else {}, path.name)


@contextlib.contextmanager
def project_environment(root: Path) -> Iterator[None]:
    """Load the project's `.env` for a while; the real environment wins."""
    values: dict[str, str] = {}
    if (root / ".env").is_file():
        from dotenv import dotenv_values

        parsed = dotenv_values(stream=StringIO(read_text(root / ".env")))
        values = {name: value for name, value in parsed.items() if value is not None}
    learn_secrets(os.environ, values)
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _read_source(root: Path, workspace: Path, settings: Settings) -> Tree:
    harness = settings.harness
    entry_file = harness.entrypoint and project_path(module_of(harness.entrypoint), root)
    named = [*harness.source, *harness.mutable, *filter(None, [harness.prompt])]
    if entry_file and not harness.source:
        named.append(entry_file)
    named += [path for path in harness.examples if (root / path).exists() or "*" in path]
    tree = snapshot(root, named, leave_out=[workspace, *(root / name for name in OWN_FILES)])
    if entry_file and entry_file not in tree:
        raise InvalidInput(
            f"zicato.toml: harness.source: add {entry_file!r}, the entrypoint's file"
        )
    return tree


def _digest(meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:16]
