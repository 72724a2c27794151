"""Finding suites, reading their evals and spaces, and the checks that come before any paid call."""

import contextlib
import functools
import importlib.metadata
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from zicato.base.errors import InvalidInput, nearest
from zicato.base.events import Reply
from zicato.base.files import parse_json, read_text
from zicato.base.imports import load, project_imports
from zicato.base.logs import log
from zicato.contract.board import Board, read_board
from zicato.contract.code import Module
from zicato.contract.entry import Expectation, Text
from zicato.contract.schema import UserModel, validate
from zicato.grading.expectations import check
from zicato.judge_evals.nodes import Node, NodeTree, read_nodes
from zicato.judge_evals.rules import (
    DETECTORS,
    MISSING_CONTEXT,
    Question,
    RuleSpec,
    from_structured_context,
    listed,
    question_for,
)
from zicato.workspace.store import Epoch, Workspace

CORE = Path(__file__).parent / "core"
ENTRY_POINTS = "zicato.suites"
FIXTURES = "fixtures.json5"
MOST_TO_SUGGEST_FROM = 500  # nodes; among more, looking for a near match is too slow


class EvalFile(UserModel):
    space: Text
    expected: dict[str, dict[str, Annotated[tuple[str, ...], BeforeValidator(listed)]]]


class _FixtureEntry(UserModel):
    name: Text
    path: Text
    schema_file: Text = Field(alias="schema")
    plugins: object = None  # structured-context's, and ignored


class _FixturesFile(UserModel):
    spaces: tuple[_FixtureEntry, ...]


@dataclass
class Space:
    """Nodes with their rules: a suite's fixture, or one of the workspace's epochs."""

    nodes: Mapping[str, Node]
    rules: Mapping[str, RuleSpec]
    root: Path  # where its python judges are imported from
    schema: Mapping[str, Any] = field(default_factory=dict)  # JSON Schema for a node's data
    frozen: Mapping[str, Module] = field(default_factory=dict)  # an epoch's copy of its judges
    not_semantic: Sequence[str] = ()  # the rules that only structured-context's own code can check

    @cached_property
    def tree(self) -> NodeTree:
        return NodeTree(self.nodes)

    def fault(self, node: Node) -> str:
        """Why a node fails validation, if it does."""
        try:
            if node.is_run and not node.events:
                return "its events are no longer in the workspace"
        except InvalidInput as error:
            return "; ".join(error.problems)
        if any(rule.scope for rule in self.rules.values()) and node.id in self.tree.faults:
            return self.tree.faults[node.id]
        if not self.schema:
            return ""
        expectation = {"kind": "json_schema", "spec": self.schema, "reads": "final_output"}
        try:
            return check(expectation, [Reply(text=json.dumps(node.data))], {}).detail
        except Exception as error:  # such as a $ref that leads nowhere
            return f"the schema cannot be applied: {error}"

    @contextlib.contextmanager
    def imports(self) -> Iterator[None]:
        """Inside this, its python judges can be loaded, and what they print goes to stderr."""
        from zicato.runner.processes.grader import FrozenCode

        finder = FrozenCode({name: vars(code) for name, code in self.frozen.items()}, self.root)
        for name in self.frozen:  # another space may have loaded the live one
            sys.modules.pop(name, None)
        with project_imports(self.root), contextlib.redirect_stdout(sys.stderr):
            sys.meta_path.insert(0, finder)
            try:
                yield
            finally:
                sys.meta_path.remove(finder)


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
        self.folder = folder
        self.workspace = workspace
        self.spaces: dict[str, Space] = {}

    def eval_files(self) -> list[Path]:
        schemas = {self.folder / fixture.schema_file for fixture in self.fixtures.values()}
        return sorted(set(self.folder.glob("[!.]*.json5")) - schemas - {self.folder / FIXTURES})

    @cached_property
    def fixtures(self) -> dict[str, _FixtureEntry]:
        if not (self.folder / FIXTURES).exists():
            return {}
        spaces = validate(_FixturesFile, read_json5(self.folder / FIXTURES), FIXTURES).spaces
        if len(named := {fixture.name: fixture for fixture in spaces}) < len(spaces):
            raise InvalidInput(f"{FIXTURES}: two spaces have the same name; rename one")
        return named

    def space(self, name: str) -> Space:
        if name not in self.spaces:
            self.spaces[name] = self._open(name)
        return self.spaces[name]

    def _open(self, name: str) -> Space:
        if fixture := self.fixtures.get(name):
            return _fixture_space(fixture, self.folder, self.workspace.root)
        try:
            epoch = self.workspace.epoch(name)
        except InvalidInput:
            hint = nearest(name, [*self.fixtures, *(e.id for e in self.workspace.epochs())])
            raise InvalidInput(
                f"space {name!r} is neither in {FIXTURES} nor an epoch of this workspace{hint}"
            ) from None
        return epoch_space(epoch, self.workspace.root)


def read_json5(path: Path) -> Any:
    text = read_text(path)
    try:
        return parse_json5(text)
    except (ValueError, RecursionError) as error:
        line, reason = re.findall(r"(?s)\A(?:<string>(:\d+) )?(.*)", str(error))[0]
        raise InvalidInput(f"{path.name}{line}: not valid JSON5: {reason}") from None


def parse_json5(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return parse_json(text)  # hundreds of times quicker, where it is enough
    import json5

    return json5.loads(text, allow_duplicate_keys=False)


def _fixture_space(fixture: _FixtureEntry, folder: Path, project: Path) -> Space:
    path = folder / fixture.schema_file
    if not path.exists():
        raise InvalidInput(
            f"{FIXTURES}: the schema {fixture.schema_file!r} of {fixture.name!r} is missing; put "
            f"it at {path}. If it ships with another tool, as structured-context's schemas do, "
            "copy it from there"
        )
    schema = read_json5(path)
    not_semantic: list[str] = []
    match schema:
        case {"$metadata": {"rules": list(theirs)}}:
            items, not_semantic = from_structured_context(theirs)
            where = f"{path.name}: $metadata.rules"
            schema = _without_other_files(schema, path.name)
        case {"rules": list(own)}:
            items = dict(enumerate(own))
            where = f"{path.name}: rules"
            del schema["rules"]
        case _:
            raise InvalidInput(
                f"{path.name}: must be an object with a list of `rules`, or of `$metadata.rules`"
            )
    rules = _read_rules(items, where, project)
    if schema:
        validate(Expectation, {"kind": "json_schema", "spec": schema}, path.name)
    return Space(
        read_nodes(folder / fixture.path), rules, folder, schema, not_semantic=not_semantic
    )


def _read_rules(items: Mapping[int, object], where: str, project: Path) -> dict[str, RuleSpec]:
    """A string among them stands for the live board's rule of that name."""
    live = functools.cache(lambda: board_rules(read_board(project / "board.jsonl")))
    rules: dict[str, RuleSpec] = {}
    problems: list[str] = []
    for index, item in items.items():
        try:
            if not isinstance(item, str):
                rule = validate(RuleSpec, item, f"{where}[{index}]")
            elif item in live():
                rule = live()[item].model_copy(update={"filter": {}})
            else:
                hint = nearest(item, live())
                raise InvalidInput(f"{where}: {item!r} is no rule of the board{hint}")
            if rules.setdefault(rule.id, rule) is not rule:
                raise InvalidInput(f"{where}: {rule.id!r} is listed twice; keep one")
        except InvalidInput as error:
            problems += error.problems
    if problems:
        raise InvalidInput(*problems)
    return rules


def _without_other_files(schema: dict[str, Any], name: str) -> dict[str, Any]:
    """The JSON Schema in one of structured-context's files, or none if it is not all there."""
    own = {key: part for key, part in schema.items() if key not in ("$metadata", "$schema")}
    for reference in _references(own):
        if reference.partition("#")[0] not in ("", own.get("$id")):
            log.warning(f"nodes are not validated against {name}", needs=reference)
            return {}
    return own


def _references(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("$ref"), str):
            yield schema["$ref"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _references(part)


def epoch_space(epoch: Epoch, root: Path) -> Space:
    """The epoch's measured runs, under the rules of its frozen board."""
    nodes = {}
    for run in epoch.history.runs:
        if run.status != "unmeasured" and run.entry_id in epoch.board.by_id:
            expected = epoch.board.by_id[run.entry_id].answer
            data = {"entry_id": run.entry_id, "status": run.status, "expected": expected}
            load = functools.partial(epoch.journal.events, run)
            nodes[run.run_id] = Node(run.run_id, data, load=load)
    return Space(nodes, board_rules(epoch.board), root, frozen=epoch.code)


def board_rules(board: Board) -> dict[str, RuleSpec]:
    """Its judges and rubrics, each for the entries that have it, and all the detectors."""
    specs: dict[str, dict[str, Any]] = {}
    entries: dict[str, list[str]] = defaultdict(list)
    rubrics: dict[str, str] = {}
    for entry in board.entries:
        of_entry = {judge.name: judge.model_dump(mode="json") for judge in entry.judges}
        check = entry.expectation
        if check and check.kind == "rubric" and _can_fail(check.spec):
            id = rubrics.setdefault(json.dumps([check.spec, check.reads]), f"rubric:{entry.id}")
            of_entry[id] = {"id": id, "mode": "rubric", "reads": check.reads, **check.spec}
        specs |= of_entry
        for id in of_entry:
            entries[id].append(entry.id)
    rules = {kind: RuleSpec(id=kind, mode="detector") for kind in DETECTORS}
    for id, spec in specs.items():
        rules[id] = validate(RuleSpec, spec | {"filter": {"entry_id": entries[id]}}, "board.jsonl")
    return rules


def _can_fail(rubric: Mapping[str, Any]) -> bool:
    return rubric["threshold"] is not None and rubric["threshold"] > rubric["scale"][0]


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
        if not (files := suite.eval_files() if path.is_dir() else [path]):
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

    evals = []
    problems = []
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
        if rule is None and rule_id in space.not_semantic:
            yield f"{rule_id}: the rule is not semantic, so no judge decides it; remove its labels"
            continue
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
        hint = nearest(node_id, space.nodes) if len(space.nodes) <= MOST_TO_SUGGEST_FROM else ""
        raise InvalidInput(f"never judged: there is no such node{hint}")
    if fault := space.fault(node):
        raise InvalidInput(f"the node fails validation: {fault}")
    if reason := rule.skips(node):
        raise InvalidInput(f"the rule does not judge this node: {reason}")
    question = question_for(space.tree, rule, node) if rule.needs_model else None
    offered = question.rule.verdicts if question else rule.meanings
    for verdict in accepted:
        if verdict not in offered:
            raise InvalidInput(f"unknown verdict {verdict!r}; the rule has {', '.join(offered)}")
    if not accepted:
        raise InvalidInput("the label is empty; give a verdict, or remove it")
    if set(offered) - {MISSING_CONTEXT} <= set(accepted):
        raise InvalidInput("the label accepts every verdict, so it tests nothing; remove it")
    return Case(rule, node, tuple(dict.fromkeys(accepted)), question)
