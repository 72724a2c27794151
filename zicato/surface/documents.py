"""Between texts and JSON values, for prompt files and data sets alike."""

import contextlib
import json
import re
from typing import Any

from zicato.base.files import MAX_NESTING, parse_json

FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$\n?", re.S | re.M)

# An alias repeats a value, so a small file can stand for billions. Honest files stay far below.
MAX_VALUES_PER_CHARACTER = 100

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d{1,14})?", re.A)


def parse_yaml(text: str) -> list[Any]:
    """Each document. ValueError names the line of a fault.

    A value stays as it was typed: YAML 1.1 would read `no` as false, `007` as 7 and `12:30` as 750.
    """
    import yaml

    allowed = MAX_VALUES_PER_CHARACTER * (len(text) + 1)

    def value(node: yaml.Node, depth: int) -> Any:
        nonlocal allowed
        allowed -= 1
        if depth > MAX_NESTING or allowed < 0:
            raise ValueError("nested too deeply, or its aliases repeat too much")
        if isinstance(node, yaml.ScalarNode):
            quoted = node.style or node.tag.endswith(":str")
            return node.value if quoted else _scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [value(item, depth + 1) for item in node.value]
        fields: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, item in node.value:
            # An unquoted {{ variable }} is a mapping whose key is a mapping.
            name = key.value if isinstance(key.value, str) else json.dumps(value(key, depth + 1))
            found = value(item, depth + 1)
            if key.tag.endswith(":merge"):
                bases = found if isinstance(found, list) else [found]
                for base in bases:
                    inherited = base | inherited
            elif name in fields:
                raise ValueError(f"line {key.start_mark.line + 1}: duplicate key {name!r}")
            else:
                fields[name] = found
        return inherited | fields

    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        return [value(node, 0) for node in yaml.compose_all(text, loader)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: {error.problem}") from None
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def split_front_matter(text: str) -> tuple[dict[str, Any] | None, str]:
    """The fields between two `---` lines at the top, if there are any, and the text below."""
    if found := FRONT_MATTER.match(text):
        match parse_yaml("\n" + found[1]):  # the empty line keeps the line numbers right
            case [dict(fields)]:
                return fields, text[found.end() :]
            case []:
                return {}, text[found.end() :]
    return None, text


def as_text(value: object) -> str:
    """Text as it is, nothing for None, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def unpacked(value: Any) -> Any:
    """The list or object that a text holds as JSON. Anything else stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return parse_json(value)
    return value


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _NUMBER.fullmatch(text) and str(number := json.loads(text)) == text:
        return number
    return text
