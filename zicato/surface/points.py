"""Mutation points: finding them in a tree, and writing new text back into their files."""

import codecs
import difflib
import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from zicato.base.errors import InvalidInput
from zicato.base.files import decode, unix_lines
from zicato.surface.literals import find_literals, write_literal
from zicato.surface.snapshot import File, Tree

MARKER = re.compile(
    r"^[ \t]*(?:#|//|<!--)[ \t]*zicato:mutable(?::(?P<sort>\w+))?(?P<rest>[^\n]*)\n?", re.M
)
_BINARY_SNIFF = 8000  # bytes in which a NUL makes a file binary, as it does for git
_ID = re.compile(r"""\s+id\s*=\s*(["'])([^"'\s]+)\1""")
_TRAILING_MARKER = re.compile(r"^[ \t]*[^\s#].*#[ \t]*(zicato:mutable)", re.M)
_FENCED = re.compile(r"^(```+|~~~+).*?^\1", re.M | re.S)
_FORMATTING = re.compile(rb"\.format(?:_map)?\(|PromptTemplate")
_DATA = {".yaml", ".yml", ".json", ".toml", ".html", ".htm", ".xml", ".csv", ".tsv"}
_PROSE = {
    *("", ".md", ".mdc", ".mdx", ".markdown", ".txt", ".rst", ".prompt", ".prompty"),
    *(".j2", ".jinja", ".jinja2", ".njk", ".liquid", ".hbs", ".handlebars", ".mustache", ".tmpl"),
}


@dataclass(frozen=True)
class Rules:
    """What, besides markers, decides which points a tree has and which may be edited."""

    mutable: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()


@dataclass(frozen=True)
class Point:
    id: str
    sort: Literal["file", "literal", "code", "examples"]
    path: str
    text: str
    start: int = 0
    end: int = 0
    fields: tuple[str, ...] | None = None  # of an f-string
    locked: str = ""  # why it may not be edited

    @cached_property
    def is_prose(self) -> bool:
        return self.sort != "examples" and (self.sort == "literal" or _suffix(self.path) in _PROSE)

    @cached_property
    def is_code(self) -> bool:
        """Neither prose nor data, such as YAML or HTML, that holds prose."""
        return not self.is_prose and _suffix(self.path) not in _DATA


class Surface:
    """A tree seen as its mutation points."""

    def __init__(self, tree: Tree, rules: Rules) -> None:
        self.tree = tree
        self.rules = rules
        self.points: dict[str, Point] = {}
        self._in_file: dict[str, list[Point]] = defaultdict(list)
        self._forbidden = _matcher(rules.forbidden)
        self._contents: dict[str, str] = {}
        mutable = _matcher(rules.mutable)
        examples = _matcher(rules.examples)
        absent = [path for path in rules.examples if path not in tree and "*" not in path]
        for path in [*tree, *absent]:
            data = tree[path].data if path in tree else b""
            whole = bool(mutable.fullmatch(path))
            if b"\0" in data[:_BINARY_SNIFF] and _suffix(path) not in (_PROSE | _DATA) - {""}:
                continue  # an image, say, in a folder of prompts
            if examples.fullmatch(path):
                text = self._text(path)
                self._add(Point(path, "examples", path, text, 0, len(text)))
            elif whole or (b"zicato:mutable" in data and b"\0" not in data):
                for point in _scan(path, self._text(path), whole):
                    self._add(point)
        self.texts = {id: point.text for id, point in self.points.items() if not point.locked}

    def files(self, texts: Mapping[str, str]) -> dict[str, File]:
        """The files that differ once points have these texts. ValueError if one cannot."""
        changed = defaultdict(list)
        for id, text in texts.items():
            if text != self.points[id].text:
                changed[self.points[id].path].append(self.points[id])
        files = {}
        for path, points in changed.items():
            content = self._text(path)
            for point in sorted(points, key=lambda point: -point.start):
                written = _write(point, texts[point.id], content[point.start : point.end])
                content = content[: point.start] + written + content[point.end :]
            files[path] = _saved_like(self.tree.get(path, File(b"")), content)
        return files

    def with_texts(self, texts: Mapping[str, str]) -> "Surface":
        return Surface({**self.tree, **self.files(texts)}, self.rules)

    def meaning(self, path: str) -> list[str]:
        """A file as its points' ids and texts and what lies between, however it is quoted."""
        content = self._text(path)
        position = 0
        parts = []
        for point in self._in_file[path]:
            parts += [content[position : point.start].rstrip(), point.id, point.text]
            position = point.end
        return [part.rstrip("\n") for part in [*parts, content[position:].lstrip()]]

    @cached_property
    def formats_strings(self) -> bool:
        return any(p.endswith(".py") and _FORMATTING.search(f.data) for p, f in self.tree.items())

    def _text(self, path: str) -> str:
        if path not in self._contents:
            data = self.tree.get(path, File(b"")).data
            self._contents[path] = unix_lines(decode(data, path))
        return self._contents[path]

    def _add(self, point: Point) -> None:
        if other := self.points.get(point.id):
            raise InvalidInput(
                f"{point.path}: the mutation point {point.id!r} is also in {other.path}; rename one"
            )
        if point.path in self.rules.protected:
            point = replace(point, locked="its file holds a predicate, judge, model or proposer")
        elif self._forbidden.fullmatch(point.id) or self._forbidden.fullmatch(point.path):
            point = replace(point, locked="the brief forbids it")
        self.points[point.id] = point
        self._in_file[point.path].append(point)


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Globs as `Path.glob` reads them; a folder stands for everything in it."""
    wild = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    options = ["(?!)"]
    for pattern in (pattern.rstrip("/") for pattern in patterns):
        pieces = re.split(r"(\*\*/|\*\*|\*|\?|\[!?[\w-]+\])", pattern)
        pieces[::2] = map(re.escape, pieces[::2])
        pieces[1::2] = [wild.get(p) or fnmatch.translate(p)[:-2] for p in pieces[1::2]]
        options += [re.escape(pattern), ".*" if pattern == "." else "".join(pieces)]
    return re.compile(f"(?:{'|'.join(options)})(?:/.*)?")


def _scan(path: str, text: str, whole: bool) -> Iterator[Point]:
    def fault(marker: re.Match[str], problem: str) -> InvalidInput:
        line = text.count("\n", 0, marker.start()) + 1
        return InvalidInput(f"{path}:{line}: {problem}")

    markers = list(MARKER.finditer(text))
    literals = []
    quoted = []
    if path.endswith(".py") and "zicato:mutable" in text:
        try:
            literals = find_literals(text)
        except SyntaxError as error:
            raise InvalidInput(f"{path}:{error.lineno}: not valid Python: {error.msg}") from None
        quoted = [(literal.start, literal.end) for literal in literals]
        for stray in _TRAILING_MARKER.finditer(text):
            if not any(start < stray.start(1) < end for start, end in quoted):
                raise fault(stray, "put this marker on a line of its own, above what it marks")
    elif markers and _suffix(path) in (".md", ".mdx", ".markdown"):
        quoted = [block.span() for block in _FENCED.finditer(text)]
    # A marker that is only quoted, in a string or a code block, marks nothing.
    markers = [m for m in markers if not any(start < m.start() < end for start, end in quoted)]
    if whole and not markers:
        yield Point(path, "file", path, text, 0, len(text))
    for index, marker in enumerate(markers):
        sort = marker["sort"]
        named = _ID.match(marker["rest"])
        following = markers[index + 1] if index + 1 < len(markers) else None
        if sort == "end":
            if index == 0 or markers[index - 1]["sort"] != "code":
                raise fault(marker, "zicato:mutable:end closes no zicato:mutable:code")
        elif sort not in (None, "code", "file"):
            raise fault(marker, f"unknown marker zicato:mutable:{sort}; use :code, :end or :file")
        elif not named:
            raise fault(marker, 'this marker needs an id, as in id="system_prompt"')
        elif (whole and sort != "file") or (sort == "file" and len(markers) > 1):
            raise fault(marker, "the whole file is mutable already; mark the file or its parts")
        elif sort == "file":
            head = text[: marker.start()]
            if head.strip():  # a shebang or front matter has to stay on top
                yield Point(named[2], "file", path, text, 0, len(text))
            else:
                yield Point(named[2], "file", path, text[marker.end() :], marker.end(), len(text))
        elif sort == "code":
            if not following or following["sort"] != "end":
                raise fault(marker, "close this region with zicato:mutable:end")
            start = marker.end()
            end = following.start()
            yield Point(named[2], "code", path, text[start:end], start, end)
        else:
            found = next((s for s in literals if s.start >= marker.end() and not s.is_key), None)
            if not found or (following and following.start() < found.end):
                raise fault(marker, "no Python string follows; elsewhere use zicato:mutable:code")
            yield Point(named[2], "literal", path, found.text, found.start, found.end, found.fields)


def _write(point: Point, text: str, original: str) -> str:
    if point.sort == "literal":
        return write_literal(text, point.fields, original)
    needs_newline = point.sort in ("code", "examples") and text and not text.endswith("\n")
    return text + "\n" if needs_newline else text


def _saved_like(original: File, content: str) -> File:
    """Encode with the original's BOM and line ends."""
    data = content.encode()
    if b"\r" in original.data:
        data = _with_line_ends(data, original.data.removeprefix(codecs.BOM_UTF8))
    bom = codecs.BOM_UTF8 if original.data.startswith(codecs.BOM_UTF8) else b""
    return File(bom + data, original.executable)


def _with_line_ends(data: bytes, original: bytes) -> bytes:
    """A line that is kept, or reworded in place, keeps its end; a new one gets the usual end."""
    old = original.splitlines()
    old_ends = [line[len(line.rstrip(b"\r\n")) :] for line in original.splitlines(keepends=True)]
    usual = max((b"\r\n", b"\n", b"\r"), key=old_ends.count)
    *lines, tail = data.split(b"\n")
    ends = [usual] * len(lines)
    if len(set(old_ends) - {b""}) > 1:
        matcher = difflib.SequenceMatcher(None, old, lines, autojunk=False)
        for _, old_start, old_stop, start, stop in matcher.get_opcodes():
            for was, now in zip(range(old_start, old_stop), range(start, stop), strict=False):
                ends[now] = old_ends[was] or usual
    return b"".join(line + end for line, end in zip(lines, ends, strict=True)) + tail
