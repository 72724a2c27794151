"""One run's events: how they reach the disk, and how much of them a later grading can reuse."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from zicato.base.events import Ended, Event, Graded, Usage, last
from zicato.base.redact import MASK, disguise, redact_fields
from zicato.base.text import clip
from zicato.contract.entry import Entry
from zicato.grading.loss import status_of
from zicato.workspace.journal import LineFile

PREVIEW = 4000  # characters that are kept of each of the fields below: about a page
_CLIPPED = (
    "args_preview",
    "result_preview",
    "error_message",
    "detail",
    "reason",
    "traceback",
    "output",
)
_CUT = "characters cut …]"


class Ledger:
    """Each event is stamped, masked, cut to size and written before the next is taken.

    `events` is for grading, so it has no masks: only a stand-in for each key.
    """

    def __init__(
        self, file: LineFile, events: Sequence[Event] = (), entry: Entry | None = None
    ) -> None:
        self.file = file
        self.events = list(events)
        self._entry = entry
        file.path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, event: Event) -> None:
        earliest = self.events[-1].ts_ms + 1 if self.events else 0
        stamp = max(event.ts_ms or int(time.time() * 1000), earliest)
        fields = vars(event) | {"ts_ms": stamp}
        masked = redact_fields(fields)
        if masked != fields:
            fields = disguise(fields, but_for=self._told_to_graders)
        self.events.append(type(event)(**_clipped(fields)))
        self.file.append(_clipped(masked))

    def _told_to_graders(self) -> str:
        parts = {"expectation", "expected", "judges", "user_persona"}
        return "\n".join(_texts(self._entry.model_dump(include=parts))) if self._entry else ""


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _clipped(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {name: clip(fields[name], PREVIEW) for name in _CLIPPED if name in fields}


def reusable(events: Sequence[Event], entry: Entry) -> list[Event] | None:
    """What to keep of a run in order to grade it again. None: the agent has to run again."""
    marks = [index for index, event in enumerate(events) if isinstance(event, Ended | Graded)]
    if not marks:
        return None
    kept = list(events[: marks[-1] + 1])
    later = events[marks[-1] + 1 :]
    status, _ = status_of(kept)
    if status == "unmeasured" or (status == "completed" and not _tells_all(kept, entry)):
        return None
    return kept + [event for event in later if isinstance(event, Usage)]


def _tells_all(events: Sequence[Event], entry: Entry) -> bool:
    """Whether the checks that are still to come would see now what they would have seen then."""
    ended = last(Ended, events)
    kind = entry.expectation.kind if entry.expectation else "rubric"
    modes = {judge.mode for judge in entry.judges}
    code_is_done = last(Graded, events) or (kind == "rubric" and "python" not in modes)
    texts = list(_texts([vars(event) for event in events if event is not ended]))
    if any(MASK in text for text in texts):
        return False
    if code_is_done:
        return True
    return not (ended and ended.left_state) and not any(_CUT in text for text in texts)
