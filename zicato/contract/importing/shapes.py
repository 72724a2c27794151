"""The shapes of file that the import knows. The first that fits a file reads it."""

from collections.abc import Callable
from typing import NamedTuple

from zicato.base.errors import InvalidInput
from zicato.contract.importing import chat_logs, frameworks, otlp, promptfoo, traces
from zicato.contract.importing.columns import header_fit, read_columns
from zicato.contract.importing.messages import messages_in
from zicato.contract.importing.rows import ImportOptions, Notes, Row, objects
from zicato.contract.tables import Table, column_key, table_of

_LISTS = ("data", "examples", "rows", "items", "samples", "records", "cases", "runs", "traces")


class ImportFormat(NamedTuple):
    name: str
    fits: Callable[[Table], bool]
    read: Callable[[Table, ImportOptions, Notes], list[Row]]
    reads_flags: bool = False  # it finds the task's columns itself, by --input where that is given


FORMATS = (
    ImportFormat("promptfoo tests", promptfoo.fits, promptfoo.read),
    ImportFormat("an ADK eval set", frameworks.is_adk, frameworks.read_adk),
    ImportFormat(
        "a pydantic-evals data set", frameworks.is_pydantic_evals, frameworks.read_pydantic_evals
    ),
    ImportFormat("OTLP traces", otlp.is_otlp, otlp.read_otlp),
    ImportFormat("LangSmith runs", traces.is_langsmith, traces.read_langsmith),
    ImportFormat("Langfuse traces", traces.is_langfuse, traces.read_langfuse),
    ImportFormat("a chat log", chat_logs.is_chat_log, chat_logs.read_chat_log, reads_flags=True),
)
# Inspect, OpenAI evals, GSM8K and the like differ only in the names and contents of their columns.
TABLE = ImportFormat("a table", lambda table: True, read_columns, reads_flags=True)


def find_shape(table: Table, options: ImportOptions) -> tuple[ImportFormat, Table]:
    """With the table that it reads, which may lie inside a wrapper such as {"data": […]}."""
    if not table.records:
        raise InvalidInput(f"{table.path.name}: there are no rows under the header")
    if shape := next((shape for shape in FORMATS if shape.fits(table)), None):
        return shape, table
    inner = _unwrapped(table, options)
    return find_shape(inner, options) if inner else (TABLE, table)


def _unwrapped(table: Table, options: ImportOptions) -> Table | None:
    first = table.records[0][1]
    if isinstance(first.get("item"), dict) and set(table.columns) <= {"item", "sample"}:
        # As OpenAI's hosted evals write a row.
        return table_of(table.path, [(where, cells.get("item")) for where, cells in table.records])
    lists = [
        name
        for name, cell in first.items()
        if isinstance(cell, list) and objects(cell) and not messages_in(cell)
    ]
    named = [name for name in lists if column_key(name) in _LISTS]
    if len(named or lists) != 1:
        return None
    inner = table.under(*(named or lists))
    fit = header_fit(options, table.columns)
    fits_better = len(table.records) == 1 and header_fit(options, inner.columns) > fit
    return inner if fits_better or not fit else None
