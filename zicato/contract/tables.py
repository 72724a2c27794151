"""Records with named cells, from CSV, TSV, spreadsheets, JSON, JSONL and YAML."""

import csv
import datetime
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput, nearest
from zicato.base.files import (
    MAX_FILE_BYTES,
    json_value_end,
    parse_json_file,
    parse_json_line,
    read_bytes,
    read_text,
)
from zicato.surface.documents import parse_yaml

DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # rows; titles and notes may come first
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")

_VISIBLE = re.compile(r"\S")

Record = tuple[str, dict[str, Any]]  # where it is, and its cells
Fit = Callable[[Sequence[str]], int]


@dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    records: Sequence[Record]
    remark: str = ""  # on a part of the file that was not read

    def has(self, *names: str) -> bool:
        """Whether it has all of these columns."""
        return set(map(column_key, names)) <= set(map(column_key, self.columns))

    def under(self, key: str) -> "Table":
        """The records that its own records list under this key."""
        column = next(name for name in self.columns if column_key(name) == column_key(key))
        items = [item for _, cells in self.records for item in as_list(cells.get(column))]
        return table_of(self.path, _numbered(items, self.path.name))


@functools.lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Equal for `Expected answer`, `EXPECTED_ANSWER` and `expectedAnswer`."""
    return re.sub(r"(?<=[^_])[\s_-]+", "", name.strip().casefold())


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def read_table(path: Path, fit: Fit, sheet: str | None = None) -> Table:
    """`fit` counts the wanted columns in a row, which finds the header, delimiter and sheet."""
    suffix = path.suffix.lower()
    if suffix in SPREADSHEETS:
        return _from_spreadsheet(path, fit, sheet)
    if sheet:
        raise InvalidInput(f"{path.name}: --sheet is for a spreadsheet, such as an .xlsx file")
    if suffix in (".numbers", ".parquet", ".arrow", ".gz", ".zip", ".eval"):
        raise InvalidInput(f"{path.name}: zicato reads no {suffix} file; save it as CSV or JSONL")
    text = read_text(path)
    if not text.strip():
        raise InvalidInput(f"{path.name}: the file is empty")
    if suffix in (".yaml", ".yml"):
        return _from_yaml(path, text)
    is_json = suffix not in (".csv", ".tsv") and re.match(r'[\s\[]*\{\s*"', text)
    if is_json or suffix in (".json", ".jsonl", ".ndjson"):
        return table_of(path, json_records(text, path.name))
    return _from_csv(path, text, fit)


def table_of(path: Path, items: Iterable[tuple[str, Any]]) -> Table:
    """A column keeps the spelling that it has in the first record."""
    columns: dict[str, str] = {}
    records = []
    for where, item in items:
        if not isinstance(item, dict):
            raise InvalidInput(f'{where}: write each row as an object, like {{"input": "…"}}')
        cells = {columns.setdefault(column_key(key), key): value for key, value in item.items()}
        if len(cells) < len(item):
            raise InvalidInput(f"{where}: two keys differ only in case or spacing; rename one")
        records.append((where, cells))
    return Table(path, list(columns.values()), records)


def json_records(text: str, name: str) -> list[tuple[str, Any]]:
    """The items of a JSON list, or JSON values one after another, each with where it is."""
    records = []
    position = 0
    line = 1
    while found := _VISIBLE.search(text, position):
        start = found.start()
        end = json_value_end(text, start)
        line += text.count("\n", position, start)
        if end is None:  # parsed again, behind empty lines, for a message with the right place
            parse_json_file("\n" * (line - 1) + text[start:], name)
        value = parse_json_line(text[start:end], f"{name}:{line}")
        if isinstance(value, list):
            records += _numbered(value, name)
        else:
            records.append((f"{name}:{line}", value))
        position = end or len(text)
        line += text.count("\n", start, end)
    return records


def _numbered(items: Iterable[Any], name: str) -> list[tuple[str, Any]]:
    return [(f"{name}: item {number}", item) for number, item in enumerate(items, 1)]


def _from_yaml(path: Path, text: str) -> Table:
    try:
        documents = parse_yaml(text)
    except ValueError as error:
        raise InvalidInput(f"{path.name}: not valid YAML: {error}") from None
    items = [item for document in documents for item in as_list(document)]
    return table_of(path, _numbered(items, path.name))


def _header_rank(row: Sequence[str], number: int, fit: Fit) -> tuple[int, ...]:
    return fit(row), sum(map(bool, row)) > 1, -number, len(row)


def _from_spreadsheet(path: Path, fit: Fit, wanted: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted and wanted not in book.sheet_names:
            hint = nearest(wanted, book.sheet_names, 0)
            raise InvalidInput(f"{path.name}: no sheet {wanted!r}{hint}")
        read = [wanted] if wanted else shown
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in read
        }
    except CalamineError as error:
        raise InvalidInput(f"{path.name}: not a readable spreadsheet: {error}") from None
    filled = {
        name: [(number, list(map(_shown, row))) for number, row in enumerate(rows, 1)]
        for name, rows in sheets.items()
    }
    filled = {name: [row for row in rows if any(row[1])] for name, rows in filled.items()}
    headers = [
        (name, *max(rows[:HEADER_WITHIN], key=lambda row: _header_rank(row[1], row[0], fit)))
        for name, rows in filled.items()
        if rows
    ]
    if not headers:
        raise InvalidInput(f"{path.name}: the file is empty")
    sheet, top, header = max(headers, key=lambda found: fit(found[2]))
    rows = [(f"{path.name}:{number}", row) for number, row in filled[sheet] if number > top]
    others = ", ".join(repr(name) for name, _, _ in headers if name != sheet)
    remark = others and f"Only the sheet {sheet!r} was read; --sheet takes another: {others}"
    # A column with no name is still a column, unlike the overflow of a line of CSV.
    names = [
        name or (f"column {n + 1}" if any(row[n] for _, row in rows) else "")
        for n, name in enumerate(header)
    ]
    return _under_header(path, names, rows, remark)


def _shown(cell: object) -> str:
    """As the sheet shows it by default, which is to 15 digits."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)


def _from_csv(path: Path, text: str, fit: Fit) -> Table:
    csv.field_size_limit(MAX_FILE_BYTES)
    choices = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in itertools.islice(filter(any, reader), HEADER_WITHIN):
            line = reader.line_num
            choices.append((_header_rank(row, line, fit), delimiter, line, row))
    if not choices:
        raise InvalidInput(f"{path.name}: the file is empty")
    _, delimiter, line, header = max(choices, key=lambda choice: choice[0])
    lines = list(io.StringIO(text))[line:]
    if text.startswith("```") and lines and lines[-1].strip() == "```":  # pasted from a chat
        lines.pop()
    if delimiter == "\t" and _is_unquoted_tsv(lines, len(header)):
        cells = (row.rstrip("\n").split("\t") for row in lines)
        rows = [(f"{path.name}:{number}", row) for number, row in enumerate(cells, line + 1)]
    else:
        rows = list(_csv_rows(lines, path.name, delimiter, line))
    width = max((n for n, name in enumerate(header, 1) if name.strip()), default=0)
    advice = f"put double quotes around a cell that holds {delimiter!r}"
    # Without the wanted columns this may be no header at all, which the caller then says.
    if fit(header) and (wide := [where for where, row in rows if "".join(row[width:]).strip()]):
        raise InvalidInput(
            *(f"{at}: more cells than the header has names; {advice}" for at in wide)
        )
    return _under_header(path, header, rows)


def _is_unquoted_tsv(lines: Sequence[str], width: int) -> bool:
    """Many TSV files quote nothing: each line is a row, and a `"` that opens a cell is text."""
    rows = [line.rstrip("\n").split("\t") for line in lines if line.strip()]
    opened = [cell.strip() for row in rows for cell in row if cell.startswith('"')]
    stray = any(not re.fullmatch(r'"(?:[^"]|"")*"', cell) for cell in opened)
    return stray and all(len(row) == width for row in rows)


def _csv_rows(
    lines: Sequence[str], name: str, delimiter: str, header_line: int
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    where = f"{name}:{header_line + 1}"
    try:
        for row in reader:
            yield where, row
            where = f"{name}:{header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise InvalidInput(
            f"{where}: a quoted cell does not end properly ({error}); "
            'put double quotes around the whole cell, and write any inside it as ""'
        ) from None


def _under_header(
    path: Path, header: Sequence[str], rows: Iterable[tuple[str, list[str]]], remark: str = ""
) -> Table:
    names = [cell.strip() for cell in header]
    keys = list(map(column_key, names))
    records = [
        (where, {name: cell for name, cell in zip(names, row, strict=False) if name})
        for where, row in rows
        # Pasted sheets repeat the header.
        if "".join(row).strip() and not (column_key(row[0]) == keys[0] and _repeats(row, keys))
    ]
    return Table(path, list(filter(None, names)), records, remark)


def _repeats(row: Sequence[str], keys: Sequence[str]) -> bool:
    return list(map(column_key, row)) == keys
