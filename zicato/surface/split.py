"""Splitting a proposal into the smallest edits that make sense on their own."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from zicato.surface.edits import Edit, Replacement, replacements
from zicato.surface.points import Point, Surface

_WORD = re.compile(r"\w+")
_NAME = re.compile(r"`([^`\n]+)`|\b(\w+_\w+|[a-z]+[A-Z]\w*)\b")
_WHOLE_LINE = re.compile(r"\n+(?:[-*•] +\S.*|[^\s#>|`<{\d].*[.!?。][\"')]?) *(?:\n|$)")
_LEANS_BACK = re.compile(
    r"[\s*•-]*(otherwise|then|this|that|these|it|if so|if not|in that case|for example|e\.g|"
    r"instead|however|but|next|finally|after that)\b",
    re.I,
)


def split_proposal(
    surface: Surface,
    texts: Mapping[str, str],
    *,
    known: str = "",
    settled: Collection[str] = (),
    passes: Callable[[Edit], bool] = lambda edit: True,
) -> list[Edit]:
    """`known` holds names that are not the proposal's own, and `settled` edits that are not."""
    groups: list[list[Replacement]] = []
    examples: list[list[Replacement]] = []
    for id, text in texts.items():
        point = surface.points[id]
        hunks = [
            piece
            for hunk in replacements(id, point.text, text, point.is_prose)
            for piece in _pieces(hunk, point)
            if "".join(piece.old).strip() or "".join(piece.new).strip()
        ]
        if point.sort == "examples":
            examples += [[hunk] for hunk in hunks]
        elif point.is_prose:
            groups += [[h] for h in hunks if "".join(h.old).split() != "".join(h.new).split()]
        elif hunks:
            groups.append(hunks)  # lines of code depend on each other in ways that no check sees
    old_text = "\n".join(point.text for point in surface.points.values())
    groups = [group for group in groups if Edit(tuple(group)).id not in settled]
    groups = _joined(groups, set(_WORD.findall(old_text)), known)
    edits = [edit for group in groups + examples if (edit := Edit(tuple(group))).id not in settled]
    failing = [edit for edit in edits if not passes(edit)]
    for members in (failing, edits) if failing else ():
        together = Edit(tuple(r for edit in members for r in edit.replacements))
        if len(members) > 1 and passes(together):
            return [*(edit for edit in edits if edit not in members), together]
    return edits


def _pieces(hunk: Replacement, point: Point) -> Iterator[Replacement]:
    """Separate the lines that a hunk adds from each other, and from the lines that it changes."""
    if not point.is_prose and point.sort != "examples":
        yield hunk
        return
    added, size = hunk.new, len(hunk.old)
    if size:
        kept, added = hunk.new[:size], hunk.new[size:]
        alike = difflib.SequenceMatcher(None, "".join(hunk.old).split(), "".join(kept).split())
        if not added or alike.ratio() < 0.6 or not _lines_apart(added, point):
            yield hunk
            return
        yield replace(hunk, new=kept)
        hunk = replace(hunk, old=(), before=hunk.old[-1], index=hunk.index + size)
    for line in _lines_apart(added, point) or [added]:
        yield replace(hunk, new=line)


def _lines_apart(added: tuple[str, ...], point: Point) -> list[tuple[str, ...]]:
    """The added lines one by one if each stands alone, else nothing."""
    lines: list[tuple[str, ...]] = []
    for unit in added:
        if not lines or ("\n" in unit and unit.strip() and not _LEANS_BACK.match(unit)):
            lines.append(())
        lines[-1] += (unit,)
    alone = all(_WHOLE_LINE.match("".join(line)) for line in lines)
    return lines if alone or point.sort == "examples" else []


def _joined(
    groups: list[list[Replacement]], old_words: set[str], known: str
) -> list[list[Replacement]]:
    merged: list[tuple[set[object], list[Replacement]]] = []
    for group in groups:
        ties = {tie for hunk in group for tie in _ties(hunk, old_words, known)}
        for other in [other for other in merged if other[0] & ties]:
            merged.remove(other)
            ties, group = ties | other[0], other[1] + group
        merged.append((ties, group))
    return [group for _, group in merged]


def _ties(hunk: Replacement, old_words: set[str], known: str) -> Iterator[object]:
    """What binds hunks together: a new name, one word swapped for a new one, or moved text."""
    old, new = "".join(hunk.old), "".join(hunk.new)
    for quoted, bare in _NAME.findall(new):
        if (name := quoted or bare) not in old_words and name not in known:
            yield name
    gone = set(_WORD.findall(old)) - set(_WORD.findall(new))
    fresh = set(_WORD.findall(new)) - old_words
    if len(gone) * len(fresh) <= 400:
        yield from ((before, after) for before in gone for after in fresh)
    yield from (("text", unit.strip()) for unit in hunk.old + hunk.new if len(unit.split()) > 2)
