"""Keeping other people's text as text: in a prompt, in Markdown and on a terminal."""

import hashlib
import re
from collections.abc import Iterable

from zicato.events import Event, Handoff, Reasoning, Reply, ToolObserved, UserTurn

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clip(text: str, limit: int) -> str:
    """Cut the middle, since a text's start and end usually say the most."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    return f"{text[:head]}[… {len(text) - limit} characters cut …]{text[head - limit :]}"


def one_line(text: str, limit: int = 100) -> str:
    line = printable(" ".join(text[: limit * 20].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def printable(text: str) -> str:
    """Show control characters as escapes, so that they cannot drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def quote(label: str, text: str) -> str:
    """Delimit text in a prompt. The tag holds the text's own hash, so the text cannot close it."""
    mark = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return f"<{label}-{mark}>\n{text}\n</{label}-{mark}>"


def markdown(text: str, limit: int = 400) -> str:
    """Text for one line or table cell of Markdown."""
    escaped = re.sub(r"([\\`*_\[\]<>|#~&!@$:]|^[-+](?= ))", r"\\\1", one_line(text, limit))
    # Forges find mentions, references and addresses after rendering; a word joiner hides them.
    return re.sub(r"(@(?=\w)|#(?=\d)|www(?=\.))", r"\1&#8288;", escaped)


def code_block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def narrate(events: Iterable[Event], limit: int = 4000) -> str:
    """A run for a model to read. Later lines of a step are indented, so none can pose as a step."""
    steps = []
    for event in events:
        match event:
            case UserTurn():
                steps.append(f"user: {clip(event.text, limit)}")
            case Reply():
                steps.append(f"agent: {clip(event.text, limit)}")
            case Reasoning():
                steps.append(f"agent's notes: {clip(event.text, limit)}")
            case Handoff():
                steps.append(f"handed to: {event.agent_name}")
            case ToolObserved():
                ending = f"ERROR {event.error_message}" if event.is_error else event.result_preview
                call = f"{event.tool_name}({clip(event.args_preview, limit // 2)})"
                steps.append(f"tool: {call} -> {clip(ending, limit // 2)}")
    return "\n".join("\n    ".join(step.splitlines()) for step in steps)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
