"""`brief.md`: guidance for the proposer, and the mutation points that it must leave alone."""

import re
from collections.abc import Collection, Iterator

BOLD_DEPTH = 7  # a line in bold serves as a heading too, below all six levels

_BOLD = re.compile(r"\*\*[^*]+\*\*:?\s*$")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_FORBIDDEN = re.compile(r"[\W\d_]*forbidden(?:\s+edits?)?[\W_]*(?:\(.*\)[\W_]*)?", re.I)
_BULLET = re.compile(r"\s*([-*+•]|\d+[.)])\s")
_NOTHING = re.compile(r"[\W\d_]*(?:none|nothing|n/a)?(?: yet| so far| for now)?[\W_]*", re.I)


def forbidden_points(brief: str) -> frozenset[str]:
    """Backticked ids in bullets under a `Forbidden edits` or `Forbidden` heading."""
    names = [name for bullet in _bullets(brief) for name in re.findall("`([^`\n]+)`", bullet)]
    return frozenset(name.strip().removeprefix("./") for name in names)


def plain_bullets(brief: str) -> list[str]:
    """The forbidding bullets with no backticks, but for those that only explain the one above."""
    found = []
    explained = None  # the indent of the last bullet that had an id
    for bullet in _bullets(brief):
        indent = len(bullet) - len(bullet.lstrip())
        if explained is not None and indent > explained:
            continue
        explained = indent if re.search("`[^`\n]+`", bullet) else None
        is_label = bullet.rstrip("*_ ").endswith(":") and "." not in bullet.lstrip(" 0123456789.")
        if explained is None and not is_label and not _NOTHING.fullmatch(bullet):
            found.append(" ".join(_BULLET.sub("", bullet, count=1).split()))
    return found


def named_in(bullet: str, names: Collection[str]) -> set[str]:
    """The ids, paths and folders that a bullet mentions, whole or by file name, and its globs."""
    text = bullet.replace("\\_", "_")
    found = set()
    for name in names:
        spellings = "|".join(map(re.escape, {name, name.rpartition("/")[2]}))
        alone = rf"(?<![^\W_])(?<!\w[_./-])(?:{spellings})(?![_./-]?[^\W_]|/\*)"
        if re.search(alone, text, re.I):
            found.add(name)
    globs = re.findall(r"[\w./-]+/[\w./*-]*\*[\w./*-]*(?<!\.)|(?<!\S)\*\.\w+", text)
    return found | {glob.removeprefix("./") for glob in globs}


def brief_meaning(brief: str) -> list[str]:
    return [line.rstrip() for line in brief.split("\n") if line.strip()]


def _bullets(brief: str) -> Iterator[str]:
    """Each bullet under a forbidding heading, with the lines that it runs on to."""
    text = re.sub(r"(?ms)^ *```.*?^ *```", "", brief)
    text = re.sub(r"(?m)^(\w.*)\n[=-]{3,}[ \t]*$", r"## \1", text)
    depth = 0
    bullet = ""
    for line in [*text.split("\n"), ""]:
        heading = _HEADING.match(line)
        if bullet and line.strip() and not heading and not _BULLET.match(line):
            bullet += f"\n{line}"
            continue
        if bullet:
            yield bullet
        if _FORBIDDEN.fullmatch(line) and not _BULLET.match(line):
            depth = len(heading[1]) if heading else BOLD_DEPTH
        elif (heading and len(heading[1]) <= depth) or (depth == BOLD_DEPTH and _BOLD.match(line)):
            depth = 0
        bullet = line if depth and _BULLET.match(line) else ""
