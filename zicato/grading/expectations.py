"""The expectations that need no model. All but `expected_text` may hang, so a grader runs them."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zicato.errors import Unavailable
from zicato.events import Checked, Ended, Event, Reply, conversation, last, only, tool_calls
from zicato.files import parse_json
from zicato.imports import call_sync, load
from zicato.plugins import RunResult
from zicato.text import clip


def text_read(expectation: Mapping[str, Any], events: Sequence[Event]) -> str:
    replies = [reply.text for reply in only(Reply, events)]
    return "\n".join(replies if expectation["reads"] == "conversation_end" else replies[-1:])


def check(
    expectation: Mapping[str, Any], events: Sequence[Event], about: Mapping[str, Any]
) -> Checked:
    """`about` has the RunResult fields that the events do not give."""
    kind, spec, text = expectation["kind"], expectation["spec"], text_read(expectation, events)
    if kind == "expected_text":
        return _verdict(spec in text, f"the reply lacks {clip(spec, 200)!r}")
    if kind == "regex":
        return _verdict(
            bool(re.search(spec, text)), f"the reply does not match /{clip(spec, 200)}/"
        )
    if kind == "json_schema":
        return _against_schema(spec, text)
    predicate = load(spec)
    try:
        return read_outcome(call_sync(predicate, _run_result(events, about)))
    except Unavailable:
        raise  # the predicate could not do its job, which says nothing about the agent
    except (Exception, SystemExit) as error:
        return _verdict(False, clip(f"the predicate raised {type(error).__name__}: {error}", 1000))


def read_outcome(outcome: object) -> Checked:
    """A predicate's return value: a bool, a score, or a score with metrics."""
    value, metrics = outcome, {}
    if isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[1], Mapping):
        value, metrics = outcome[0], dict(outcome[1])
    is_bool = type(value).__name__ in ("bool", "bool_")  # numpy's too
    if is_bool and value is outcome:
        return _verdict(bool(value), "")
    if is_bool or not isinstance(value, numbers.Real):
        return _verdict(
            False,
            f"contract error: the predicate returned {clip(repr(outcome), 80)}; "
            "return a bool, a float, or (float, metrics)",
        )
    score = 0.0 if math.isnan(value) else min(1.0, max(0.0, float(value)))
    return Checked(passed=score > 0, score=score, metrics=metrics)


def _verdict(passed: bool, complaint: str) -> Checked:
    return Checked(passed=passed, score=float(passed), detail="" if passed else complaint)


def _against_schema(schema: Any, text: str) -> Checked:
    from jsonschema import exceptions, validators
    from referencing import Registry

    try:
        value = parse_json(text)
    except ValueError as error:
        return _verdict(False, f"the reply is not JSON: {error}")
    # An empty registry has no way to retrieve anything, so a remote $ref is never fetched.
    validator = validators.validator_for(schema)(schema, registry=Registry())
    fault = exceptions.best_match(validator.iter_errors(value))
    return _verdict(not fault, clip(f"{fault.json_path}: {fault.message}", 500) if fault else "")


def _run_result(events: Sequence[Event], about: Mapping[str, Any]) -> RunResult:
    replies, ended = [reply.text for reply in only(Reply, events)], last(Ended, events)
    return RunResult(
        **{**about, "scratch": Path(about["scratch"]), "workdir": Path(about["workdir"])},
        final_output=replies[-1] if replies else "",
        transcript=tuple(replies),
        messages=tuple(conversation(events)),
        tool_calls=tool_calls(events),
        runtime_ms=ended.runtime_ms if ended else 0,
    )
