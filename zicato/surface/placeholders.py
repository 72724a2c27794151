"""Template placeholders in a text, told apart from the braces and dollars of ordinary writing."""

import functools
import re
from collections import Counter

_NAME = r"[^\W\d]\w*(?:\.\w+|\[\w+\])*"
_FORM = r"(?:![rsa])?(?::[<>^=+#\d,_.%]*[bdefgnsx%]?)?"
_SURE = re.compile(
    r"\{\{-?[ \t]*[#/>^]?[ \t]*[^\W\d][\w.]*(?:[ |\[(][^{}\n]*)?\}\}|\{%.*?%\}|\$\{[^{}\n]+\}"
    rf"|%\(\w+\)[sdrf]|\{{{_NAME}{_FORM}\}}"
)
# These are placeholders in some texts, and an empty object or a shell variable in others.
# Each pattern starts with its sign and looks back from there, which scans much faster.
_POSITIONAL = re.compile(
    rf'\{{(?<!\{{\{{)(?<!": \{{)(?<!":\{{)(?<!\\\w\{{)\d*{_FORM}\}}|%(?<![%\d]%)s\b'
)
_DOLLAR = re.compile(r'\$(?<![\w"`$]\$)[A-Za-z_]\w*')
_FORMAT_FIELD = re.compile(rf"\{{\{{|\}}\}}|\{{(?:{_NAME}|\d*){_FORM}\}}")
_PERCENT_FIELD = re.compile(r"%%|%(?:\(\w+\))?[\d.]*[sdrf]")


def placeholder_problem(old: str, new: str, formatted: bool) -> str | None:
    """`formatted`: the project's code may pass a text through `str.format`."""
    if not any(sign in old or sign in new for sign in "{$%"):
        return None
    were, are = _placeholders(old, old), _placeholders(new, old)
    if dropped := were - are:
        return f"drops the placeholder {min(dropped)}"
    if added := are - were:
        return f"adds the placeholder {min(added)}, which nothing fills in"
    styles = {name[0] for name in were if not name.startswith(("{{", "{%"))}
    if formatted and "{" in styles and _formats(old) and not _formats(new):
        return "has a lone brace, which breaks its template; write braces doubled"
    if (
        "%" in styles
        and "%" not in _PERCENT_FIELD.sub("", old)
        and "%" in _PERCENT_FIELD.sub("", new)
    ):
        return "has a lone %, which breaks its template; write it doubled"
    return None


@functools.lru_cache(maxsize=256)
def _placeholders(text: str, old: str) -> Counter[str]:
    """A name may recur freely, but each positional placeholder takes an argument of its own."""
    found = Counter({"".join(name.split()) for name in set(_SURE.findall(text))})
    if "%s" in old or (_formats(old) and (_SURE.search(old) or _POSITIONAL.search(old))):
        found.update(_POSITIONAL.findall(text))
    if "$" in old and _DOLLAR.search(old):
        names = set(_DOLLAR.findall(text))
        found.update(name for name in names if not name.isupper() or name in old)
    return found


@functools.lru_cache(maxsize=256)
def _formats(text: str) -> bool:
    """Whether `str.format` would find nothing in it but placeholders."""
    return not re.search("[{}]", _FORMAT_FIELD.sub("", text))
