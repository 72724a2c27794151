"""Choosing recorded runs for a person to label, and writing the verdicts to an eval."""

import contextlib
import itertools
import json
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from zicato.base.errors import InvalidInput, nearest
from zicato.base.files import decode, read_bytes, write_atomic
from zicato.contract.board import read_board
from zicato.contract.schema import validate
from zicato.judge_evals.nodes import Node
from zicato.judge_evals.rules import RuleSpec
from zicato.judge_evals.suites import (
    FIXTURES,
    EvalFile,
    Suite,
    board_rules,
    epoch_space,
    parse_json5,
    read_json5,
)
from zicato.workspace.records import RunFinished
from zicato.workspace.store import Workspace


class Labelling:
    """A new eval gets a fixture with a copy of each labelled run, which outlives the workspace."""

    def __init__(
        self, workspace: Workspace, path: Path, epoch: str | None, rules: Sequence[str]
    ) -> None:
        if path.suffix != ".json5" or path.name == FIXTURES:
            raise InvalidInput(f"{path}: an eval is a *.json5 file, other than {FIXTURES}")
        self.workspace = workspace
        self.path = path
        self.labels = EvalFile(space=path.stem, expected={})
        if path.exists():
            self.labels = validate(EvalFile, read_json5(path), path.name)
        self.suite = Suite(path.parent.absolute(), workspace)
        self.fixture = self.suite.fixtures.get(self.labels.space)
        known = self.suite.space(self.labels.space) if self.fixture or path.exists() else None
        self.in_place = path.exists() and not self.fixture  # the eval names an epoch as its space
        self.epoch = workspace.epoch(self.labels.space if self.in_place else epoch)
        if epoch and workspace.epoch(epoch).id != self.epoch.id:
            raise InvalidInput(f"{path} labels the epoch {self.epoch.id}; give another file")
        self.space = epoch_space(self.epoch, workspace.root)
        self.copied = dict(known.nodes) if known else {}  # the runs that its space has already
        self.listed = dict(known.rules) if known else {}
        self.rules = self._chosen(rules)
        self.done = {(rule, node) for rule, own in self.labels.expected.items() for node in own}

    def _chosen(self, names: Sequence[str]) -> list[RuleSpec]:
        rules = self.space.rules
        for name in names:
            if name not in rules:
                raise InvalidInput(f"{self.epoch.id} has no rule {name!r}{nearest(name, rules)}")
        names = names or [id for id, rule in rules.items() if rule.mode != "detector"]
        if not names:
            raise InvalidInput(
                f"the board of {self.epoch.id} has no judge or rubric; "
                "name a detector, as in --rule tool_error"
            )
        return [rules[name] for name in names]

    def waiting(self) -> Iterator[tuple[Node, list[RuleSpec]]]:
        """Runs, each with the rules that lack a label on it and on any run just like it."""
        nodes = {**self.space.nodes, **self.copied}
        seen = {(rule, nodes[id].text) for rule, id in self.done if id in nodes}
        for run in self._order():
            node = self.space.nodes.get(run.run_id)
            rules = [rule for rule in self.rules if node and not rule.skips(node)]
            if not node or not rules or self.space.fault(node):
                continue
            if self.copied.get(node.id, node).text != node.text:
                continue  # the fixture has a run of this id from another workspace
            if rules := [rule for rule in rules if (rule.id, node.text) not in seen]:
                seen.update((rule.id, node.text) for rule in rules)
                yield node, rules

    def _order(self) -> list[RunFinished]:
        """Flagged and clean runs in equal shares, so that false alarms and misses both show."""
        runs = list(self.epoch.history.runs)
        rng = random.Random(0)
        rng.shuffle(runs)
        kinds = {kind for rule in self.rules for kind in (rule.id, f"custom:{rule.id}")}
        kinds |= {"failed" for rule in self.rules if rule.mode == "rubric"}
        clean = []
        flagged = []
        for run in runs:
            if any(symptom.kind in kinds for symptom in run.symptoms):
                flagged.append(run)
            else:
                clean.append(run)
        # Strict alternation would tell the person what the judge said.
        pairs = (rng.sample(pair, 2) for pair in itertools.zip_longest(clean, flagged))
        return [run for pair in pairs for run in pair if run]

    def save(self, rule: RuleSpec, node: Node, verdict: str) -> None:
        """The label is written last, so an eval is whole wherever this stops."""
        if not self.in_place:
            self._copy(rule, node)
        name = json.dumps(self.labels.space)
        _create(self.path, f"{{\n  space: {name},\n  expected: {{\n  }},\n}}\n")
        if rule.id not in self.labels.expected:
            add_to(self.path, ["expected"], {}, rule.id)
            self.labels.expected[rule.id] = {}
        add_to(self.path, ["expected", rule.id], verdict, node.id)

    def _copy(self, rule: RuleSpec, node: Node) -> None:
        folder = self.path.parent
        name = self.labels.space
        if self.fixture is None:
            paths = {"path": f"fixtures/{name}.jsonl", "schema": f"fixtures/{name}.json5"}
            _create(folder / paths["path"], "")
            _create(folder / paths["schema"], "{\n  rules: [\n  ],\n}\n")
            _create(folder / FIXTURES, "{\n  spaces: [\n  ],\n}\n")
            add_to(folder / FIXTURES, ["spaces"], {"name": name, **paths})
            self.fixture = Suite(folder.absolute(), self.workspace).fixtures[name]
        if rule.id not in self.listed:
            # A rule that is listed by name follows the live board, so each new wording is measured.
            live = rule.id in board_rules(read_board(self.workspace.root / "board.jsonl"))
            whole = rule.model_dump(mode="json", exclude={"filter"}, exclude_unset=True)
            add_to(folder / self.fixture.schema_file, ["rules"], rule.id if live else whole)
            self.listed[rule.id] = rule
        if node.id not in self.copied:
            file = (folder / self.fixture.path).resolve()
            fields = {"id": node.id, **node.data, "events": [vars(e) for e in node.events]}
            line = json.dumps(fields, ensure_ascii=False).encode()
            write_atomic(file, b"\n".join([*read_bytes(file).splitlines(), line, b""]))
            self.copied[node.id] = node


def _create(path: Path, text: str) -> None:
    if not path.exists():
        write_atomic(path, text.encode())


def add_to(path: Path, keys: Sequence[str], item: object, name: str | None = None) -> None:
    """Add to a JSON5 file without losing a comment.

    The item goes first in the list at these keys or, if it has a name, in the object there.
    """
    text = decode(read_bytes(path), path.name)
    wanted = read_json5(path)
    place = wanted
    for key in keys:
        place = place[key]
    if name is None:
        place.insert(0, item)
    else:
        place[name] = item
    newline = "\r\n" if "\r\n" in text else "\n"
    indent = newline + "  " * len(keys)
    shown = "{" + indent + "  }" if item == {} else json.dumps(item)
    line = f"{indent}  {'' if name is None else json.dumps(name) + ': '}{shown},"
    # A comment or a string may look like the place, so each edit is read back.
    for found in re.finditer(re.escape(keys[-1]) + r"""["']?\s*:\s*[\[{]( *//[^\r\n]*)?""", text):
        edited = text[: found.end()] + line + text[found.end() :]
        with contextlib.suppress(ValueError):
            if parse_json5(edited) == wanted:
                write_atomic(path.resolve(), edited.encode())
                return
    raise InvalidInput(f"{path.name}: cannot find where {keys[-1]!r} opens; add{line} there")
