"""Finding suites, reading their evals, and the checks that come before any paid call."""

import importlib.metadata
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from zicato.contract.entry import Text
from zicato.contract.schema import UserModel, validate
from zicato.errors import InvalidInput, nearest
from zicato.imports import load
from zicato.judge_evals.documents import read_json5
from zicato.judge_evals.nodes import Node
from zicato.judge_evals.questions import Question, question_for
from zicato.judge_evals.rules import MISSING_CONTEXT, RuleSpec, listed
from zicato.judge_evals.spaces import Space, epoch_space, fixture_space
from zicato.workspace.store import Workspace

CORE = Path(__file__).parent / "core"
ENTRY_POINTS = "zicato.suites"
FIXTURES = "fixtures.json5"


class EvalFile(UserModel):
    space: Text
    expected: dict[str, dict[str, Annotated[tuple[str, ...], BeforeValidator(listed)]]]


class _Fixture(UserModel):
    name: Text
    path: Text
    schema_file: Text = Field(alias="schema")
    plugins: object = None  # other tools' own; a python judge is named by its import path


class _Fixtures(UserModel):
    spaces: tuple[_Fixture, ...]


@dataclass(frozen=True)
class Case:
    rule: RuleSpec
    node: Node
    accepted: tuple[str, ...]
    question: Question | None  # None: code decides it


@dataclass(frozen=True)
class Eval:
    name: str
    space: Space
    cases: Sequence[Case]


class Suite:
    def __init__(self, folder: Path, workspace: Workspace) -> None:
        self.folder, self.workspace = folder, workspace
        self.spaces: dict[str, Space] = {}

    def files(self) -> list[Path]:
        """Those of its evals."""
        schemas = {self.folder / fixture.schema_file for fixture in self.fixtures.values()}
        return sorted(set(self.folder.glob("[!.]*.json5")) - schemas - {self.folder / FIXTURES})

    @cached_property
    def fixtures(self) -> dict[str, _Fixture]:
        if not (self.folder / FIXTURES).exists():
            return {}
        spaces = validate(_Fixtures, read_json5(self.folder / FIXTURES), FIXTURES).spaces
        if len(named := {fixture.name: fixture for fixture in spaces}) < len(spaces):
            raise InvalidInput(f"{FIXTURES}: two spaces have the same name; rename one")
        return named

    def space(self, name: str) -> Space:
        if name not in self.spaces:
            self.spaces[name] = self._open(name)
        return self.spaces[name]

    def _open(self, name: str) -> Space:
        if fixture := self.fixtures.get(name):
            paths = self.folder / fixture.path, self.folder / fixture.schema_file
            return fixture_space(*paths, root=self.folder, project=self.workspace.root)
        try:
            epoch = self.workspace.epoch(name)
        except InvalidInput:
            hint = nearest(name, [*self.fixtures, *(e.id for e in self.workspace.epochs())])
            raise InvalidInput(
                f"space {name!r} is neither in {FIXTURES} nor an epoch of this workspace{hint}"
            ) from None
        return epoch_space(epoch, self.workspace.root)


def _locate(source: str) -> tuple[str, Path]:
    """The name of the suite that `--from` means, and its folder or the one eval that is meant."""
    if source == "core":
        return source, CORE
    plugins = importlib.metadata.entry_points(group=ENTRY_POINTS)
    if source in plugins.names:
        return source, _plugin_folder(plugins[source])
    if (path := Path(os.path.abspath(source))).exists():
        return (path if path.is_dir() else path.parent).name, path
    known = ", ".join(["core", *sorted(plugins.names)])
    raise InvalidInput(f"--from {source}: no such path, and no such suite; the suites are {known}")


def _plugin_folder(plugin: importlib.metadata.EntryPoint) -> Path:
    """The entry point names a package, a path, or a function that returns a path."""
    try:
        found = plugin.load()
        found = found() if callable(found) else found
        folder = Path(next(iter(getattr(found, "__path__", [found]))))
    except Exception as error:
        raise InvalidInput(f"the plugin {plugin.name}: {type(error).__name__}: {error}") from error
    if not folder.is_dir():
        raise InvalidInput(f"the plugin {plugin.name} offers {folder}, which is no folder")
    return folder


def load_evals(
    sources: Sequence[str], names: Sequence[str], workspace: Workspace
) -> tuple[list[Eval], list[str]]:
    """The evals asked for, with their sound cases, and everything that is wrong with them."""
    found: dict[str, tuple[Suite, Path]] = {}
    for suite_name, path in map(_locate, sources):
        suite = Suite(path if path.is_dir() else path.parent, workspace)
        if not (files := suite.files() if path.is_dir() else [path]):
            raise InvalidInput(f"{path} holds no eval; an eval is a *.json5 file")
        for file in files:
            name = f"{suite_name}/{file.stem}"
            if found.setdefault(name, (suite, file))[1] != file:
                raise InvalidInput(f"two evals are called {name}; rename one of their folders")
    known = [word for name, (_, file) in found.items() for word in (name, file.stem)]
    for name in names:
        if name not in known:
            hint = nearest(name, known) or f"; the evals are {', '.join(found)}"
            raise InvalidInput(f"no eval {name!r}{hint}")

    evals, problems = [], []
    for name, (suite, file) in found.items():
        if names and name not in names and file.stem not in names:
            continue
        try:
            labels = validate(EvalFile, read_json5(file), file.name)
            space = suite.space(labels.space)
            results = list(_cases(labels, space)) or ["it has no labels"]
        except InvalidInput as error:
            problems += [f"{name}: {problem}" for problem in error.problems]
            continue
        evals.append(Eval(name, space, [case for case in results if isinstance(case, Case)]))
        problems += [f"{name}: {problem}" for problem in results if isinstance(problem, str)]
    return evals, list(dict.fromkeys(problems))


def _cases(labels: EvalFile, space: Space) -> Iterator[Case | str]:
    """Each label as a case, or as the reason why it is none."""
    for rule_id, accepted in labels.expected.items():
        rule = space.rules.get(rule_id)
        if rule is None:
            yield f"unknown rule {rule_id!r}{nearest(rule_id, space.rules)}"
            continue
        try:
            if rule.mode == "python":
                with space.imports():
                    load(rule.body)
        except InvalidInput as error:
            yield f"{rule_id}: {error}"
        for node_id, verdicts in accepted.items():
            try:
                yield _case(space, rule, node_id, verdicts)
            except InvalidInput as error:
                yield f"{rule_id}: {node_id}: {error}"


def _case(space: Space, rule: RuleSpec, node_id: str, accepted: tuple[str, ...]) -> Case:
    node = space.nodes.get(node_id)
    if node is None:
        hint = nearest(node_id, space.nodes) if len(space.nodes) <= 500 else ""  # it is slow
        raise InvalidInput(f"never judged: there is no such node{hint}")
    if fault := space.fault(node):
        raise InvalidInput(f"the node fails validation: {fault}")
    if reason := rule.skips(node):
        raise InvalidInput(f"the rule does not judge this node: {reason}")
    question = question_for(space, rule, node) if rule.needs_model else None
    offered = question.rule.verdicts if question else rule.meanings
    for verdict in accepted:
        if verdict not in offered:
            raise InvalidInput(f"unknown verdict {verdict!r}; the rule has {', '.join(offered)}")
    if not accepted:
        raise InvalidInput("the label is empty; give a verdict, or remove it")
    if set(offered) - {MISSING_CONTEXT} <= set(accepted):
        raise InvalidInput("the label accepts every verdict, so it tests nothing; remove it")
    return Case(rule, node, tuple(dict.fromkeys(accepted)), question)
