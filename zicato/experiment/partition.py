"""Which entries search learns from, and which it leaves unseen for the gate.

The unseen ones are drawn by a hash of their content, so before any outcome is known. Were they
merely those that no proposer happened to be shown, they would be the ones that already pass.
"""

from collections.abc import Collection

from zicato.contract.board import LARGE_BOARD, Board
from zicato.contract.entry import Entry

UNSEEN_SHARE = 0.5  # of 150 tasks, that shows a gain of 13 points about nine times in ten
LEAST_UNSEEN = 30  # tasks; with fewer, later nights could prove only very large gains


class Partition:
    def __init__(self, board: Board, holdout_fraction: float, shown: Collection[str]) -> None:
        self.board = board
        self.shown = set(shown)
        tasks = set(board.tasks.values())
        self._held_out = {board.tasks[id] for id in board.holdout(holdout_fraction, shown)}
        self._spare = sorted(tasks - self._held_out - self.shown)
        self.is_large = len(tasks) >= LARGE_BOARD and bool(holdout_fraction or self._held_out)
        self.training: list[Entry] = []
        self.unseen: frozenset[str] = frozenset()
        self.was_released = False
        self._set_aside(int(UNSEEN_SHARE * len(tasks)) if self.is_large else 0)

    @property
    def unseen_tasks(self) -> int:
        return len({self.board.tasks[id] for id in self.unseen})

    def can_release(self) -> bool:
        return self.unseen_tasks > max(LEAST_UNSEEN, len(self._held_out - self.shown))

    def release(self, keep: int = LEAST_UNSEEN) -> bool:
        """Give search all but `keep` of the unseen tasks, and never a held-out one."""
        before = len(self.training)
        self._set_aside(min(keep, self.unseen_tasks))
        has_grown = len(self.training) > before
        self.was_released |= has_grown
        return has_grown

    def train_on_at_most(self, entries: int) -> None:
        """Leave unseen what search cannot pay to run, which gives the gate more to go on."""
        wanted = {self.board.tasks[entry.id] for entry in self.training[:entries]}
        present = {self.board.tasks[entry.id] for entry in self.training}
        if self.is_large and not self.was_released:
            self._set_aside(self.unseen_tasks + len(present - wanted - self.shown))

    def _set_aside(self, wanted: int) -> None:
        tasks = self.board.tasks
        unseen = self._held_out - self.shown
        unseen.update(self._spare[: max(0, wanted - len(unseen))])
        self.unseen = frozenset(id for id, task in tasks.items() if task in unseen)
        closed = unseen | self._held_out
        training = [entry for entry in self.board.entries if tasks[entry.id] not in closed]
        # In the digests' order, any first part of them is a fair sample.
        self.training = sorted(training, key=lambda entry: tasks[entry.id], reverse=True)
