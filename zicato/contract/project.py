"""A project's live files, read once, and the contract that they make."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import StringIO
from pathlib import Path, PurePosixPath
from typing import TypeVar

from zicato import predicates
from zicato.base.errors import InvalidInput, nearest
from zicato.base.files import (
    MAX_SMALL_FILE_BYTES,
    decode,
    parse_json_file,
    read_bytes,
    read_text,
    unix_lines,
)
from zicato.base.imports import module_of
from zicato.base.redact import learn_secrets, learn_vocabulary
from zicato.base.text import count, one_line
from zicato.contract.board import Board, parse_board
from zicato.contract.brief import brief_meaning, forbidden_points, named_in, plain_bullets
from zicato.contract.code import Module, collect_code, project_path
from zicato.contract.entry import Entry
from zicato.contract.schema import validate
from zicato.contract.scoring import Scoring
from zicato.contract.settings import BUILT_IN_PROPOSERS, Settings, read_settings
from zicato.surface.checks import read_examples
from zicato.surface.points import Rules, Surface
from zicato.surface.prompts import Prompt, Unfilled, read_prompt
from zicato.surface.snapshot import Tree, snapshot

T = TypeVar("T")

PARTS = ("board", "brief", "scoring", "harness")
OWN_FILES = ("zicato.toml", "board.jsonl", "brief.md", "scoring.json")
MISSPELT = 0.85  # difflib's likeness from which an unknown name counts as a slip for a known one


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
        # A package may only hand on a predicate that one of its modules defines.
        names = "|".join({re.split("[:.]", spec)[-1] for spec in specs})
        defines = re.compile(rf"^(?:async def|def|class) (?:{names})\b", re.M)
        protected |= {module.path for module in self.code.values() if defines.search(module.source)}
        rules = Rules(
            mutable=(*harness.mutable, *filter(None, [harness.prompt])),
            examples=harness.examples,
            protected=tuple(sorted(filter(None, protected))),
        )
        forbidden = set(forbidden_points(self.brief))
        if bullets := plain_bullets(self.brief):
            lockable = _lockable(Surface(self.source, rules))
            forbidden.update(*(named_in(bullet, lockable) for bullet in bullets))
        return replace(rules, forbidden=tuple(sorted(forbidden)))

    @cached_property
    def surface(self) -> Surface:
        return Surface(self.source, self.rules)

    @cached_property
    def hashes(self) -> dict[str, str]:
        """One for each part of the contract, of its meaning and not of its spelling.

        The source files are compared separately, since `apply` may change them.
        """
        harness = self.settings.harness
        models = self.settings.models
        evolving = {point.path for point in self.surface.points.values()}
        evolving -= set(self.rules.protected)
        code = {
            name: brief_meaning(module.source)
            for name, module in self.code.items()
            if module.path not in evolving
        }
        if self._uses_built_in_checks():  # they grade runs, as the project's own code does
            code["zicato.predicates"] = [predicates.VERSION]
        way_in = harness.model_dump(include={"entrypoint", "command", "protocol", "prompt"})
        callers = [model and model.meaning() for model in (models.harness, models.auxiliary)]
        parts = {
            "board": [self.board.meaning(), code],
            "brief": brief_meaning(self.brief),
            "scoring": self.scoring.meaning(),
            "harness": [way_in, callers],
        }
        return {part: _digest(meaning) for part, meaning in parts.items()}

    def check_forbidden(self) -> None:
        """A misspelt id in the brief would leave the real point open to edits."""
        for bullet in plain_bullets(self.brief):
            if not named_in(bullet, {*_lockable(self.surface), *self.source}):
                hint = nearest(bullet.split()[0].rstrip(":,."), self.surface.texts)
                raise InvalidInput(
                    f"brief.md: the forbidden bullet {one_line(bullet)!r} locks nothing; name a "
                    f"file or a point's id in backticks, or move it under another heading{hint}"
                )
        for name in self.rules.forbidden:
            if name in self.surface.points or name in self.source or "*" in name:
                continue
            alike = [
                id for id in self.surface.texts if f"/{id}".lower().endswith(f"/{name}".lower())
            ]
            hint = nearest(name, alike, 0) or nearest(name, self.surface.texts, MISSPELT)
            if hint and not any(path.startswith(name.rstrip("/") + "/") for path in self.source):
                raise InvalidInput(f"brief.md: the forbidden id {name!r} names nothing{hint}")

    def _uses_built_in_checks(self) -> bool:
        checks = [entry.expectation for entry in self.board.entries if entry.expectation]
        if any(c.kind != "predicate" or c.spec.startswith("zicato.predicates") for c in checks):
            return True
        return any(re.search(r"\bzicato\b.*\bpredicates\b", m.source) for m in self.code.values())


def load_project(root: Path, workspace: Path, settings: Settings | None = None) -> Project:
    """Read and validate everything, reporting the problems of all files together."""
    problems: list[str] = []
    files: dict[str, bytes] = {}

    def attempt(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except InvalidInput as error:
            problems.extend(error.problems)
            return None

    def optional(name: str) -> str:
        if (root / name).exists():
            files[name] = read_bytes(root / name, MAX_SMALL_FILE_BYTES)
        return unix_lines(decode(files.get(name, b""), name))

    def own_board() -> Board:
        if not (root / "board.jsonl").exists():
            raise InvalidInput(f"no board.jsonl in {root}; make one with `zicato board import`")
        files["board.jsonl"] = read_bytes(root / "board.jsonl")
        return parse_board(files["board.jsonl"])

    if not (root / "zicato.toml").exists():
        settings = settings or read_settings(root)  # no project at all: one message says so
    chosen = settings or attempt(lambda: read_settings(root))
    board = attempt(own_board)
    brief = attempt(lambda: optional("brief.md"))
    scoring = attempt(lambda: _parse_scoring(optional("scoring.json")))
    source = attempt(lambda: _read_source(root, workspace, chosen)) if chosen else None
    specs = [spec for entry in board.entries for spec in entry.code()] if board else []
    code = attempt(lambda: collect_code(specs, root))
    if not (chosen and board and scoring) or brief is None or source is None or code is None:
        raise InvalidInput(*problems)
    project = Project(root, chosen, board, brief, scoring, files, code, source)
    learn_vocabulary(files.values())  # not the source, where a password may stand in a comment
    attempt(lambda: _check_examples(project.surface))
    attempt(lambda: _check_prompt(project))
    attempt(lambda: _check_judge_weights(scoring, board))
    if problems:
        raise InvalidInput(*problems)
    return project


def unfilled(path: str, prompt: Prompt, entries: Sequence[Entry]) -> list[str]:
    """What keeps these entries from filling the prompt's variables."""
    # An emulated user's first message is not known yet, and any text can stand for it.
    asked = {entry.id: (next(iter(entry.script), "?"), entry.context) for entry in entries}
    if not prompt.jinja and not any(prompt.is_filled_by(*given) for given in asked.values()):
        return []
    failing: dict[str, list[str]] = {}
    for id, (message, context) in asked.items():
        try:
            if not prompt.jinja and not prompt.is_filled_by(message, context):
                raise Unfilled(f"{min(prompt.variables)!r} is undefined")
            prompt.request(message, context)
        except Unfilled as error:
            failing.setdefault(one_line(str(error)), []).append(id)
    literal = "{% raw %}…{% endraw %}" if prompt.jinja else "the real ones as {{name}}"
    return [
        f"{path}: {reason} for {count(len(ids), 'entry', 'entries')}, such as {ids[0]!r}; "
        "give the variable in each entry's `context`, or import a column of that name "
        f"(if the braces are only text, write {literal})"
        for reason, ids in failing.items()
    ]


def read_scoring(path: Path) -> Scoring:
    return _parse_scoring(read_text(path, MAX_SMALL_FILE_BYTES) if path.exists() else "")


def read_dotenv(root: Path) -> dict[str, str]:
    if not (root / ".env").is_file():
        return {}
    from dotenv import dotenv_values

    parsed = dotenv_values(stream=StringIO(read_text(root / ".env", MAX_SMALL_FILE_BYTES)))
    return {name: value for name, value in parsed.items() if value is not None}


@contextlib.contextmanager
def project_environment(root: Path) -> Iterator[None]:
    """Load the project's `.env` for a while; the real environment wins."""
    values = read_dotenv(root)
    learn_secrets(os.environ, values)
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _lockable(surface: Surface) -> set[str]:
    """The ids of the points, and the files and folders that hold them."""
    paths = [PurePosixPath(point.path) for point in surface.points.values()]
    holders = {str(holder) for path in paths for holder in (path, *path.parents[:-1])}
    return holders | surface.points.keys()


def _parse_scoring(text: str) -> Scoring:
    fields = parse_json_file(text, "scoring.json") if text.strip() else {}
    return validate(Scoring, fields, "scoring.json")


def _check_judge_weights(scoring: Scoring, board: Board) -> None:
    """The weight of a judge that has left the board is harmless; a misspelt one is not."""
    names = {judge.name for entry in board.entries for judge in entry.judges}
    unweighted = names - scoring.per_judge_weights.keys()
    for name in scoring.per_judge_weights.keys() - names:
        if hint := nearest(name.lower().removeprefix("custom:"), unweighted, MISSPELT):
            raise InvalidInput(f"scoring.json: per_judge_weights: no judge {name!r}{hint}")


def _check_prompt(project: Project) -> None:
    path = project.settings.harness.prompt
    if not path or path not in project.source:
        return
    prompt = read_prompt(path, unix_lines(decode(project.source[path].data, path)))
    if problems := unfilled(path, prompt, project.board.entries):
        raise InvalidInput(*problems)


def _check_examples(surface: Surface) -> None:
    for point in surface.points.values():
        try:
            read_examples(point.text if point.sort == "examples" else "")
        except ValueError as error:
            raise InvalidInput(f"{point.path}: {error}; write one example on each line") from None


def _read_source(root: Path, workspace: Path, settings: Settings) -> Tree:
    harness = settings.harness
    entry_file = harness.entrypoint and project_path(module_of(harness.entrypoint), root)
    named = [*harness.source, *harness.mutable, *filter(None, [harness.prompt])]
    if not harness.source:
        inside = [word for word in harness.command or () if not re.match(r"/|.*\.\./", word)]
        scripts = [os.path.normpath(word) for word in inside if os.path.isfile(root / word)]
        named += filter(None, [entry_file, *(path for path in scripts if "/bin/" not in path)])
    named += [path for path in harness.examples if (root / path).exists() or "*" in path]
    tree = snapshot(root, named, leave_out=[workspace, *(root / name for name in OWN_FILES)])
    if entry_file and entry_file not in tree:
        raise InvalidInput(
            f"zicato.toml: harness.source: add {entry_file!r}, the entrypoint's file"
        )
    return tree


def _digest(meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()[:16]
