"""Choosing among recordings: conversations whole, no duplicates, what went wrong, then variety."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Sequence

from zicato.base.text import words
from zicato.contract.importing.recordings import in_time
from zicato.contract.importing.rows import Notes, Recording, Row, text_of
from zicato.contract.tables import column_key

DEFAULT_SAMPLE = 100  # each costs a request for its rubric, and has to be reviewed
MAX_SESSION = 20  # traces; a larger session is a shared id, and no conversation

_SCALE_TOPS = (1, 5, 10, 100)
_BAD = re.compile(
    r"(?:thumbs?)?down(?:vote)?|bad|negative|dislike|incorrect|wrong|fail(?:ed)?|poor|👎"
    r"|(?:un|not)helpful"
)
_HIGH_IS_BAD = re.compile(r"toxic|hallucinat|harm|down|dislike|flag|frustrat|error|unsafe")
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def mark_disliked(recordings: Sequence[Recording]) -> None:
    """A score is bad if it lies in the lower half of its scale.

    Files do not state the scale, so it is the smallest usual one that fits all scores of that name.
    """
    highest: dict[str, float] = defaultdict(float)
    for recording in recordings:
        for name, value in recording.feedback:
            highest[name] = max(highest[name], _number(value) or 0)
    for recording in recordings:
        recording.disliked = any(_is_bad(n, value, highest[n]) for n, value in recording.feedback)


def join_sessions(rows: Sequence[Row]) -> None:
    """A follow-up such as "yes, the second" is a task only after the messages before it."""
    sessions = defaultdict(list)
    for row in rows:
        if row.recording and row.recording.session:
            sessions[row.recording.session].append((row.recording.time, row))
    for session in sessions.values():
        if len(session) > MAX_SESSION:
            continue
        before: list[str] = []
        for _, row in sorted(session, key=lambda item: in_time(item[0])):
            if len(row.turns) == 1:
                row.turns = before if before[-1:] == row.turns else [*before, *row.turns]
            before = row.turns


def without_duplicates(rows: Sequence[Row], notes: Notes) -> list[Row]:
    """Drop repeats, and conversations that a longer one begins with.

    A recording that went wrong is preferred among repeats, and is kept even as such a beginning.
    """
    kept: dict[tuple[str, ...], Row] = {}
    for row in rows:
        context = {name: value for name, value in row.context.items() if name != "system"}
        turns = [
            " ".join(turn.casefold().split()).rstrip(" .!?\u3002\uff01\uff1f") for turn in row.turns
        ]
        # The message may be among the variables too.
        key = (text_of({n: v for n, v in context.items() if v != row.turns[0]}), *turns)
        if key not in kept or (row.went_wrong and not kept[key].went_wrong):
            kept[key] = row
    starts = {key[:end] for key in kept for end in range(2, len(key))}
    unique = [row for key, row in kept.items() if key not in starts or row.went_wrong]
    if dropped := len(rows) - len(unique):
        notes["Dropped duplicates, and the starts of longer conversations"] += dropped
    return unique


def sample(rows: Sequence[Row], size: int) -> list[Row]:
    """Take the rows that went wrong first. Each pick is the row least like any taken so far."""
    if len(rows) <= size:
        return list(rows)

    import numpy as np

    # Numbers are alike, or every order number would count as a new subject.
    vocabularies = [set(words(re.sub(r"\d+", "0", " ".join(row.turns)))) for row in rows]
    users = defaultdict(list)
    for index, vocabulary in enumerate(vocabularies):
        for word in vocabulary:
            users[word].append(index)
    places = {word: np.array(indices) for word, indices in users.items()}
    sizes = np.array([len(vocabulary) or 1 for vocabulary in vocabularies])
    later = np.array([0.0 if row.went_wrong else 2.0 for row in rows])  # above any likeness
    likeness = np.zeros(len(rows))
    chosen = []
    for _ in range(size):
        index = int(np.argmin(likeness + later))
        chosen.append(index)
        later[index] = math.inf
        shared = np.zeros(len(rows))
        for word in vocabularies[index]:
            shared[places[word]] += 1
        likeness = np.maximum(likeness, shared / np.sqrt(sizes * sizes[index]))
    return [rows[index] for index in sorted(chosen)]


def _number(value: object) -> float | None:
    text = text_of(value).lower()
    with contextlib.suppress(ValueError):
        return float(text)
    return _TRUTHS.get(text)


def _is_bad(name: str, value: object, highest: float) -> bool:
    number = _number(value)
    if number is None:
        return bool(_BAD.fullmatch(column_key(text_of(value))))
    # Stars run from 1, so a file whose only ratings are 1 has none that is good.
    tops = _SCALE_TOPS[1:] if "star" in name.lower() else _SCALE_TOPS
    top = next((top for top in tops if highest <= top), highest)
    return number > top / 2 if _HIGH_IS_BAD.search(name.lower()) else number < top / 2
