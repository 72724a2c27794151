"""Noticing when an edit copies from the board, which would raise the score and nothing else."""

import re
from collections import Counter
from collections.abc import Iterable

from zicato.contract.board import Board

PASSAGE = 7  # words
ANSWER = 3  # words; a shorter answer counts as copied only beside its own task
SHARED = 3  # entries; what more of them have in common is vocabulary

_WORD = re.compile(r"[\u3040-\u9fff]|\w+")  # scripts without spaces count by character


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _runs(words: list[str], size: int) -> set[tuple[str, ...]]:
    return set(zip(*(words[start:] for start in range(size)), strict=False))


class CopyCheck:
    def __init__(self, board: Board, own_texts: Iterable[str]) -> None:
        """`own_texts` is what the user wrote: repeating that is no copy."""
        self._own = f" {' '.join(_words(' '.join(own_texts)))} "
        self._passages: Counter[tuple[str, ...]] = Counter()
        self._answers: Counter[str] = Counter()
        self._pairs: list[tuple[str, str]] = []
        for entry in board.entries:
            task, answer = _words(" ".join(entry.script)), _words(entry.answer or "")
            self._passages.update(_runs(task, PASSAGE) | _runs(answer, PASSAGE))
            if answer:
                self._answers[" ".join(answer)] += 1
                self._pairs.append((" ".join(task), " ".join(answer)))

    def copied(self, added: str) -> str | None:
        """The passage that this new text takes from an entry, if it takes one."""
        words = _words(added)
        text = f" {' '.join(words)} "
        found = [
            " ".join(run) for run in _runs(words, PASSAGE) if 0 < self._passages[run] <= SHARED
        ]
        for task, answer in self._pairs:
            if f" {answer} " in text and self._answers[answer] <= SHARED:
                if answer.count(" ") + 1 >= ANSWER:
                    found.append(answer)
                elif task != answer and task.count(" ") and f" {task} " in text:
                    found.append(task)
        return min((passage for passage in found if f" {passage} " not in self._own), default=None)
