"""A board file: reading it, changing it line by line, and its held-out side."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from zicato.contract.entry import Entry, Header
from zicato.contract.schema import validate
from zicato.errors import InvalidInput, nearest
from zicato.files import decode, parse_json_line, read_bytes, write_atomic
from zicato.imports import load, project_imports

MAX_ENTRIES = 100_000
MAX_LINE = 4 * 2**20
LARGE_BOARD = 20  # from here on, a board can spare entries to hold out

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # not splitlines(): U+2028 is text in JSON


@dataclass(frozen=True)
class Board:
    entries: tuple[Entry, ...]
    disable_drift: frozenset[str] = frozenset()

    @cached_property
    def by_id(self) -> dict[str, Entry]:
        return {entry.id: entry for entry in self.entries}

    def holdout(self, fraction: float) -> frozenset[str]:
        """Chosen by id, so that an entry stays on its side as the board grows."""
        tagged = frozenset(entry.id for entry in self.entries if "holdout" in entry.tags)
        if tagged or len(self.entries) < LARGE_BOARD:
            return tagged
        return frozenset(id for id in self.by_id if _position(id) < fraction)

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
        return [e for e in self.entries if e.id in ids or not set(tags).isdisjoint(e.tags)]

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
    lines = [(n, line) for n, line in enumerate(_lines(data, name), 1) if line.strip()]
    if len(lines) > MAX_ENTRIES + 1:
        raise InvalidInput(f"{name}: over the limit of {MAX_ENTRIES:,} entries")
    header, placed = Header(), []
    problems: list[str] = []
    for number, line in lines:
        where = f"{name}:{number}"
        if line.strip() in ("{", "[") or (line.rstrip().endswith(",") and "}" not in line):
            raise InvalidInput(
                *problems,
                f"{where}: this looks pretty-printed over several lines; a board has one JSON "
                "object on each line (`zicato board add FILE` takes a pretty-printed entry)",
            )
        try:
            fields = _object(line, where)
            if "board_meta" not in fields:
                placed.append((where, validate(Entry, fields, where)))
            elif number == lines[0][0]:
                header = validate(Header, fields, where)
            else:
                problems.append(f"{where}: board_meta: the header must be the first line; move it")
        except InvalidInput as error:
            problems += error.problems
    if problems := problems + _clashes(placed):
        raise InvalidInput(*problems)
    return Board(tuple(entry for _, entry in placed), frozenset(header.disable_drift))


def add_entries(path: Path, new: Sequence[tuple[str, Any]]) -> list[Entry]:
    """Append entries, each given as (where it came from, its fields), or change nothing."""
    data = read_bytes(path) if path.exists() else b""
    existing = [(path.name, entry) for entry in parse_board(data, path.name).entries]
    placed = []
    problems: list[str] = []
    for where, fields in new:
        try:
            placed.append((where, validate(Entry, fields, where)))
        except InvalidInput as error:
            problems += error.problems
    problems += _clashes(existing + placed) + _unloadable(placed, path.parent)
    if problems:
        raise InvalidInput(*problems)
    newline = b"\r\n" if b"\r\n" in data else b"\n"
    if data.removeprefix(codecs.BOM_UTF8) and not data.endswith((b"\n", b"\r")):
        data += newline
    lines = [json.dumps(fields, ensure_ascii=False) for _, fields in new]
    data += b"".join(line.encode(errors="backslashreplace") + newline for line in lines)
    parse_board(data, path.name)  # the limits apply to the board as a whole
    write_atomic(path.resolve(), data)
    return [entry for _, entry in placed]


def remove_entry(path: Path, entry_id: str) -> None:
    """Drop one line. Other lines need not be valid, so that a bad entry can be removed."""
    data = read_bytes(path)
    lines = _lines(data, path.name)
    ids = [_id_of(line) for line in lines]
    if entry_id not in ids:
        raise InvalidInput(
            f"{path.name}: no entry {entry_id!r}{nearest(entry_id, filter(None, ids))}"
        )
    kept = "".join(line for line, id in zip(lines, ids, strict=True) if id != entry_id)
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    write_atomic(path.resolve(), bom + kept.encode())


def _lines(data: bytes, name: str) -> list[str]:
    return _LINE.findall(decode(data, name))


def _object(line: str, where: str) -> dict[str, Any]:
    if len(line) > MAX_LINE:
        raise InvalidInput(f"{where}: over the limit of {MAX_LINE >> 20} MB for a line")
    fields = parse_json_line(line, where)
    if not isinstance(fields, dict):
        raise InvalidInput(f"{where}: each line must be one JSON object")
    return fields


def _id_of(line: str) -> str | None:
    try:
        found = _object(line, "").get("id")
    except InvalidInput:
        return None
    return None if found is None else str(found)


def _clashes(placed: Iterable[tuple[str, Entry]]) -> list[str]:
    problems = []
    ids: dict[str, str] = {}
    judges: dict[str, tuple[str, str]] = {}
    for where, entry in placed:
        if (key := entry.id.lower()) in ids:
            problems.append(
                f"{where}: id: duplicate of {ids[key]}; ids must differ by more than letter case"
            )
        ids.setdefault(key, f"{entry.id!r} in {where}")
        for judge in entry.judges:
            if judges.setdefault(judge.name, (judge.mode, judge.body)) != (judge.mode, judge.body):
                problems.append(
                    f"{where}: judges: {judge.name!r} has another mode or body on an earlier "
                    "entry; make them the same, or rename one"
                )
    return problems


def _unloadable(placed: Iterable[tuple[str, Entry]], root: Path) -> list[str]:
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


def _position(entry_id: str) -> float:
    return int.from_bytes(hashlib.sha256(entry_id.encode()).digest()[:8]) / 2**64
