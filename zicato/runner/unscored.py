"""Stopping a job whose runs are paid for, one after another, and cannot be scored."""

from collections import Counter

from zicato.base.errors import ZicatoError
from zicato.base.events import GradingFailed
from zicato.base.logs import log
from zicato.base.text import one_line
from zicato.contract.entry import Entry
from zicato.workspace.records import RunFinished

MOST_IN_A_ROW = 8


class UnscoredRuns:
    """Counts by the checks that an entry has, so that sound entries do not hide a broken check."""

    def __init__(self) -> None:
        self._in_a_row: Counter[object] = Counter()
        self._reported: set[str] = set()

    def note(self, entry: Entry, run: RunFinished, fault: GradingFailed | None) -> None:
        checks = _checks(entry)
        if fault is None:
            if run.status == "completed":
                del self._in_a_row[checks]
            return
        cause = fault.detail.partition(":")[0]
        if cause not in self._reported:
            self._reported.add(cause)
            why = one_line(fault.detail, 300)
            log.warning("a run could not be scored", entry=entry.id, why=why)
        self._in_a_row[checks] += 1
        if self._in_a_row[checks] >= MOST_IN_A_ROW:
            raise ZicatoError(
                f"{MOST_IN_A_ROW} runs in a row could not be scored, the last of them on "
                f"{entry.id!r}, so more would be wasted: {fault.detail}"
            )


def _checks(entry: Entry) -> object:
    check = None
    if expectation := entry.expectation:
        check = expectation.spec if expectation.kind == "predicate" else expectation.kind
    return check, entry.user_persona is None, *sorted(judge.name for judge in entry.judges)
