"""Whether a text is an answer, or holds it."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from zicato.base.files import json_value_end, parse_json
from zicato.base.text import script_of
from zicato.predicates.numbers import as_number, numbers_in

MOST_WRAPPINGS = 8
MOST_JSON_STARTS = 200  # each costs a parse of the rest of the reply

_FENCE = re.compile(r"```(?:[\w+-]*[ \t]*\r?\n|json\b)?(.*?)```", re.S | re.I)
_VARIANTS = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2012\u2013\u2212",
    "''\"\"-----",
    "\u200b\u2060\ufeff\ufe0f",
)
_STOPS = ".!?,;:。、।…؟"
# Each pattern's group is what remains. An answer's own brackets, signs and stars are part of it.
_AROUND_AN_ANSWER = [
    r'"([^"]+)"',
    r"'(.+)'",
    r"[「『«„](.+)[」』»\"]",
    r"\(([a-z])\)",
    r"(.*\w[)\"']?)[.。।]",
    r"[¡¿]?(.*[^\W\d]{2})[!?؟]",
    r"\$([^$]+)\$",
]
_AROUND_A_REPLY = [
    rf"[¡¿]?(.*[^{_STOPS}])[{_STOPS}]+",
    *_AROUND_AN_ANSWER,
    r"\*{1,3}([^*](?:.*[^*])?)\*{1,3}",
    r"_([^_](?:.*[^_])?)_",
    r"`{1,2}([^`]+)`{1,2}",
    r"\$\$(.+)\$\$",
    r"\\[(\[](.+)\\[)\]]",
    r"\\boxed\{(.+)\}",
    r"\((-?[\w.]+)\)",
    r"\[([^\W\d]\w*)\]",
    r"([a-z])\)",
    r"(?:[-*•]|#+) (\D.+)",
]
_BRACKETS = set("()[]{}<>")


def answer_text(answer: object) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def plain(text: str) -> str:
    """One spelling for what looks or means the same: full-width forms, digits, dashes, quotes."""
    if text.isascii():
        return text
    # NFKC on the whole text would also turn x² into x2.
    text = re.sub("[\uff01-\uff9f]+", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = re.sub(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}\b)", ",", text)
    return unicodedata.normalize("NFC", text.translate(_VARIANTS))


def folded(text: str) -> str:
    lower = plain(text).replace("İ", "I").casefold()  # or its dot would stay, as a mark
    return " ".join(lower.split())


def is_same(text: str, answer: object) -> bool:
    """The text is the answer, apart from case, spacing and what is wrapped around it."""
    if (structure := as_structure(answer)) is not None:
        with contextlib.suppress(ValueError):
            return same_json(json_in(text), structure)
    wanted = set(_unwrappings(answer_text(answer), _AROUND_AN_ANSWER))
    given = set(_unwrappings(text, _AROUND_A_REPLY))
    if wanted & given:
        return True
    numbers = list(filter(None, map(as_number, wanted)))
    return any(n.written_like(m) for n in filter(None, map(as_number, given)) for m in numbers)


def holds(text: str, answer: object) -> bool:
    """The text has the answer in it as whole words, or as a whole number."""
    if is_same(text, answer):
        return True
    structure = as_structure(answer)
    if structure is not None and any(same_json(v, structure) for v in _json_values(text)):
        return True
    text = folded(text)
    *_, wanted = _unwrappings(answer_text(answer), _AROUND_AN_ANSWER)
    if (number := as_number(wanted)) and not number.padded:
        found = (n for n in numbers_in(text) if number.written_like(n))
        return any(_ends_word(text, n.end) for n in found)
    starts = (found.start() for found in re.finditer(f"(?={re.escape(wanted)})", text))
    return bool(wanted) and any(_stands_alone(text, at, at + len(wanted)) for at in starts)


def _unwrappings(text: str, wrappings: list[str]) -> Iterator[str]:
    """The text, and what is left as each layer around it comes off."""
    fenced = _FENCE.fullmatch(text.strip())
    text = folded(fenced[1] if fenced else text)
    yield text
    for _ in range(MOST_WRAPPINGS):
        inner = next(filter(None, (re.fullmatch(pattern, text) for pattern in wrappings)), None)
        if not inner:
            return
        text = inner[1].strip()
        yield text


def _stands_alone(text: str, start: int, end: int) -> bool:
    found = text[start:end]
    if not any(map(script_of, found)):  # signs alone, which must not be part of a longer row
        beside = text[:start].rstrip()[-1:] + text[end:].lstrip()[:1]
        return not _BRACKETS.union(found) & set(beside)
    return _starts_word(text, start) and _ends_word(text, end)


def _starts_word(text: str, start: int) -> bool:
    before = text[max(0, start - 2) : start]
    if text[start] == "-":
        return not _joins(before[-1:])
    if not _joins(text[start]):
        return True
    if text[start].isdigit() and re.search(r"\d[.,:/^]$", before):
        return False
    return not (_joins(before[-1:]) or re.fullmatch(r"[^-]?-", before))


def _ends_word(text: str, end: int) -> bool:
    after = text[end : end + 3]
    if after and unicodedata.category(after[0]).startswith("M"):
        return False
    if not _joins(text[end - 1]):
        return True
    if text[end - 1].isdigit() and re.match(r"[.,:/^]\d", after):
        return False
    hyphened = after[:1] == "-" and _joins(after[1:2])
    return not (_joins(after[:1]) or hyphened or re.match(r"[+#]|'t\b", after))


def _joins(char: str) -> bool:
    """Whether it is a letter of a script that spaces its words. Korean leaves its particles on."""
    if char in ("\u200c", "\u200d"):  # Persian and Indic words have these joiners inside them
        return True
    return bool(char) and script_of(char) == "spaced" and not "\uac00" <= char <= "\ud7af"


def json_in(text: str) -> Any:
    """The JSON that a reply is, or that its one code fence holds. Raises ValueError."""
    try:
        return parse_json(text)
    except ValueError:
        whole = re.fullmatch(r"\s*```\w*\s(.*)```\s*", text, re.S)  # its strings may hold fences
        fenced = [whole[1]] if whole else _FENCE.findall(text)
        if len(fenced) != 1:
            raise
    return parse_json(fenced[0])


def as_structure(answer: object) -> dict[str, Any] | list[Any] | None:
    """The list or object that an answer is, or spells out."""
    if isinstance(answer, str):
        with contextlib.suppress(ValueError):
            answer = parse_json(answer)
    return answer if isinstance(answer, dict | list) else None


def same_json(one: Any, other: Any) -> bool:
    """As `==`, but for Python's view that true is 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _json_values(text: str) -> Iterator[Any]:
    for opening in list(re.finditer(r"[\[{]", text))[:MOST_JSON_STARTS]:
        if end := json_value_end(text, opening.start()):
            yield as_structure(text[opening.start() : end])
