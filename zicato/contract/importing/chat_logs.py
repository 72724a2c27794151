"""Logs of an agent's chats: whole conversations, single messages, or a column of replies."""

import re
from collections import defaultdict
from typing import Any

from zicato.contract.importing.columns import (
    CONVERSATIONS,
    INPUTS,
    REFERENCES,
    note_left_out,
    rows_of,
    task_columns,
)
from zicato.contract.importing.messages import messages_in, reply_in
from zicato.contract.importing.recordings import (
    FEEDBACK,
    SESSIONS,
    TIMES,
    in_time,
    merged,
    recording_in,
)
from zicato.contract.importing.rows import (
    ImportOptions,
    Notes,
    Recording,
    Row,
    get,
    text_of,
)
from zicato.contract.tables import Table, column_key

_REPLIES = (
    *("response", "reply", "output", "completion", "answer", "assistant", "assistant_message"),
    *("assistant_response", "bot_response", "model_output", "actual_output"),
)
# Columns that a log has and a labelled data set has not.
_OF_LOGS = re.compile(r"feedback|thumb|rating$|latency|^(?:trace|request|session|conversation)id$")
_PERHAPS_OF_LOGS = re.compile(
    r"time|^ts$|^date$|^created|duration|tokens$|^cost|error|status|^userid$|^model|^score$|vote"
)


def is_chat_log(table: Table) -> bool:
    keys = set(map(column_key, table.columns))
    if keys & {*REFERENCES, "label", "intent"}:
        return False
    replies = keys.intersection(map(column_key, _REPLIES))
    if replies and any(map(_OF_LOGS.search, keys)):
        return True
    if "answer" in keys:  # beside a date or a conversation, it is as likely a reviewed one
        return False
    if _has_single_messages(table) or _chat_path(table):
        return True
    return bool(replies) and any(map(_PERHAPS_OF_LOGS.search, keys))


def read_chat_log(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    if _has_single_messages(table):
        return _from_single_messages(table)
    path = None if options.names_task else _chat_path(table)
    parts = [path] if path else task_columns(table, options)
    rows = rows_of(table, parts)
    for row in rows:
        reply = reply_in(get(row.cells, *_REPLIES))
        row.recording = recording_in(
            row.cells, reply or (reply_in(get(row.cells, path)) if path else "")
        )
    known = {*map(column_key, [*(part.split(".")[0] for part in parts), *_REPLIES, *TIMES])}
    known |= {*map(column_key, [*SESSIONS, *options.context, *options.tags]), "error", "tags"}
    spare = [n for n in table.columns if column_key(n) not in known]
    note_left_out([name for name in spare if not FEEDBACK.search(column_key(name))], notes)
    return rows


def _chat_path(table: Table) -> str | None:
    paths = [*CONVERSATIONS, "request.messages", "request.body.messages", "body.messages"]
    first = table.records[0][1]
    # Under another name, it is a log if it has a reply and the file has no column of tasks.
    if not any(column_key(name) in INPUTS for name in table.columns):
        paths += [
            name for name, cell in first.items() if isinstance(cell, list) and _has_reply(cell)
        ]
    return next((path for path in paths if messages_in(get(first, path))), None)


def _has_reply(cell: list[Any]) -> bool:
    return {"user", "assistant"} <= {message.role for message in messages_in(cell)}


def _has_single_messages(table: Table) -> bool:
    first = table.records[0][1]
    return bool(messages_in([first])) and get(first, *_REPLIES) is None


def _from_single_messages(table: Table) -> list[Row]:
    """A log with one message in each record."""
    chats = defaultdict(list)
    for where, cells in table.records:
        chats[text_of(get(cells, *SESSIONS, "chat_id"))].append((where, cells))
    rows = []
    for records in chats.values():
        messages = [cells for _, cells in records]
        messages.sort(key=lambda message: in_time(text_of(get(message, *TIMES))))
        recording = merged(Recording(reply_in(messages)), [recording_in(m, "") for m in messages])
        recording.session = ""
        rows.append(Row(*records[0], {"messages": messages}, recording=recording))
    return rows
