"""`brief.md`: guidance for the proposer, and the mutation points that it must leave alone."""

import re

_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_BULLET = re.compile(r"\s*([-*+•]|\d+[.)])\s")


def forbidden_points(brief: str) -> frozenset[str]:
    """Backticked ids in bullets under a `Forbidden edits` or `Forbidden` heading."""
    text = re.sub(r"(?m)^(\w.*)\n[=-]{3,}\s*$", r"## \1", brief)
    ids: set[str] = set()
    depth, in_bullet = 0, False
    for line in text.split("\n"):
        if heading := _HEADING.match(line):
            if heading[2].strip("#*_: \t").lower() in ("forbidden", "forbidden edits"):
                depth = len(heading[1])
            elif len(heading[1]) <= depth:
                depth = 0
        in_bullet = bool(_BULLET.match(line)) or (in_bullet and bool(line.strip()) and not heading)
        if depth and in_bullet:
            ids.update(name.strip().removeprefix("./") for name in re.findall("`([^`]+)`", line))
    return frozenset(ids)


def brief_meaning(brief: str) -> list[str]:
    return [line.rstrip() for line in brief.split("\n") if line.strip()]
