"""From the steps of a trace to its task; and the exports of Langfuse and LangSmith."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from zicato.contract.importing.messages import messages_in, reply_in
from zicato.contract.importing.recordings import (
    SESSIONS,
    TIMES,
    error_in,
    merged,
    recording_in,
)
from zicato.contract.importing.rows import (
    ImportOptions,
    Notes,
    Recording,
    Row,
    get,
    is_empty,
    mapping,
    objects,
    parts_of,
    tags_in,
    text_of,
)
from zicato.contract.tables import Table
from zicato.surface.documents import unpacked

# Steps whose input is not what the user said.
_INNER_STEP = re.compile(r"tool|retriev|embed|rerank|guardrail|evaluator|parser", re.I)


@dataclass
class Span:
    where: str
    cells: Mapping[str, Any]
    trace: str
    id: str
    parent: str
    kind: str
    input: Any
    recording: Recording
    tags: list[str] = field(default_factory=list)


def is_langsmith(table: Table) -> bool:
    return table.has("inputs", "run_type") or table.has("inputs", "trace_id")


def read_langsmith(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    def spans(where: str, run: dict[str, Any], trace: str) -> Iterator[Span]:
        id = text_of(run.get("id")) or where
        parent = text_of(get(run, "parent_run_id"))
        trace = trace or text_of(get(run, "trace_id")) or parent or id
        stats = mapping(get(run, "feedback_stats"))
        recording = Recording(
            reply=reply_in(unpacked(run.get("outputs"))),
            error=error_in(run),
            feedback=[(name, _mean_or_label(stat)) for name, stat in stats.items()],
            comment="\n".join(
                text_of(comment) for s in stats.values() for comment in get(s, "comments") or ()
            ),
            # A run's own `session_id` is its project.
            session=text_of(get(get(run, "extra.metadata", "metadata"), *SESSIONS)),
            time=text_of(get(run, *TIMES)),
        )
        kind = text_of(get(run, "run_type"))
        tags = tags_in(run.get("tags"))
        yield Span(where, run, trace, id, parent, kind, run.get("inputs"), recording, tags)
        for child in objects(get(run, "child_runs")):
            yield from spans(where, {"parent_run_id": id} | child, trace)

    return by_trace(span for where, run in table.records for span in spans(where, run, ""))


def is_langfuse(table: Table) -> bool:
    signs = [("htmlPath",), ("observations",), ("bookmarked",), ("traceId", "startTime")]
    signs += [("timestamp", "scores"), ("id", "timestamp", "sessionId"), ("projectId", "timestamp")]
    is_data_set = table.has("expectedOutput")
    return table.has("input") and not is_data_set and any(table.has(*sign) for sign in signs)


def read_langfuse(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    def spans(where: str, item: dict[str, Any], holder: str) -> Iterator[Span]:
        id = text_of(item.get("id")) or where
        trace = holder or text_of(get(item, "traceId")) or id
        parent = text_of(get(item, "parentObservationId")) or (trace if trace != id else "")
        recording = recording_in(item, reply_in(unpacked(item.get("output"))))
        kind = text_of(item.get("type"))
        tags = tags_in(item.get("tags"))
        yield Span(where, item, trace, id, parent, kind, item.get("input"), recording, tags)
        for observation in objects(item.get("observations")):
            yield from spans(where, observation, trace)

    return by_trace(span for where, item in table.records for span in spans(where, item, ""))


def _mean_or_label(stat: Any) -> Any:
    """A score of numbers has a mean, and one of labels has their counts."""
    mean = get(stat, "avg")
    return next(iter(mapping(get(stat, "values"))), None) if mean is None else mean


def by_trace(spans: Iterable[Span]) -> list[Row]:
    """A row for each trace, from the outermost of its steps that has the user's message."""
    traces: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        traces[span.trace].append(span)
    return [_trace_row(steps) for steps in traces.values()]


def _trace_row(steps: list[Span]) -> Row:
    parents = {step.id: step.parent for step in steps}

    def depth(step: Span) -> int:
        above = {step.id}
        parent = step.parent
        while parent in parents and parent not in above:
            above.add(parent)
            parent = parents[parent]
        return len(above)

    asking = [s for s in steps if not _INNER_STEP.search(s.kind) and _task(s.input)]
    if not asking:
        reason = "no step of this trace holds the user's message; was content recorded?"
        return Row(steps[0].where, steps[0].cells, {}, recording=steps[0].recording, skipped=reason)
    first = min(asking, key=lambda step: (depth(step), step.recording.time))
    # With no step around them, the model's calls stand side by side and the last one answers.
    peers = [step for step in asking if depth(step) == depth(first)]
    last = max(peers, key=lambda step: step.recording.time)
    first.recording.reply = last.recording.reply
    if not first.recording.reply and messages_in(last.input):  # it may hold the whole chat
        first.recording.reply = reply_in(last.input)
    recording = merged(first.recording, [step.recording for step in steps])
    return Row(first.where, first.cells, _task(first.input), tags=first.tags, recording=recording)


def _task(value: Any) -> dict[str, Any]:
    """The parts of a step's input. A decorated function records its `args` and `kwargs`."""
    value = unpacked(value)
    if messages_in(value):
        return {"input": value}
    if isinstance(value, dict) and value and value.keys() <= {"args", "kwargs"}:
        arguments = value.get("args") if isinstance(value.get("args"), list) else []
        first, *others = arguments or [None]
        named = {f"argument {number}": other for number, other in enumerate(others, 2)}
        return _task(first) | named | _task(value.get("kwargs"))
    match value:
        case {"prompts": [str(prompt)]}:  # as LangChain records a bare call of a model
            return {"input": prompt.removeprefix("Human: ")}
    if isinstance(value, dict) and len(value) == 1:
        return _task(*value.values()) if _holds_task(value) else _filled(value)
    return _filled(parts_of(value, "input"))


def _holds_task(wrapper: dict[str, Any]) -> bool:
    ((name, inner),) = wrapper.items()
    return name in ("input", "inputs", "request") or bool(messages_in(inner))


def _filled(parts: dict[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if not is_empty(part)}
