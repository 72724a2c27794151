"""Turning a table of tasks and answers into board entries."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zicato.contract.board import MAX_ENTRIES, add_entries, read_board, update_entries
from zicato.contract.entry import Entry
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
RIVALS = {
    "input": ("input", "question", "message", "query"),
    "expected": ("answer", "output", "reply", "response", "solution", "label", "result"),
}
SENTENCE_WORDS = 8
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
    updated: list[str] = field(default_factory=list)
    known: int = 0  # rows that the board, or an earlier row, has already
    wordy: bool = False  # most answers are sentences, which a right reply will seldom repeat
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
    update: bool = False,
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
    changes: dict[str, tuple[str, dict[str, Any]]] = {}
    first: dict[str, tuple[str, str]] = {}
    problems = []
    for where, cells in table.rows:
        task = _task(cells.get(column_key(asked)), where)
        answer = _value(cells.get(column_key(answered))) if answered else None
        if not task or answer == "":
            if any(map(_text, cells.values())):
                result.skipped.append(f"{where}: {answered if task else asked!r} is empty")
            continue
        id = _id(task)
        grading = {} if answer is None else {"expected": answer, "expectation": EXPECTATIONS[match]}
        labels = [tag for name in tagged for tag in _tags(cells.get(column_key(name)))]
        if id in first:
            if first[id][1] == _text(answer).casefold():
                result.known += 1
            else:
                problems.append(
                    f"{where}: the same task as {first[id][0]}, with another answer; keep one"
                )
            continue
        first[id] = where, _text(answer).casefold()
        if not (old := on_board.get(id)):
            fields = {"id": id, "kind": "single_turn", "wall_clock_budget_seconds": budget_seconds}
            new[id] = where, fields | {"input": task} | grading | _tagged(labels)
        elif update and not (_graded_alike(old, grading) and set(labels) <= set(old.tags)):
            changes[old.id] = where, grading | _tagged([*old.tags, *labels])
        elif _graded_alike(old, grading):
            result.known += 1
        else:
            result.skipped.append(
                f"{where}: the board has this task with another answer or --match; "
                "add --update to take the file's"
            )
        if len(new) > MAX_ENTRIES:
            raise InvalidInput(f"{file.name}: over the limit of {MAX_ENTRIES:,} entries")
    if problems or not (first or result.skipped):
        raise InvalidInput(*problems or [f"{file.name}: there are no rows under the header"])
    if not (new or changes or result.known):
        raise InvalidInput(*result.skipped[:3], f"nothing was imported from {file.name}")
    answers = [text for _, text in first.values() if not text.startswith(("{", "["))]
    long = sum(len(text.split()) >= SENTENCE_WORDS for text in answers)
    result.wordy = match != "meaning" and long > len(first) / 2
    if changes:
        update_entries(board, changes)
        result.updated = list(changes)
    if new:
        result.added = [entry.id for entry in add_entries(board, list(new.values()))]
    return result


def _graded_alike(entry: Entry, grading: dict[str, Any]) -> bool:
    check = entry.expectation and {"kind": entry.expectation.kind, "spec": entry.expectation.spec}
    return not grading or grading == {"expected": entry.expected, "expectation": check}


def _tagged(labels: Sequence[str]) -> dict[str, Any]:
    return {"tags": list(dict.fromkeys(labels))} if labels else {}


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
            # Beside `Ideal answer`, a `Category` is more likely a tag than the answer.
            free = [c for c in columns if c not in found and column_key(c) not in spoken_for]
            found += [c for c in free if found and _last_word(c) in RIVALS.get(role, ())]
            found = [column for column in found if column_key(column) == role] or found
        elif not found:
            raise InvalidInput(f"{file}: no column {name!r}{nearest(name, columns)}; {listing}")
        if len(found) > 1:
            fix = "rename one" if name else f"choose one with --{role}"
            raise InvalidInput(f"{file}: {found[0]!r} and {found[1]!r} both fit --{role}; {fix}")
        return found[0] if found else None

    if not (asked := find("input", input)):
        raise InvalidInput(
            f"{file}: name the header of the tasks' column with --input, or add a header row if "
            f"there is none; {listing}"
        )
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


def _last_word(column: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", re.sub(r"\(.*\)", "", column))
    return words[-1].lower().removesuffix("s") if words else ""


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
