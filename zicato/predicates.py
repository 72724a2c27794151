"""Built-in predicates that compare the reply with an entry's `expected`."""

import json
import re
import unicodedata

from zicato.plugins import RunResult

_FENCE = re.compile(r"\A\s*```\w*\n(.*)\n```\s*\Z", re.S)
_NUMBER_START = re.compile(r"-[$€£]?\.?\d|\.\d")
_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]"  # of a script that spaces its words


def exact(result: RunResult) -> bool:
    """The reply is the answer, ignoring case and the space and punctuation around it."""
    reply = _FENCE.sub(r"\1", result.final_output)
    if isinstance(result.expected, dict | list):
        try:
            return bool(json.loads(reply) == result.expected)
        except ValueError:
            return False
    return _core(reply) == _core(_answer(result))


def contains(result: RunResult) -> bool:
    """The reply holds the answer as whole words: `card` is not in `card_arrival`, nor 4 in 4.5."""
    answer = _core(_answer(result))
    start = rf"(?<!{_LETTER})" if re.match(_LETTER, answer) else ""
    end = rf"(?!{_LETTER}|[+#]|-{_LETTER})" if re.match(_LETTER, answer[-1:]) else ""
    if answer[:1].isdigit():
        start += r"(?<!\d,)(?<![-.])"
    elif start:
        start += rf"(?<!{_LETTER}-)"
    if answer[-1:].isdigit():
        end += r"(?![.,]\d)"
    return bool(answer and re.search(start + re.escape(answer) + end, _plain(result.final_output)))


def _answer(result: RunResult) -> str:
    if isinstance(result.expected, str):
        return result.expected
    return json.dumps(result.expected, ensure_ascii=False)


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFC", text.casefold())
    return " ".join(folded.replace("\u2019", "'").split())


def _core(text: str) -> str:
    """Without its wrapping. The signs of -5, .5, 5%, A- and C# are part of the answer."""
    text = _plain(text)
    start, end = 0, len(text)
    while start < end and _wraps(text[start]) and not _NUMBER_START.match(text, start):
        start += 1
    while start < end and _wraps(text[end - 1]):
        if text[end - 1] in "%#-" and text[end - 2].isalnum():
            break
        end -= 1
    return text[start:end] or text


def _wraps(char: str) -> bool:
    return char in " `" or unicodedata.category(char).startswith("P")
