"""From the parts of a row's task to the user's turns and the prompt's variables."""

import ast
import contextlib
import re
import string
from collections.abc import Sequence
from typing import Any

from zicato.base.errors import InvalidInput
from zicato.base.text import one_line
from zicato.contract.importing.columns import (
    BACKGROUND,
    CHOICES,
    INPUTS,
    INSTRUCTIONS,
    choice_columns,
)
from zicato.contract.importing.messages import Message, messages_in
from zicato.contract.importing.rows import (
    ImportOptions,
    Notes,
    Row,
    get,
    is_empty,
    last_step,
    listed,
    mapping,
    text_of,
)
from zicato.contract.tables import column_key
from zicato.surface.documents import unpacked
from zicato.surface.prompts import Prompt, Unfilled, template

LETTERS = string.ascii_uppercase

_BOOKKEEPING = re.compile(r"(?:.*_)?id|.*Id|timestamp|config|callbacks|metadata|model|stream")
_LABELLED = re.compile(r"\s*\(?([A-Za-z])\s?[).:]\s+(.*)", re.S)


def compose(rows: Sequence[Row], options: ImportOptions, notes: Notes) -> list[str]:
    """Give each row its turns and context. Returns the parts' names, the message's first."""
    names = list(dict.fromkeys(name for row in rows for name in row.task))
    usual = _main_part(rows, names, options)
    layout = _layout(options)
    systems = {_system(messages_in(row.task.get(usual))) for row in rows}
    for row in rows:
        if row.skipped or row.persona:
            continue
        main = usual if usual in row.task else _main_part([row], list(row.task), options)
        variables = _variables(row, options)
        if layout:
            _by_template(row, layout)
        else:
            _by_parts(row, main, variables, options, notes, len(systems) == 1)
        if not (row.turns or row.skipped):
            row.skipped = f"{main!r} is empty" if main else "the task is empty"
        if options.prompt and row.turns:
            _keep_variables(row, options.prompt, variables, "" if layout else main)
    return sorted(layout.variables) if layout else sorted(names, key=lambda name: name != usual)


def _layout(options: ImportOptions) -> Prompt | None:
    if options.template is None:
        return None
    try:
        layout = template(options.template.replace("\\n", "\n"))
    except ValueError as error:
        raise InvalidInput(f"--template: {error}") from None
    if not layout.variables:
        raise InvalidInput("--template names no column; write one as {{question}}")
    return layout


def _main_part(rows: Sequence[Row], names: Sequence[str], options: ImportOptions) -> str:
    """The part that is the user's message."""
    if not names:
        return ""
    named = [column_key(last_step(name)) for name in options.input]
    if len(named) == 1 and (found := [name for name in names if column_key(name) in named]):
        return found[0]
    aside = (*INSTRUCTIONS, *BACKGROUND, *CHOICES, *map(column_key, choice_columns(names)))

    def rank(name: str) -> tuple[bool, int, bool, int]:
        cells = [row.task.get(name) for row in rows]
        key = column_key(name)
        usual = -INPUTS.index(key) if key in INPUTS else -len(INPUTS)
        is_chat = key not in aside and any(map(messages_in, cells))
        variety = sum(map(len, {cell for cell in map(unpacked, cells) if isinstance(cell, str)}))
        return is_chat, usual, key not in aside, variety

    return max(names, key=rank)


def _variables(row: Row, options: ImportOptions) -> dict[str, Any]:
    """The row's values for the prompt's variables. Its answer is never one of them."""
    found = {}
    for name in options.variables:
        if row.answer_name and column_key(name) == column_key(last_step(row.answer_name)):
            continue
        value = get(row.task, name)
        if value is None:
            value = get(row.cells, f"metadata.{name}")
        if value is not None:
            found[name] = value
    return found


def _by_template(row: Row, layout: Prompt) -> None:
    values = {name: _either(row, name) for name in layout.variables}
    values = {
        name: unpacked(value) if layout.looks_inside(name) else value
        for name, value in values.items()
        if value is not None
    }
    try:
        if not values:
            raise Unfilled(f"{min(layout.variables)!r} is undefined")
        row.turns = list(filter(None, [text_of(layout.text(values))]))
    except Unfilled as error:
        row.skipped = f"--template cannot be filled: {error}"
    if offered := next((name for name in values if column_key(name) in CHOICES), None):
        row.choices = _choices(values[offered])


def _either(row: Row, name: str) -> Any:
    value = get(row.cells, name)
    return get(row.task, name) if value is None else value


def _by_parts(
    row: Row,
    main: str,
    variables: dict[str, Any],
    options: ImportOptions,
    notes: Notes,
    shared: bool,
) -> None:
    """Lay the parts out around the message. `shared`: every row has the same system message."""
    in_prompt = set(map(column_key, variables))
    parts = {name: cell for name, cell in row.task.items() if name != main and not is_empty(cell)}
    labels = choice_columns(parts)
    row.choices = {
        labels[name]: text_of(parts[name]) for name in sorted(labels, key=labels.__getitem__)
    }
    shows_choices = bool(labels) and in_prompt.isdisjoint(map(column_key, labels))
    above: list[str] = []
    below = []
    for name, cell in parts.items():
        key = column_key(name)
        if key in CHOICES and (choices := _choices(cell)):
            row.choices = choices
            shows_choices = key not in in_prompt
        elif key in in_prompt or name in labels:
            continue
        elif row.recording and not options.input and _BOOKKEEPING.fullmatch(name):
            notes[f"Left out the recorded {name!r}, which is no part of what the user asked"] += 1
        elif key in INSTRUCTIONS:
            above.insert(0, text_of(cell))
        elif key in CHOICES:
            below.append(text_of(cell))
        else:
            above.append(_labelled(name, cell))
    if shows_choices:
        below.append("\n".join(map("({}) {}".format, LETTERS, row.choices.values())))
    cell = row.task.get(main)
    if messages := messages_in(cell):
        turns = _user_turns(row, messages, notes)
        if beside := sorted(mapping(cell).keys() - {"messages", "contents", "role", "content"}):
            notes[f"Left out what stands beside the messages: {one_line(listed(beside), 300)}"] += 1
        if row.recording:
            row.recording.said = [m.text for m in messages if m.role == "assistant" and m.text]
        system = _system(messages)
        if system and turns not in ([], [system]):
            above[:0] = _kept_system(row, system, options, notes, shared)
    else:
        needs_label = len(above) > sum(column_key(name) in INSTRUCTIONS for name in parts)
        turns = [_labelled(main, cell) if needs_label and not is_empty(cell) else text_of(cell)]
        if needs_label and turns[0] and column_key(main) not in INPUTS:
            # The message was guessed from the whole file, so the layout must not depend on it.
            order = [_labelled(name, part) for name, part in row.task.items()]
            *above, turns[0] = sorted(
                [*above, turns[0]], key=lambda text: order.index(text) if text in order else -1
            )
    has_instruction = any(column_key(name) == "instruction" for name in parts)
    if turns and (turns[0] or has_instruction):
        turns[0] = "\n\n".join(filter(None, [*above, turns[0]]))
        turns[-1] = "\n\n".join([turns[-1], *below])
        row.turns = turns


def _labelled(name: str, cell: Any) -> str:
    is_texts = isinstance(cell, list) and all(isinstance(item, str) for item in cell)
    text = "\n".join(f"- {text_of(item)}" for item in cell) if is_texts else text_of(cell)
    return f"{name}:\n{text}" if "\n" in text or is_texts else f"{name}: {text}"


def _choices(cell: Any) -> dict[str, str]:
    """The options by their labels; by their places from 0, where they have none."""
    cell = unpacked(cell)
    if isinstance(cell, str) and cell.startswith("["):
        # As pandas writes a list. NumPy's spelling has no commas, and would read as one item.
        with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            cell = ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell))
    if isinstance(cell, str):
        if re.match(r"\(?[Aa]\s?[).:]\s", cell):  # already laid out
            return {}
        cell = cell.split(next((mark for mark in "\n|;" if mark in cell), ","))
    match cell:
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            choices = dict(zip(map(text_of, labels), map(text_of, texts), strict=True))
        case dict():
            choices = {label: text_of(text) for label, text in cell.items()}
        case [{"label": _, "text": _}, *_]:
            choices = {text_of(get(one, "label")): text_of(get(one, "text")) for one in cell}
        case list():
            texts = list(map(text_of, cell))
            found = [m for m in map(_LABELLED.fullmatch, texts) if m]
            if "".join(m[1].upper() for m in found) == LETTERS[: len(texts)]:
                texts = [m[2] for m in found]
            choices = {str(place): text for place, text in enumerate(texts)}
        case _:
            choices = {}
    return choices if 1 < len(choices) <= len(LETTERS) else {}


def _user_turns(row: Row, messages: Sequence[Message], notes: Notes) -> list[str]:
    if any(message.has_media for message in messages if message.role == "user"):
        row.skipped = "a message holds an image, a sound or a file, and entries are text"
        return []
    turns: list[str] = []
    answered = True
    for message in messages:
        if message.role == "user" and message.text:
            turns.append(message.text if answered else f"{turns.pop()}\n\n{message.text}")
            answered = False
        elif message.role == "assistant":
            answered = True
    if not turns and not row.recording and _system(messages):
        return [_system(messages)]  # some OpenAI evals ask in a system message alone
    if not turns:
        row.skipped = "the conversation has no message from the user"
    if len(turns) > 1:
        notes["Only the user's turns are replayed; the agent gives its own replies"] += 1
    return turns


def _system(messages: Sequence[Message]) -> str:
    """OpenAI evals give their worked examples as system messages with names."""
    return "\n\n".join(
        f"{message.name.replace('_', ' ')}: {message.text}" if message.name else message.text
        for message in messages
        if message.role == "system" and message.text
    )


def _kept_system(
    row: Row, system: str, options: ImportOptions, notes: Notes, shared: bool
) -> list[str]:
    """A data set's system message is part of its task; a recorded one is the agent's own prompt."""
    own = [part["content"].split() for part in options.prompt.parts] if options.prompt else []
    if system.split() in own or (row.recording and shared):
        notes["The system message is taken for the agent's own prompt, and left out"] += 1
    elif row.recording:
        row.context["system"] = system
        notes["The recorded system messages differ; each is in its entry's context"] += 1
    else:
        notes["The system message is put before the user's first message"] += 1
        return [system]
    return []


def _keep_variables(row: Row, prompt: Prompt, variables: dict[str, Any], main: str) -> None:
    carrier = next((name for name in variables if column_key(name) == column_key(main)), None)
    for name, value in variables.items():
        if prompt.looks_inside(name):
            row.context[name] = unpacked(value)
        elif name != carrier:
            row.context[name] = value
    # The message fills a lone variable with a usual name anyway.
    if carrier and carrier not in prompt.carriers(row.turns[0], row.context):
        row.context.setdefault(carrier, row.turns[0])
