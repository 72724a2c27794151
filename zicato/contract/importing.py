"""Turning a table of tasks and answers into board entries."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zicato.contract.board import MAX_ENTRIES, add_entries, read_board
from zicato.contract.tables import Table, column_key, read_table
from zicato.errors import InvalidInput, nearest
from zicato.files import unix_lines
from zicato.text import one_line

USUAL_COLUMNS = {
    "input": ("input", "question", "prompt", "message", "query", "text", "task", "utterance"),
    "expected": (
        *("expected", "expectedanswer", "expectedoutput", "answer", "output", "label"),
        *("target", "reference", "ideal", "groundtruth", "response", "intent", "category"),
    ),
    "tags": ("tags",),
}
SAME_MEANING = (
    "Does the reply give the same answer as the reference? Wording, order, length and added "
    "detail do not matter. Score 10 if it says all that the reference says and contradicts none "
    "of it, 5 if it leaves out something essential or offers several answers, and 0 if it is "
    "wrong or gives no answer."
)
EXPECTATIONS: dict[str, dict[str, Any]] = {
    "exact": {"kind": "predicate", "spec": "zicato.predicates:exact"},
    "contains": {"kind": "predicate", "spec": "zicato.predicates:contains"},
    "meaning": {
        "kind": "rubric",
        "spec": {"rubric": SAME_MEANING, "threshold": 7, "scale": [0, 10]},
    },
}


@dataclass
class Imported:
    input_column: str
    expected_column: str | None
    added: list[str] = field(default_factory=list)
    known: int = 0  # rows that the board, or an earlier row, has already
    skipped: list[str] = field(default_factory=list)  # why, for each


def import_entries(
    board: Path,
    file: Path,
    *,
    input: str | None = None,
    expected: str | None = None,
    tags: Sequence[str] = (),
    match: str = "exact",
    budget_seconds: float = 300,
) -> Imported:
    """Add the rows that the board lacks. An `expected` of "" takes no answers."""
    named = {"input": input, "expected": expected}
    wanted = [
        USUAL_COLUMNS[r] if n is None else [column_key(n)] for r, n in named.items() if n != ""
    ]

    def fit(row: Sequence[str]) -> int:
        return sum(any(column_key(cell) in keys for cell in row) for keys in wanted)

    table = read_table(file, fit)
    asked, answered, tagged = _columns(table, file.name, input, expected, tags)
    entries = read_board(board).entries if board.exists() else ()
    on_board = {_id(entry.input): entry for entry in entries if entry.input}
    on_board |= {entry.id: entry for entry in entries}
    result = Imported(asked, answered)
    new: dict[str, tuple[str, dict[str, Any]]] = {}
    problems = []
    for where, cells in table.rows:
        task = _task(cells.get(column_key(asked)), where)
        answer = _value(cells.get(column_key(answered))) if answered else None
        if not task or answer == "":
            if any(map(_text, cells.values())):
                result.skipped.append(f"{where}: {answered if task else asked!r} is empty")
            continue
        id = _id(task)
        if old := on_board.get(id):
            kind, spec = EXPECTATIONS[match].values()
            graded = old.expectation and (old.expectation.kind, old.expectation.spec)
            if answer is None or (old.expected, graded) == (answer, (kind, spec)):
                result.known += 1
            else:
                result.skipped.append(
                    f"{where}: the board has this task with another answer or --match; "
                    f"to replace it, run `zicato board remove {old.id}` and import again"
                )
        elif id not in new:
            fields = {"id": id, "kind": "single_turn", "wall_clock_budget_seconds": budget_seconds}
            fields["input"] = task
            if answer is not None:
                fields |= {"expected": answer, "expectation": EXPECTATIONS[match]}
            if labels := [tag for name in tagged for tag in _tags(cells.get(column_key(name)))]:
                fields["tags"] = list(dict.fromkeys(labels))
            new[id] = where, fields
        elif _text(new[id][1].get("expected")).casefold() == _text(answer).casefold():
            result.known += 1
        else:
            problems.append(
                f"{where}: the same task as {new[id][0]}, with another answer; keep one"
            )
        if len(new) > MAX_ENTRIES:
            raise InvalidInput(f"{file.name}: over the limit of {MAX_ENTRIES:,} entries")
    if problems or not (new or result.known or result.skipped):
        raise InvalidInput(*problems or [f"{file.name}: there are no rows under the header"])
    if not new and not result.known:
        raise InvalidInput(*result.skipped)
    if new:
        result.added = [entry.id for entry in add_entries(board, list(new.values()))]
    return result


def _columns(
    table: Table, file: str, input: str | None, expected: str | None, tags: Sequence[str]
) -> tuple[str, str | None, list[str]]:
    """The columns of the tasks, the answers and the tags."""
    columns = [column for column in table.columns if column]
    listing = f"its columns are {one_line(', '.join(map(repr, columns)), 300)}"
    spoken_for = {column_key(name) for name in (input, expected, *tags) if name}

    def find(role: str, name: str | None) -> str | None:
        keys = set(USUAL_COLUMNS[role]) - spoken_for if name is None else {column_key(name)}
        found = [column for column in columns if column_key(column) in keys]
        if name is None:
            found = [column for column in found if column_key(column) == role] or found
        elif not found:
            raise InvalidInput(f"{file}: no column {name!r}{nearest(name, columns)}; {listing}")
        if len(found) > 1:
            fix = "rename one" if name else f"choose one with --{role}"
            raise InvalidInput(f"{file}: {found[0]!r} and {found[1]!r} both fit --{role}; {fix}")
        return found[0] if found else None

    if not (asked := find("input", input)):
        raise InvalidInput(f"{file}: name the header of the tasks' column with --input; {listing}")
    known = {column_key(column) for column in columns}
    names = [n for tag in tags for n in ([tag] if column_key(tag) in known else tag.split(","))]
    found = [find("tags", name) for name in names] or [find("tags", None)]
    tagged = list(filter(None, found))
    answered = None if expected == "" else find("expected", expected)
    if expected is None and not answered and set(columns) - {asked, *tagged}:
        raise InvalidInput(
            f"{file}: name the column of answers with --expected, or give --expected '' "
            f"if there are none; {listing}"
        )
    return asked, answered, tagged


def _id(task: str) -> str:
    """From the task alone, so that a corrected answer does not make a second entry."""
    plain = unicodedata.normalize("NFC", " ".join(task.split()))
    words = re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKD", plain[:80]).lower())
    digest = hashlib.sha256(plain.encode(errors="replace")).hexdigest()[:10]
    return f"{'_'.join(words[:4])[:24] or 'task'}-{digest}"


def _task(cell: object, where: str) -> str:
    match cell:
        case [{"role": "user", "content": str(message)}]:
            return _text(message)
        case [{"role": _}, *_]:
            raise InvalidInput(
                f"{where}: the task is a conversation; give the user's message alone, "
                "or write a multi_turn_scripted entry for `zicato board add`"
            )
    return _text(cell)


def _value(cell: object) -> object:
    """Text, as a spreadsheet would hold it, unless the cell is structured."""
    return cell if isinstance(cell, dict | list) else _text(cell)


def _text(cell: object) -> str:
    if cell is None or isinstance(cell, str):
        return unix_lines(cell or "").strip()
    return json.dumps(cell, ensure_ascii=False)


def _tags(cell: object) -> list[str]:
    parts = cell if isinstance(cell, list) else re.split("[,;|\n]", _text(cell))
    return [tag for tag in map(_text, parts) if tag]
