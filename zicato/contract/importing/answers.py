"""Choosing the check that fits a file's answers, and writing each row's grading."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from zicato.base.text import one_line, word_count
from zicato.contract.entry import BUILT_IN
from zicato.contract.importing.messages import messages_in, reply_in
from zicato.contract.importing.rows import Notes, Row, is_empty, last_step, text_of
from zicato.contract.importing.tasks import LETTERS
from zicato.contract.tables import as_list, column_key
from zicato.predicates import is_letter, is_number
from zicato.predicates.conclusions import final_text
from zicato.surface.documents import unpacked

SENTENCE_WORDS = 8  # from about here on, two right answers seldom have the same words
PASS_MARK = 7  # of 10: above the 5 that the rubrics give for half an answer
SAME_MEANING = (
    "Does the reply give the same answer as the reference? Wording, order, length and added "
    "detail do not matter. Score 10 if it says all that the reference says and contradicts none "
    "of it, 5 if it leaves out something essential or offers several answers, and 0 if it is "
    "wrong or gives no answer."
)
# By the name that `--match` has for each: the built-in check, and the one for several answers.
MATCHES = {
    "exact": ("exact", "any_of"),
    "any": ("any_of", "any_of"),
    "contains": ("contains", "contains_any"),
    "number": ("number", "number"),
    "letter": ("letter", "letter"),
    "final": ("final_answer", "final_answer"),
    "json": ("json_equal", "json_equal"),
}

# In these columns a list holds answers that are each right. Elsewhere it is one answer, in JSON.
_ALTERNATIVES = (
    *("target", "targets", "ideal", "answer", "answers", "aliases", "reference", "references"),
    *("acceptedanswers", "correctanswers", "groundtruths", "goldenanswers"),
)
_WRAPPERS = ("answer", "output", "expected", "reference", "response", "text", "label", "result")
_WORKED = re.compile(r"(?m)(?:^|\s)####[ \t]*\S[^\n]*\Z|\\boxed\{")
_OPTION_B = re.compile(r"(?:^|\s)\(?B[).:]\s")


def settle_answers(rows: Sequence[Row], match: str, notes: Notes) -> str:
    """Put each answer in the form that its check takes. Returns the match for plain answers."""
    numbered = any(type(row.answer) is int for row in rows)
    for row in rows:
        row.answer = _plain_answer(row, match)
    answered = [row for row in rows if row.answer is not None]
    texts = [row for row in answered if isinstance(row.answer, str)]
    worked = [row for row in texts if _WORKED.search(row.answer)]
    is_worked = match in ("auto", "number", "final", "exact") and len(worked) > len(texts) / 2
    if is_worked:
        for row in worked:
            row.answer = final_text(row.answer)
            notes["Each answer is what its worked solution ends on"] += 1
    if match in ("auto", "letter"):
        _to_letters([row for row in answered if row.choices], numbered, notes)
    if match != "auto":
        return match
    plain = [row for row in answered if not (row.choices or _is_json(row))]
    answers = [answer for row in plain for answer in as_list(row.answer)]
    if not answers:
        return "exact"
    if all(is_number(answer) and not re.match(r"[+0]\d", answer) for answer in answers):
        return "number"
    if is_worked:
        return "final"
    if all(map(is_letter, answers)) and all(map(_offers_options, plain)):
        return "letter"
    return "meaning" if are_sentences(plain) else "exact"


def are_sentences(rows: Sequence[Row]) -> bool:
    texts = [row.answer for row in rows if isinstance(row.answer, str) and not _is_json(row)]
    texts += [min(row.answer, key=len) for row in rows if isinstance(row.answer, _Several)]
    return sum(word_count(text) >= SENTENCE_WORDS for text in texts) > len(rows) / 2


def grading(row: Row, match: str, chosen: bool, notes: Notes) -> dict[str, Any]:
    """An entry's `expected`, `expectation` and `judges`. `chosen`: the user named the match."""
    checks = list(row.checks)
    rubrics = list(dict.fromkeys(row.rubrics))
    fields: dict[str, Any] = {}
    if row.answer is not None:
        fields["expected"] = row.answer
        match = match if chosen else _match_for(row, match)
        if match != "meaning":
            for_one, for_several = MATCHES[match]
            name = for_several if isinstance(row.answer, _Several) else for_one
            checks.append({"check": name, "expected": row.answer})
        elif checks and not chosen:
            notes["An answer in free text is not checked where a row has other checks"] += 1
        else:
            if checks:
                notes["With --match meaning, a row's other checks are left out"] += 1
            checks = []
            several = isinstance(row.answer, _Several)
            rubrics.insert(0, SAME_MEANING + (" Any one in its list will do." if several else ""))
    if checks:
        fields |= _checked(checks)
    if checks and rubrics:
        notes["A rubric beside other checks became an inline judge, which adds to the loss"] += 1
        fields["judges"] = list(map(_judge, rubrics))
    elif rubrics:
        fields["expectation"] = _rubric(rubrics, row)
    return fields


def check_name(fields: dict[str, Any]) -> str:
    """What to call an entry's check, for the user."""
    match fields.get("expectation"):
        case {"kind": "predicate", "spec": str(spec)}:
            return spec.rpartition(":")[2]
        case {"kind": "rubric", "spec": {"rubric": str(rubric)}} if rubric.startswith(SAME_MEANING):
            return "meaning"
        case {"kind": str(kind)}:
            return kind
    return "none"


class _Several(list[str]):
    """Answers of which any is right."""


def _plain_answer(row: Row, match: str) -> Any:
    """Text, as a spreadsheet would hold it; several texts; or a list or object."""
    answer = row.answer
    column = column_key(last_step(row.answer_name))
    if not isinstance(answer, str) and messages_in(answer):
        return reply_in(answer) or None
    if isinstance(answer, dict) and match != "json":
        if column == "outputs" and len(answer) == 1 and column_key(*answer) in _WRAPPERS:
            (answer,) = answer.values()  # LangSmith's outputs are always an object
        elif column == "answers" and "text" in answer:  # as in SQuAD
            answer = answer["text"]
    takes_any = column in _ALTERNATIVES or match in ("any", "number", "letter", "final")
    items = unpacked(answer)
    is_flat = isinstance(items, list) and not any(isinstance(item, dict | list) for item in items)
    if takes_any and is_flat and match != "json":
        several = _Several(dict.fromkeys(filter(None, map(text_of, items))))
        return several if len(several) > 1 else next(iter(several), None)
    if isinstance(answer, dict | list):
        return answer
    return None if is_empty(answer) else text_of(answer)


def _is_json(row: Row) -> bool:
    return not isinstance(row.answer, _Several) and isinstance(unpacked(row.answer), dict | list)


def _offers_options(row: Row) -> bool:
    return "(" in str(row.answer) or bool(_OPTION_B.search("\n".join(row.turns)))


def _match_for(row: Row, usual: str) -> str:
    if row.rubrics and not row.checks:  # its author meant a model to judge the reply
        return "meaning"
    if row.choices and all(map(is_letter, as_list(row.answer))):
        return "letter"
    if not _is_json(row):
        return usual
    values = unpacked(row.answer)
    values = values.values() if isinstance(values, dict) else values
    wordy = any(isinstance(value, str) and word_count(value) >= SENTENCE_WORDS for value in values)
    return "meaning" if wordy else "json"


def _to_letters(rows: Sequence[Row], numbered: bool, notes: Notes) -> None:
    """An answer names its option by letter, label, number or text: one way for the whole file."""
    if not rows:
        return
    answers = [(row, text_of(answer)) for row in rows for answer in as_list(row.answer)]
    # Of the ways that fit equally well the first wins. A number in JSON is rarely a text.
    ways = (
        ["letter", "label", "text", "from 1"] if numbered else ["letter", "text", "label", "from 1"]
    )
    way = max(ways, key=lambda way: sum(_place(row, a, way) is not None for row, a in answers))
    if way in ("label", "from 1") and any(answer.isdigit() for _, answer in answers):
        first = "1" if way == "from 1" else next(iter(rows[0].choices))
        notes[f"A number in the answers is read as an option's place, counted from {first}"] = 0
    for row in rows:
        places = [_place(row, text_of(answer), way) for answer in as_list(row.answer)]
        letters = _Several(LETTERS[place] for place in places if place is not None)
        if None in places:
            row.skipped = f"the answer {one_line(text_of(row.answer))!r} is none of its options"
        else:
            row.answer = letters if len(letters) > 1 else letters[0]


def _place(row: Row, answer: str, way: str) -> int | None:
    count = len(row.choices)
    names = {
        "label": list(row.choices),
        "text": list(row.choices.values()),
        "letter": list(LETTERS[:count]),
        "from 1": [str(number + 1) for number in range(count)],
    }[way]
    if way == "letter":
        answer = answer.strip("(). ")
    if answer in names:
        return names.index(answer)
    folded = [name.casefold() for name in names]
    return folded.index(answer.casefold()) if answer.casefold() in folded else None


def _checked(checks: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if len(checks) > 1 or checks[0].get("not"):
        name = "all_of"
        expected = list(checks)
    else:
        name = checks[0]["check"]
        expected = checks[0]["expected"]
    if name in ("expected_text", "regex", "json_schema"):
        return {"expectation": {"kind": name, "spec": expected}}
    return {
        "expected": expected,
        "expectation": {"kind": "predicate", "spec": f"{BUILT_IN}:{name}"},
    }


def _rubric(rubrics: Sequence[str], row: Row) -> dict[str, Any]:
    text = rubrics[0]
    if len(rubrics) > 1:
        text += "\n\nIt must also meet each of these; score at most 5 if it fails one:"
        text += "".join(f"\n- {rubric}" for rubric in rubrics[1:])
    check = {"kind": "rubric", "spec": {"rubric": text, "threshold": PASS_MARK, "scale": [0, 10]}}
    whole = row.persona or (len(row.turns) > 1 and row.answer is None)
    return check | {"reads": "conversation_end"} if whole else check


def _judge(rubric: str) -> dict[str, str]:
    name = f"rubric_{hashlib.sha256(rubric.encode(errors='replace')).hexdigest()[:8]}"
    return {"name": name, "mode": "inline", "body": rubric}
