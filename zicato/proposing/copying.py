"""Noticing text that is copied from the runs that a proposer was shown.

A copied task would raise the score and nothing else, and a customer's name or order number has no
place in a prompt. What was never shown cannot have been copied, however alike it is.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from zicato.base.events import Event, ToolObserved, UserTurn, only
from zicato.base.text import words
from zicato.contract.board import Board
from zicato.contract.entry import Entry

PASSAGE = 7  # words in a row; shorter runs of words are everyday phrases
ANSWER = 3  # words; a shorter answer counts as copied only beside its own task
SHARED = 3  # tasks; a passage that more of them have is the board's own wording

_ID = re.compile(
    r"""[\w.+-]+@[\w-]+\.[\w.]*\w  # an address
    | \b(?=[\w-]*\d{2})(?=[\w-]*[A-Za-z])(?!\d+[a-z]{1,3}\b)\w[\w-]{3,}\w\b  # AB-1234, not 100ms
    | (?<![\w.,])(?![1-9]0+\b(?![.,]\d))\d(?:[,.-]?\d){2,}\b  # three digits or more, if not round
    """,
    re.X,
)
_NAME = re.compile(r"(?<=[\w,] )[^\W\d_]{3,}\b")  # a word inside a sentence, if it is capitalised
_NAME_FIELD = re.compile(r"""name["']?\s*[:=]\s*["']([^"']{3,60})["']""", re.I)


class CopyCheck:
    def __init__(self, board: Board, own_texts: Iterable[str]) -> None:
        """`own_texts` is what the user wrote: repeating that is no copy."""
        self._own = _spaced(words(" ".join(own_texts)))
        tasks = {board.tasks[entry.id]: entry for entry in board.entries}.values()
        self._passage_tasks = Counter(run for entry in tasks for run in _passages(entry))
        self._answer_tasks = Counter(entry.answer for entry in tasks)
        labels = [answer for answer, count in self._answer_tasks.items() if answer and count > 1]
        self._own += _spaced(words(" ".join(labels)))
        # A word that some task writes in lower case is no name.
        self._common = {word for e in tasks for word in re.findall(r"\w+", " ".join(e.script))}
        self._passages: set[tuple[str, ...]] = set()
        self._pairs: set[tuple[str, str]] = set()
        self._tasks: set[str] = set()
        self._ids: set[str] = set()
        self._names: set[str] = set()

    def show(self, entry: Entry, events: Sequence[Event]) -> None:
        self._passages |= {run for run in _passages(entry) if self._passage_tasks[run] <= SHARED}
        task = _spaced(words(" ".join(entry.script)))
        self._tasks.add(task)
        said = [turn.text for turn in only(UserTurn, events)]
        said += map(str, entry.context.values())
        if entry.answer and self._answer_tasks[entry.answer] == 1:
            self._pairs.add((task, _spaced(words(entry.answer))))
            said.append(entry.answer)
        # A tool's errors are left out: their codes and limits are facts about the domain.
        calls = only(ToolObserved, events)
        data = " ".join(f"{c.args_preview} {'' if c.is_error else c.result_preview}" for c in calls)
        self._ids.update(id.casefold() for id in _ID.findall("\n".join([*said, data])))
        names = _NAME.findall("\n".join(said)) + " ".join(_NAME_FIELD.findall(data)).split()
        self._names.update(n for n in names if n.istitle() and n.lower() not in self._common)

    def copied(self, added: str, *, code: bool = False) -> str | None:
        """What this new text takes from a run that was shown, if anything.

        Code that parses tasks has to spell out their wording, so there only whole tasks count.
        """
        own = words(added)
        text = _spaced(own)
        found = [id for id in _ID.findall(added) if id.casefold() in self._ids]
        if code:
            found = [id for id in found if len(id) > 4]  # a short number is any constant
            found += [task for task in self._tasks if task.count(" ") > PASSAGE and task in text]
        else:
            found += self._names.intersection(re.findall(r"\w+", added))
            found += [" ".join(run) for run in _runs(own) & self._passages]
        for task, answer in self._pairs:
            if answer in text and len(answer.split()) >= ANSWER:
                found.append(answer)
            elif answer in text and task != answer and len(task.split()) > 1 and task in text:
                found.append(task)
        new = [part.strip() for part in found if _spaced(words(part)) not in self._own]
        return min(new, default=None)


def _spaced(parts: Sequence[str]) -> str:
    return f" {' '.join(parts)} "


def _runs(parts: list[str]) -> set[tuple[str, ...]]:
    return set(zip(*(parts[start:] for start in range(PASSAGE)), strict=False))


def _passages(entry: Entry) -> set[tuple[str, ...]]:
    return _runs(words(" ".join(entry.script))) | _runs(words(entry.answer or ""))
