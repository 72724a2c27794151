"""A board file: reading it, changing it line by line, and its held-out side."""

import codecs
import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput, nearest
from zicato.base.files import (
    MAX_FILE_BYTES,
    decode,
    json_value_end,
    parse_json_line,
    read_bytes,
    unix_lines,
    write_atomic,
)
from zicato.contract.entry import Entry, Header
from zicato.contract.schema import validate

MAX_ENTRIES = 100_000
MAX_LINE = 4 * 2**20
MAX_PROBLEMS = 500  # past this, the file is no board, and reading stops
MAX_LINES = 10 * MAX_ENTRIES  # blank ones included; counted before the file is split
MAX_PRETTY_LINES = 5000  # how far to look for the end of a pretty-printed entry
LARGE_BOARD = 20  # from here on, a board can spare entries to hold out


@dataclass(frozen=True)
class Board:
    entries: tuple[Entry, ...]
    disable_drift: frozenset[str] = frozenset()

    @cached_property
    def by_id(self) -> dict[str, Entry]:
        return {entry.id: entry for entry in self.entries}

    @cached_property
    def tasks(self) -> dict[str, str]:
        """By id, a digest of what the entry asks. Duplicates share one, whatever their ids."""
        return {entry.id: _task_digest(entry) for entry in self.entries}

    def holdout(self, fraction: float, shown: Collection[str] = ()) -> frozenset[str]:
        """The entries that search never meets. `shown` has the tasks that a proposer has seen.

        A task's side follows its content, so it stays there as the board grows or ids change.
        """
        tasks = set(self.tasks.values())
        held = {self.tasks[entry.id] for entry in self.entries if "holdout" in entry.tags}
        if len(tasks) >= LARGE_BOARD and len(held) < fraction * len(tasks):
            # A digest, read as a hexadecimal fraction, is spread evenly between 0 and 1.
            by_chance = {task for task in tasks if int(task, 16) < fraction * 16 ** len(task)}
            held |= by_chance.difference(shown)
        return frozenset(id for id, task in self.tasks.items() if task in held)

    def select(self, ids: Sequence[str] = (), tags: Sequence[str] = ()) -> list[Entry]:
        """The entries with any of these ids or tags; all of them if none is given."""
        known = {tag for entry in self.entries for tag in entry.tags}
        problems = [f"no entry {i!r}{nearest(i, self.by_id)}" for i in ids if i not in self.by_id]
        problems += [
            f"no entry has the tag {t!r}{nearest(t, known)}" for t in tags if t not in known
        ]
        if problems:
            raise InvalidInput(*problems)
        if not ids and not tags:
            return list(self.entries)
        named = set(ids)
        labels = set(tags)
        return [e for e in self.entries if e.id in named or not labels.isdisjoint(e.tags)]

    def meaning(self) -> object:
        """What the hash covers: order and spelling are left out."""
        entries = {
            entry.id: entry.model_dump(mode="json", exclude={"tags", "judges", "max_turns"})
            | {
                "tags": sorted(set(entry.tags)),
                "judges": {judge.name: judge.model_dump(mode="json") for judge in entry.judges},
                "max_turns": entry.turn_limit,
            }
            for entry in self.entries
        }
        return {"entries": entries, "disable_drift": sorted(self.disable_drift)}


def read_board(path: Path) -> Board:
    return parse_board(read_bytes(path), path.name)


def parse_board(data: bytes, name: str = "board.jsonl") -> Board:
    lines = _lines(data, name)
    header = Header()
    objects = []
    problems: list[str] = []
    first = True
    resume = 0
    for number, line in enumerate(lines, 1):
        if number <= resume or not line.strip():
            continue
        where = f"{name}:{number}"
        try:
            fields = _object(line, where)
            if "board_meta" not in fields:
                objects.append((where, fields))
            elif first:
                header = validate(Header, fields, where)
            else:
                problems.append(f"{where}: board_meta: the header must be the first line; move it")
        except InvalidInput as error:
            if spread := _lines_of_value(lines[number - 1 : number + MAX_PRETTY_LINES]):
                resume = number + spread
                problems.append(
                    f"{where}: this is pretty-printed over several lines; a board has one JSON "
                    "object on each line (`zicato board add FILE` takes pretty-printed entries)"
                )
            else:
                problems += error.problems
        first = False
        if len(problems) > MAX_PROBLEMS:
            break
    entries, faults = _validated(objects)
    if problems or faults:
        raise InvalidInput(*sorted(problems + faults, key=_line_number))
    return Board(tuple(entry for _, entry in entries), frozenset(header.disable_drift))


def add_entries(path: Path, new: Sequence[tuple[str, Any]]) -> list[Entry]:
    """Append entries, each given as (where it came from, its fields), or change nothing."""
    with _changing(path):
        data = read_bytes(path) if path.exists() else b""
        placed, problems = _validated(new, parse_board(data, path.name).entries)
        if problems := problems + _unloadable(placed, path.parent):
            raise InvalidInput(*problems)
        newline = b"\r\n" if b"\r\n" in data else b"\n"
        if data.removeprefix(codecs.BOM_UTF8) and not data.endswith((b"\n", b"\r")):
            data += newline
        lines = (json.dumps(fields, ensure_ascii=False) for _, fields in new)
        data += b"".join(line.encode() + newline for line in lines)
        _lines(data, path.name)  # the limits apply to the board as a whole
        write_atomic(path.resolve(), data)
    return [entry for _, entry in placed]


def update_entries(path: Path, changes: Mapping[str, tuple[str, dict[str, Any]]]) -> None:
    """Set fields of entries, given by id with where they came from. Their other fields stay."""
    with _changing(path):
        data = read_bytes(path)
        lines = _lines(data, path.name)
        changed = []
        for number, line in enumerate(lines):
            if change := changes.get(_id_of(line) or ""):
                fields = _object(line, path.name) | change[1]
                changed.append((change[0], fields))
                end = line[len(line.rstrip("\r\n")) :]
                lines[number] = json.dumps(fields, ensure_ascii=False) + end
        if problems := _validated(changed)[1]:
            raise InvalidInput(*problems)
        _rewrite(path, data, lines)


def remove_entry(path: Path, entry_id: str) -> None:
    """Drop one line. Other lines need not be valid, so that a bad entry can be removed."""
    with _changing(path):
        data = read_bytes(path)
        lines = _lines(data, path.name)
        ids = [_id_of(line) for line in lines]
        if entry_id not in ids:
            hint = nearest(entry_id, filter(None, ids))
            raise InvalidInput(f"{path.name}: no entry {entry_id!r}{hint}")
        del lines[len(ids) - 1 - ids[::-1].index(entry_id)]  # of duplicates, the later one
        _rewrite(path, data, lines)


def _rewrite(path: Path, before: bytes, lines: Sequence[str]) -> None:
    bom = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
    data = bom + "".join(lines).encode()
    if len(data) > len(before):
        _lines(data, path.name)  # it must stay within the limits
    write_atomic(path.resolve(), data)


@contextlib.contextmanager
def _changing(path: Path) -> Iterator[None]:
    """One change at a time. The lock is on the folder, so it leaves no file behind."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _lines(data: bytes, name: str) -> list[str]:
    """With their ends. Bytes split only at CR and LF; text would split at U+2028 too."""
    too_many = InvalidInput(f"{name}: over the limit of {MAX_ENTRIES:,} entries")
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(f"{name}: over the limit of {MAX_FILE_BYTES >> 20} MB for this file")
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise too_many
    decode(data, name)
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise InvalidInput(f"{name}:{number}: over the limit of {MAX_LINE >> 20} MB for a line")
    filled = [line for line in lines if line.strip()]
    if filled and b"board_meta" in filled[0]:
        del filled[0]  # the header is no entry
    if len(filled) > MAX_ENTRIES:
        raise too_many
    return [line.decode().lstrip("\ufeff") for line in lines]  # joined files keep their BOMs


def _object(line: str, where: str) -> dict[str, Any]:
    fields = parse_json_line(line, where)
    if not isinstance(fields, dict):
        raise InvalidInput(f"{where}: each line must be one JSON object")
    return fields


def _lines_of_value(lines: Sequence[str]) -> int:
    """Over how many more lines the JSON value that starts on the first one runs."""
    text = unix_lines("".join(lines)).lstrip()
    return text.count("\n", 0, json_value_end(text) or 0)


def _line_number(problem: str) -> int:
    found = re.search(r":(\d+):", problem)
    return int(found[1]) if found else 0


def _id_of(line: str) -> str | None:
    try:
        found = _object(line, "").get("id")
    except InvalidInput:
        return None
    return None if found is None else str(found)


def _validated(
    objects: Iterable[tuple[str, Any]], existing: Sequence[Entry] = ()
) -> tuple[list[tuple[str, Entry]], list[str]]:
    """The valid entries, and what is wrong with the others or between any two."""
    placed = []
    problems: list[str] = []
    ids = {entry.id.lower(): f"{entry.id!r} on the board" for entry in existing}
    judges = {j.name: (j.mode, j.body) for entry in existing for j in entry.judges}
    for where, fields in objects:
        if len(problems) > MAX_PROBLEMS:
            break
        if isinstance(fields, dict) and isinstance(id := fields.get("id"), str):
            if id.lower() in ids:
                problems.append(
                    f"{where}: id: duplicate of {ids[id.lower()]}; "
                    "choose one that differs by more than letter case"
                )
            ids.setdefault(id.lower(), f"{id!r} at {where}")
        try:
            entry = validate(Entry, fields, where)
        except InvalidInput as error:
            problems += error.problems
            continue
        placed.append((where, entry))
        for judge in entry.judges:
            if judges.setdefault(judge.name, (judge.mode, judge.body)) != (judge.mode, judge.body):
                problems.append(
                    f"{where}: judges: {judge.name!r} has another mode or body on an earlier "
                    "entry; make them the same, or rename one"
                )
    return placed, problems


def _unloadable(placed: Iterable[tuple[str, Entry]], root: Path) -> list[str]:
    from zicato.base.imports import load, project_imports

    problems = []
    specs = {spec: (where, entry) for where, entry in placed for spec in entry.code()}
    with project_imports(root.resolve()):
        for spec, (where, entry) in specs.items():
            try:
                load(spec)
            except InvalidInput as error:
                field = "judges" if spec in [j.body for j in entry.judges] else "expectation.spec"
                problems.append(f"{where}: {field}: {error}")
    return problems


def _task_digest(entry: Entry) -> str:
    """Case and spacing make no other task, and neither does its check."""
    persona = entry.user_persona.goal if entry.user_persona else ""
    asked = [plain(text) for text in [*entry.script, persona]]
    content = json.dumps([asked, entry.context], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:12]


def plain(text: str) -> str:
    return " ".join(text.casefold().split())
