"""Edits: replacements that find their place by content, so they mix and outlive a generation."""

import difflib
import functools
import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

ALIKE = 0.6  # the share of its words that a unit keeps when it is reworded, not replaced
MAX_PAIRINGS = 2500  # of old and new units; a larger hunk would take too long to split
MAX_EXACT_DIFF = 1000  # units; beyond this, difflib may pass over the commonest ones
ID_LENGTH = 10

# A unit carries the space before it, so text added at an end leaves its neighbour as it was.
_LINES = re.compile(r"\s*\S(?:[^\n]*\S)?|\s+")
_SENTENCE_END = re.compile(r"(?<=[^\s\d.][.!?])(?= +[^\W\d_a-z])|(?<=[\u3002\uff01\uff1f])(?=\w)")

Span = tuple[int, int]
Units = tuple[str, ...]


class Conflict(ValueError):
    """A replacement has lost its place, or shares it with another."""


@dataclass(frozen=True)
class Replacement:
    point: str
    old: Units  # none: an insertion
    new: Units
    before: str = ""  # the neighbouring units and the position, to find the place again
    after: str = ""
    index: int = 0
    prose: bool = True
    nth: int = 0  # which copy it concerns, where the text has several alike; else 0
    leads: bool = False  # an insertion that opens a paragraph: it swaps spaces with what follows

    @property
    def span(self) -> Span:
        return self.index, self.index + len(self.old)

    def is_in(self, text: str) -> bool:
        have = _outline(units(text, self.prose))
        old = _outline(self.old)
        new = _outline(self.new)
        if self.nth and not (self.prose and not self.old):
            before = (self.before,)
            after = (self.after,)
            if self.old:
                return _outline(before + self.old + after) not in have and new in have
            return _outline(before + self.new) in have or _outline(self.new + after) in have
        return new in have and (old in new or old not in have)


@dataclass(frozen=True)
class Edit:
    replacements: tuple[Replacement, ...]

    @cached_property
    def id(self) -> str:
        """Neither its spacing nor where an insertion goes makes it another edit."""
        parts = sorted(
            (r.point, "".join(r.old).split(), "".join(r.new).split(), r.nth if r.old else 0)
            for r in self.replacements
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:ID_LENGTH]

    @property
    def added(self) -> str:
        return "\n".join("".join(r.new).strip() for r in self.replacements if r.new)

    def diff(self) -> str:
        lines = []
        for point, found in itertools.groupby(self.replacements, lambda r: r.point):
            lines.append(f"@@ {point}")
            for r in found:
                for sign, part in (("-", r.old), ("+", r.new)):
                    text = "".join(part).lstrip(" ").strip("\n")
                    lines += [sign + line for line in text.split("\n") if part]
        return "\n".join(lines)

    def is_in(self, texts: Mapping[str, str]) -> bool:
        """Whether these texts already have the change."""
        return all(r.is_in(texts.get(r.point, "")) for r in self.replacements)


@functools.lru_cache(maxsize=512)
def units(text: str, prose: bool) -> Units:
    """A text's lines, or in prose its sentences. Joined, they give a newline and then the text."""
    lines = _LINES.findall("\n" + text)
    if not prose:
        return tuple(lines)
    return tuple(part for line in lines for part in _SENTENCE_END.split(line))


def space_of(unit: str) -> str:
    return unit[: len(unit) - len(unit.lstrip())]


@functools.lru_cache(maxsize=2 * MAX_PAIRINGS)
def likeness(one: str, other: str) -> float:
    a, b = (re.findall(r"[\u3040-\u9fff]|\w+", text.lower()) for text in (one, other))
    return difflib.SequenceMatcher(None, a, b).ratio() if set(a) & set(b) else 0.0


def replacements(point: str, old: str, new: str, prose: bool) -> list[Replacement]:
    """The changes from one text to another, with each reworded unit as a change of its own."""
    a = units(old, prose)
    b = units(new, prose)
    keys = _keys(a)
    found = []
    for i, j, k, m in (piece for hunk in _hunks(a, b) for piece in _paired(a, b, *hunk)):
        added = b[k:m]
        leads = False
        if j - i == 1 and len(added) > 1 and _opens(added, a[i]):
            added = (_respaced(added[0], added[-1]), *added[1:-1])
            leads = True
            j = i
        before = a[i - 1] if i else ""
        after = a[j] if j < len(a) else ""
        places = _places(keys, keys[i:j] or _keys(added))
        if j == i:  # for an insertion, it says only whether the text has these units already
            nth = min(1, len(places))
        elif len(places) > 1:
            nth = sum(place <= i for place in places)
        else:
            nth = 0
        found.append(Replacement(point, a[i:j], added, before, after, i, prose, nth, leads))
    return found


@functools.lru_cache(maxsize=20_000)
def locate(replacement: Replacement, text: str) -> Span:
    r = replacement
    keys = _keys(units(text, replacement.prose))
    size = len(r.old)
    neighbours = _keys((r.before, r.after))

    def fit(i: int) -> tuple[int, int]:
        before = keys[i - 1] if i else ""
        after = keys[i + size] if i + size < len(keys) else ""
        return (before == neighbours[0]) + (after == neighbours[1]), -abs(i - r.index)

    end = len(keys) if keys[-1] else len(keys) - 1  # before any space at the text's end
    places = _places(keys, _keys(r.old)) if size else range(max(end, min(r.index, len(keys))) + 1)
    start = max(places, key=fit, default=None)
    if start is not None and (fit(start)[0] or (size and not r.nth)):
        return start, start + size
    if not size and r.prose:  # a sentence still makes sense at the end
        return end, end
    raise Conflict(f"the text that it changes is no longer in {r.point}")


def overlap(one: Span, other: Span) -> bool:
    """Insertions at one place, or at the edge of a replacement, do not overlap."""
    return one[0] < other[1] and other[0] < one[1]


def apply_edits(texts: Mapping[str, str], edits: Iterable[Edit]) -> dict[str, str]:
    """The new text of each point that the edits touch. Insertions at one place keep their order."""
    by_point = defaultdict(list)
    for edit in edits:
        for r in edit.replacements:
            if r.point not in texts:
                raise Conflict(f"{r.point} is no longer open to edits")
            by_point[r.point].append((locate(r, texts[r.point]), r))
    return {point: splice(texts[point], placed) for point, placed in by_point.items()}


def splice(text: str, placed: Sequence[tuple[Span, Replacement]]) -> str:
    if not placed:
        return text
    parts = units(text, placed[0][1].prose)
    position = 0
    result: list[str] = []
    leading = []
    for (start, end), r in sorted(placed, key=_order):
        if start < position:
            raise Conflict("two edits change the same text")
        result += parts[position:start]
        new = r.new
        position = end
        if r.old and new and r.old[0] != parts[start] and space_of(r.old[0]) == space_of(new[0]):
            new = (_respaced(new[0], parts[start]), *new[1:])
        if r.leads:
            leading.append((len(result), len(result) + len(new)))
        result += new
    result += parts[position:]
    for first, following in reversed(leading):
        if following < len(result) and result[following].strip():
            one = result[first]
            other = result[following]
            result[first] = _respaced(one, other)
            result[following] = _respaced(other, one)
    joined = "".join(result)
    return joined[1:] if joined[:1] in ("\n", " ") else joined


def _order(placed: tuple[Span, Replacement]) -> tuple[Span, bool, bool]:
    """At one place: what continues the line, then new lines, then what opens the next paragraph."""
    span, r = placed
    return span, r.leads, bool(r.new) and "\n" in r.new[0]


def _hunks(a: Units, b: Units) -> Iterator[tuple[int, int, int, int]]:
    """Each (i, j, k, m) says that a[i:j] became b[k:m]."""
    # Most edits are local, and difflib is quadratic where lines repeat, so it gets only the middle.
    head = _common(a, b)
    tail = _common(a[head:][::-1], b[head:][::-1])
    old = a[head : len(a) - tail]
    new = b[head : len(b) - tail]
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(old) > MAX_EXACT_DIFF)
    for tag, i, j, k, m in matcher.get_opcodes():
        if tag != "equal":
            yield head + i, head + j, head + k, head + m


def _common(a: Units, b: Units) -> int:
    differing = (n for n, (one, other) in enumerate(zip(a, b, strict=False)) if one != other)
    return next(differing, min(len(a), len(b)))


def _paired(
    a: Units, b: Units, i: int, j: int, k: int, m: int
) -> Iterator[tuple[int, int, int, int]]:
    """Split a hunk around the two units that are most alike, and its remainder likewise."""
    if 1 < (j - i) * (m - k) <= MAX_PAIRINGS and not (j - i == 1 and _opens(b[k:m], a[i])):
        pairs = itertools.product(range(i, j), range(k, m))
        x, y = max(pairs, key=lambda pair: likeness(a[pair[0]], b[pair[1]]))
        if likeness(a[x], b[y]) >= ALIKE:
            first = k if x == i and _opens(b[k : y + 1], a[x]) else y
            yield from _paired(a, b, i, x, k, first)
            if (a[x],) != b[first : y + 1]:
                yield x, x + 1, first, y + 1
            yield from _paired(a, b, x + 1, j, y + 1, m)
            return
    if i < j or k < m:
        yield i, j, k, m


def _opens(new: Units, old: str) -> bool:
    """Whether the new units only put text between a unit and the space before it."""
    return new[-1].strip() == old.strip() != "" and space_of(new[0]) == space_of(old)


def _respaced(unit: str, like: str) -> str:
    return space_of(like) + unit.lstrip()


def _places(keys: Units, wanted: Units) -> list[int]:
    size = len(wanted)
    return [i for i, key in enumerate(keys) if key == wanted[0] and keys[i : i + size] == wanted]


@functools.lru_cache(maxsize=512)
def _keys(parts: Units) -> Units:
    return tuple(map(str.strip, parts))


def _outline(parts: Units) -> str:
    return "".join(f"\n{key}" for key in _keys(parts) if key) + "\n"
