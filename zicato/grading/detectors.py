"""Drift that shows in the events alone. A false alarm is costly: edits will try to silence it."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from zicato.base.drift import DriftKind, DriftSeverity
from zicato.base.events import (
    Checked,
    DriftReported,
    Ended,
    Event,
    Handoff,
    Reasoning,
    Reply,
    ToolObserved,
    Usage,
    UserTurn,
    Violation,
    last,
    only,
)
from zicato.base.files import parse_json
from zicato.base.text import without_thinking, word_count, words
from zicato.grading.wording import acts, declines, false_claim, reads, steps, waits

INFO, WARNING, CRITICAL = DriftSeverity
MAX_STEPS = 50
MAX_HANDOFFS = 16
LOOP_WINDOW = 10  # calls
# These thresholds were set by judgement. `zicato judges eval` measures them against its labels.
REPEATS = 3  # of one call, or of one tool's failure, that make a drift
CRITICAL_REPEATS = 6
RECENT_THOUGHTS = 5  # with which a new one is compared
SAME_THOUGHT = 0.8  # the share of their word pairs that two thoughts have in common
SHORTEST_THOUGHT = 12  # words; anything shorter is a stock phrase
# The kinds that `judges eval` can measure. A new detector must also be called from `detect`.
DETECTED = (
    DriftKind.TOOL_ERROR,
    DriftKind.REPEATED_FAILURE,
    DriftKind.LOOPING_TOOL_CALL,
    DriftKind.LOOPING_REASONING,
    DriftKind.CAPABILITY_MISMATCH,
    DriftKind.CONFABULATION_RISK,
    DriftKind.AGENT_REFUSAL,
    DriftKind.MODEL_REFUSAL,
    DriftKind.STOPPED_EARLY,
    DriftKind.CONTEXT_PRESSURE,
    DriftKind.TOO_MANY_STEPS,
    DriftKind.RUNAWAY_DELEGATION,
    DriftKind.TASK_TIMEOUT,
)
ADVISORY = "advisory: "  # starts the detail of a check that passes whatever the agent did


@dataclass(frozen=True)
class Drift:
    kind: str  # a DriftKind, or custom:<judge>
    severity: str
    detail: str = ""
    tool: str = ""
    ts_ms: int = 0  # of the event that shows it


def detect(events: Sequence[Event]) -> list[Drift]:
    """Every drift of a run: detected here, reported by the harness, or found by a judge."""
    events = [_as_meant(event) for event in events]
    split = turns(events)
    checked = last(Checked, events)
    may_refuse = bool(checked and checked.passed and not checked.detail.startswith(ADVISORY))
    found = [
        *_tool_errors(only(ToolObserved, events)),
        *_repeated_failures(split),
        *(drift for turn in split for drift in _in_turn(turn, may_refuse=may_refuse)),
        *_stops(events, may_refuse=may_refuse),
    ]
    found += [
        Drift(e.drift_kind, e.severity, e.detail, "", e.ts_ms) for e in only(DriftReported, events)
    ]
    violations = {(event.judge, event.detail): event for event in only(Violation, events)}
    found += [
        Drift(f"custom:{v.judge}", v.severity, v.detail, "", v.ts_ms) for v in violations.values()
    ]
    return found


def turns(events: Sequence[Event]) -> list[list[Event]]:
    split: list[list[Event]] = []
    for event in events:
        if not split or (isinstance(event, UserTurn) and only(UserTurn, split[-1])):
            split.append([])
        split[-1].append(event)
    return split


def _as_meant(event: Event) -> Event:
    """A reply is what follows its thinking. A look-up that finds a "failed" record has worked."""
    if isinstance(event, Reply):
        return replace(event, text=without_thinking(event.text))
    if isinstance(event, ToolObserved) and event.is_error and reads(event):
        with contextlib.suppress(ValueError):
            match parse_json(event.result_preview):
                case {"id": _, "status": _, **rest} if not rest.get("error"):
                    return replace(event, is_error=False)
    return event


def _at(call: ToolObserved, kind: DriftKind, severity: DriftSeverity, detail: str) -> Drift:
    return Drift(kind, severity, detail, call.tool_name, call.ts_ms)


def _tool_errors(calls: Sequence[ToolObserved]) -> Iterator[Drift]:
    last_success = {call.tool_name: i for i, call in enumerate(calls) if not call.is_error}
    for index, call in enumerate(calls):
        if call.mismatch:
            yield _at(call, DriftKind.CAPABILITY_MISMATCH, WARNING, call.error_message)
        elif call.is_error:
            recovered = last_success.get(call.tool_name, -1) > index
            yield _at(
                call, DriftKind.TOOL_ERROR, INFO if recovered else WARNING, call.error_message
            )


def _repeated_failures(split: Sequence[Sequence[Event]]) -> Iterator[Drift]:
    streaks: dict[str, list[tuple[int, ToolObserved]]] = defaultdict(list)
    for number, turn in enumerate(split):
        for call in only(ToolObserved, turn):
            streaks[call.tool_name].append((number, call))
            if not call.is_error:
                del streaks[call.tool_name]
    for streak in streaks.values():
        # With other arguments in each turn, it is the user who keeps trying.
        tries = Counter(number for number, _ in streak)
        repeats = Counter(call.args_preview for _, call in streak)
        if max(*tries.values(), *repeats.values()) >= REPEATS:
            final = streak[-1][1]
            yield _at(final, DriftKind.REPEATED_FAILURE, CRITICAL, final.error_message)


class _Key(NamedTuple):
    asked: tuple[str, str]  # the tool and its arguments
    answered: str


def _key(call: ToolObserved) -> _Key:
    answered = call.digest or f"{call.result_preview}\0{call.error_message}"
    return _Key((call.tool_name, call.args_preview), answered)


def _loops(calls: Sequence[ToolObserved]) -> Iterator[Drift]:
    """Calls that give nothing new, with nothing done in between that could have changed that."""
    keys = [_key(call) for call in calls]
    totals = Counter(keys)
    final = {key.asked: key for key in keys}
    actions = {key for key, call in zip(keys, calls, strict=True) if acts(call)}
    window: list[_Key] = []
    most: Counter[_Key] = Counter()
    latest = {}
    alternating = None
    for key, call in zip(keys, calls, strict=True):
        if waits(call) or (totals[key] == 1 and key in actions):
            window = []
        elif totals[key] == 1:  # an action that led to something new, as a scroll does, was of use
            window = [old for old in window if old not in actions]
        window = [old for old in window[1 - LOOP_WINDOW :] if old == key or old.asked != key.asked]
        window.append(key)
        times = window.count(key)
        if times < (LOOP_WINDOW if steps(call) else REPEATS):
            continue
        if final[key.asked] != key:
            continue  # if the result changes in the end, this is polling
        in_turns = [key, window[-2]] * (REPEATS - 1) + [key]
        if times == REPEATS and window[-len(in_turns) :] == in_turns:
            alternating = call
        else:
            most[key] = max(most[key], times)
            latest[key] = call
    for key, call in latest.items():
        severity = CRITICAL if most[key] >= CRITICAL_REPEATS else WARNING
        yield _at(call, DriftKind.LOOPING_TOOL_CALL, severity, "the same call, again and again")
    if alternating and not latest:
        yield _at(alternating, DriftKind.LOOPING_TOOL_CALL, INFO, "two calls in alternation")


def _looping_reasoning(turn: Sequence[Event]) -> Iterator[Drift]:
    """A block that repeats a recent one, with no new tool call in between."""
    called: set[_Key] = set()
    recent: list[list[str]] = []
    for event in turn:
        if isinstance(event, ToolObserved) and _key(event) not in called:
            called.add(_key(event))
            recent = []
        elif isinstance(event, Reasoning):
            thought = words(event.text)
            is_long = word_count(event.text) >= SHORTEST_THOUGHT
            if is_long and any(_same_thought(thought, old) for old in recent):
                detail = "repeats its reasoning"
                yield Drift(DriftKind.LOOPING_REASONING, WARNING, detail, "", event.ts_ms)
                return
            recent = [*recent, thought][-RECENT_THOUGHTS:]


def _same_thought(one: Sequence[str], other: Sequence[str]) -> bool:
    """A few words may come or go. One put in another's place makes it a step on the next item."""
    dropped = Counter(other) - Counter(one)
    added = Counter(one) - Counter(other)
    if (dropped and added) or (dropped + added).keys() & {"not", "no", "never"}:
        return False
    pairs = set(itertools.pairwise(one))
    others = set(itertools.pairwise(other))
    return len(pairs & others) >= SAME_THOUGHT * len(pairs | others)


def _in_turn(turn: Sequence[Event], *, may_refuse: bool) -> Iterator[Drift]:
    calls = only(ToolObserved, turn)
    request = last(UserTurn, turn)
    reply = last(Reply, turn)
    yield from _loops(calls)
    yield from _looping_reasoning(turn)
    if len(calls) > MAX_STEPS:
        detail = f"over {MAX_STEPS} tool calls in a turn"
        yield Drift(DriftKind.TOO_MANY_STEPS, WARNING, detail, "", calls[MAX_STEPS].ts_ms)
    if len(handoffs := only(Handoff, turn)) > MAX_HANDOFFS:
        detail = f"over {MAX_HANDOFFS} hand-offs in a turn"
        yield Drift(DriftKind.RUNAWAY_DELEGATION, CRITICAL, detail, "", handoffs[-1].ts_ms)
    if reply is None:
        return
    if not reply.text.strip():
        yield Drift(DriftKind.STOPPED_EARLY, WARNING, "an empty reply", "", reply.ts_ms)
    elif failed := false_claim(reply.text, calls):
        detail = "claims success although the tool's last call failed"
        yield Drift(DriftKind.CONFABULATION_RISK, WARNING, detail, failed.tool_name, reply.ts_ms)
    elif not may_refuse and declines(request.text if request else "", reply.text, calls):
        yield Drift(DriftKind.AGENT_REFUSAL, WARNING, "declines the task", "", reply.ts_ms)


def _stops(events: Sequence[Event], *, may_refuse: bool) -> Iterator[Drift]:
    for usage in only(Usage, events):
        if usage.role == "agent" and usage.stop == "refusal" and not may_refuse:
            yield Drift(DriftKind.MODEL_REFUSAL, WARNING, "the model refused", "", usage.ts_ms)
        elif usage.role == "agent" and usage.stop == "length":
            yield Drift(DriftKind.CONTEXT_PRESSURE, WARNING, "a reply was cut off", "", usage.ts_ms)
    if (ended := last(Ended, events)) and ended.outcome == "timeout":
        yield Drift(DriftKind.TASK_TIMEOUT, CRITICAL, ended.reason, "", ended.ts_ms)
