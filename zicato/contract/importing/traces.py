"""Recordings of production: chat logs, OTLP JSON, and Langfuse's and LangSmith's exports."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from zicato.contract.importing.columns import (
    CONVERSATIONS,
    INPUTS,
    REFERENCES,
    note_left_out,
    rows_of,
    task_columns,
)
from zicato.contract.importing.messages import messages_in, reply_in
from zicato.contract.importing.rows import (
    Notes,
    Options,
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
from zicato.contract.tables import Table, column_key
from zicato.surface.documents import unpacked

_REPLIES = (
    *("response", "reply", "output", "completion", "answer", "assistant", "assistant_message"),
    *("assistant_response", "bot_response", "model_output", "actual_output"),
)
_SESSIONS = ("session_id", "conversation_id", "thread_id")
_TIMES = ("start_time", "timestamp", "created_at", "time")
_FEEDBACK = re.compile(
    r"feedback|thumb|rating|vote|helpful|csat|satisf|^(?:user)?score$|liked|reward"
)
_COMMENT = re.compile(r"comment|text|reason|explanation")
# Columns that a log has and a labelled data set has not.
_OF_LOGS = re.compile(r"feedback|thumb|rating$|latency|^(?:trace|request|session|conversation)id$")
_OF_LOGS_OR_NOT = ("timestamp", "createdat", "error", "status", "userid", "model", "ts")

_OTLP_INPUTS = (
    *("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages"),
    *("langfuse.trace.input", "langfuse.observation.input", "input.value", "ai.prompt"),
    *("traceloop.entity.input", "gcp.vertex.agent.llm_request", "pydantic_ai.all_messages"),
)
_OTLP_OUTPUTS = (
    *("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion", "ai.response.text"),
    *("langfuse.trace.output", "langfuse.observation.output", "output.value", "final_result"),
    *("traceloop.entity.output", "gcp.vertex.agent.llm_response"),
)
_OTLP_KINDS = (
    *("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind"),
    "langfuse.observation.type",
)
# Steps whose input is not what the user said.
_INNER_STEP = re.compile(r"tool|retriev|embed|rerank|guardrail|evaluator|parser", re.I)


@dataclass
class _Span:
    where: str
    cells: Mapping[str, Any]
    trace: str
    id: str
    parent: str
    kind: str
    input: Any
    recording: Recording
    tags: list[str] = field(default_factory=list)


def is_otlp(table: Table) -> bool:
    return table.has("resourceSpans") or get(table.records[0][1], "batches.0.resource") is not None


def read_otlp(table: Table, options: Options, notes: Notes) -> list[Row]:
    spans = (
        _otlp_span(f"{table.path.name}: trace {text_of(get(span, 'traceId'))}", span)
        for _, cells in table.records
        for resource in objects(get(cells, "resourceSpans", "batches"))
        for scope in objects(get(resource, "scopeSpans", "instrumentationLibrarySpans"))
        for span in objects(scope.get("spans"))
    )
    return _by_trace(spans)


def is_langsmith(table: Table) -> bool:
    return table.has("inputs", "run_type") or table.has("inputs", "trace_id")


def read_langsmith(table: Table, options: Options, notes: Notes) -> list[Row]:
    def spans(where: str, run: dict[str, Any], trace: str) -> Iterator[_Span]:
        id = text_of(run.get("id")) or where
        parent = text_of(get(run, "parent_run_id"))
        trace = trace or text_of(get(run, "trace_id")) or parent or id
        stats = mapping(get(run, "feedback_stats"))
        recording = Recording(
            reply=reply_in(unpacked(run.get("outputs"))),
            error=_error(run),
            feedback=[(name, _mean_or_label(stat)) for name, stat in stats.items()],
            comment="\n".join(
                text_of(comment) for s in stats.values() for comment in get(s, "comments") or ()
            ),
            # A run's own `session_id` is its project.
            session=text_of(get(get(run, "extra.metadata", "metadata"), *_SESSIONS)),
            time=text_of(get(run, *_TIMES)),
        )
        kind = text_of(get(run, "run_type"))
        tags = tags_in(run.get("tags"))
        yield _Span(where, run, trace, id, parent, kind, run.get("inputs"), recording, tags)
        for child in objects(get(run, "child_runs")):
            yield from spans(where, {"parent_run_id": id} | child, trace)

    return _by_trace(span for where, run in table.records for span in spans(where, run, ""))


def is_langfuse(table: Table) -> bool:
    signs = [("htmlPath",), ("observations",), ("bookmarked",), ("traceId", "startTime")]
    signs += [("timestamp", "scores"), ("id", "timestamp", "sessionId"), ("projectId", "timestamp")]
    is_data_set = table.has("expectedOutput")
    return table.has("input") and not is_data_set and any(table.has(*sign) for sign in signs)


def read_langfuse(table: Table, options: Options, notes: Notes) -> list[Row]:
    def spans(where: str, item: dict[str, Any], holder: str) -> Iterator[_Span]:
        id = text_of(item.get("id")) or where
        trace = holder or text_of(get(item, "traceId")) or id
        parent = text_of(get(item, "parentObservationId")) or (trace if trace != id else "")
        recording = _recording(item, reply_in(unpacked(item.get("output"))))
        kind = text_of(item.get("type"))
        tags = tags_in(item.get("tags"))
        yield _Span(where, item, trace, id, parent, kind, item.get("input"), recording, tags)
        for observation in objects(item.get("observations")):
            yield from spans(where, observation, trace)

    return _by_trace(span for where, item in table.records for span in spans(where, item, ""))


def is_chat_log(table: Table) -> bool:
    keys = set(map(column_key, table.columns))
    if keys & {*REFERENCES, "label", "intent"}:
        return False
    if table.has("role", "content") or _chat_path(table):
        return "answer" not in keys
    replies = keys.intersection(map(column_key, _REPLIES))
    # An `answer` beside a date is as likely to be a reviewed one.
    doubtful = replies - {"answer"} and keys.intersection(_OF_LOGS_OR_NOT)
    return bool(replies and (doubtful or any(map(_OF_LOGS.search, keys))))


def read_chat_log(table: Table, options: Options, notes: Notes) -> list[Row]:
    if table.has("role", "content"):
        return _from_single_messages(table)
    path = None if options.names_task else _chat_path(table)
    parts = [path] if path else task_columns(table, options)
    rows = rows_of(table, parts)
    for row in rows:
        reply = reply_in(get(row.cells, *_REPLIES))
        row.recording = _recording(
            row.cells, reply or (reply_in(get(row.cells, path)) if path else "")
        )
    known = {*map(column_key, [*(part.split(".")[0] for part in parts), *_REPLIES, *_TIMES])}
    known |= {*map(column_key, [*_SESSIONS, *options.context, *options.tags]), "error", "tags"}
    spare = [n for n in table.columns if column_key(n) not in known]
    note_left_out([name for name in spare if not _FEEDBACK.search(column_key(name))], notes)
    return rows


def _chat_path(table: Table) -> str | None:
    paths = [*CONVERSATIONS, "request.messages", "request.body.messages", "body.messages"]
    first = table.records[0][1]
    # Under another name, it is a log if it has a reply and the file has no column of tasks.
    if not any(column_key(name) in INPUTS for name in table.columns):
        paths += [
            name for name, cell in first.items() if isinstance(cell, list) and _has_reply(cell)
        ]
    return next((path for path in paths if messages_in(get(first, path))), None)


def _has_reply(cell: list[Any]) -> bool:
    return {"user", "assistant"} <= {message.role for message in messages_in(cell)}


def _from_single_messages(table: Table) -> list[Row]:
    """A log with one message in each record."""
    chats = defaultdict(list)
    for where, cells in table.records:
        chats[text_of(get(cells, *_SESSIONS, "chat_id"))].append((where, cells))
    rows = []
    for records in chats.values():
        messages = [cells for _, cells in records]
        recording = _merged(Recording(reply_in(messages)), [_recording(m, "") for m in messages])
        recording.session = ""
        rows.append(Row(*records[0], {"messages": messages}, recording=recording))
    return rows


def _recording(cells: Mapping[str, Any], reply: str) -> Recording:
    recording = Recording(
        reply=reply,
        error=_error(cells),
        session=text_of(get(cells, *_SESSIONS)),
        time=text_of(get(cells, *_TIMES)),
    )
    for name, value in [*cells.items(), *mapping(cells.get("metadata")).items()]:
        if column_key(name) == "scores" or _FEEDBACK.search(column_key(name)):
            _add_feedback(recording, name, value)
    return recording


def _add_feedback(recording: Recording, name: str, value: Any) -> None:
    value = unpacked(value)
    if isinstance(value, list):
        for item in value:
            _add_feedback(recording, name, item)
    elif isinstance(value, dict):
        name = text_of(get(value, "name", "key")) or name
        is_one = get(value, "value", "score", "stringValue") is not None
        # A category's number is only its place in a list.
        is_category = get(value, "dataType") == "CATEGORICAL"
        score = get(value, *(["stringValue"] if is_category else []), "value", "score")
        inner = {name: score, "comment": value.get("comment")} if is_one else value
        for key, item in inner.items():
            _add_feedback(recording, key, item)
    elif isinstance(value, str) and _COMMENT.search(name.lower()):
        recording.comment = f"{recording.comment}\n{value}".strip()
    elif not is_empty(value):
        recording.feedback.append((name, value))


def _error(cells: Mapping[str, Any]) -> str:
    error = get(cells, "error", "exception", "response.error")
    if not is_empty(error) and text_of(error).lower() not in ("false", "0", "none", "null"):
        return text_of(error)
    status = text_of(get(cells, "level", "status", "status_code")).lower()
    failed = re.fullmatch(r"error|failed|failure|timeout|[45]\d\d", status)
    if failed or text_of(get(cells, "errorCount")) not in ("", "0"):
        return text_of(get(cells, "statusMessage")) or status or "error"
    return ""


def _mean_or_label(stat: Any) -> Any:
    """A score of numbers has a mean, and one of labels has their counts."""
    mean = get(stat, "avg")
    return next(iter(mapping(get(stat, "values"))), None) if mean is None else mean


def _merged(recording: Recording, others: Iterable[Recording]) -> Recording:
    """With the errors and the feedback of the other steps of its trace."""
    for other in others:
        if other is not recording:
            recording.error = recording.error or other.error
            recording.session = recording.session or other.session
            recording.feedback += other.feedback
            recording.comment = f"{recording.comment}\n{other.comment}".strip()
    return recording


def _by_trace(spans: Iterable[_Span]) -> list[Row]:
    """A row for each trace, from the outermost of its steps that has the user's message."""
    traces: dict[str, list[_Span]] = defaultdict(list)
    for span in spans:
        traces[span.trace].append(span)
    return [_trace_row(steps) for steps in traces.values()]


def _trace_row(steps: list[_Span]) -> Row:
    parents = {step.id: step.parent for step in steps}

    def depth(step: _Span) -> int:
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
    recording = _merged(first.recording, [step.recording for step in steps])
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


def _otlp_span(where: str, span: dict[str, Any]) -> _Span:
    attributes = _attributes(span)
    recording = _recording({k: v for k, v in attributes.items() if _FEEDBACK.search(k)}, "")
    said = []
    for event in objects(span.get("events")):
        details = _attributes(event)
        name = text_of(event.get("name"))
        if role := re.fullmatch(r"gen_ai\.(\w+)\.message", name):
            said.append(
                {"role": role[1], "content": get(details, "content", "gen_ai.event.content")}
            )
        elif name == "gen_ai.choice":
            recording.reply = reply_in(unpacked(get(details, "message", "content")))
        elif name == "gen_ai.evaluation.result":
            score = get(details, "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
            _add_feedback(recording, text_of(details.get("gen_ai.evaluation.name")), score)
        elif name == "exception":
            recording.error = text_of(get(details, "exception.message", "exception.type"))
        else:
            attributes = details | attributes
    if get(span, "status.code") in (2, "STATUS_CODE_ERROR"):
        recording.error = text_of(get(span, "status.message")) or recording.error or "error"
    recording.reply = reply_in(_first(attributes, _OTLP_OUTPUTS)) or recording.reply
    recording.session = text_of(_first(attributes, ("gen_ai.conversation.id", "session.id")))
    recording.time = text_of(get(span, "startTimeUnixNano")).zfill(20)
    return _Span(
        where,
        span | attributes,
        trace=text_of(get(span, "traceId")),
        id=text_of(get(span, "spanId")),
        parent=text_of(get(span, "parentSpanId")),
        kind=text_of(_first(attributes, _OTLP_KINDS)),
        input=_first(attributes, _OTLP_INPUTS) or said,
        recording=recording,
    )


def _attributes(holder: Mapping[str, Any]) -> dict[str, Any]:
    pairs = objects(get(holder, "attributes", "values"))
    return {text_of(pair.get("key")): _any_value(pair.get("value")) for pair in pairs}


def _any_value(value: Any) -> Any:
    if array := get(value, "arrayValue"):
        return [_any_value(item) for item in objects(get(array, "values"))]
    if pairs := get(value, "kvlistValue"):
        return _attributes(pairs)
    return get(value, "stringValue", "intValue", "doubleValue", "boolValue")


def _first(attributes: Mapping[str, Any], names: Iterable[str]) -> Any:
    for name in names:
        if found := unpacked(attributes.get(name)) or _flattened_messages(attributes, name):
            return found
    return None


def _flattened_messages(attributes: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    """From attributes such as `llm.input_messages.0.message.role` and `gen_ai.prompt.0.content`."""
    messages: dict[int, dict[str, Any]] = defaultdict(lambda: {"content": []})
    for key, value in attributes.items():
        found = key.startswith(name) and re.fullmatch(
            r"\.([0-9]+)\.(?:message\.)?(.+)", key[len(name) :]
        )
        if not found:
            continue
        message = messages[int(found[1])]
        if found[2] == "role":
            message["role"] = value
        elif found[2] == "content" or found[2].endswith("message_content.text"):
            message["content"].append(value)
        elif found[2].endswith("message_content.type"):
            message["content"].append({"type": value})
    return [messages[number] for number in sorted(messages)]
