"""Edits: replacements that find their place by content, so they mix and outlive a generation."""

import difflib
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

# A unit carries the space before it, so text added at an end leaves its neighbour as it was.
_LINES = re.compile(r"\s*\S(?:[^\n]*\S)?|\s+")
_SENTENCE_END = re.compile(r"(?<=[^\W\d][.!?])(?= +[A-Z])")

Span = tuple[int, int]


class Conflict(ValueError):
    """A replacement has lost its place, or shares it with another."""


@dataclass(frozen=True)
class Replacement:
    point: str
    old: tuple[str, ...]  # none: an insertion
    new: tuple[str, ...]
    before: str = ""  # the neighbouring units and the position, to find the place again
    after: str = ""
    index: int = 0
    prose: bool = True


@dataclass(frozen=True)
class Edit:
    replacements: tuple[Replacement, ...]

    @cached_property
    def id(self) -> str:
        """Where an insertion goes does not make it another edit."""
        parts = sorted(
            (r.point, "".join(r.old).split(), "".join(r.new).split(), r.before if r.old else "")
            for r in self.replacements
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]

    @property
    def added(self) -> str:
        return "\n".join("".join(r.new).strip() for r in self.replacements if r.new)

    def diff(self) -> str:
        lines = []
        for replacement in self.replacements:
            lines.append(f"@@ {replacement.point}")
            for sign, part in (("-", replacement.old), ("+", replacement.new)):
                lines += [sign + line for line in "".join(part).strip("\n").split("\n") if part]
        return "\n".join(lines)

    def is_in(self, texts: Mapping[str, str]) -> bool:
        """Whether these texts already have the change."""
        for r in self.replacements:
            text = texts.get(r.point, "")
            present = (
                "".join(r.new).strip() in text if r.new else "".join(r.old).strip() not in text
            )
            if not present:
                return False
        return True


@functools.lru_cache(maxsize=512)
def units(text: str, prose: bool) -> tuple[str, ...]:
    """Lines, and in prose sentences. They join to the text, behind one extra newline."""
    lines = _LINES.findall("\n" + text)
    if not prose:
        return tuple(lines)
    return tuple(part for line in lines for part in _SENTENCE_END.split(line))


def replacements(point: str, old: str, new: str, prose: bool) -> list[Replacement]:
    a, b = units(old, prose), units(new, prose)
    found = []
    for tag, i, j, k, m in difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if tag != "equal":
            before, after = a[i - 1] if i else "", a[j] if j < len(a) else ""
            found.append(Replacement(point, a[i:j], b[k:m], before, after, i, prose))
    return found


def locate(replacement: Replacement, text: str) -> Span:
    r, parts = replacement, units(text, replacement.prose)
    size = len(r.old)

    def fit(i: int) -> tuple[int, int]:
        before, after = parts[i - 1] if i else "", parts[i + size] if i + size < len(parts) else ""
        return (before == r.before) + (after == r.after), -abs(i - r.index)

    if parts[r.index : r.index + size] == r.old and r.index <= len(parts) and fit(r.index)[0] == 2:
        return r.index, r.index + size
    places = [i for i in range(len(parts) - size + 1) if parts[i : i + size] == r.old]
    if not places:
        raise Conflict(f"the text that it replaces is no longer in {r.point}")
    start = max(places, key=fit)
    if not size and not fit(start)[0]:
        start = len(parts) - (not parts[-1].strip())
    return start, start + size


def overlap(one: Span, other: Span) -> bool:
    """Insertions at one place, or at the edge of a replacement, do not overlap."""
    return one[0] < other[1] and other[0] < one[1]


def apply_edits(texts: Mapping[str, str], edits: Iterable[Edit]) -> dict[str, str]:
    """The new text of each point that the edits touch. Insertions at one place keep their order."""
    by_point = defaultdict(list)
    for edit in edits:
        for replacement in edit.replacements:
            if replacement.point not in texts:
                raise Conflict(f"{replacement.point} is no longer open to edits")
            by_point[replacement.point].append(replacement)
    return {
        point: _splice(
            texts[point], [(locate(r, texts[point]), r.new) for r in found], found[0].prose
        )
        for point, found in by_point.items()
    }


def merge(base: str, ours: str, theirs: str, prose: bool) -> tuple[str, list[Replacement]]:
    """Their changes on top of ours, and those of theirs that lost to a change of ours."""
    if ours in (base, theirs):
        return theirs, []
    mine = replacements("", base, ours, prose)
    placed = [(_span(r), r.new) for r in mine]
    already = {unit for r in mine for unit in r.new}
    lost = []
    for r in replacements("", base, theirs, prose):
        if (_span(r), r.new) in placed:
            continue
        if any(overlap(_span(r), _span(own)) for own in mine):
            if not (r.new and already.issuperset(r.new)):
                lost.append(r)
        else:
            new = r.new if r.old else tuple(unit for unit in r.new if unit not in already)
            placed.append((_span(r), new))
    return _splice(base, placed, prose), lost


def _span(replacement: Replacement) -> Span:
    return replacement.index, replacement.index + len(replacement.old)


def _splice(text: str, placed: Sequence[tuple[Span, tuple[str, ...]]], prose: bool) -> str:
    parts, position = units(text, prose), 0
    result: list[str] = []
    # A sentence that continues a line goes in before any new lines at the same place.
    for (start, end), new in sorted(placed, key=lambda p: (p[0], "".join(p[1]).startswith("\n"))):
        if start < position:
            raise Conflict("two edits change the same text")
        result += [*parts[position:start], *new]
        position = end
    joined = "".join([*result, *parts[position:]])
    return joined[1:] if joined[:1] in ("\n", " ") else joined
