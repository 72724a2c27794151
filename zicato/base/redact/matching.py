"""Where in a text the known secrets stand, however they were escaped or cut."""

import base64
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

from zicato.base.redact.finding import is_secret_name

Span = tuple[int, int]

PIECE = 8  # characters; anything shorter turns up in ordinary text by chance
SHORTEST_MIXED = 6  # letters with digits, such as hunter2, are distinctive sooner

# Placeholders and factory passwords. Masking such a word in a sentence would only give it away.
_DEFAULTS = {"password", "passwords", "postgres", "changeme", "database", "administrator"}
_DEFAULTS |= {"localhost", "development", "production", "placeholder", "required", "disabled"}
_WORDS = re.compile(r"[A-Za-z][a-z]{,11}(?:[ _.-][A-Za-z][a-z]{,11})?\d{,4}!?|[A-Z]{,12}|\d+")
_BEFORE_PASSWORD = re.compile(r"""(?:://[^/\s:@]*:|([\w-]+)\\*["']?\s*[=:]\s*\\*["']?)\Z""")
_LONGEST_NAME = 80
_LONGEST_WORD = 12  # letters, as in _WORDS
_VENDOR_PREFIX = re.compile(r"sk-[a-z]+-[a-z]+\d{,2}-?")  # the same in every key of its kind

_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"  # of a word, also after a line break that JSON has escaped
# Secrets that show what they are, so that one which the agent has fetched is masked too.
# Each pattern is tried only on a text that holds the mark before it.
_SHAPES = {
    "sk-": _START + r"(sk-(?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{16})[\w-]{20,})",
    "k_live_": _START + r"([sr]k_live_\w{16,})",
    "gh": _START + r"(gh[pousr]_[A-Za-z0-9]{30,})",
    "github_pat_": r"(github_pat_\w{30,})",
    "xox": _START + r"(xox[abprs]-[\w-]{20,})",
    "AKIA": _START + r"(AKIA[A-Z0-9]{16})\b",
    "AIza": _START + r"(AIza[\w-]{35})",
    "eyJ": _START + r"(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})",
    "Bearer ": r"Bearer ((?=[\w.~+/-]*\d)[\w.~+/-]{20,}=*)",
    "PRIVATE KEY-----": r"BEGIN[A-Z ]{,12} PRIVATE KEY-----([\w\s+/=\\]{40,})",
    "://": r"://[^/\s:@\"']*:([^/\s@\"'{$<\[]{8,})@",
}


def is_words(text: str) -> bool:
    """Whether a person might write this without meaning a secret: "sunshine", "Welcome1"."""
    return bool(_WORDS.fullmatch(text))


class Secrets:
    """The secrets that this process knows of."""

    def __init__(self) -> None:
        self.values: set[str] = set()
        self._spellings: dict[str, str] = {}  # each way to write a secret, and that secret
        self._only_as_values: set[str] = set()

    def add(self, secret: str) -> None:
        if not secret or secret in self.values:
            return
        self.values.add(secret)
        is_distinctive = len(secret) >= SHORTEST_MIXED and not secret.isalpha()
        is_distinctive = is_distinctive and not secret.isdigit()
        if secret.lower() in _DEFAULTS or not (len(secret) >= PIECE or is_distinctive):
            self._only_as_values.add(secret)
        else:
            self._spellings |= dict.fromkeys(_spellings(secret), secret)

    def allow_in_sentences(self, word: str) -> None:
        self._spellings = {key: own for key, own in self._spellings.items() if own != word}
        self._only_as_values.add(word)

    def spans(self, text: str, *, by_shape: bool = True) -> list[Span]:
        """In order, and with no overlap."""
        found: list[Span] = []
        for spelling in self._spellings:
            if spelling[:PIECE] in text or spelling[-PIECE:] in text:
                found += _whole_or_cut(spelling, text)
        for secret in self._only_as_values:
            if secret in text:
                found += _as_value(secret, text)
        if by_shape:
            for mark, shape in _SHAPES.items():
                if mark in text:
                    found += (match.span(1) for match in re.finditer(shape, text))
        return _merged(found) if found else found


def _spellings(secret: str) -> set[str]:
    """Escaped up to twice, as in JSON that holds JSON; and as a part of base64."""
    found = {secret}
    if not (secret.isascii() and re.fullmatch(r"[\w.-]+", secret)):
        for _ in range(2):
            found |= {escaped for text in found for escaped in _escaped(text)}
    if not is_words(secret):
        found.add(secret.lower())  # checks and failure modes compare texts without their case
    data = secret.encode(errors="replace")
    for offset in range(3):
        # Base64 takes three bytes at a time, and the groups at the ends depend on the neighbours.
        whole_groups = data[offset : offset + (len(data) - offset) // 3 * 3]
        if len(encoded := base64.b64encode(whole_groups).decode()) >= PIECE:
            found.add(encoded)
    return found


def _escaped(text: str) -> Iterator[str]:
    import html

    in_json = json.dumps(text)[1:-1]
    yield in_json
    yield in_json.replace("/", "\\/")
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield repr(text)[1:-1]
    yield repr(text + '"')[1:-2]  # beside a double quote, Python escapes single ones
    yield repr(text.encode(errors="replace"))[2:-1]
    yield quote(text, errors="replace")
    yield quote(text, safe="", errors="replace")
    yield quote_plus(text, errors="replace")
    yield html.escape(text)
    yield text.replace("'", "'\"'\"'")  # for a shell


def _places(part: str, text: str) -> Iterator[int]:
    place = text.find(part)
    while place >= 0:
        yield place
        place = text.find(part, place + 1)


def _whole_or_cut(secret: str, text: str) -> Iterator[Span]:
    """Whoever cut a text short, zicato or a library, may have left either end of a secret."""
    size = len(secret)
    candidates = []
    for start in _places(secret[:PIECE], text):
        shared = _shared_length(secret, text[start : start + size])
        candidates.append((start, start + shared))
    for place in _places(secret[-PIECE:], text):
        end = place + min(PIECE, size)
        shared = _shared_length(secret[::-1], text[max(0, end - size) : end][::-1])
        candidates.append((end - shared, end))
    for start, end in candidates:
        piece = text[start:end]
        if piece == secret:
            yield start, end
        elif _is_telling(piece):
            start += len(piece) - len(piece.lstrip())
            yield start, start + len(piece.strip())


def _shared_length(one: str, other: str) -> int:
    """Of the beginning that the two have in common."""
    differences = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _is_telling(piece: str) -> bool:
    """An end such as "password" of "password123", or "AccountName=", is found in other text too."""
    if _VENDOR_PREFIX.fullmatch(piece):
        return False
    words = re.findall(r"[A-Z]{4,}|[A-Z]?[a-z]+|[^\W_]", piece)
    return not all(word.isalpha() and 1 < len(word) <= _LONGEST_WORD for word in words)


def _as_value(secret: str, text: str) -> Iterator[Span]:
    """Where it is a URL's password, or the value of a name such as `password`."""
    for start in _places(secret, text):
        end = start + len(secret)
        before = _BEFORE_PASSWORD.search(text, max(0, start - _LONGEST_NAME), start)
        if not before or text[end : end + 1].isalnum():
            continue
        if is_secret_name(before[1]) if before[1] else text.startswith("@", end):
            yield start, end


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
