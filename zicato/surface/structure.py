"""What an edit must keep of YAML, JSON, TOML and front matter: keys, and each value's variables."""

import functools
import tomllib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from zicato.base.files import parse_json
from zicato.surface.documents import parse_yaml, split_front_matter
from zicato.surface.placeholders import block_problem, placeholders
from zicato.surface.prompts import ROLE_LINE

MAX_SKILL_DESCRIPTION = 1024  # characters, by the Agent Skills specification

_YAML = (".yaml", ".yml")
_ITEM_NAMES = ("id", "name", "role")  # keys that tell the items of a list apart


@functools.lru_cache(maxsize=256)
def structure_problem(path: str, old: str, new: str) -> str | None:
    """Why a file's new text would not be read as its old one is, if it would not."""
    if old.startswith("#!") and not new.startswith("#!"):
        return "moves or drops the #! line"
    # Text above the first role line is the system's, so that line alone may go.
    if path.endswith(".prompty") and (lost := _roles(old) - _roles(new) - {"system"}):
        return f"drops the line {min(lost)}:, which starts a message"
    try:
        before = _parsed(path, old)
    except ValueError:
        return None  # the user's own file does not parse, so there is nothing to keep
    if before is None:
        return None
    try:
        after = _parsed(path, new)
    except ValueError as error:
        return f"breaks the syntax: {error}"
    suffix = PurePosixPath(path).suffix.lower()
    if after is None and suffix not in (*_YAML, ".json"):
        return "breaks the front matter; keep it at the very top, between its two --- lines"
    if path.endswith("SKILL.md") and (fault := _skill_problem(before, after)):
        return fault
    # Only in YAML can a slip of indentation turn a sentence into a key.
    known = None if suffix in (".json", ".toml") else {"description", *_keys(before)}
    return next(_faults(before, after, "", known), None)


def _roles(text: str) -> set[str]:
    return {"".join(role.lower().split()) for role in ROLE_LINE.findall(text)}


def _parsed(path: str, text: str) -> Any:
    suffix = PurePosixPath(path).suffix.lower()
    if suffix in _YAML:
        documents = parse_yaml(text)
        return documents[0] if len(documents) == 1 else documents or None
    if suffix == ".json":
        return parse_json(text)
    if suffix == ".toml":
        return tomllib.loads(text)
    return split_front_matter(text)[0]


def _skill_problem(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    if old.get("name") != new.get("name"):
        return "renames the skill, whose name has to match its folder"
    lengths = [len(str(fields.get("description"))) for fields in (old, new)]
    if lengths[0] <= MAX_SKILL_DESCRIPTION < lengths[1]:
        return f"makes the description longer than a skill's {MAX_SKILL_DESCRIPTION:,} characters"
    return None


def _faults(old: Any, new: Any, place: str, known: set[str] | None) -> Iterator[str]:
    """`known`: the keys that the file uses somewhere; None if any key may be added."""
    if old == new or old is None:
        return
    if _sort(old) != _sort(new):
        yield f"turns {place or 'the file'} from {_sort(old)} into {_sort(new)}"
    elif isinstance(old, dict):
        for key in old | new:
            inner = f"{place}.{key}" if place else key
            if key not in new:
                yield f"drops the key {inner}"
            elif key in old:
                yield from _faults(old[key], new[key], inner, known)
            elif known is not None and (not place or _is_stray(key, old, known)):
                yield f"adds the key {inner}, which nothing reads; indent it, if it is text"
    elif isinstance(old, list):
        yield from _list_faults(old, new, place, known)
    elif isinstance(old, str):
        lost = placeholders(old, old, False) - placeholders(str(new), old, False)
        if lost:
            yield f"drops the placeholder {min(lost)} from {place}"
        elif "{%" in old and (broken := block_problem(old, str(new))):
            yield f"{place}: {broken}"


def _list_faults(
    old: list[Any], new: list[Any], place: str, known: set[str] | None
) -> Iterator[str]:
    """A list's items may be added, removed or moved, but no item's placeholders may be lost."""
    fresh = [item for item in new if item not in old]
    for number, item in enumerate(old):
        if item in new:
            continue
        inner = f"{place}[{number}]"
        heirs = [other for other in fresh if _name_of(other) == _name_of(item)]
        found = [next(_faults(item, heir, inner, known), None) for heir in heirs]
        if None in found:
            if _variables(item):
                fresh.remove(heirs[found.index(None)])
        elif found and (_variables(item) or _name_of(item)):
            yield str(found[0])
        elif lost := _variables(item):
            yield f"drops the placeholder {min(lost)} from {inner}"


def _is_stray(key: str, siblings: dict[str, Any], known: set[str]) -> bool:
    """Whether a new key is more likely a line that has slipped out of a text."""
    beside_text = any(isinstance(value, str) and "\n" in value for value in siblings.values())
    like_prose = _is_like_prose(key) and not any(map(_is_like_prose, siblings))
    return key not in known and (beside_text or like_prose)


def _is_like_prose(key: str) -> bool:
    return " " in key or key[:1].isupper()


def _sort(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list):
        return "a list"
    return "nothing" if value is None else "a single value"


def _name_of(item: object) -> object:
    return isinstance(item, dict) and next((item[k] for k in _ITEM_NAMES if k in item), False)


def _within(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _within(item)


def _keys(value: object) -> set[str]:
    return {key for part in _within(value) if isinstance(part, dict) for key in part}


def _variables(value: object) -> set[str]:
    texts = [part for part in _within(value) if isinstance(part, str)]
    return {name for text in texts for name in placeholders(text, text, False)}
