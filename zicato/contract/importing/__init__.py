"""`board import`: from a data set, an eval suite or recordings of production to board entries."""

import functools
import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput
from zicato.base.redact import redact
from zicato.base.text import count
from zicato.contract.board import MAX_ENTRIES, add_entries, read_board, update_entries
from zicato.contract.entry import Entry
from zicato.contract.importing import sampling
from zicato.contract.importing.answers import are_sentences, check_name, grading, settle_answers
from zicato.contract.importing.columns import header_fit, rows_of, spelling
from zicato.contract.importing.rows import (
    Drafter,
    ImportOptions,
    Notes,
    Row,
    get,
    last_step,
    tags_in,
    text_of,
)
from zicato.contract.importing.shapes import find_shape
from zicato.contract.importing.tasks import compose
from zicato.contract.tables import Table, column_key, read_table, table_of

MODEL_WRITTEN = "model-written"  # the tag of an entry whose rubric a model drafted

# An id is the task's first words and a digest. Boards hold these ids, so the sizes must not change.
_ID_WORDS = 4
_ID_WORDS_WITHIN = 80  # characters of the task
_ID_WORDS_LENGTH = 24
_ID_DIGEST_LENGTH = 10

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass
class Imported:
    shape: str
    input_column: str  # the message's
    task_columns: list[str]
    expected_column: str | None = None
    checks: dict[str, int] = field(default_factory=dict)  # of the entries added or updated
    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    known: int = 0  # rows that the board, or an earlier row, has already
    wordy: bool = False  # most answers are sentences, which a right reply will seldom repeat
    skipped: list[str] = field(default_factory=list)  # why, for each
    notes: list[str] = field(default_factory=list)


def import_entries(
    board: Path, file: Path, *, draft: Drafter | None = None, **choices: Any
) -> Imported:
    """Add the tasks that the board lacks. `choices` are the fields of `ImportOptions`."""
    if isinstance(choices.get("input"), str):
        choices["input"] = [choices["input"]]
    options = ImportOptions(**choices)
    notes = Notes()
    rows, result = _read(file, options, notes)
    rows = _usable(rows, result)
    if any(row.recording for row in rows):
        rows = _from_recordings(rows, options, notes)
    match = settle_answers(rows, options.match, notes)
    for row in rows:
        if row.answer is None and row.answer_name and not (row.checks or row.rubrics):
            row.skipped = f"{row.answer_name!r} is empty"
        # A log that cuts long texts short may cut an emoji in two.
        if _HALF_CHARACTER.search(text_of([row.turns, row.answer, row.tags, row.context])):
            row.skipped = "it holds half a Unicode character"
    result.expected_column = next((row.answer_name for row in rows if row.answer_name), None)
    rows = _distinct(_usable(rows, result), result)
    rows = _sampled(rows, options, notes)
    if len(rows) > MAX_ENTRIES:
        raise InvalidInput(f"{file.name}: over the limit of {MAX_ENTRIES:,} entries; see --sample")
    if not rows:
        raise InvalidInput(*result.skipped[:3], f"nothing was imported from {file.name}")
    result.wordy = match != "meaning" and are_sentences(rows)
    entries = read_board(board).entries if board.exists() else ()
    on_board = {_id(entry.script, entry.context): entry for entry in entries if entry.script}
    on_board |= {entry.id: entry for entry in entries}
    paired = [(row, on_board.get(_id_of(row))) for row in rows]
    unlabelled = [
        row
        for row, old in paired
        if row.recording and row.answer is None and options.expected != ""
        if not old or (options.update and not old.expectation)
    ]
    try:
        if unlabelled and draft:
            draft(unlabelled)
    finally:  # the rubrics that were paid for are kept, whatever stopped the others
        if draft:
            _mark_drafted(unlabelled)
        _write(board, paired, match, options, result, notes)
    if unlabelled and not draft:
        notes[
            "A recorded reply is not taken for the right answer. Set `auxiliary` under [models] "
            "and import again with --update to have rubrics drafted, or give --trust-replies"
        ] = 0
    if not (result.added or result.updated or result.known):
        raise InvalidInput(*result.skipped[:3], f"nothing was imported from {file.name}")
    result.notes = [
        f"{note} ({count(n, 'row')})." if n else f"{note}." for note, n in notes.items()
    ]
    return result


def _mark_drafted(rows: Sequence[Row]) -> None:
    for row in rows:
        if row.rubrics:
            row.tags.append(MODEL_WRITTEN)
        elif not row.skipped:
            row.skipped = "no rubric was drafted"


def _read(file: Path, options: ImportOptions, notes: Notes) -> tuple[list[Row], Imported]:
    table = read_table(file, functools.partial(header_fit, options), options.sheet)
    if table.remark:
        notes[table.remark] = 0
    shape, table = find_shape(table, options)
    rows = shape.read(table, options, notes)
    if not rows:
        raise InvalidInput(f"{file.name}: read as {shape.name}, but it has no tasks")
    if options.trust_replies and not any(row.recording for row in rows):
        raise InvalidInput(f"{file.name}: --trust-replies is for logs, and this is {shape.name}")
    _follow_flags(rows, table, options, shape.reads_flags)
    parts = compose(rows, options, notes)
    return rows, Imported(shape.name, next(iter(parts), ""), parts)


def _follow_flags(
    rows: Sequence[Row], table: Table, options: ImportOptions, has_task: bool
) -> None:
    """The columns that the user named replace what the shape found."""
    if not (options.input or options.expected is not None or options.tags or options.context):
        return
    # A flag may name a field of the record, or a part of the task as the shape found it.
    named = table
    if not has_task or len(rows) != len(table.records):
        named = table_of(table.path, [(row.where, _fields(row)) for row in rows])
    parts = [spelling(named, name) for name in options.input]
    answered = options.expected and spelling(named, options.expected)
    known = set(map(column_key, named.columns))
    tags = []
    for given in options.tags:
        names = [given] if column_key(given) in known else given.split(",")
        tags += [spelling(named, name) for name in names]
    context = [spelling(named, name) for name in options.context]
    for row, asked in zip(rows, rows_of(named, parts), strict=True):
        if parts and not has_task:
            variables = set(map(column_key, options.variables))
            row.task = asked.task | {
                n: v for n, v in row.task.items() if column_key(n) in variables
            }
            row.skipped = ""
        if options.expected is not None:
            row.answer = get(asked.cells, answered) if answered else None
            row.answer_name = answered or ""
        if tags:
            row.tags = [tag for name in tags for tag in tags_in(get(asked.cells, name))]
        for name in context:
            if (value := get(asked.cells, name)) is not None:
                row.context[last_step(name)] = value
        for name in [*context, answered or ""]:
            if name not in parts:
                row.task.pop(last_step(name), None)


def _fields(row: Row) -> dict[str, Any]:
    own = set(map(column_key, row.cells))
    parts = {name: part for name, part in row.task.items() if column_key(name) not in own}
    return {**parts, **row.cells}


def _usable(rows: Sequence[Row], result: Imported) -> list[Row]:
    result.skipped += [f"{row.where}: {row.skipped}" for row in rows if row.skipped]
    return [row for row in rows if not row.skipped]


def _from_recordings(rows: Sequence[Row], options: ImportOptions, notes: Notes) -> list[Row]:
    sampling.mark_disliked([row.recording for row in rows if row.recording])
    sampling.join_sessions(rows)
    unique = sampling.without_duplicates(rows, notes)
    for row in unique:
        assert row.recording
        if options.trust_replies and row.went_wrong:
            notes["A reply with an error or bad feedback is not trusted"] += 1
        elif options.trust_replies:
            row.answer = row.recording.reply
            row.answer_name = "reply"
        if row.recording.error:
            row.tags.append("had-error")
        if row.recording.disliked:
            row.tags.append("bad-feedback")
        # People paste keys into chats, and a board is committed.
        texts: list[Any] = [row.turns, row.context, row.answer]
        if (masked := redact(texts)) != texts:
            row.turns, row.context, row.answer = masked
            notes["Secrets were masked"] += 1
    return unique


def _distinct(rows: Sequence[Row], result: Imported) -> list[Row]:
    first: dict[str, Row] = {}
    problems = []
    for row in rows:
        earlier = first.setdefault(_id_of(row), row)
        if earlier is row:
            continue
        if text_of(earlier.answer).casefold() != text_of(row.answer).casefold():
            problems.append(
                f"{row.where}: the same task as {earlier.where}, with another answer; keep one, "
                "or name the column that tells them apart with --input"
            )
        earlier.checks += [check for check in row.checks if check not in earlier.checks]
        earlier.rubrics += row.rubrics
        result.known += 1
    if problems:
        raise InvalidInput(*problems)
    return list(first.values())


def _sampled(rows: list[Row], options: ImportOptions, notes: Notes) -> list[Row]:
    recorded = any(row.recording for row in rows)
    size = options.sample or (
        sampling.DEFAULT_SAMPLE if recorded and not options.expected else len(rows)
    )
    if size < len(rows):
        order = "errors and bad feedback first, then for variety" if recorded else "for variety"
        notes[f"Took {size:,} of {len(rows):,} tasks, {order}; --sample sets how many"] = 0
    return sampling.sample(rows, size)


def _write(
    board: Path,
    paired: Sequence[tuple[Row, Entry | None]],
    match: str,
    options: ImportOptions,
    result: Imported,
    notes: Notes,
) -> None:
    """`paired` has each row with the entry that the board has for its task, if it has one."""
    new = []
    changes = {}
    chosen = options.match != "auto"
    for row, old in paired:
        if row.skipped:
            result.skipped.append(f"{row.where}: {row.skipped}")
            continue
        graded = grading(row, match, chosen, notes)
        if old and _alike(old, graded, chosen):
            graded = {}
        if not old:
            new.append((row.where, _entry(row, options) | graded | _tagged(row.tags)))
        elif options.update and (graded or not set(row.tags) <= set(old.tags)):
            if "judges" in graded:
                own = [judge.model_dump(mode="json") for judge in old.judges]
                graded["judges"] = list({j["name"]: j for j in [*graded["judges"], *own]}.values())
            # An answer that the new check does not use would still be shown as the reference.
            stale = {"expected": None} if graded and old.expected is not None else {}
            changes[old.id] = row.where, stale | graded | _tagged([*old.tags, *row.tags])
        elif not graded:
            result.known += 1
        else:
            result.skipped.append(
                f"{row.where}: the board has this task with another answer or --match; "
                "add --update to take the file's"
            )
    if changes:
        update_entries(board, changes)
        result.updated = list(changes)
    if new:
        result.added = [entry.id for entry in add_entries(board, new)]
    regraded = [change for change in changes.values() if "expectation" in change[1]]
    result.checks = dict(Counter(check_name(fields) for _, fields in [*new, *regraded]))


def _entry(row: Row, options: ImportOptions) -> dict[str, Any]:
    task: dict[str, Any]
    if row.persona:
        kind = "multi_turn_emulated"
        task = {"user_persona": row.persona}
    elif len(row.turns) > 1:
        kind = "multi_turn_scripted"
        task = {"turns": [{"user": turn} for turn in row.turns]}
    else:
        kind = "single_turn"
        task = {"input": row.turns[0]}
    fields = {"id": _id_of(row), "kind": kind, "wall_clock_budget_seconds": options.budget_seconds}
    return fields | task | ({"context": dict(sorted(row.context.items()))} if row.context else {})


def _alike(entry: Entry, graded: dict[str, Any], in_check: bool) -> bool:
    """`in_check`: the same answer under another check counts as a difference."""
    old = entry.expectation
    if not (graded and old):
        return not graded
    if "expected" in graded and (entry.expected != graded["expected"] or not in_check):
        return bool(entry.expected == graded["expected"])
    check = graded["expectation"]
    return (old.kind, old.spec) == (check["kind"], check["spec"])


def _tagged(labels: Sequence[str]) -> dict[str, Any]:
    return {"tags": list(dict.fromkeys(labels))} if labels else {}


def _id_of(row: Row) -> str:
    return _id(list(row.persona.values()) if row.persona else row.turns, row.context)


def _id(turns: Sequence[str], context: dict[str, Any]) -> str:
    """From the task alone, so that a corrected answer does not make a second entry."""
    texts = [value for _, value in sorted(context.items()) if isinstance(value, str)]
    if len(turns) == 1 and turns[0] in texts:
        # Which variable is taken for the message can change as a file grows, and the id must not.
        turns = [max(texts, key=len)]
    plain = unicodedata.normalize("NFC", "\n".join(" ".join(turn.split()) for turn in turns))
    words = re.findall(
        r"[a-z0-9]+", unicodedata.normalize("NFKD", plain[:_ID_WORDS_WITHIN]).lower()
    )
    whole = plain + (json.dumps(context, sort_keys=True) if context else "")
    digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:_ID_DIGEST_LENGTH]
    name = "_".join(words[:_ID_WORDS])[:_ID_WORDS_LENGTH] or "task"
    return f"{name}-{digest}"
