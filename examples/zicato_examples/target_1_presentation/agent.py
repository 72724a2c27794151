"""An agent that writes slide decks with Claude, on the plain anthropic SDK."""

import re
from pathlib import Path
from typing import Any

import anthropic

import zicato

MODEL = "claude-haiku-5-5"
MAX_STEPS = 12

client = anthropic.Anthropic()

# zicato:mutable id="system_prompt"
SYSTEM = """\
You make slide presentations. Write each deck in Markdown, with a heading such as "# Slide 1: Title"
for every slide, and save it. Then tell the user what is on the slides."""

# zicato:mutable id="save_deck_description"
SAVE_DECK = "Save a deck."

# zicato:mutable id="open_deck_description"
OPEN_DECK = "Open a deck."

# zicato:mutable id="list_decks_description"
LIST_DECKS = "List decks."


@zicato.tool
def save_deck(session: zicato.Session, title: str, markdown: str) -> str:
    name = "-".join(re.findall(r"\w+", title.lower())) + ".md"
    (session.scratch / name).write_text(markdown, encoding="utf-8")
    return f"Saved as {name}"


@zicato.tool
def open_deck(session: zicato.Session, name: str) -> str:
    if name not in _decks(session.scratch):
        raise FileNotFoundError(f"there is no deck file named {name!r}")
    return (session.scratch / name).read_text(encoding="utf-8")


@zicato.tool
def list_decks(session: zicato.Session) -> str:
    return "\n".join(_decks(session.scratch)) or "There are no decks yet."


def _decks(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("*.md"))


def _describe(name: str, description: str, *parameters: str) -> anthropic.types.ToolParam:
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "input_schema": schema}


FUNCTIONS: dict[str, Any] = {f.__name__: f for f in (save_deck, open_deck, list_decks)}
TOOLS = [
    _describe("save_deck", SAVE_DECK, "title", "markdown"),
    _describe("open_deck", OPEN_DECK, "name"),
    _describe("list_decks", LIST_DECKS),
]


def _use(call: anthropic.types.ToolUseBlock, session: zicato.Session) -> dict[str, Any]:
    result = {"type": "tool_result", "tool_use_id": call.id}
    if call.name not in FUNCTIONS:
        session.observe_tool(call.name, call.input, error="no such tool", mismatch=True)
        return result | {"content": "no such tool", "is_error": True}
    try:
        return result | {"content": FUNCTIONS[call.name](session, **call.input)}
    except (OSError, TypeError) as error:
        return result | {"content": str(error), "is_error": True}


def run(message: str, session: zicato.Session) -> str:
    # The history has no tool results, so a later turn must find its deck again.
    messages: list[Any] = [*session.history, {"role": "user", "content": message}]
    for _ in range(MAX_STEPS):
        reply = client.messages.create(
            model=MODEL, max_tokens=8192, system=SYSTEM, tools=TOOLS, messages=messages
        )
        text = "".join(block.text for block in reply.content if block.type == "text")
        if reply.stop_reason != "tool_use":
            return text or "I have nothing to add."
        if text:
            session.reason(text)
        results = [_use(block, session) for block in reply.content if block.type == "tool_use"]
        messages.append({"role": "assistant", "content": reply.content})
        messages.append({"role": "user", "content": results})
    return "I could not finish the deck."
