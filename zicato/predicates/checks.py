"""The built-in checks by name: what each needs of `expected`, and what it finds in a run."""

import functools
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from zicato.base.errors import nearest
from zicato.base.files import parse_json
from zicato.base.text import clip, one_line, without_thinking
from zicato.predicates.calls import compare_calls, read_expected_calls
from zicato.predicates.conclusions import (
    chosen_letter,
    concludes,
    final_number,
    final_text,
    letters_in,
)
from zicato.predicates.finding import CheckResult
from zicato.predicates.matching import (
    answer_text,
    as_structure,
    folded,
    holds,
    is_same,
    json_in,
    plain,
    same_json,
)
from zicato.predicates.numbers import Number, as_number, without_latex
from zicato.sdk.plugins import RunResult

SHOWN = 200  # characters of an answer or a reply, in feedback
FLOAT_NOISE = Fraction(1, 10**12)  # relative; a float holds about 16 digits


def run_check(name: str, expected: Any, result: RunResult) -> CheckResult:
    """Raises ValueError if the check cannot use `expected`."""
    if name not in _CHECKS:
        raise ValueError(f"there is no built-in check {name!r}{nearest(name, _CHECKS)}")
    # A pattern that speaks of the tags is meant to see them.
    literal = name in ("regex", "expected_text") and re.search("think(?:ing)?>", str(expected))
    reply = result.final_output if literal else without_thinking(result.final_output)
    return _CHECKS[name](reply, expected, result)


def check_expected(name: str, expected: Any) -> None:
    """ValueError says why this check could never grade a run against this `expected`."""
    if isinstance(expected, str):
        _check_expected_text(name, expected)
    else:
        run_check(name, expected, RunResult())


@functools.lru_cache(maxsize=4096)  # every command checks the board, and its labels repeat
def _check_expected_text(name: str, expected: str) -> None:
    run_check(name, expected, RunResult())


def is_number(answer: object) -> bool:
    return _number_of(answer) is not None


def is_letter(answer: object) -> bool:
    return _letter_of(answer) is not None


def _number_of(answer: object) -> Number | None:
    return as_number(folded(without_latex(answer_text(answer))).removesuffix("."))


def _letter_of(answer: object) -> str | None:
    found = re.fullmatch(r"\(?([a-z])[.)]?", folded(answer_text(answer)))
    return found[1].upper() if found else None


def _each(expected: Any) -> list[Any]:
    if expected == []:
        raise ValueError("the list of answers is empty")
    return expected if isinstance(expected, list) else [expected]


def _compared(passed: bool, answers: list[Any], given: str | None, sort: str = "") -> CheckResult:
    """`given` is None if the reply has no answer of the sort that the check looks for."""
    if passed:
        return CheckResult(True)
    wanted = " or ".join(repr(clip(answer_text(answer), SHOWN)) for answer in answers)
    if given is None:
        cause = f"the reply settles on no {sort}"
        return CheckResult(False, f"expected {wanted}, but {cause}", [cause])
    feedback = f"expected {wanted}, got {clip(given.strip(), SHOWN)!r}"
    return CheckResult(False, feedback, answer=given)


def _exact(reply: str, expected: Any, result: RunResult) -> CheckResult:
    return _any_of(reply, [expected], result)


def _any_of(reply: str, expected: Any, _: RunResult) -> CheckResult:
    answers = _each(expected)
    return _compared(any(is_same(reply, answer) for answer in answers), answers, reply)


def _contains(reply: str, expected: Any, result: RunResult) -> CheckResult:
    return _contains_any(reply, [expected], result)


def _contains_any(reply: str, expected: Any, result: RunResult) -> CheckResult:
    answers = _each(expected)
    if any(_mentions(reply, answer, result) for answer in answers):
        return CheckResult(True)
    return _lacks(reply, answers, "or")


def _contains_all(reply: str, expected: Any, result: RunResult) -> CheckResult:
    missing = [answer for answer in _each(expected) if not _mentions(reply, answer, result)]
    return _lacks(reply, missing, "and") if missing else CheckResult(True)


def _lacks(reply: str, answers: list[Any], conjunction: str = "") -> CheckResult:
    shown = [repr(clip(answer_text(answer), SHOWN)) for answer in answers]
    return CheckResult(False, f"the reply lacks {f' {conjunction} '.join(shown)}", answer=reply)


def _mentions(reply: str, answer: object, result: RunResult) -> bool:
    """Whether the reply holds the answer. The article "a" does not count as an option's letter."""
    text = plain(answer_text(answer)).strip()
    if re.fullmatch(r"\([A-Za-z]\)|[A-Za-z][.)]|[ai]", text):
        return _letter(reply, answer, result).score
    if re.fullmatch("[A-Z]", text):
        return is_same(reply, text) or text in letters_in(plain(reply))
    return holds(reply, answer)


def _number(reply: str, expected: Any, _: RunResult) -> CheckResult:
    targets = [_target(answer) for answer in _each(expected)]
    answers = [answer for answer, _, _ in targets]
    if not (found := final_number(reply)):
        return _compared(False, answers, None, "number")
    given, spelling = found
    passed = any(
        abs(value - wanted.value) <= tolerance
        for _, wanted, tolerance in targets
        for value in _readings(given, wanted)
    )
    return _compared(passed, answers, spelling, "number")


def _target(answer: Any) -> tuple[Any, Number, Fraction]:
    tolerance = 0
    if isinstance(answer, dict) and answer.keys() == {"value", "tolerance"}:
        tolerance = answer["tolerance"]
        answer = answer["value"]
    if type(tolerance) not in (int, float) or tolerance < 0:
        raise ValueError("tolerance must be a number, and not negative")
    if not (number := _number_of(answer)):
        shapes = 'write 18, "3/4" or {"value": 3.14, "tolerance": 0.01}'
        raise ValueError(f"{one_line(answer_text(answer))!r} is not a number; {shapes}")
    noise = 0 if number.value.denominator == 1 else abs(number.value) * FLOAT_NOISE
    return answer, number, Fraction(str(tolerance)) + noise


def _readings(given: Number, wanted: Number) -> Iterator[Fraction]:
    """Where only one side has a percent sign, 25% answers both 25 and 0.25."""
    yield given.value
    if given.percent != wanted.percent:
        yield given.value / 100 if given.percent else given.value * 100


def _letter(reply: str, expected: Any, result: RunResult) -> CheckResult:
    answers = _each(expected)
    if not all(map(is_letter, answers)):
        raise ValueError(f'{one_line(answer_text(expected))!r} is not a letter; write "B" or "(B)"')
    asked = [message["content"] for message in result.messages if message["role"] == "user"]
    chosen = chosen_letter(reply, asked[-1] if asked else "")
    passed = chosen in map(_letter_of, answers)
    return _compared(passed, answers, chosen, "option")


def _final_answer(reply: str, expected: Any, result: RunResult) -> CheckResult:
    answers = _each(expected)
    for answer in answers:
        number = _number_of(answer)
        if number and not number.padded and _number(reply, answer, result):
            return CheckResult(True)
        is_option = is_letter(answer) and not re.fullmatch("[a-z]", answer)  # x may be algebra
        if concludes(reply, answer) or (is_option and _letter(reply, answer, result)):
            return CheckResult(True)
    return _compared(False, answers, final_text(reply), "answer")


def _json_equal(reply: str, expected: Any, _: RunResult) -> CheckResult:
    structure = as_structure(expected)
    wanted = expected if structure is None else structure
    try:
        given = json_in(reply)
    except ValueError as error:
        return _not_json(error)
    spelt_out = isinstance(expected, str) and answer_text(given) == expected.strip()
    if spelt_out or same_json(given, wanted):
        return CheckResult(True)
    if not (isinstance(given, dict) and isinstance(wanted, dict)):
        return _compared(False, [wanted], reply)
    faults = dict(_field_faults(given, wanted))
    return CheckResult(
        False, "\n".join(cause + more for cause, more in faults.items()), list(faults)
    )


def _field_faults(given: dict[str, Any], wanted: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key in wanted | given:
        if key not in given:
            yield f"the field {key!r} is missing", ""
        elif key not in wanted:
            yield f"the field {key!r} is unwanted", ""
        elif not same_json(given[key], wanted[key]):
            values = [clip(repr(side[key]), SHOWN) for side in (wanted, given)]
            yield f"the field {key!r} is wrong", ": expected {}, got {}".format(*values)


def _not_json(error: ValueError) -> CheckResult:
    return CheckResult(False, f"the reply is not JSON: {error}", ["the reply is not JSON"])


def _json_schema(reply: str, schema: Any, _: RunResult) -> CheckResult:
    schema = parse_json(schema) if isinstance(schema, str) else schema
    if not isinstance(schema, dict):
        raise ValueError("a JSON Schema must be an object")
    try:
        value = json_in(reply)
    except ValueError as error:
        return _not_json(error)

    from jsonschema import exceptions, validators
    from referencing import Registry

    # An empty registry has no way to retrieve anything, so a remote $ref is never fetched.
    validator = validators.validator_for(schema)(schema, registry=Registry())
    if not (fault := exceptions.best_match(validator.iter_errors(value))):
        return CheckResult(True)
    place = re.sub(r"\[\d+\]", "[]", fault.json_path)
    broken = fault.message if fault.validator == "required" else f"breaks `{fault.validator}`"
    feedback = clip(f"{fault.json_path}: {fault.message}", 500)
    return CheckResult(False, feedback, [f"the JSON at {place}: {broken}"])


def _expected_text(reply: str, expected: Any, _: RunResult) -> CheckResult:
    return CheckResult(True) if answer_text(expected) in reply else _lacks(reply, [expected])


def _regex(reply: str, pattern: Any, _: RunResult) -> CheckResult:
    try:
        if re.search(pattern, reply):
            return CheckResult(True)
    except (re.error, TypeError, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return CheckResult(False, f"the reply does not match /{clip(pattern, SHOWN)}/", answer=reply)


def _tool_calls(_: str, expected: Any, result: RunResult) -> CheckResult:
    return compare_calls(result.tool_calls, read_expected_calls(expected))


def _all_of(_: str, parts: Any, result: RunResult) -> CheckResult:
    failed = [found for part in _each(parts) if not (found := _part(part, result))]
    feedback = "\n".join(found.feedback for found in failed)
    return CheckResult(not failed, feedback, [cause for found in failed for cause in found.causes])


def _part(part: object, result: RunResult) -> CheckResult:
    match part:
        case {"check": str(name), "expected": expected, **rest} if rest in ({}, {"not": False}):
            return run_check(name, expected, result)
        case {"check": str(name), "expected": expected, **rest} if rest == {"not": True}:
            cause = f"the run should not pass {name} {clip(answer_text(expected), SHOWN)!r}"
            return CheckResult(not run_check(name, expected, result), cause, [cause])
    raise ValueError(
        'write each part as {"check": "…", "expected": …}, with "not": true if need be'
    )


_CHECKS: dict[str, Callable[[str, Any, RunResult], CheckResult]] = {
    "exact": _exact,
    "any_of": _any_of,
    "contains": _contains,
    "contains_any": _contains_any,
    "contains_all": _contains_all,
    "number": _number,
    "letter": _letter,
    "final_answer": _final_answer,
    "json_equal": _json_equal,
    "json_schema": _json_schema,
    "expected_text": _expected_text,
    "regex": _regex,
    "tool_calls": _tool_calls,
    "all_of": _all_of,
}
