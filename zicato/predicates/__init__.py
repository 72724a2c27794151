"""Built-in predicates that compare a run with its entry's `expected`."""

from zicato.predicates.checks import check_expected, is_letter, is_number, run_check
from zicato.sdk.plugins import RunResult

__all__ = [
    "VERSION",
    "all_of",
    "any_of",
    "check_expected",
    "contains",
    "contains_all",
    "contains_any",
    "exact",
    "final_answer",
    "is_letter",
    "is_number",
    "json_equal",
    "letter",
    "number",
    "run_check",
    "tool_calls",
]

# Part of the contract, as a user's predicate is: a new value opens a new epoch for every board that
# uses these checks. Change it when a check grades some reply differently, and only then.
VERSION = "de1718fc18c64bdc"


def exact(result: RunResult) -> bool:
    """The reply is the answer, apart from case, spacing and what is wrapped around it."""
    return run_check("exact", result.expected, result).score


def any_of(result: RunResult) -> bool:
    """`exact`, for any answer in a list."""
    return run_check("any_of", result.expected, result).score


def contains(result: RunResult) -> bool:
    """The reply holds the answer as whole words: `card` is not in `card_arrival`, nor 4 in 3/4."""
    return run_check("contains", result.expected, result).score


def contains_any(result: RunResult) -> bool:
    """`contains`, for any answer in a list."""
    return run_check("contains_any", result.expected, result).score


def contains_all(result: RunResult) -> bool:
    """`contains`, for every answer in a list."""
    return run_check("contains_all", result.expected, result).score


def number(result: RunResult) -> bool:
    """The number that the reply concludes with equals the answer."""
    return run_check("number", result.expected, result).score


def letter(result: RunResult) -> bool:
    """The option that the reply chooses is the answer."""
    return run_check("letter", result.expected, result).score


def final_answer(result: RunResult) -> bool:
    """What the reply concludes with, after its reasoning, is the answer."""
    return run_check("final_answer", result.expected, result).score


def json_equal(result: RunResult) -> bool:
    """The reply's JSON equals the answer, with its keys in any order."""
    return run_check("json_equal", result.expected, result).score


def tool_calls(result: RunResult) -> bool:
    """The calls that succeeded are the expected ones."""
    return run_check("tool_calls", result.expected, result).score


def all_of(result: RunResult) -> bool:
    """The run passes every check in a list."""
    return run_check("all_of", result.expected, result).score
