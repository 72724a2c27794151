"""`brief.md`: guidance for the proposer, and the mutation points that it must leave alone."""

import re

_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_FORBIDDEN = re.compile(r"[\W\d_]*forbidden(?:\s+edits?)?[\W_]*(?:\(.*\)[\W_]*)?", re.I)
_BULLET = re.compile(r"\s*([-*+•]|\d+[.)])\s")


def forbidden_points(brief: str) -> frozenset[str]:
    """Backticked ids in bullets under a `Forbidden edits` or `Forbidden` heading."""
    text = re.sub(r"(?ms)^ *```.*?^ *```", "", brief)
    text = re.sub(r"(?m)^(\w.*)\n[=-]{3,}[ \t]*$", r"## \1", text)
    ids: set[str] = set()
    depth, in_bullet = 0, False
    for line in text.split("\n"):
        heading = _HEADING.match(line)
        if _FORBIDDEN.fullmatch(line) and not _BULLET.match(line):
            depth = len(heading[1]) if heading else 6  # a line in bold serves as a heading too
        elif heading and len(heading[1]) <= depth:
            depth = 0
        in_bullet = bool(_BULLET.match(line)) or (in_bullet and bool(line.strip()) and not heading)
        if depth and in_bullet:
            ids.update(name.strip().removeprefix("./") for name in re.findall("`([^`]+)`", line))
    return frozenset(ids)


def brief_meaning(brief: str) -> list[str]:
    return [line.rstrip() for line in brief.split("\n") if line.strip()]
