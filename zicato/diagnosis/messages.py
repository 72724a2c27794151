"""What an error message, a check's feedback or a reply may have in common with others."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from zicato.base.text import word_count, words

GAP = "…"
LONGEST_PHRASE = 6  # words, not counting fillers
WORDS_READ = 60  # of a clause; what it is about comes early
TEXTS_READ = 300  # the latest texts; a common phrase will turn up among this many
MOST_PHRASES = 300
# The share of entries that makes a phrase common. Below it, even unrelated Banking77 messages
# have many phrases in common.
LEAST_SHARE = 0.08
LOOK_BEHIND = 20  # characters before a token, in which a word such as "error" may announce it
MOST_CODE_DIGITS = 5  # a longer number is an id

_VOLATILE = re.compile(
    r"""\b[a-z]+://\S+ | [\w.+-]+@[\w.-]+ | (?:[\w.~:-]*[/\\])+[\w.-]+ | \b[\w-]+\.[a-z]{2,4}\b
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4}\b | \b\d+(?:[-:.,]\d+)+(?:T[\d:.+-]+)?Z?
    | [$€£#]\s?\d+(?:[.,]\d+)*
    | \b\d+\s?(?:%|(?:ms|s|secs?|seconds?|min\w*|hours?|days?|[kmg]?b|bytes|usd|eur)\b)
    | \[…\ \d+\ characters\ cut\ …\]""",
    re.I | re.X,
)
_WITH_DIGIT = re.compile(r"(?:\b[A-Z]{2,}-)?\b\w*\d\w*", re.ASCII)
_PROPER_NAME = re.compile(r"(\b[a-z]+,? )[A-Z][a-z]+\b")
_CODE = re.compile(r"[45]\d\d|[A-Z]{1,4}-?\d{1,5}|[A-Z][A-Z_]+_\d{1,4}")
# These statuses are seldom anything else. 400 and 500 are often amounts.
_STATUSES = {"401", "403", "404", "409", "422", "429", "502", "503", "504"}
_BEFORE_A_CODE = re.compile(r"(?:\b(?:fault|err|errno|status|http)|error(?: code)?)\W{1,3}$", re.I)
_BEFORE_AN_ID = re.compile(
    r"\b(?:id|number|order|ticket|case|flight|seat|room|booking|reservation|account|invoice|item"
    r"|product|sku|user|customer|line|row|port|is|was|of|paid|got|expected)\W{1,3}$",
    re.I,
)
_TROUBLE = re.compile(
    r"n't\b|\b(?:sorry|afraid|unfortunately|unable|cannot|error|fault|fail\w*|stuck|hit)\b", re.I
)
_COURTESY = re.compile(
    r"\b(?:thank\w*|welcome|hello|hi|dear|regards|glad|happy|feel free|let me know|anything else"
    r"|(?:other|more|further|any) (?:questions?|assistance|help)|(?:great|good|nice) day"
    r"|success\w*|confirmed|done|all set|(?:has|have) been)\b",
    re.I,
)
_FILLERS = set(
    words(
        "a an the this that these those it its i you your we our they their he she me my is are "
        "was were be been am do does did don doesn didn have has had will would can could should "
        "may of to in on at for with by from as and or but so if not no any all there here which "
        "what please also s t m ll ve re reply response answer agent assistant user"
    )
)


@functools.lru_cache(maxsize=50_000)
def codes_in(text: str) -> dict[str, bool]:
    """Tokens such as E42 or 404, each with whether the text itself calls it an error."""
    text = _VOLATILE.sub(GAP, text)
    found = {}
    for token in _WITH_DIGIT.finditer(text):
        before = text[max(0, token.start() - LOOK_BEHIND) : token.start()]
        is_id_like = token[0].isdigit() and token[0] not in _STATUSES
        if _BEFORE_A_CODE.search(before) and len(re.findall(r"\d", token[0])) <= MOST_CODE_DIGITS:
            found[token[0]] = True
        elif _CODE.fullmatch(token[0]) and not is_id_like and not _BEFORE_AN_ID.search(before):
            found.setdefault(token[0], False)
    return found


def id_shapes(text: str) -> set[str]:
    """HAT069 and HAT139 have one shape."""
    return {re.sub(r"\d", "9", token) for token in _WITH_DIGIT.findall(text) if not token.isdigit()}


@functools.lru_cache(maxsize=50_000)
def template(text: str, keep: tuple[str, ...] = ()) -> str:
    """With a gap for each id, path, time, amount and name, but for the codes to keep."""
    text = _VOLATILE.sub(GAP, " ".join(text.split()))
    text = _WITH_DIGIT.sub(lambda token: token[0] if token[0] in keep else GAP, text)
    return _closed_up(_PROPER_NAME.sub(rf"\1{GAP}", text))


def outline(text: str, is_common: Callable[[str], bool]) -> str:
    """The template with a gap for each rare word too. Empty if that leaves too little."""
    whole = template(text)
    rest = re.sub(r"\w+", lambda w: w[0] if all(map(is_common, words(w[0]))) else GAP, whole)
    return _closed_up(rest) if 2 * len(words(rest)) > len(words(whole)) else ""


def common_phrases(texts: Sequence[tuple[str, str]]) -> list[str]:
    """The phrases that several entries share. `texts` has pairs of an entry's id and a text."""
    sample = [(entry, text) for entry, text in texts if text][-TEXTS_READ:]
    entries = defaultdict(set)
    for entry, text in sample:
        for clause in re.split(f"[{GAP},;:()、]", substance(text)):
            for phrase in _phrases(clause):
                entries[phrase].add(entry)
    least = max(2, LEAST_SHARE * len({entry for entry, _ in sample}))
    common = [phrase for phrase in entries if len(entries[phrase]) >= least]
    return sorted(common, key=lambda phrase: -len(entries[phrase]))[:MOST_PHRASES]


@functools.lru_cache(maxsize=50_000)
def substance(text: str) -> str:
    """The template in lower case, without its courtesies."""
    sentences = re.split(r"(?<=[.!?])\s|(?<=。)", template(text))
    kept = GAP.join(sentence for sentence in sentences if not is_courtesy(sentence))
    return unicodedata.normalize("NFC", kept).casefold()


def is_courtesy(text: str) -> bool:
    """A greeting or a confirmation, which never names a cause."""
    return bool(_COURTESY.search(text)) and not tells_of_trouble(text)


def tells_of_trouble(text: str) -> bool:
    return bool(_TROUBLE.search(text.replace("\u2019", "'")))


def _phrases(clause: str) -> Iterator[str]:
    spans = []
    position = 0
    for word in words(clause)[:WORDS_READ]:
        if word not in _FILLERS and (start := clause.find(word, position)) >= 0:
            spans.append((word, start, start + len(word)))
        position = clause.find(word, position) + len(word)
    for first, (_, start, _) in enumerate(spans):
        for last in range(first + 1, min(first + LONGEST_PHRASE, len(spans))):
            if word_count(" ".join(word for word, _, _ in spans[first : last + 1])) >= 2:
                yield clause[start : spans[last][2]]


def _closed_up(text: str) -> str:
    return re.sub(rf"{GAP}(?:\W*{GAP})+", GAP, text)
