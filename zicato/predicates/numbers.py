"""Numbers as people write them."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

LONGEST = 400  # characters; arithmetic on a runaway reply's digits would take minutes

_CURRENCY = "[$€£¥₹]"
_GROUPED = r"\d{1,3}(?:[,\u2009\u202f]\d{3})+|\d{1,2}(?:,\d\d)+,\d{3}"  # 2,500 and 1,00,000
_DECIMAL = rf"(?:{_GROUPED}|\d+)(?:\.\d+)?|\.\d+"
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"万": 10**4, "亿": 10**8, "億": 10**8}
# The look-arounds leave out parts of names, dates, times, versions and powers.
_NUMBER = re.compile(
    rf"""(?<![a-z\d_]) (?<!\d[-.,:/^]) (?<![a-z][-.^])
    (?P<sign>(?<![-)])[-+])? (?P<currency>{_CURRENCY})? (?P<late_sign>(?<={_CURRENCY})-)?
    (?> (?:(?P<whole>\d+)\ )? (?P<over>\d+)/(?P<under>0*[1-9]\d*)
      | (?P<decimal>{_DECIMAL}) (?P<exponent>e[-+]?\d{{1,3}}(?!\d))? )
    (?![-.,:/^]\d)
    (?:\ ?(?P<scale>{"|".join(_SCALES)})(?![a-z]))? (?P<percent>\ ?%|\ percent\b)?""",
    re.X,
)
_SMALL = re.split(
    " ",
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen",
)
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NAMED = {name: value for value, name in enumerate(_SMALL)}
_NAMED |= {name: 10 * tens for tens, name in enumerate(_TENS, 2)}
_ANY_NAME = "|".join([*_NAMED, *_SCALES])
_IN_WORDS = re.compile(
    rf"\b(?:(?:minus|negative) )?(?:{_ANY_NAME})(?:[- ](?:and )?(?:{_ANY_NAME}))*\b"
)


@dataclass(frozen=True)
class Number:
    value: Fraction
    start: int
    end: int
    currency: str = ""
    percent: bool = False
    padded: bool = False  # with leading zeros, as a code is

    def written_like(self, other: "Number") -> bool:
        """Equal, with no sign that they are different things: 5% is not 5, and 007 is not 7."""
        currencies = {self.currency, other.currency} - {""}
        alike = self.percent == other.percent and len(currencies) < 2
        return self.value == other.value and alike and not (self.padded or other.padded)


def numbers_in(text: str) -> Iterator[Number]:
    """The numbers written in digits. The text has been through `plain`, and is in lower case."""
    for found in _NUMBER.finditer(text):
        if len(found[0]) > LONGEST:
            continue
        if found["over"]:
            value = int(found["whole"] or 0) + Fraction(int(found["over"]), int(found["under"]))
        else:
            value = Fraction(re.sub(r"[^\d.]", "", found["decimal"]) + (found["exponent"] or ""))
        if "-" in (found["sign"], found["late_sign"]):
            value = -value
        yield Number(
            value * _SCALES.get(found["scale"], 1),
            *found.span(),
            currency=found["currency"] or "",
            percent=bool(found["percent"]),
            padded=bool(re.match(r"0\d", found["decimal"] or found["over"])),
        )


def number_words_in(text: str) -> Iterator[Number]:
    """Whole numbers in English. "One" inside a sentence is as often a pronoun, and is left out."""
    for found in _IN_WORDS.finditer(text):
        if found[0] == "one" and re.search("[a-z]", text[: found.start()]):
            continue
        total = 0
        group = 0
        for word in re.split("[- ]", found[0]):
            if word == "hundred":
                group = (group or 1) * 100
            elif word in _SCALES:
                total += (group or 1) * _SCALES[word]
                group = 0
            else:
                group += _NAMED.get(word, 0)
        sign = -1 if found[0].startswith(("minus", "negative")) else 1
        yield Number(Fraction(sign * (total + group)), *found.span())


def as_number(text: str) -> Number | None:
    """The number that the whole text is, if it is one."""
    first = next(numbers_in(text), None)
    return first if first and (first.start, first.end) == (0, len(text)) else None


def without_latex(text: str) -> str:
    """With LaTeX's fractions, separators and units, and signs such as ½, written plainly."""
    text = re.sub(r"(?<=\d) ?(?=\\[dt]?frac\{\d+\}\{\d+\})", " ", text)
    text = re.sub(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"\\[,!]|\\left|\\right|\\(?=[$%])|\^\{?\\circ\}?", "", text)
    text = re.sub("(?<=\\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda sign: unicodedata.normalize("NFKC", sign[0]), text)
    text = re.sub(r"\\[dt]frac", r"\\frac", text)
    return text.replace("{,}", ",").replace("\u2044", "/")
