"""What every shape of file is read into, and how to reach into a record."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from zicato.base.files import unix_lines
from zicato.contract.tables import column_key
from zicato.surface.documents import as_text, unpacked
from zicato.surface.prompts import Prompt


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What the user asked for. A column may be a path, such as `inputs.question`."""

    input: Sequence[str] = ()
    template: str | None = None
    context: Sequence[str] = ()
    expected: str | None = None  # "" takes no answers
    tags: Sequence[str] = ()
    match: str = "auto"
    sheet: str | None = None
    trust_replies: bool = False
    sample: int | None = None
    budget_seconds: float = 300
    update: bool = False
    prompt: Prompt | None = None  # of a prompt harness, whose variables the columns fill

    @property
    def variables(self) -> frozenset[str]:
        return self.prompt.variables if self.prompt else frozenset()

    @property
    def names_task(self) -> bool:
        return bool(self.input or self.template)


@dataclass
class Recording:
    """What happened in production. The reply may well be wrong."""

    reply: str = ""
    said: list[str] = field(default_factory=list)  # the agent's side of a recorded conversation
    error: str = ""
    feedback: list[tuple[str, Any]] = field(default_factory=list)  # each score's name and value
    comment: str = ""
    session: str = ""
    time: str = ""
    disliked: bool = False


@dataclass
class Row:
    where: str
    cells: Mapping[str, Any]  # the record as the file has it
    task: dict[str, Any]  # its parts by name; one may be a list of messages
    answer: Any = None
    answer_name: str = ""
    checks: list[dict[str, Any]] = field(default_factory=list)  # as `all_of` takes them
    rubrics: list[str] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    persona: dict[str, str] | None = None
    recording: Recording | None = None
    skipped: str = ""  # why it cannot be taken
    # Filled in from `task`:
    turns: list[str] = field(default_factory=list)
    choices: dict[str, str] = field(default_factory=dict)  # by the label that the file gives each

    @property
    def went_wrong(self) -> bool:
        return bool(self.recording and (self.recording.error or self.recording.disliked))


Notes = Counter[str]  # what the user should know, with the number of rows that it concerns
Drafter = Callable[[Sequence[Row]], None]  # gives rubrics to as many of the rows as it can


def get(value: Any, *paths: str) -> Any:
    """What the first of these paths leads to, whatever the case and spacing of the keys."""
    if isinstance(value, str):
        value = unpacked(value)  # once, for all the paths
    for path in paths:
        if (found := _follow(value, path)) is not None:
            return found
    return None


def text_of(cell: object) -> str:
    return unix_lines(as_text(cell)).strip()


def is_empty(cell: object) -> bool:
    return cell in (None, [], {}) or (isinstance(cell, str) and not cell.strip())


def objects(value: Any) -> list[dict[str, Any]]:
    """The objects in a list. Exports put null, or anything else, where there are none."""
    items = unpacked(value)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def mapping(value: Any) -> dict[str, Any]:
    fields = unpacked(value)
    return fields if isinstance(fields, dict) else {}


def parts_of(task: Any, name: str) -> dict[str, Any]:
    """An object's fields, or one part under this name."""
    return dict(task) if isinstance(task, dict) else {name: task}


def last_step(path: str) -> str:
    return path.rpartition(".")[2] if re.fullmatch(r"\w+(?:\.\w+)+", path) else path


def tags_in(cell: object) -> list[str]:
    cell = unpacked(cell)
    parts = cell if isinstance(cell, list) else re.split("[,;|\n]", text_of(cell))
    return [tag for tag in map(text_of, parts) if tag]


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


@functools.lru_cache(maxsize=4096)
def _first_step(path: str) -> tuple[str, str]:
    """And the rest. `a[0].b` is the same path as `a.0.b`."""
    first, _, rest = re.sub(r"\[(-?\d+)\]", r".\1", path).partition(".")
    return first, rest


@functools.lru_cache(maxsize=4096)  # the records of a file mostly have the same keys
def _by_column_key(names: tuple[str, ...]) -> dict[str, str]:
    return {column_key(name): name for name in names}


def _follow(value: Any, path: str) -> Any:
    if isinstance(value, str):
        value = unpacked(value)
    first, rest = _first_step(path)
    if isinstance(value, dict):
        if path in value:
            return value[path]
        keys = _by_column_key(tuple(value))
        if column_key(path) in keys:  # a name may hold dots itself
            return value[keys[column_key(path)]]
        if rest and column_key(first) in keys:
            return _follow(value[keys[column_key(first)]], rest)
    is_index = isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", first)
    if is_index and -len(value) <= int(first) < len(value):
        return _follow(value[int(first)], rest) if rest else value[int(first)]
    return None
