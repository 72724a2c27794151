"""The file of a `prompt` harness: plain text, a template, a list of messages or a .prompty file."""

import contextlib
import functools
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from zicato.base.errors import InvalidInput
from zicato.base.files import parse_json
from zicato.surface.documents import as_text, parse_yaml, split_front_matter, unpacked
from zicato.surface.placeholders import (
    JINJA_EXTENSIONS,
    LATEX,
    MESSAGE_NAMES,
    is_format_string,
    is_jinja,
    jinja_variables,
)

if TYPE_CHECKING:
    from jinja2 import Template

Message = dict[str, str]

HISTORY_NAMES = ("history", "chat_history")

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
ROLE_LINE = re.compile(
    r"(?im)^[ \t]*#?[ \t]*(system|developer|user|assistant|\{\{[^{}\n]*role[^{}\n]*\}\})"
    r"(?:\[[^\n]*\])?[ \t]*:[ \t]*$"
)
# Role lines are marked before the variables are filled in, so that no value can pose as one.
_ROLE_MARK = secrets.token_hex(16)
_FIELD = re.compile(rf"{LATEX.pattern}|\{{\{{|\}}\}}|\$?\{{(?P<name>[^\W\d]\w*)\}}")


class Unfilled(ValueError):
    """A template cannot be filled from the values at hand."""


@dataclass(frozen=True)
class Prompt:
    parts: Sequence[Message]  # a plain text has no role until it is known to hold the message
    jinja: bool = False  # else its variables, if it has any, are {name} or ${name}
    variables: frozenset[str] = frozenset()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    has_settings: bool = False  # the file names a model or its parameters

    def request(
        self,
        message: str,
        context: Mapping[str, Any],
        history: Sequence[Message] = (),
        examples: Sequence[Message] = (),
    ) -> tuple[str, list[Message]]:
        """The system prompt and the turns that ask the model this message. Raises Unfilled."""
        first = history[0]["content"] if history else message
        carriers = self.carriers(first, context)
        values = {**dict.fromkeys(HISTORY_NAMES, history), **self.defaults, **context}
        values |= {name: history for name in HISTORY_NAMES if not values[name]}
        if not (self.jinja or self.is_filled_by(first, context)):
            values = {}
        parts = self._filled(values | dict.fromkeys(carriers, message))
        # The parts that hold the message are those that change with it.
        others = self._filled(values | dict.fromkeys(carriers, f"?{message}?"))
        system = []
        turns: list[Message] = []
        asking = None
        for part in parts:
            holds = part not in others
            role = part["role"] or ("user" if holds else "system")
            if role == "system":
                system.append(part["content"])
                continue
            if holds and role == "user":
                asking = len(turns)
            turns.append({"role": role, "content": part["content"]})
        if asking is None:
            asking = len(turns)
            turns.append({"role": "user", "content": message})
        writes_history = any(
            name in self.variables and values.get(name) is history for name in HISTORY_NAMES
        )
        turns[asking:asking] = examples if writes_history else [*examples, *history]
        return "\n\n".join(system), turns

    def carriers(self, message: str, context: Mapping[str, Any]) -> set[str]:
        """The variables that stand for the user's message."""
        equal = {name for name in self.variables if context.get(name) == message}
        usual = self.variables.intersection(MESSAGE_NAMES) - context.keys()
        return equal or (set(usual) if len(usual) == 1 else set())

    def is_filled_by(self, message: str, context: Mapping[str, Any]) -> bool:
        """Whether these give any of its variables. If no entry does, `{label}` is only writing."""
        return bool(self.carriers(message, context) or self.variables & context.keys())

    def looks_inside(self, name: str) -> bool:
        """Whether it loops over this variable, or takes a field of it."""
        use = re.compile(rf"\{{[{{%][^}}]*?(?:\b{name}[.\[]|\bin {name}\b)")
        return any(use.search(part["content"]) for part in self.parts)

    def text(self, values: Mapping[str, Any]) -> str:
        """All of it as one text. Raises Unfilled."""
        return "\n\n".join(part["content"] for part in self._filled(values))

    def _filled(self, values: Mapping[str, Any]) -> list[Message]:
        if not self.jinja and self.variables.isdisjoint(values):
            texts = [part["content"] for part in self.parts]
        else:
            fill = fill_jinja if self.jinja else _fill_fields
            texts = [fill(part["content"], values) for part in self.parts]
        filled = []
        for part, text in zip(self.parts, texts, strict=True):
            first, *marked = text.split(_ROLE_MARK)
            filled.append({"role": part["role"], "content": first.strip() if marked else first})
            for role, content in zip(marked[::2], marked[1::2], strict=True):
                if role.lower() not in _ROLES:
                    raise Unfilled(f"{role!r} is not a role")
                filled.append({"role": _ROLES[role.lower()], "content": content.strip()})
        return [part for part in filled if part["content"].strip()]


def read_prompt(path: str, text: str) -> Prompt:
    try:
        return _read(PurePosixPath(path).suffix.lower(), text)
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None


def template(text: str) -> Prompt:
    """A text with variables in either style. ValueError if it does not parse."""
    return _with_variables([{"role": "", "content": text}], {})


def fill_jinja(text: str, values: Mapping[str, Any]) -> str:
    """In a sandbox, since a proposer may have written it. Raises Unfilled."""
    try:
        return _compiled(text).render(values)
    except Exception as error:  # an expression in a template can raise anything
        raise Unfilled(str(error)) from None


def _read(suffix: str, text: str) -> Prompt:
    if suffix == ".prompty":
        header, body = split_front_matter(text.lstrip())
        if header is None and text.lstrip().startswith("---"):
            raise ValueError("its front matter needs keys, and a closing --- line")
        marked = ROLE_LINE.sub(rf"{_ROLE_MARK}\g<1>{_ROLE_MARK}", body)
        return _with_variables([{"role": "system", "content": marked}], header or {})
    documents: list[Any] = []
    try:
        if suffix in (".json", ".yaml", ".yml"):
            documents = [parse_json(text)] if suffix == ".json" else parse_yaml(text)
    except ValueError as error:
        if re.search(r"""\brole["']?\s*:""", text):
            raise ValueError(f"not a valid list of messages: {error}") from None
    match documents:
        case [{"messages": list(messages)}]:
            return _with_variables(list(map(_message, messages)), documents[0])
        case [[*messages]] if any(isinstance(item, dict) and "role" in item for item in messages):
            return _with_variables(list(map(_message, messages)), {})
    return template(text)


def _message(item: object) -> Message:
    match item:
        case {"role": str(role), "content": str(content)} if role.lower() in _ROLES:
            return {"role": _ROLES[role.lower()], "content": content}
        case {"role": role, "content": [*parts]}:
            with contextlib.suppress(KeyError, TypeError):
                return _message({"role": role, "content": "\n".join(p["text"] for p in parts)})
    raise ValueError(
        "each message needs a role (system, user or assistant) and text as its content; "
        "in YAML, put quotes around a text that starts with {{"
    )


def _with_variables(parts: Sequence[Message], header: Mapping[str, Any]) -> Prompt:
    texts = [part["content"] for part in parts]
    names = {found["name"] for text in texts for found in _FIELD.finditer(text) if found["name"]}
    # Beside {question}, \boxed{{answer}} is a formula with its braces escaped.
    escaped = re.compile(r"\\[A-Za-z]+\{\{\w+\}\}" if names else "(?!)")
    jinja = any(is_jinja(escaped.sub("", text)) for text in texts)
    if jinja:
        names = set()
        for found in map(jinja_variables, texts):
            if isinstance(found, str):
                raise ValueError(
                    f"not a valid Jinja template: {found}; put braces that are only text "
                    "between {% raw %} and {% endraw %}"
                )
            names |= found
    return Prompt(parts, jinja, frozenset(names), _defaults(header), "model" in header)


def _defaults(header: Mapping[str, Any]) -> dict[str, Any]:
    """A .prompty file gives its inputs as a mapping or as a list. Its samples are no defaults."""
    inputs = header.get("inputs")
    if isinstance(inputs, list):
        inputs = {item.get("name"): item for item in inputs if isinstance(item, dict)}
    if not isinstance(inputs, dict):
        return {}
    described = {name: item for name, item in inputs.items() if isinstance(item, dict)}
    return {name: item["default"] for name, item in described.items() if "default" in item}


def _fill_fields(text: str, values: Mapping[str, Any]) -> str:
    def value(found: re.Match[str]) -> str:
        if not (name := found["name"]):
            is_escape = found[0] in ("{{", "}}") and is_format_string(text)
            return found[0][0] if is_escape else found[0]
        if name not in values:
            raise Unfilled(f"{name!r} is undefined")
        # In Python's `${amount}`, the dollar is text.
        keeps_dollar = found[0].startswith("$") and re.search(r"(?<![${])\{\w+\}", text)
        return ("$" if keeps_dollar else "") + as_text(values[name])

    return _FIELD.sub(value, text)


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> "Template":
    import jinja2
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Optional(jinja2.StrictUndefined):
        """`{% if notes %}` may ask for what is not there."""

        def __bool__(self) -> bool:  # type: ignore[override]
            return False

    environment = ImmutableSandboxedEnvironment(
        undefined=Optional,
        keep_trailing_newline=True,
        extensions=JINJA_EXTENSIONS,
        finalize=lambda value: as_text(value) if isinstance(value, dict | list | None) else value,
    )
    # promptfoo's templates use these two.
    environment.filters["dump"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.filters["load"] = unpacked
    return environment.from_string(text)
