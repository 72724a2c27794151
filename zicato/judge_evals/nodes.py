"""What gets judged: recorded runs and JSON documents, and how they are related."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from zicato.base.errors import InvalidInput
from zicato.base.events import Event, Handoff, Reasoning, Reply, UserTurn, parse_event
from zicato.base.files import parse_json_line, read_text
from zicato.base.text import narrate, one_line
from zicato.contract.schema import UserModel, validate
from zicato.grading.by_model import STEP_LIMIT
from zicato.sdk.session import Session

Relation = Literal["parent", "sibling", "child", "ancestor", "descendant"]


@dataclass
class Node:
    id: str  # never shown to a model, since people put the label in it
    data: Mapping[str, Any]
    names: Sequence[str] = ()  # what other nodes may call it in a link, besides its id
    load: Callable[[], list[Event]] | None = None  # gives a run's events, or raises InvalidInput

    @property
    def is_run(self) -> bool:
        return self.load is not None

    @cached_property
    def events(self) -> list[Event]:
        return self.load() if self.load else []

    @cached_property
    def text(self) -> str:
        if self.is_run:
            return narrate(self.events, STEP_LIMIT)
        return json.dumps(self.data, ensure_ascii=False, indent=1)

    @property
    def parent_link(self) -> str:
        """`[[Title#part|alias]]` links to `Title`. A bare name is taken as it is."""
        link = self.data.get("parent")
        link = "" if link is None else str(link)
        if link.startswith("[[") and link.endswith("]]"):
            return link[2:-2].split("|")[0].split("#")[0]
        return link


class NodeTree:
    """The tree that the nodes' `parent` links make."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        named: dict[str, dict[str, Node]] = defaultdict(dict)
        for node in nodes.values():
            for name in node.names:
                named[name][node.id] = node
        self.parents: dict[str, Node] = {}
        self.children: dict[str, list[Node]] = defaultdict(list)
        self.faults: dict[str, str] = {}
        for node in nodes.values():
            if link := node.parent_link:
                found = [nodes[link]] if link in nodes else list(named[link].values())
                if len(found) == 1:
                    self.parents[node.id] = found[0]
                    self.children[found[0].id].append(node)
                else:
                    self.faults[node.id] = f"its parent {link!r} names {len(found)} nodes, not one"

    def related(self, node: Node, scope: Sequence[Relation]) -> list[tuple[list[str], Node]]:
        """Each node in scope once, with all the ways in which it is related."""
        found: dict[str, tuple[list[str], Node]] = {}
        for relation in dict.fromkeys(scope):
            for other in self._relatives(node, relation):
                if other is not node:
                    found.setdefault(other.id, ([], other))[0].append(relation)
        return list(found.values())

    def _relatives(self, node: Node, relation: Relation) -> list[Node]:
        parent = self.parents.get(node.id)
        match relation:
            case "parent":
                return [parent] if parent else []
            case "child":
                return self.children[node.id]
            case "sibling":
                return self.children[parent.id] if parent else []
        step: Relation = "parent" if relation == "ancestor" else "child"
        reached = [node]
        seen = {node.id}  # links may form a cycle
        for current in reached:
            new = [other for other in self._relatives(current, step) if other.id not in seen]
            seen.update(other.id for other in new)
            reached += new
        return reached


class _StoredPage(UserModel):
    """A node as structured-context stores it, with its own fields under `schemaData`."""

    title: str
    type: str
    schemaData: dict[str, Any]
    linkTargets: tuple[str, ...]
    content: str | None = None


class _ToolStep(UserModel):
    tool: str
    args: Any = Field(default_factory=dict)
    result: Any = None
    error: str | None = None
    mismatch: bool = False


def read_nodes(path: Path) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    problems: list[str] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        where = f"{path.name}:{number}"
        try:
            node = _node(parse_json_line(line, where), where)
        except InvalidInput as error:
            problems += error.problems
        else:
            if nodes.setdefault(node.id, node) is not node:
                problems.append(f"{where}: id: {node.id!r} is used by an earlier node")
    if problems:
        raise InvalidInput(*problems)
    return nodes


def _node(fields: object, where: str) -> Node:
    if not isinstance(fields, dict):
        raise InvalidInput(f"{where}: each line must be one JSON object")
    id = fields.pop("id", None)
    if type(id) not in (str, int) or id == "":
        raise InvalidInput(f"{where}: id: is required, as a string; add it")
    if "schemaData" in fields:
        page = validate(
            _StoredPage, {k: fields[k] for k in _StoredPage.model_fields if k in fields}, where
        )
        data = page.model_dump(include={"title", "type", "content"}, exclude_none=True)
        return Node(str(id), data | page.schemaData, (page.title, *page.linkTargets))
    names = [str(fields["title"])] if "title" in fields else []
    if "events" not in fields or fields.setdefault("type", "run") != "run":
        return Node(str(id), fields, names)
    steps = fields.pop("events")
    return Node(str(id), fields, names, lambda: _events(steps, where))


def _events(steps: object, where: str) -> list[Event]:
    if not isinstance(steps, list) or not steps:
        raise InvalidInput(f"{where}: events: must be a list, and not empty")
    events: list[Event] = []
    for index, step in enumerate(steps):
        for event in _step(step, f"{where}: events[{index}]"):
            earliest = events[-1].ts_ms + 1 if events else 1
            events.append(dataclasses.replace(event, ts_ms=max(event.ts_ms, earliest)))
    return events


def _step(step: Any, where: str) -> Iterator[Event]:
    """A line of `events.jsonl`, or its short form."""
    match step:
        case {"user": str(text), **rest} if not rest:
            yield UserTurn(text=text)
        case {"agent": str(text), **rest} if not rest:
            yield Reply(text=text)
        case {"reasoning": str(text), **rest} if not rest:
            yield Reasoning(text=text)
        case {"handoff": str(name), **rest} if not rest:
            yield Handoff(agent_name=name)
        case {"tool": _}:
            # Through a session, so that a failure in a result is found as in a live run.
            call = validate(_ToolStep, step, where)
            seen: list[Event] = []
            Session(emit=seen.append).observe_tool(
                call.tool, call.args, call.result, call.error, mismatch=call.mismatch
            )
            yield from seen
        case {"kind": _}:
            try:
                yield _adapter(type(parse_event(dict(step)))).validate_python(step)
            except (KeyError, TypeError, ValidationError) as error:
                raise InvalidInput(f"{where}: not an event: {one_line(str(error), 200)}") from None
        case _:
            raise InvalidInput(
                f"{where}: write a line of events.jsonl, or an object with one of user, agent, "
                'reasoning, handoff and tool; if this node is no run, give it another "type"'
            )


_adapter: Callable[..., TypeAdapter[Event]] = cache(TypeAdapter)
