"""Other people's text: reading it, and keeping it text in a prompt, in Markdown or a terminal."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

from zicato.base.events import Event, Handoff, Reasoning, Reply, ToolObserved, UserTurn

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SCRIPTS = {
    "han": "[\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]",
    "hiragana": "[\u3041-\u309f]",
    "katakana": "[\u30a1-\u30ff\uff66-\uff9f]",
    "thai": "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]",  # Lao, Burmese and Khmer too
}
# Without a dictionary these scripts split only into letters. Each counts as this part of a word:
# rough figures, from a Chinese word of under two characters and a Thai one of about three letters.
_WORDS_PER_LETTER = {"han": 0.6, "thai": 0.3}


def without_thinking(text: str) -> str:
    """A reply without the `<think>` block that a reasoning model puts before its answer."""
    if "<" not in text:
        return text
    opening = re.compile(r"\s*<(think|thinking)>\s*", re.I)
    if not opening.match(text):
        # Some chat templates write the opening tag themselves. Data or prose may only mention one.
        end = re.search(r"(?<![ `'\"])</think>|</think>(?=\r?\n)", text)
        if not end or "<think>" in text[: end.start()] or re.match(r'\s*(?:[{\["]|```)', text):
            return text
        return text[end.end() :].lstrip()
    while block := opening.match(text):
        end = re.search(rf"</{block[1]}>\s*", text, re.I)
        text = text[end.end() :] if end else ""  # cut off before it answered
    return text


def words(text: str) -> list[str]:
    """In lower case. Each Chinese character is one, and so is each run of kana."""
    if text.isascii():
        return re.findall(r"\w+", text.lower())
    return list(_words(unicodedata.normalize("NFKC", text).casefold()))


def word_count(text: str) -> int:
    """About as many as the same text would have in a language that spaces its words."""
    return round(sum(_WORDS_PER_LETTER.get(script_of(word[0]), 1) for word in words(text)))


@functools.cache
def script_of(char: str) -> str:
    """The name of a script with no spaces; "spaced" for another letter, mark or digit; or empty."""
    if char != "_" and unicodedata.category(char)[0] not in "LMN":
        return ""
    if char.isascii():
        return "spaced"
    return next((name for name, letters in _SCRIPTS.items() if re.match(letters, char)), "spaced")


def _words(text: str) -> Iterator[str]:
    for script, run in itertools.groupby(text, script_of):
        if script in _WORDS_PER_LETTER:
            yield from re.findall(r".\W*", "".join(run))  # a letter with its marks
        elif script:
            yield "".join(run)


def clip(text: str, limit: int) -> str:
    """Cut the middle, since a text's start and end usually say the most."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    return f"{text[:head]}[… {len(text) - limit} characters cut …]{text[head - limit :]}"


def one_line(text: str, limit: int = 100) -> str:
    beginning = text[: limit * 20]  # enough to fill the line, even if it is mostly spaces
    line = printable(" ".join(beginning.split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def printable(text: str) -> str:
    """Show control characters as escapes, so that they cannot drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def quote(label: str, text: str) -> str:
    """Delimit text in a prompt. The tag holds the text's own hash, so the text cannot close it."""
    import hashlib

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
