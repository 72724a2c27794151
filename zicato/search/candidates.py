"""Which edits can go on the champion, and which of them can go together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from zicato.contract.board import Board
from zicato.surface.checks import problem, read_examples
from zicato.surface.edits import Conflict, Span, apply_edits, locate, overlap
from zicato.surface.points import Surface
from zicato.workspace.records import EditRecord


class Candidates:
    def __init__(self, champion: Surface, first: Mapping[str, str]) -> None:
        self.champion, self.first = champion, first
        self.edits: dict[str, EditRecord] = {}
        self.rivals: dict[str, set[str]] = defaultdict(set)
        self._places: dict[str, list[tuple[Span, str]]] = defaultdict(list)

    def offer(self, record: EditRecord) -> None:
        """Take an edit on, unless the champion has it already or has no place for it."""
        texts = self.champion.texts
        try:
            places = [(r.point, locate(r, texts[r.point])) for r in record.edit.replacements]
        except (Conflict, KeyError):
            return
        if all(not r.old for r in record.edit.replacements) and record.edit.is_in(texts):
            return
        rivals = set(record.supersedes)
        for point, span in places:
            rivals.update(id for other, id in self._places[point] if overlap(span, other))
        for point, span in places:
            self._places[point].append((span, record.id))
        for rival in rivals:
            self.rivals[rival].add(record.id)
        self.rivals[record.id] |= rivals
        self.edits[record.id] = record

    def build(self, wanted: Sequence[str]) -> tuple[tuple[str, ...], dict[str, str]]:
        """As many of these edits as pass the checks together, the first ones first; their texts."""
        if (texts := self._texts(wanted)) is not None:
            return self._in_order(wanted), texts
        kept: list[str] = []
        texts = {}
        for id in wanted:
            if (grown := self._texts([*kept, id])) is not None:
                kept, texts = [*kept, id], grown
        return self._in_order(kept), texts

    def _in_order(self, ids: Sequence[str]) -> tuple[str, ...]:
        chosen = set(ids)
        return tuple(id for id in self.edits if id in chosen)

    def _texts(self, ids: Sequence[str]) -> dict[str, str] | None:
        try:
            edits = [self.edits[id].edit for id in self._in_order(ids)]
            texts = apply_edits(self.champion.texts, edits)
        except Conflict:
            return None
        return None if problem(self.champion, texts, self.first) else texts


def held_examples(surface: Surface, board: Board, texts: Mapping[str, str]) -> set[str]:
    """The entries whose task stands among a candidate's worked examples, whoever put it there."""
    inputs = {
        plain(example["input"])
        for id, point in surface.points.items()
        if point.sort == "examples"
        for example in read_examples(texts.get(id, point.text))
    }
    return {entry.id for entry in board.entries if inputs.intersection(map(plain, entry.script))}


def plain(text: str) -> str:
    return " ".join(text.casefold().split())
