"""What a recorded step says of how it went: its error, feedback, session and time."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from zicato.contract.importing.rows import (
    Recording,
    get,
    is_empty,
    mapping,
    text_of,
)
from zicato.contract.tables import column_key
from zicato.surface.documents import unpacked

SESSIONS = ("session_id", "conversation_id", "thread_id")
TIMES = ("start_time", "timestamp", "created_at", "time")
FEEDBACK = re.compile(
    r"feedback|thumb|rating|vote|helpful|csat|satisf|^(?:user)?score$|liked|reward"
)
_COMMENT = re.compile(r"comment|text|reason|explanation")


def recording_in(cells: Mapping[str, Any], reply: str) -> Recording:
    recording = Recording(
        reply=reply,
        error=error_in(cells),
        session=text_of(get(cells, *SESSIONS)),
        time=text_of(get(cells, *TIMES)),
    )
    for name, value in [*cells.items(), *mapping(cells.get("metadata")).items()]:
        if column_key(name) == "scores" or FEEDBACK.search(column_key(name)):
            add_feedback(recording, name, value)
    return recording


def add_feedback(recording: Recording, name: str, value: Any) -> None:
    value = unpacked(value)
    if isinstance(value, list):
        for item in value:
            add_feedback(recording, name, item)
    elif isinstance(value, dict):
        name = text_of(get(value, "name", "key")) or name
        is_one = get(value, "value", "score", "stringValue") is not None
        # A category's number is only its place in a list.
        is_category = get(value, "dataType") == "CATEGORICAL"
        score = get(value, *(["stringValue"] if is_category else []), "value", "score")
        inner = {name: score, "comment": value.get("comment")} if is_one else value
        for key, item in inner.items():
            add_feedback(recording, key, item)
    elif isinstance(value, str) and _COMMENT.search(name.lower()):
        recording.comment = f"{recording.comment}\n{value}".strip()
    elif not is_empty(value):
        recording.feedback.append((name, value))


def error_in(cells: Mapping[str, Any]) -> str:
    error = get(cells, "error", "exception", "response.error")
    if not is_empty(error) and text_of(error).lower() not in ("false", "0", "none", "null"):
        return text_of(error)
    status = text_of(get(cells, "level", "status", "status_code")).lower()
    failed = re.fullmatch(r"error|failed|failure|timeout|[45]\d\d", status)
    if failed or text_of(get(cells, "errorCount")) not in ("", "0"):
        return text_of(get(cells, "statusMessage")) or status or "error"
    return ""


def in_time(time: str) -> tuple[int, str]:
    """A key that sorts times, be they ISO dates or counts of seconds."""
    return len(re.split(r"\D", time)[0]), time


def merged(recording: Recording, others: Iterable[Recording]) -> Recording:
    """With the errors and the feedback of the other steps of its trace."""
    for other in others:
        if other is not recording:
            recording.error = recording.error or other.error
            recording.session = recording.session or other.session
            recording.feedback += other.feedback
            recording.comment = f"{recording.comment}\n{other.comment}".strip()
    return recording
