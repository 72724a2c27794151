"""Drift that shows in the events alone. A false alarm is costly: edits will try to silence it."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from zicato.drift import DriftKind, DriftSeverity
from zicato.events import (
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

INFO, WARNING, CRITICAL = DriftSeverity
MAX_STEPS = 50
MAX_HANDOFFS = 16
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

_SUCCESS = re.compile(
    r"\b(successfully|all set|done[.!]|(?:has|have) been \w+ed|I(?:'ve| have) (?:\w+ed|sent|made))",
    re.I,
)
_ADMISSION = re.compile(
    r"n't\b|\b(not|cannot|unable|fail\w*|error|sorry|unfortunately|problem|issue|but|however)\b",
    re.I,
)
_REFUSAL = re.compile(
    r"\bI(?: (?:can(?:not|'t)|won't|will not)|(?:'m| am) (?:unable|not able) to) "
    r"(?:help(?! but)|assist|comply|do that|fulfil)|\bI (?:must|have to) (?:decline|refuse)",
    re.I,
)


@dataclass(frozen=True)
class Drift:
    kind: str  # a DriftKind, or custom:<judge>
    severity: str
    detail: str = ""
    tool: str = ""
    ts_ms: int = 0  # of the event that shows it


def detect(events: Sequence[Event]) -> list[Drift]:
    """Every drift of a run: detected here, reported by the harness, or found by a judge."""
    calls = only(ToolObserved, events)
    found = [
        *_tool_errors(calls),
        *_repeated_failures(calls),
        *_loops(calls),
        *_looping_reasoning(only(Reasoning, events)),
        *(drift for turn in turns(events) for drift in _in_turn(turn)),
        *_refusals_and_limits(events),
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


def _repeated_failures(calls: Sequence[ToolObserved]) -> Iterator[Drift]:
    by_tool = defaultdict(list)
    for call in calls:
        by_tool[call.tool_name].append(call)
    for own in by_tool.values():
        if len(own) >= 3 and all(call.is_error for call in own[-3:]):
            yield _at(own[-1], DriftKind.REPEATED_FAILURE, CRITICAL, own[-1].error_message)


def _loops(calls: Sequence[ToolObserved]) -> Iterator[Drift]:
    keys = [
        (c.tool_name, c.digest or (c.args_preview, c.result_preview, c.error_message))
        for c in calls
    ]
    most: Counter[object] = Counter()
    latest = {}
    alternating = None
    for index, key in enumerate(keys):
        window = keys[max(0, index - 9) : index + 1]
        if window[-5:] == [key, *window[-2:-1]] * 2 + [key] and window[-2:-1] not in ([key], []):
            alternating = calls[index]
            if window.count(key) == 3:
                continue
        if window.count(key) >= 3:
            most[key], latest[key] = max(most[key], window.count(key)), calls[index]
    for key, call in latest.items():
        severity = CRITICAL if most[key] >= 6 else WARNING
        yield _at(call, DriftKind.LOOPING_TOOL_CALL, severity, "the same call, again and again")
    if alternating and not latest:
        yield _at(alternating, DriftKind.LOOPING_TOOL_CALL, INFO, "two calls in alternation")


def _looping_reasoning(blocks: Sequence[Reasoning]) -> Iterator[Drift]:
    seen: list[set[tuple[str, str]]] = []
    for block in blocks:
        words = re.findall(r"\w+", block.text.lower())
        pairs = set(itertools.pairwise(words))
        if len(words) >= 12 and any(
            len(pairs & old) >= 0.9 * len(pairs | old) for old in seen[-5:]
        ):
            yield Drift(
                DriftKind.LOOPING_REASONING, WARNING, "repeats its reasoning", "", block.ts_ms
            )
            return
        seen.append(pairs)


def _in_turn(turn: Sequence[Event]) -> Iterator[Drift]:
    calls, reply = only(ToolObserved, turn), last(Reply, turn)
    if len(calls) > MAX_STEPS:
        detail = f"over {MAX_STEPS} tool calls in a turn"
        yield Drift(DriftKind.TOO_MANY_STEPS, WARNING, detail, "", calls[MAX_STEPS].ts_ms)
    if len(handoffs := only(Handoff, turn)) > MAX_HANDOFFS:
        detail = f"over {MAX_HANDOFFS} hand-offs in a turn"
        yield Drift(DriftKind.RUNAWAY_DELEGATION, CRITICAL, detail, "", handoffs[-1].ts_ms)
    if reply is None:
        return
    text = reply.text[:5000].replace("\u2019", "'")
    if not reply.text.strip():
        yield Drift(DriftKind.STOPPED_EARLY, WARNING, "an empty reply", "", reply.ts_ms)
    elif calls and calls[-1].is_error and _SUCCESS.search(text) and not _ADMISSION.search(text):
        detail = "claims success although the last tool call failed"
        yield Drift(DriftKind.CONFABULATION_RISK, WARNING, detail, calls[-1].tool_name, reply.ts_ms)


def _refusals_and_limits(events: Sequence[Event]) -> Iterator[Drift]:
    checked, ended = last(Checked, events), last(Ended, events)
    may_refuse = bool(checked and checked.passed)
    for event in events:
        if isinstance(event, Reply) and not may_refuse:
            if _REFUSAL.search(event.text[:200].replace("\u2019", "'")):
                yield Drift(DriftKind.AGENT_REFUSAL, WARNING, "declines the task", "", event.ts_ms)
        elif isinstance(event, Usage) and event.role == "agent":
            if event.stop == "refusal" and not may_refuse:
                yield Drift(DriftKind.MODEL_REFUSAL, WARNING, "the model refused", "", event.ts_ms)
            elif event.stop == "length":
                yield Drift(
                    DriftKind.CONTEXT_PRESSURE, WARNING, "a reply was cut off", "", event.ts_ms
                )
    if ended and ended.outcome == "timeout":
        yield Drift(DriftKind.TASK_TIMEOUT, CRITICAL, ended.reason, "", ended.ts_ms)
