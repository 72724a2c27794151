"""Finding what a reply concludes, among the reasoning around it."""

import re
from collections.abc import Iterator

from zicato.predicates.matching import folded, is_same, plain
from zicato.predicates.numbers import Number, number_words_in, numbers_in, without_latex

_MARKER = re.compile(
    r"""(?: ^\#{4}(?=[^\n]*\s*\Z)  # on the last line; anywhere else it starts a heading
      | <answer>
      | \b(?:answer|(?:correct|right|best)\ (?:option|choice))
        (?:\ to\ (?:the|this|your)\ \w+)? [*_"]* (?:\ (?:is|would\ be|should\ be)\b|\ ?[:=])
      | \bfinal\ answer[*_]*$
      | (?:答案|答え|正解)(?:是|为|為|は|:)
    ) :?""",
    re.I | re.M | re.X,
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z*(])|(?<=。)|\n")
_REASON = re.compile(r",? (?:because|since)\b|, (?:as|which|not)\b| \(| - |\s?\u2014|です")
_ASIDE = re.compile(r"(?<=\s)\([^()]*\)|,? (?:and |but )?not \S+")
# A capital on its own, unless it is the word "A" or "I", and any letter in brackets.
_LETTER = re.compile(
    r"""(?<![A-Za-z0-9]) \(([a-z])\)
      | (?<![A-Za-z0-9_'/\\-]) (?<![A-Za-z]\.)
        (?! I(?:'|\ (?!is\b|or\b)[a-z]) )
        (?! (?:^|(?<=[.!?:]\ ))A\ (?!is\b|or\b|and\b|because\b|seems\b|fits\b)[a-z0-9] )
        ([A-Z]) (?![A-Za-z0-9_'+\#]|[-.][A-Za-z])""",
    re.X | re.M,
)
_LABELLED = re.compile(r"^[\s*#-]*\(?([A-Za-z])[.):]\**(?:[ \t]+(.*))?$", re.M)
_REJECTED = re.compile(
    r"\b(?:[Nn]ot|than|isn't) (?:option )?\(?[A-Z]\b\)?"
    r"|\(?\b[A-Z]\)? (?:is (?:wrong|incorrect|not)|isn't)\b"
)


def marked_answer(reply: str) -> str | None:
    r"""What the last `\boxed{}` holds, or the line after the last marker such as "Answer:"."""
    reply = plain(reply)
    marker = max(_MARKER.finditer(reply), key=re.Match.start, default=None)
    box = reply.rfind("\\boxed{")
    if box >= 0 and (not marker or box > marker.start()):
        return _braced(reply[box + len("\\boxed") :])
    if not marker:
        return None
    rest = re.sub(r"^[*_]+:?(?=\s)", "", reply[marker.end() :])  # the end of a bold marker
    rest = re.split("(?i)</answer>", rest)[0]
    lines = (line.strip() for line in rest.splitlines())
    return next((line for line in lines if not re.fullmatch(r"|\$\$|\\\[|```\w*", line)), None)


def final_text(reply: str) -> str:
    return marked_answer(reply) or reply.strip().rpartition("\n")[2]


def concludes(reply: str, answer: object) -> bool:
    final = final_text(reply)
    sentence = _SENTENCE_END.split(final)[0] if marked_answer(reply) else final
    readings = (reply, final, sentence, _REASON.split(sentence)[0], sentence.strip("*. "))
    if any(is_same(reading, answer) for reading in readings):
        return True
    # LaTeX ignores spaces.
    is_latex = isinstance(answer, str) and "\\" in answer + final
    return is_latex and is_same(_squeezed(final), _squeezed(str(answer)))


def final_number(reply: str) -> tuple[Number, str] | None:
    """The number that a reply ends on, and its spelling. None if it gives none, or offers two."""
    if marked := marked_answer(reply):
        sentence = _SENTENCE_END.split(marked)[0]
        if found := list(_numbers(_REASON.split(sentence)[0].rpartition("=")[2])):
            return _unless_hedged(*found[0])
    text = plain(reply)
    in_words = not re.search(r"\d", text)
    for sentence in reversed(_SENTENCE_END.split(text)):
        sentence = _ASIDE.sub("", sentence)
        bold = re.findall(r"\*\*([^*\d]*\d[^*]*)\*\*", sentence)
        part = bold[-1] if bold else sentence
        if found := list(_numbers(part.rpartition("=")[2], in_words=in_words)):
            return _unless_hedged(*found[0 if "=" in part else -1])
    return None


def _numbers(text: str, *, in_words: bool = True) -> Iterator[tuple[Number, str]]:
    text = folded(without_latex(text))
    found = list(numbers_in(text))
    if in_words and not found:
        found = list(number_words_in(text))
    return ((number, text) for number in found)


def _unless_hedged(number: Number, text: str) -> tuple[Number, str] | None:
    before = text[: number.start]
    after = text[number.end :]
    if re.search(r"\d\W* or (?:maybe )?\W*$|\bnot \W*$", before[-40:]):
        return None
    if rival := re.match(r"\W* or (?:maybe )?(\W*\d.*)", after):
        other = next(numbers_in(rival[1]), number)
        if number.value not in (other.value, other.value / 100):  # "1/2, or 50%" is one answer
            return None
    return number, text[number.start : number.end]


def chosen_letter(reply: str, question: str = "") -> str | None:
    """The one option that a reply chooses, as a capital."""
    reply = plain(reply).strip()
    marked = marked_answer(reply)
    final = without_latex(marked or reply)
    if alone := re.fullmatch(r"[\W_]*([A-Za-z])[\W_]*", final):
        return alone[1].upper()
    options = _LABELLED.findall(plain(question))
    named = {label.upper() for label, text in options if text and concludes(final, text)}
    if len(named) == 1:
        return str(named.pop())
    # It may open with its choice, as in "B. Paris", unless it is going through the options.
    labelled = _LABELLED.findall(final)
    if len(labelled) == 1 and _LABELLED.match(final) and not re.match(r"or\b", labelled[0][1]):
        return str(labelled[0][0].upper())
    sentences = _SENTENCE_END.split(final)
    if marked:
        sentences = [re.split(r" (?:because|since)\b", sentences[0])[0]]
    else:
        sentences = [] if len(labelled) > 1 and _LABELLED.match(sentences[-1]) else sentences[::-1]
    for sentence in sentences:
        if letters := letters_in(_REJECTED.sub("", sentence)):
            return letters.pop() if len(letters) == 1 else None
    return None


def letters_in(text: str) -> set[str]:
    return {(small or capital).upper() for small, capital in _LETTER.findall(text)}


def _braced(text: str) -> str:
    depth = 0
    for brace in re.finditer(r"(?<!\\)[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[1 : brace.start()]
    return ""


def _squeezed(latex: str) -> str:
    return "".join(without_latex(latex).split())
