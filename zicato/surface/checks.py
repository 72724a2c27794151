"""What a candidate must pass before a run is spent on it."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import PurePosixPath

from zicato.files import parse_json, unix_lines
from zicato.redact import MASK
from zicato.surface.points import MARKER, Point, Surface

GROWTH = 4000  # characters
MORE_EXAMPLES = 200
EXAMPLES_GROWTH = 60_000

_PLACEHOLDER = re.compile(
    r"\{\{[^\S\n]*[^\W\d][^{}\n\"]*\}\}|\{%.*?%\}|\$\{[^{}\n]+\}|%\(\w+\)[sdrf]"
    r"|\{(?:[^\W\d][\w.\[\]]*|\d*)(?:![rsa])?(?::[^{}\s\"']*)?\}|\$[A-Za-z_]\w*"
)
_ELIDED = re.compile(
    r"(?im)^\W*(?:\.\.\.|…)?\W*(?:rest|remainder) (?:of .{1,30})?(?:unchanged|as before|the same)"
    r"|\[(?:\.\.\.|…|unchanged|truncated)\]|characters cut …\]"
)
_DANGLING = re.compile(r"(?:[,(]|\b(?:the|an?|and|or|to|of|with|if|when|that))\s*\Z")


def problem(surface: Surface, texts: Mapping[str, str], first: Mapping[str, str]) -> str | None:
    """Why these new texts cannot be run, if they cannot. `first` has each point's first text."""
    for id, text in texts.items():
        point = surface.points[id]
        if found := _text_problem(point, text, first.get(id, point.text)):
            return f"{id}: {found}"
    try:
        files = surface.files(texts)
    except ValueError as error:
        return str(error)
    for path, file in files.items():
        was = surface.tree.get(path)
        if (error_text := _syntax_error(path, file.data)) and not (
            was and _syntax_error(path, was.data)
        ):
            return f"breaks the syntax of {path}: {error_text}"
    return None


def whole_problem(point: Point, old: str, new: str) -> str | None:
    """Why a proposed text cannot be trusted in any part, if it cannot."""
    if len(new) > len(old) + 10 * max(len(old), EXAMPLES_GROWTH):
        return "grows far past its limit"
    stub = new.rstrip()
    mid_line = old.startswith(stub) and old[len(stub) :].split("\n")[0].strip()
    open_fence = new.count("```") % 2 > old.count("```") % 2
    dangling = _DANGLING.search(new[-40:]) and not _DANGLING.search(old[-40:])
    unfinished = (mid_line and not stub.endswith((".", "!", "?"))) or open_fence or dangling
    abridged = len(_ELIDED.findall(new)) > len(_ELIDED.findall(old))
    if abridged or not stub or (point.is_prose and unfinished):
        return "looks cut off or abridged; give the whole new text"
    return None


def read_examples(text: str) -> list[dict[str, str]]:
    """The lines of an examples file. ValueError names the first bad one."""
    examples = []
    for number, line in enumerate(unix_lines(text).split("\n"), 1):
        if not line.strip():
            continue
        try:
            example = parse_json(line)
        except ValueError as error:
            raise ValueError(f"line {number} is not valid JSON: {error}") from None
        if not isinstance(example, dict) or not {"input", "output"} <= example.keys():
            raise ValueError(f'line {number} is not an object with "input" and "output"')
        examples.append({key: _as_text(example[key]) for key in ("input", "output")})
    return examples


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text_problem(point: Point, text: str, first: str) -> str | None:
    if text.count(MASK) > point.text.count(MASK):
        return f"holds {MASK}, which stands for a secret"
    if point.sort == "examples":
        return _examples_problem(text, first)
    if len(text) > (limit := max(2 * len(first), len(first) + GROWTH)):
        return f"grows past its limit of {limit:,} characters"
    if "\0" in text or MARKER.findall(text) != MARKER.findall(point.text):
        return "adds or changes a zicato:mutable marker or a NUL character"
    if point.text.strip() and not text.strip():
        return "leaves nothing of the text"
    if not point.is_prose or point.fields is not None:
        return None
    old, new = _placeholders(point.text), _placeholders(text)
    if old - new:
        return f"drops the placeholder {min(old - new)}"
    if new - old:
        return f"adds the placeholder {min(new - old)}, which nothing fills in"
    if old and _formats(point.text) and not _formats(text):
        return "has a lone brace, which breaks its template; write braces doubled"
    return None


def _placeholders(text: str) -> set[str]:
    return {"".join(found.split()) for found in _PLACEHOLDER.findall(text)}


def _formats(text: str) -> bool:
    """Whether `str.format` would find nothing in it but placeholders."""
    rest = _PLACEHOLDER.sub("", text).replace("{{", "").replace("}}", "")
    return "{" not in rest and "}" not in rest


def _examples_problem(text: str, first: str) -> str | None:
    if len(text) > len(first) + EXAMPLES_GROWTH or (
        text.count("\n") > first.count("\n") + MORE_EXAMPLES
    ):
        return f"grows by over {MORE_EXAMPLES} examples or {EXAMPLES_GROWTH:,} characters"
    try:
        read_examples(text)
    except ValueError as error:
        return str(error)
    return None


def _syntax_error(path: str, data: bytes) -> str:
    try:
        match PurePosixPath(path).suffix.lower():
            case ".py":
                compile(data, path, "exec", dont_inherit=True)
            case ".json":
                parse_json(data.decode("utf-8-sig"))
            case ".toml":
                tomllib.loads(data.decode("utf-8-sig"))
            case ".yaml" | ".yml":
                import yaml

                list(yaml.compose_all(data, yaml.SafeLoader))
            case ".j2" | ".jinja" | ".jinja2":
                import jinja2

                jinja2.Environment().parse(data.decode("utf-8-sig"))
    except Exception as error:  # each parser has errors of its own
        return str(error)
    return ""
