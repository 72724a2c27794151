"""Rows of named cells, from the CSV, TSV, JSON and JSONL files that people have."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zicato.errors import InvalidInput
from zicato.files import MAX_FILE_BYTES, json_value_end, parse_json_file, parse_json_line, read_text

DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # rows; titles and notes may come first

_VISIBLE = re.compile(r"\S")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Iterator[tuple[str, dict[str, Any]]]  # where each is, and its cells by column_key


def column_key(name: str) -> str:
    """Equal for `Expected answer`, `EXPECTED_ANSWER` and `expectedAnswer`."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def read_table(path: Path, fit: Callable[[Sequence[str]], int]) -> Table:
    """`fit` counts the wanted columns in a row, which finds the header and the delimiter."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InvalidInput(f"{path.name}: a spreadsheet's own format; save it as CSV (UTF-8)")
    text = read_text(path)
    if not text.strip():
        raise InvalidInput(f"{path.name}: the file is empty")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _from_json(text, path.name)
    return _from_csv(text, path.name, fit)


def json_records(text: str, name: str) -> list[tuple[str, Any]]:
    """The items of a JSON list, or JSON values one after another, each with where it is."""
    records = []
    position, line = 0, 1
    while found := _VISIBLE.search(text, position):
        start, end = found.start(), json_value_end(text, found.start())
        line += text.count("\n", position, start)
        if end is None:  # parsed again, behind empty lines, for a message with the right place
            parse_json_file("\n" * (line - 1) + text[start:], name)
        value = parse_json_line(text[start:end], f"{name}:{line}")
        if isinstance(value, list):
            records += [(f"{name}: item {number}", item) for number, item in enumerate(value, 1)]
        else:
            records.append((f"{name}:{line}", value))
        position, line = end or len(text), line + text.count("\n", start, end)
    return records


def _from_json(text: str, name: str) -> Table:
    records = json_records(text, name)
    if len(records) == 1 and isinstance(wrapper := records[0][1], dict):  # as in {"data": […]}
        lists = [v for v in wrapper.values() if v and isinstance(v, list) and type(v[0]) is dict]
        if len(lists) == 1:
            records = json_records(json.dumps(lists[0]), name)
    columns: dict[str, str] = {}
    rows = []
    for where, record in records:
        if not isinstance(record, dict):
            raise InvalidInput(f'{where}: write each row as an object, like {{"input": "…"}}')
        cells = {column_key(key): value for key, value in record.items()}
        if len(cells) < len(record):
            raise InvalidInput(f"{where}: two keys differ only in case or spacing; rename one")
        columns |= zip(cells, record, strict=True)
        rows.append((where, cells))
    return Table(list(columns.values()), iter(rows))


def _from_csv(text: str, name: str, fit: Callable[[Sequence[str]], int]) -> Table:
    csv.field_size_limit(MAX_FILE_BYTES)
    choices = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in itertools.islice(filter(any, reader), HEADER_WITHIN):
            rank = fit(row), sum(map(bool, row)) > 1, -reader.line_num, len(row)
            choices.append((rank, delimiter, reader.line_num, row))
    _, delimiter, line, header = max(choices, key=lambda choice: choice[0])
    header = [cell.strip() for cell in header]
    return Table(header, _csv_rows(text, name, delimiter, line, header))


def _csv_rows(
    text: str, name: str, delimiter: str, header_line: int, header: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = itertools.islice(io.StringIO(text), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    keys = [column_key(cell) for cell in header]
    width = max((n for n, key in enumerate(keys, 1) if key), default=0)
    problems = []
    where = f"{name}:{header_line + 1}"
    try:
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                problems.append(
                    f"{where}: more cells than the header has names; "
                    f"put double quotes around a cell that holds {delimiter!r}"
                )
            elif [column_key(cell) for cell in row] != keys:  # pasted sheets repeat the header
                yield where, dict(zip(keys, row, strict=False))
            where = f"{name}:{header_line + reader.line_num + 1}"
    except csv.Error as error:
        problems.append(
            f"{where}: a quoted cell does not end properly ({error}); "
            'put double quotes around the whole cell, and write any inside it as ""'
        )
    if problems:
        raise InvalidInput(*problems)
