"""Python string literals as plain text, so that a proposer never has to get the quoting right."""

import ast
import functools
import re
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

WIDTH = 84  # of a new line in a concatenation, with its indent
LEAST_WIDTH = 40  # of its text, however deep the indent

_OPENING = re.compile(r"""(\w*)("{3}|'{3}|"|')(\\\n)?""")
_NAMED_FIELD = r"\{[^\W\d][^{}\s:,]*(?::[^{}\s]*)?\}"

Fields = tuple[str, ...] | None  # None: not an f-string


@dataclass(frozen=True)
class Literal:
    start: int
    end: int
    text: str  # an f-string's text has its fields in braces, and other braces doubled
    fields: Fields
    is_key: bool = False  # of a dict or a subscript


def parse_python(source: str | bytes, name: str = "<string>") -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # a stray backslash is the author's business
        return ast.parse(source, name)


def find_literals(source: str) -> list[Literal]:
    """Every whole string literal, implicit concatenations as one, in order."""
    lines = source.split("\n")
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line) + 1)

    def offset(line: int | None, column: int | None) -> int:
        assert line is not None
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode())

    found = []
    keys: set[ast.expr | None] = set()
    waiting: list[ast.AST] = [parse_python(source)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.expr) and (content := _content(node)):
            start = offset(node.lineno, node.col_offset)
            end = offset(node.end_lineno, node.end_col_offset)
            found.append(Literal(start, end, *content, is_key=node in keys))
            continue
        if isinstance(node, ast.Dict | ast.Subscript):
            keys.update(node.keys if isinstance(node, ast.Dict) else [node.slice])
        waiting += ast.iter_child_nodes(node)
    return sorted(found, key=lambda literal: literal.start)


@functools.lru_cache(maxsize=256)
def write_literal(text: str, fields: Fields, original: str = '""') -> str:
    """Source code for this text, laid out like the original, so that the user's diff is small.

    ValueError if it would not hold exactly the same fields.
    """
    pieces = _around_fields(text, fields)
    if fields is not None:
        if any(brace in piece for piece in pieces[::2] for brace in "{}"):
            raise ValueError("adds a field to an f-string; write a literal brace doubled")
        if dropped := set(fields) - set(pieces[1::2]):
            raise ValueError(f"drops the f-string field {min(dropped)}")
    for source in _spellings(text, fields, original):
        # Reading it back also shows that the text cannot have broken out of its quotes.
        content = _read(source)
        if content and content[0] == text and (content[1] is None) == (fields is None):
            return source
    raise ValueError("cannot be written as a Python string")


def double_braces(text: str, fields: tuple[str, ...]) -> str:
    """An f-string's text with bare braces, as of a JSON example, made literal."""
    depth = 0
    known = "|".join([*map(re.escape, fields), _NAMED_FIELD])
    token = re.compile(rf"{known}|[{{}}]|[^{{}}]+")
    pieces = []
    position = 0
    while found := token.match(text, position):
        piece = found[0]
        if not depth and text.startswith(("{{", "}}"), position):
            piece = text[position : position + 2]
        position += len(piece)
        if piece in ("{", "}"):
            depth = max(0, depth + (1 if piece == "{" else -1))
            piece *= 2
        pieces.append(piece)
    return "".join(pieces)


def _spellings(text: str, fields: Fields, original: str) -> Iterator[str]:
    """Ways to write the text, the closest to the original first. Not all of them are right."""
    if lines := _concatenated(original):
        yield _concatenation(text, fields, lines, original)
    opening = _OPENING.match(original)
    assert opening
    prefix, quote, joined = opening.groups("")
    if "\n" in text:
        quote = quote[0] * 3
    unsafe = [quote, "\r", "\0"] if "r" in prefix.lower() else [quote, "\r", "\0", "\\"]
    if not any(piece in text for piece in unsafe) and not text.endswith(quote[0]):
        yield prefix + quote + joined + text + quote
    yield _escaped(text, fields, '"""' if "\n" in text else '"')
    yield _escaped(text, fields, '"""')


def _concatenated(original: str) -> dict[str, str]:
    """If the literal has a string on each of several lines: each one's source, by its text."""
    lines: dict[str, str] = {}
    comments = ""
    for line in original.split("\n"):
        if line.lstrip().startswith("#") or not line.strip():
            comments += line.lstrip() + "\n"
        elif not line.endswith("\\") and (content := _read(line + "\n")):
            lines[content[0]] = comments + line.strip()
            comments = ""
        else:
            return {}
    return lines if "\n" in original else {}


def _concatenation(text: str, fields: Fields, old: dict[str, str], original: str) -> str:
    indent = re.findall(r"\n([ \t]*)", original)[-1]
    kept = [re.escape(piece) for piece in sorted(old, key=len, reverse=True) if piece.strip()]
    lines = []
    for number, piece in enumerate(re.split(f"({'|'.join(kept) or '(?!)'})", text)):
        if number % 2:
            lines += old[piece].split("\n")
            continue
        for line in re.findall(r"\n*[^\n]+\n*|\n+", piece):
            chunks = [line] if fields is not None and "{" in line else _wrapped(line, len(indent))
            lines += [
                _escaped(chunk, fields if re.search("[{}]", chunk) else None, '"')
                for chunk in chunks
            ]
    closing = [""] if lines and not _read(lines[-1]) else []  # a comment would hide the bracket
    return f"\n{indent}".join(lines + closing)


def _wrapped(line: str, indent: int) -> list[str]:
    return textwrap.wrap(
        line,
        max(LEAST_WIDTH, WIDTH - indent),
        break_long_words=False,
        expand_tabs=False,
        replace_whitespace=False,
        drop_whitespace=False,
    )


def _around_fields(text: str, fields: Fields) -> list[str]:
    """Plain text at the even places; fields and doubled braces at the odd ones."""
    if fields is None:
        return [text]
    known = [re.escape(field) for field in sorted(set(fields), key=len, reverse=True)]
    return re.split("(" + "|".join([r"\{\{", r"\}\}", *known]) + ")", text)


def _escaped(text: str, fields: Fields, quote: str) -> str:
    def escape(plain: str) -> str:
        kept = "\n" if len(quote) == 3 else ""
        plain = "".join(
            char if char in kept or (char.isprintable() and char != "\\") else ascii(char)[1:-1]
            for char in plain
        )
        return re.sub('"' if quote == '"' else '"(?="|$)', r'\\"', plain)

    pieces = _around_fields(text, fields)
    pieces[::2] = map(escape, pieces[::2])
    return ("" if fields is None else "f") + quote + "".join(pieces) + quote


def _read(source: str) -> tuple[str, Fields] | None:
    """The content of source code that is one literal and nothing else."""
    try:
        (statement,) = parse_python(f"({source})").body
    except (SyntaxError, ValueError):
        return None
    return _content(statement.value) if isinstance(statement, ast.Expr) else None


def _content(node: ast.expr) -> tuple[str, Fields] | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value, None
    if isinstance(node, ast.JoinedStr):
        fields = tuple(_piece(part) for part in node.values if isinstance(part, ast.FormattedValue))
        return "".join(map(_piece, node.values)), fields
    return None


def _piece(node: ast.expr) -> str:
    if isinstance(node, ast.FormattedValue):
        expression = ast.unparse(node.value)
        conversion = f"!{chr(node.conversion)}" if node.conversion > 0 else ""
        spec = node.format_spec
        form = ":" + "".join(map(_piece, spec.values)) if isinstance(spec, ast.JoinedStr) else ""
        opening = "{ " if expression.startswith("{") else "{"  # two braces would be an escape
        return opening + expression + conversion + form + "}"
    assert isinstance(node, ast.Constant)
    return str(node.value).replace("{", "{{").replace("}", "}}")
