"""Plain tables: which columns are the task, which is the answer, and which are left out."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from zicato.base.errors import InvalidInput, nearest
from zicato.base.text import one_line
from zicato.contract.importing.rows import (
    ImportOptions,
    Notes,
    Row,
    get,
    is_empty,
    last_step,
    listed,
    mapping,
    parts_of,
    tags_in,
)
from zicato.contract.tables import Table, column_key
from zicato.surface.placeholders import MESSAGE_NAMES

INPUTS = (*map(column_key, MESSAGE_NAMES), "inputs", "problem")
CONVERSATIONS = ("messages", "conversation", "conversations")
# These say outright that they hold the right answer, where an `output` may be a recorded one.
REFERENCES = (
    *("expected", "expectedanswer", "expectedoutput", "expectedresponse", "groundtruth"),
    *("target", "targets", "reference", "referenceanswer", "ideal", "answerkey", "correctanswer"),
)
ANSWERS = (*REFERENCES, "answer", "answers", "label", "output", "outputs", "response", "intent")
INSTRUCTIONS = ("system", "systemprompt", "systemmessage", "instruction", "instructions")
CHOICES = ("choices", "options", "endings", "answerchoices")
BACKGROUND = (
    *("context", "contexts", "retrievedcontexts", "retrievalcontext", "passage", "passages"),
    *("document", "documents", "article", "paragraph", "story", "background", "table", "schema"),
    *("premise", "hypothesis", "history", "chathistory"),
)
CHOICE_COLUMN = re.compile(r"(?:option|choice|answer|ending|op)([a-j]|[0-9])|([a-j])")

_USUAL = {"input": INPUTS, "expected": ANSWERS}
_FALLBACKS = {
    "input": (*CONVERSATIONS, "instruction", "sentence", "hypothesis", "document", "article"),
    "expected": ("category", "completion", "solution"),
}
# A column that ends in one of these may be the one that is meant, whatever else is there.
_RIVALS = {
    "input": ("input", "question", "message", "query"),
    "expected": ("answer", "output", "reply", "response", "solution", "label", "result"),
}


def header_fit(options: ImportOptions, row: Sequence[str]) -> int:
    """How many of the wanted columns a row names."""
    keys = set(map(column_key, row))
    asked = [*options.input, *re.findall(r"\w+", options.template or "")]
    tasks = asked or [*INPUTS, *_FALLBACKS["input"], *options.variables]
    answers = [options.expected] if options.expected else [*ANSWERS, *_FALLBACKS["expected"]]
    wanted = [tasks] if options.expected == "" else [tasks, [*answers, "__expected", "__expected1"]]
    return sum(
        any({column_key(name), column_key(name.split(".")[0])} & keys for name in names)
        for names in wanted
    )


def read_columns(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    parts = task_columns(table, options)
    answered = options.expected
    if answered is None:
        answered = find_column(table, "expected", options, taken=parts)
    spare = _spare(table, options, [*parts, answered or ""])
    if answered is None and spare:
        raise InvalidInput(
            f"{table.path.name}: name the column of answers with --expected, or give "
            f"--expected '' if there are none; {listing(table)}"
        )
    note_left_out(spare, notes)
    rows = rows_of(table, parts)
    if answered:
        for row in rows:
            row.answer_name = answered
            row.answer = get(row.cells, answered)
    return rows


def rows_of(table: Table, parts: Sequence[str]) -> list[Row]:
    """Rows whose task is these columns. A column that holds an object gives all its fields."""
    rows = []
    for where, cells in table.records:
        task: dict[str, Any] = {}
        for name in parts:
            cell = get(cells, name)
            part = last_step(name)
            if column_key(part) in INPUTS:
                task |= parts_of(cell, part)
            else:
                task[part] = cell
        rows.append(Row(where, cells, task, tags=tags_in(get(cells, "tags"))))
    return rows


def task_columns(table: Table, options: ImportOptions) -> list[str]:
    """The column with the user's message and those that belong with it, in the file's order."""
    if options.template or len(options.input) > 1:
        return [spelling(table, name) for name in options.input]
    spoken_for = _spoken_for(options) | ({*ANSWERS} if options.expected is None else set())
    variables = set(map(column_key, options.variables))
    free = [name for name in table.columns if column_key(name) not in spoken_for]
    filling = [name for name in free if column_key(name) in variables]
    if options.input:
        asking = [spelling(table, options.input[0])]
    elif any(column_key(name) in INPUTS for name in filling):
        asking = []
    else:
        asking = list(filter(None, [find_column(table, "input", options, taken=filling)]))
    if not (asking or filling):
        raise InvalidInput(
            f"{table.path.name}: name the header of the tasks' column with --input, or add a "
            f"header row if there is none; {listing(table)}"
        )
    if asking:
        free += _siblings(table, asking[0])
    choices = choice_columns(free)
    beside = [
        name
        for name in free
        if name in choices
        or column_key(last_step(name)) in (*INSTRUCTIONS, *BACKGROUND, *CHOICES, *variables)
    ]
    places = {name: place for place, name in enumerate(table.columns)}
    return sorted(dict.fromkeys([*asking, *beside]), key=lambda name: places.get(name, len(places)))


def choice_columns(names: Collection[str]) -> dict[str, str]:
    """Columns such as A to D or option_1 to option_4, each with its label."""
    found = {name: CHOICE_COLUMN.fullmatch(column_key(last_step(name))) for name in names}
    labels = {name: (label[1] or label[2]).upper() for name, label in found.items() if label}
    in_order = "".join(sorted(labels.values()))
    is_series = any(
        series.startswith(in_order) for series in ("ABCDEFGHIJ", "0123456789", "123456789")
    )
    return labels if len(labels) > 1 and is_series else {}


def find_column(
    table: Table, role: str, options: ImportOptions, taken: Collection[str] = ()
) -> str | None:
    """The column with a usual name for this role. It is an error if two could be meant."""
    spoken_for = _spoken_for(options) | set(map(column_key, taken))
    free = [name for name in table.columns if column_key(name) not in spoken_for]
    found = [name for name in free if column_key(name) in _USUAL[role]]
    for fallback in _FALLBACKS[role]:
        found = found or [name for name in free if column_key(name) == fallback]
    # Beside `Ideal answer`, a `Category` is more likely a tag than the answer.
    rivals = [name for name in free if name not in found and _last_word(name) in _RIVALS[role]]
    if found:
        found += rivals
    outright = [name for name in found if column_key(name) in REFERENCES]
    found = [name for name in found if column_key(name) == role] or outright or found
    if len(found) > 1:
        both = ", or give it twice to take both" if role == "input" else ""
        raise InvalidInput(
            f"{table.path.name}: {found[0]!r} and {found[1]!r} both fit --{role}; "
            f"choose one with --{role}{both}"
        )
    return found[0] if found else None


def spelling(table: Table, name: str) -> str:
    """The file's own name for a column or a path that the user gave."""
    found = [column for column in table.columns if column_key(column) == column_key(name)]
    if len(found) > 1:
        raise InvalidInput(f"{table.path.name}: two columns are called {name!r}; rename one")
    if found or any(get(cells, name) is not None for _, cells in table.records):
        return found[0] if found else name
    nested = [path for column in table.columns for path in _siblings(table, f"{column}.x")]
    hint = nearest(name, [*table.columns, *nested])
    raise InvalidInput(f"{table.path.name}: no column {name!r}{hint}; {listing(table)}")


def listing(table: Table) -> str:
    return f"its columns are {one_line(listed(table.columns), 300)}"


def note_left_out(columns: Sequence[str], notes: Notes) -> None:
    if columns:
        notes[
            f"Left out: {one_line(listed(columns), 400)}. To keep a column, name it with "
            "--input (beside the task's own), --context or --tags"
        ] = 0


def _spare(table: Table, options: ImportOptions, used: Sequence[str]) -> list[str]:
    """The columns that hold something and go nowhere."""
    named = [*used, *options.context, *re.findall(r"\w+", options.template or ""), "tags"]
    keys = _spoken_for(options) | set(map(column_key, named))
    names = [sibling for name in used for sibling in _siblings(table, name)]
    holders = {column_key(name.split(".")[0]) for name in named if name}
    names += [name for name in table.columns if column_key(name) not in holders]
    return [
        name
        for name in dict.fromkeys(names)
        if column_key(name) not in keys
        and any(not is_empty(get(cells, name)) for _, cells in table.records)
    ]


def _spoken_for(options: ImportOptions) -> set[str]:
    tags = [name for tag in options.tags for name in (tag, *tag.split(","))]
    names = [*options.input, *options.context, options.expected or "", *tags]
    return set(map(column_key, names))


def _siblings(table: Table, path: str) -> list[str]:
    """The paths of the fields in the object that holds this one."""
    if not (parent := path.rpartition(".")[0]):
        return []
    keys = (key for _, cells in table.records for key in mapping(get(cells, parent)))
    return [f"{parent}.{key}" for key in dict.fromkeys(keys)]


def _last_word(column: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", re.sub(r"\(.*\)", "", column))
    return words[-1].lower().removesuffix("s") if words else ""
