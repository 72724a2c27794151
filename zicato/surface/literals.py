"""Python string literals as plain text, so that a proposer never has to get the quoting right."""

import ast
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Literal:
    start: int
    end: int
    text: str  # an f-string's text has its fields in braces, and other braces doubled
    fields: tuple[str, ...] | None  # None: not an f-string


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
    waiting: list[ast.AST] = [ast.parse(source)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.expr) and (content := _content(node)):
            start = offset(node.lineno, node.col_offset)
            found.append(Literal(start, offset(node.end_lineno, node.end_col_offset), *content))
        else:
            waiting += ast.iter_child_nodes(node)
    return sorted(found, key=lambda literal: literal.start)


def write_literal(text: str, fields: tuple[str, ...] | None) -> str:
    """Source code for this text. ValueError if it would not hold exactly the same fields."""
    quote = '"""' if "\n" in text or any('"' in field for field in fields or ()) else '"'
    if fields is None:
        return quote + _escape(text, quote) + quote
    known = [re.escape(field) for field in sorted(set(fields), key=len, reverse=True)]
    pieces = re.split("(" + "|".join([r"\{\{", r"\}\}", *known]) + ")", text)
    plain = pieces[::2]
    if any(brace in piece for piece in plain for brace in "{}"):
        raise ValueError("adds a field to an f-string; write a literal brace doubled, as {{ or }}")
    if dropped := set(fields) - set(pieces[1::2]):
        raise ValueError(f"drops the f-string field {min(dropped)}")
    pieces[::2] = [_escape(piece, quote) for piece in plain]
    return "f" + quote + "".join(pieces) + quote


def _content(node: ast.expr) -> tuple[str, tuple[str, ...] | None] | None:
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
        return "{" + " " * expression.startswith("{") + expression + conversion + form + "}"
    assert isinstance(node, ast.Constant)
    return str(node.value).replace("{", "{{").replace("}", "}}")


def _escape(text: str, quote: str) -> str:
    text = "".join(
        char if char == "\n" or (char.isprintable() and char != "\\") else ascii(char)[1:-1]
        for char in text
    )
    return re.sub('"' if quote == '"' else '"(?="|$)', r'\\"', text)
