"""One run's events: how they reach the disk, and how much of them a later grading can reuse."""

import time
from collections.abc import Sequence

from zicato.contract.entry import Entry
from zicato.events import Ended, Event, Graded, Usage, last
from zicato.grading.loss import status_of
from zicato.redact import MASK, redact
from zicato.text import clip
from zicato.workspace.journal import LineFile

PREVIEW = 4000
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
    """Each event is redacted, cut to size, stamped and written before the next is taken."""

    def __init__(self, file: LineFile, events: Sequence[Event] = ()) -> None:
        self.file, self.events = file, list(events)
        file.path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, event: Event) -> None:
        fields = {key: value and redact(value) for key, value in vars(event).items()}
        fields |= {key: clip(fields[key], PREVIEW) for key in _CLIPPED if key in fields}
        floor = self.events[-1].ts_ms + 1 if self.events else 0
        fields["ts_ms"] = max(event.ts_ms or int(time.time() * 1000), floor)
        self.events.append(type(event)(**fields))
        self.file.append(self.events[-1])


def reusable(events: Sequence[Event], entry: Entry) -> list[Event] | None:
    """What to keep of a run in order to grade it again. None: the agent has to run again."""
    marks = [index for index, event in enumerate(events) if isinstance(event, Ended | Graded)]
    if not marks:
        return None
    kept, later = list(events[: marks[-1] + 1]), events[marks[-1] + 1 :]
    status, _ = status_of(kept)
    if status == "unmeasured" or (status == "completed" and not _tells_all(kept, entry)):
        return None
    return kept + [event for event in later if isinstance(event, Usage)]


def _tells_all(events: Sequence[Event], entry: Entry) -> bool:
    """Whether the entry's code checks are done, or would see now what they would have seen then."""
    kind = entry.expectation.kind if entry.expectation else "rubric"
    has_judges = any(judge.mode == "python" for judge in entry.judges)
    if last(Graded, events) or (kind == "rubric" and not has_judges):
        return True
    if (ended := last(Ended, events)) and ended.left_state:
        return False
    texts = [str(text) for event in events if event is not ended for text in vars(event).values()]
    return not any(MASK in text or _CUT in text for text in texts)
