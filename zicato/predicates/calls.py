"""Comparing a run's tool calls with the ones that its entry expects."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from zicato.base.errors import nearest
from zicato.base.events import ToolCall
from zicato.base.text import clip
from zicato.predicates.finding import CheckResult
from zicato.predicates.matching import same_json

SHOWN_VALUE = 300  # characters
_SWITCHES = ("ordered", "extra_calls", "extra_args")


@dataclass(frozen=True)
class ExpectedCall:
    name: str
    args: Any = None  # None: any will do

    def __str__(self) -> str:
        return self.name if self.args is None else f"{self.name}({_shown(self.args)})"


@dataclass(frozen=True)
class ExpectedCalls:
    calls: Sequence[ExpectedCall]
    only: Sequence[str] = ("*",)
    ordered: bool = False
    extra_calls: bool = False
    extra_args: bool = False

    def covers(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.only)


def read_expected_calls(expected: Any) -> ExpectedCalls:
    """ValueError says what is wrong with it."""
    fields = {"calls": expected} if isinstance(expected, list) else expected
    if not isinstance(fields, dict) or not isinstance(fields.get("calls"), list):
        raise ValueError('write a list of calls, or {"calls": […]} with options beside it')
    known = ("calls", "only", *_SWITCHES)
    for key, value in fields.items():
        if key not in known:
            raise ValueError(f"unknown option {key!r}{nearest(key, known)}")
        if key in _SWITCHES and not isinstance(value, bool):
            raise ValueError(f"{key} must be true or false")
    only = fields.get("only", ["*"])
    if not (isinstance(only, list) and only and all(isinstance(name, str) for name in only)):
        raise ValueError('only must be a list of tool names or patterns, such as ["book_*"]')
    switches = {key: fields[key] for key in _SWITCHES if key in fields}
    return ExpectedCalls([_read_call(call) for call in fields["calls"]], only, **switches)


def _read_call(call: object) -> ExpectedCall:
    match call:
        case str(name) if name:
            return ExpectedCall(name)
        case {"name": str(name), **rest} if name and rest.keys() <= {"args"}:
            if isinstance(rest.get("args"), dict | None):
                return ExpectedCall(name, rest.get("args"))
    raise ValueError(f'write each call as {{"name": "…", "args": {{…}}}}, not {_shown(call)}')


def compare_calls(observed: Sequence[ToolCall], expected: ExpectedCalls) -> CheckResult:
    wanted = [call for call in expected.calls if expected.covers(call.name)]
    made = [
        ExpectedCall(call.name, call.args or {})
        for call in observed
        if expected.covers(call.name) and not call["is_error"]
    ]
    fits = [[i for i, call in enumerate(made) if _fits(call, w, expected)] for w in wanted]
    paired = _pair(fits)
    missing = [call for i, call in enumerate(wanted) if i not in paired.values()]
    spare = [call for i, call in enumerate(made) if i not in paired]
    latest = {call.name: call for call in observed}
    errors = {name: call.error for name, call in latest.items() if call["is_error"]}
    faults = list(_faults(missing, spare, errors, expected))
    if not faults and expected.ordered and (late := _first_out_of_order(fits)) is not None:
        order = ", ".join(call.name for call in wanted)
        cause = f"{wanted[late].name} was called too early"
        faults = [(cause, f"{cause}; the order should be {order}")]
    feedback = "\n".join(detail for _, detail in faults)
    return CheckResult(not faults, feedback, list(dict.fromkeys(cause for cause, _ in faults)))


def _fits(call: ExpectedCall, wanted: ExpectedCall, expected: ExpectedCalls) -> bool:
    return call.name == wanted.name and not _wrong_arguments(call, wanted, expected)


def _wrong_arguments(
    call: ExpectedCall, wanted: ExpectedCall, expected: ExpectedCalls
) -> list[str]:
    if wanted.args is None:
        return []
    given = _named(call)
    if expected.extra_args:
        given = _trimmed(given, wanted.args)
    # Frameworks pass null for an optional argument that the model left out.
    return [
        key for key in wanted.args | given if not same_json(given.get(key), wanted.args.get(key))
    ]


def _named(call: ExpectedCall) -> dict[str, Any]:
    return call.args if isinstance(call.args, dict) else {"input": call.args}


def _trimmed(given: Any, wanted: Any) -> Any:
    """Without the keys that are not asked for, at any depth."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        return {key: _trimmed(given[key], wanted[key]) for key in given if key in wanted}
    if isinstance(given, list) and isinstance(wanted, list) and len(given) == len(wanted):
        return list(map(_trimmed, given, wanted))
    return given


def _pair(fits: Sequence[Sequence[int]]) -> dict[int, int]:
    """As many calls as can be, each with the expected call that it answers.

    Taking the first that fits could give a loose expectation the only call that suits a strict one.
    """
    paired: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for made in sorted(fits[wanted], key=lambda made: made in paired):
            if made not in tried:
                tried.add(made)
                if made not in paired or place(paired[made], tried):
                    paired[made] = wanted
                    return True
        return False

    for wanted in range(len(fits)):
        place(wanted, set())
    return paired


def _first_out_of_order(fits: Sequence[Sequence[int]]) -> int | None:
    position = -1
    for wanted, places in enumerate(fits):
        later = [place for place in places if place > position]
        if not later:
            return wanted
        position = later[0]
    return None


def _faults(
    missing: Sequence[ExpectedCall],
    spare: list[ExpectedCall],
    errors: dict[str, str],
    expected: ExpectedCalls,
) -> Iterator[tuple[str, str]]:
    """Each fault's cause and detail. A missing call is paired with its tool's closest spare one."""
    missing = list(missing)
    while near := [
        (_wrong_arguments(call, wanted, expected), wanted, call)
        for wanted in missing
        for call in spare
        if call.name == wanted.name
    ]:
        keys, wanted, call = min(near, key=lambda pair: len(pair[0]))
        missing.remove(wanted)
        spare.remove(call)
        for key in keys:
            cause = f"{call.name} was called with the wrong {key}"
            given = _shown(_named(call).get(key))
            yield cause, f"{cause}: {given}, not {_shown(wanted.args.get(key))}"
    for call in missing:
        if call.name in errors:
            detail = f"missing: {call}; its last call failed with {_shown(errors[call.name])}"
            yield f"a needed call of {call.name} failed", detail
        else:
            yield f"a needed call of {call.name} was not made", f"missing: {call}"
    if not expected.extra_calls:
        for call in spare:
            yield f"an unwanted call of {call.name} was made", f"unwanted: {call}"


def _shown(value: object) -> str:
    return clip(json.dumps(value, ensure_ascii=False), SHOWN_VALUE)
