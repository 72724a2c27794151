"""Splitting a proposal into the smallest edits that make sense on their own."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from zicato.surface.edits import Edit, Replacement, Units, replacements, space_of, units
from zicato.surface.literals import double_braces
from zicato.surface.points import Point, Surface

MAX_CHANGES = 300  # units; with more, a point has been rewritten as a whole
WRAPPED = 50  # characters; a shorter line was ended on purpose

_WORD = re.compile(r"\w+")
_NAME = re.compile(r"`([^`\n]+)`|\b(\w+_\w+|[a-z]+[A-Z]\w*)\b")
_BULLET = re.compile(r"\s*[-*+•] +\S")
_NUMBERED = re.compile(r"\s*(?:step )?(\d+)[.):] ", re.I)
_HEADING = re.compile(r"\s*#+ ")
_ENDED = re.compile(r"[.!?\u3002\uff01\uff1f][\"')*`]*\s*\Z")
_MARKUP = re.compile(r"\s*(?:[#>|<{}\[\]\"]|```|~~~|---|(?:q|a|user|assistant|\w*put):)", re.I)
_KEY = re.compile(r"\s*(?:- )?[a-z_]\w*(?::| =)(?: |$)")
_LABEL = re.compile(r"\s*(\w+): ")
_NESTING = re.compile(r"[()\[\]{}]|```|</?[A-Za-z][\w-]*")
_LEANS_BACK = re.compile(
    r"[\s*•-]*(otherwise|then|this|that|these|it|if so|if not|in that case|for example|e\.g|"
    r"instead|however|but|next|finally|after that)\b",
    re.I,
)

Group = list[Replacement]


def split_proposal(
    surface: Surface,
    texts: Mapping[str, str],
    *,
    known: str = "",
    settled: Collection[str] = (),
    passes: Callable[[Edit], bool] = lambda edit: True,
) -> list[Edit]:
    """`known` holds names that are not the proposal's own, and `settled` edits that are not."""

    def unsettled(groups: Sequence[Group]) -> list[Group]:
        return [group for group in groups if Edit(tuple(group)).id not in settled]

    groups: list[Group] = []
    examples: list[Group] = []
    for id, text in texts.items():
        point = surface.points[id]
        hunks = replacements(id, point.text, _tidied(point, text), point.is_prose)
        if point.sort == "examples":
            examples += [[line] for hunk in hunks for line in _example_lines(hunk)]
        elif point.is_code or sum(len(hunk.new) + 1 for hunk in hunks) > MAX_CHANGES:
            groups += [hunks] if hunks else []  # code hangs together in ways that no check sees
        else:
            pieces = unsettled([[piece] for hunk in hunks for piece in _lines_apart(hunk)])
            groups += _passages([piece for (piece,) in pieces], point)
    groups = _joined(unsettled(groups), surface, known)
    edits = [Edit(tuple(group)) for group in unsettled(groups + examples)]
    return _passing_together(edits, passes)


def _tidied(point: Point, text: str) -> str:
    """Undo what a model does to a text without meaning to."""
    old = point.text
    if point.fields is not None:
        text = double_braces(text, point.fields)
    ending = old[len(old.rstrip()) :]
    if old.strip() and text.strip() and (ending or text.endswith("\n")):
        text = text.rstrip() + ending
    if point.sort == "literal" and (old.startswith("\n") or re.search(r"\n +\Z", old)):
        # One line left of the margin would keep `dedent` from working on all the others.
        margin = min(re.findall(r"\n( *)\S", old), default="")
        text = re.sub(rf"\n(?!{margin})(?= *\S)", "\n" + margin, text)
    return text


def _example_lines(hunk: Replacement) -> list[Replacement]:
    if "".join(hunk.old).strip():
        return [hunk]
    after = "".join(hunk.old) or hunk.after
    return [replace(hunk, old=(), new=(unit,), after=after) for unit in hunk.new if unit.strip()]


def _lines_apart(hunk: Replacement) -> list[Replacement]:
    """An insertion's lines one by one, for as long as they stand alone; then the rest together."""
    if hunk.old:
        return [hunk]
    lines = _lines(hunk.new)
    terse = hunk.prose and all(
        len("".join(line).split()) < 3 for line in lines
    )  # so none is a title
    alone = list(itertools.takewhile(lambda line: _stands_alone(line, hunk.prose, terse), lines))
    rest = hunk.new[sum(map(len, alone)) :]
    if hunk.leads and (rest or len({space_of(line[0]) for line in lines}) > 1):
        return [hunk]
    if alone and rest and not _HEADING.match(rest[0]) and rest[0].count("\n") < 2:
        rest = alone.pop() + rest
    return [replace(hunk, new=line) for line in [*alone, rest] if line]


def _lines(added: Units) -> list[Units]:
    """Each with what continues it: wrapped text, indented detail, a sentence that refers to it."""
    in_sentences = any(map(_ENDED.search, added))  # or else each line ends where its thought does
    lines: list[Units] = []
    for unit in added:
        if lines and (
            "\n" not in unit
            or (in_sentences and _continues(lines[-1][-1], unit))
            or _LEANS_BACK.match(unit)
            or _indent(unit) > _indent(lines[-1][0])
            or _is_next_field(lines[-1][0], unit)
        ):
            lines[-1] += (unit,)
        else:
            lines.append((unit,))
    return lines


def _is_next_field(first: str, unit: str) -> bool:
    """As `Answer:` is after `Question:`."""
    one = _LABEL.match(first)
    other = _LABEL.match(unit)
    return bool(one and other and one[1] != other[1])


def _stands_alone(line: Units, prose: bool, terse: bool = False) -> bool:
    text = "".join(line)
    structured = any(_MARKUP.match(unit) or _NUMBERED.match(unit) for unit in line if "\n" in unit)
    if structured or _opened(text) or text.rstrip().endswith((":", ",")):
        return False
    if _KEY.match(text) and not prose:
        return False
    return terse or bool(_BULLET.match(text) or _ENDED.search(text)) or len(text.split()) > 2


def _continues(previous: str, unit: str) -> bool:
    """Whether a unit is on the line of the one before it, or wraps that line."""
    newlines = space_of(unit).count("\n")
    if newlines != 1 or not unit.strip():
        return not newlines
    if _ENDED.search(previous) or _HEADING.match(previous) or previous.rstrip().endswith(">"):
        return False
    if any(start.match(unit) for start in (_BULLET, _NUMBERED, _MARKUP, _KEY)):
        return False
    return unit.lstrip()[0].islower() or len(previous) > WRAPPED or "\n" not in previous


def _indent(unit: str) -> int:
    return len(space_of(unit).rpartition("\n")[2]) if "\n" in unit else 0


def _passages(hunks: Sequence[Replacement], point: Point) -> list[Group]:
    """Join the changes to one paragraph or one structure, and leave out those of spacing alone."""
    parts = units(point.text, point.is_prose)
    groups: list[Group] = []
    for hunk in hunks:
        if groups and _one_passage(groups[-1][-1], hunk, parts):
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    if not point.is_prose:
        return groups
    return [group for group in groups if _words(group, "old") != _words(group, "new")]


def _one_passage(first: Replacement, second: Replacement, parts: Units) -> bool:
    between = parts[first.span[1] : second.index]
    touching = not between
    if touching and not first.old and not second.old:
        return False  # lines of one insertion, already found to stand apart
    if touching and not first.prose:
        return True
    if touching and _words([second], "old") == _words([second], "new"):
        # What follows a deleted line takes over its space; a sentence may be pushed down a line.
        return bool(first.old) or "\n" not in "".join(second.old)
    if touching and any(
        r.new and not r.old and not _stands_alone(r.new, r.prose) for r in (first, second)
    ):
        return not _HEADING.match("".join(second.new))
    if touching and not first.old and _indent("".join(second.new)) > _indent(first.new[0]):
        return True
    for one, other in ((first.old, second.old), (first.new, second.new)):
        chain = [*one[-1:], *between, *other[:1]]
        if len(chain) > 1 and all(itertools.starmap(_continues, itertools.pairwise(chain))):
            return (touching or not second.leads) and bool((one and other) or between)
    return False


def _words(group: Group, side: str) -> list[str]:
    return "".join(unit for hunk in group for unit in getattr(hunk, side)).split()


def _opened(text: str) -> dict[str, int]:
    """The brackets, tags and fences that a text opens and does not close, or the reverse."""
    depths: Counter[str] = Counter()
    for token in _NESTING.findall(text):
        name = {")": "(", "]": "[", "}": "{"}.get(token, token.replace("/", ""))
        depths[name] += 1 if name == token else -1
    depths["```"] %= 2
    return {name: depth for name, depth in depths.items() if depth}


def _joined(groups: Sequence[Group], surface: Surface, known: str) -> list[Group]:
    old_words = set(_WORD.findall("\n".join(point.text for point in surface.points.values())))
    changes = [_Change(group, old_words) for group in groups]
    coined = {name for change in changes for name in change.coined(known)}
    merged: list[list[int]] = []
    for number, change in enumerate(changes):
        tied = [kin for kin in merged if any(change.needs(changes[n], coined) for n in kin)]
        merged = [kin for kin in merged if kin not in tied]
        merged.append([*sorted(itertools.chain(*tied)), number])
    return [[hunk for n in kin for hunk in groups[n]] for kin in sorted(merged)]


class _Change:
    """A group of hunks, by the words that it takes away and brings."""

    def __init__(self, group: Group, old_words: set[str]) -> None:
        self.group = group
        self.point = group[0].point
        self.old, self.new = (" ".join(_words(group, side)) for side in ("old", "new"))
        before = set(_WORD.findall(self.old))
        after = set(_WORD.findall(self.new))
        self.gone = before - after
        self.come = after - before
        self.fresh = after - old_words
        self.names = {quoted or bare for quoted, bare in _NAME.findall(self.new)} - old_words
        self.swaps = {swap for hunk in group for swap in _swaps(hunk)}
        self.renames = {new for _, new in self.swaps if new in self.fresh and len(self.gone) == 1}
        self.moved = {u.strip() for r in group for u in r.old + r.new if len(u.split()) > 1}
        self.unbalanced = _opened(self.old) != _opened(self.new)
        self.renumbers = any(_numbers(r.old) != _numbers(r.new) for r in group)

    def coined(self, known: str) -> set[str]:
        """Names that it brings in. One from the evidence counts where it replaces another."""
        if not self.group[0].prose:
            keys = re.findall(r"""(\w+)["']?\s*[:=(]""", self.new)
            return self.names | self.renames | self.fresh.intersection(keys)
        return self.renames | {name for name in self.names if name not in known}

    def needs(self, other: "_Change", coined: set[str]) -> bool:
        shared = (self.names | self.fresh) & (other.names | other.fresh)
        if shared & coined or self.swaps & other.swaps or self.moved & other.moved:
            return True
        if self.point == other.point and (
            (self.unbalanced and other.unbalanced) or (self.renumbers and other.renumbers)
        ):
            return True
        return self._takes_from(other) or other._takes_from(self)

    def _takes_from(self, other: "_Change") -> bool:
        """Whether most of what it brings is what the other takes away: a passage has moved."""
        taken = len(self.come & other.gone)
        share = 0.6 if self.old or other.new else 0.8  # whole lines may merely share a pattern
        return taken > 2 and taken >= share * len(self.come)


def _swaps(hunk: Replacement) -> Iterator[tuple[str, str]]:
    """Pairs of words of which the second may have taken the first one's place."""
    before, after = (set(_WORD.findall("".join(side))) for side in (hunk.old, hunk.new))
    gone = before - after
    come = after - before
    if len(gone) * len(come) <= 400:
        yield from itertools.product(gone, come)


def _numbers(part: Units) -> list[str]:
    return [found[1] for unit in part if (found := _NUMBERED.match(unit))]


def _passing_together(edits: list[Edit], passes: Callable[[Edit], bool]) -> list[Edit]:
    """Join the edits that fail the checks apart with as few others as they need."""

    def whole(members: Sequence[Edit]) -> Edit:
        return Edit(tuple(r for edit in edits if edit in members for r in edit.replacements))

    failing = [edit for edit in edits if not passes(edit)]
    if not failing or len(edits) == 1:
        return edits
    for members in (failing, edits):
        if len(members) > 1 and passes(whole(members)):
            for spare in [edit for edit in members if edit not in failing]:
                if passes(whole(fewer := [edit for edit in members if edit != spare])):
                    members = fewer
            apart = [edit for edit in edits if edit not in members[1:]]
            return [whole(members) if edit == members[0] else edit for edit in apart]
    return edits
