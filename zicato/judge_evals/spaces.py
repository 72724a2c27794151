"""Nodes together with their rules: a suite's fixture, or one of the workspace's epochs."""

import contextlib
import functools
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from zicato.contract.board import Board, read_board
from zicato.contract.code import Module
from zicato.contract.entry import Expectation
from zicato.contract.schema import validate
from zicato.errors import InvalidInput, nearest
from zicato.events import Reply
from zicato.grading.expectations import check
from zicato.imports import project_imports
from zicato.judge_evals.documents import read_json5
from zicato.judge_evals.nodes import Family, Node, read_nodes
from zicato.judge_evals.rules import DETECTORS, RuleSpec
from zicato.workspace.store import Epoch


@dataclass
class Space:
    nodes: Mapping[str, Node]
    rules: Mapping[str, RuleSpec]
    root: Path  # where its python judges are imported from
    schema: Mapping[str, Any] = field(default_factory=dict)  # JSON Schema for a node's data
    frozen: Mapping[str, Module] = field(default_factory=dict)

    @cached_property
    def family(self) -> Family:
        return Family(self.nodes)

    def fault(self, node: Node) -> str:
        """Why a node fails validation, if it does."""
        try:
            if node.is_run and not node.events:
                return "its events are no longer in the workspace"
        except InvalidInput as error:
            return "; ".join(error.problems)
        if any(rule.scope for rule in self.rules.values()) and node.id in self.family.faults:
            return self.family.faults[node.id]
        if not self.schema:
            return ""
        expectation = {"kind": "json_schema", "spec": self.schema, "reads": "final_output"}
        try:
            return check(expectation, [Reply(text=json.dumps(node.data))], {}).detail
        except Exception as error:  # such as a $ref that leads nowhere
            return f"the schema cannot be applied: {error}"

    @contextlib.contextmanager
    def imports(self) -> Iterator[None]:
        """Where its python judges can be loaded. What they print stays out of the report."""
        from zicato.runner.grader import FrozenCode

        finder = FrozenCode({name: vars(code) for name, code in self.frozen.items()}, self.root)
        for name in self.frozen:  # another space may have loaded the live one
            sys.modules.pop(name, None)
        with project_imports(self.root), contextlib.redirect_stdout(sys.stderr):
            sys.meta_path.insert(0, finder)
            try:
                yield
            finally:
                sys.meta_path.remove(finder)


def fixture_space(nodes: Path, schema_file: Path, root: Path, project: Path) -> Space:
    schema, name = read_json5(schema_file), schema_file.name
    if not isinstance(schema, dict) or not isinstance(schema.get("rules"), list):
        raise InvalidInput(f"{name}: must be an object with a list of `rules`")
    named = functools.cache(lambda: board_rules(read_board(project / "board.jsonl")))
    rules: dict[str, RuleSpec] = {}
    problems: list[str] = []
    for index, item in enumerate(schema.pop("rules")):
        try:
            if not isinstance(item, str):
                rule = validate(RuleSpec, item, f"{name}: rules[{index}]")
            elif item in named():
                rule = named()[item].model_copy(update={"filter": {}})
            else:
                hint = nearest(item, named())
                raise InvalidInput(f"{name}: {item!r} is no rule of the board{hint}")
            if rules.setdefault(rule.id, rule) is not rule:
                raise InvalidInput(f"{name}: rules: {rule.id!r} is listed twice; keep one")
        except InvalidInput as error:
            problems += error.problems
    if problems:
        raise InvalidInput(*problems)
    if schema:
        validate(Expectation, {"kind": "json_schema", "spec": schema}, name)
    return Space(read_nodes(nodes), rules, root, schema)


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
        own = {judge.name: judge.model_dump(mode="json") for judge in entry.judges}
        check = entry.expectation
        if check and check.kind == "rubric" and _can_fail(check.spec):
            id = rubrics.setdefault(json.dumps([check.spec, check.reads]), f"rubric:{entry.id}")
            own[id] = {"id": id, "mode": "rubric", "reads": check.reads, **check.spec}
        specs |= own
        for id in own:
            entries[id].append(entry.id)
    rules = {kind: RuleSpec(id=kind, mode="detector") for kind in DETECTORS}
    for id, spec in specs.items():
        rules[id] = validate(RuleSpec, spec | {"filter": {"entry_id": entries[id]}}, "board.jsonl")
    return rules


def _can_fail(rubric: Mapping[str, Any]) -> bool:
    return rubric["threshold"] is not None and rubric["threshold"] > rubric["scale"][0]
