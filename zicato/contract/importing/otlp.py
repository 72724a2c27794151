"""OpenTelemetry traces in OTLP JSON, by the attributes of the usual instrumentations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from zicato.contract.importing.messages import reply_in
from zicato.contract.importing.recordings import (
    FEEDBACK,
    add_feedback,
    recording_in,
)
from zicato.contract.importing.rows import (
    ImportOptions,
    Notes,
    Row,
    get,
    objects,
    text_of,
)
from zicato.contract.importing.traces import Span, by_trace
from zicato.contract.tables import Table
from zicato.surface.documents import unpacked

_TIME_DIGITS = 20  # of a 64-bit count of nanoseconds; padded, the texts sort as the times do
_INPUTS = (
    *("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages"),
    *("langfuse.trace.input", "langfuse.observation.input", "input.value", "ai.prompt"),
    *("traceloop.entity.input", "gcp.vertex.agent.llm_request", "pydantic_ai.all_messages"),
)
_OUTPUTS = (
    *("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion", "ai.response.text"),
    *("langfuse.trace.output", "langfuse.observation.output", "output.value", "final_result"),
    *("traceloop.entity.output", "gcp.vertex.agent.llm_response"),
)
_KINDS = (
    *("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind"),
    "langfuse.observation.type",
)


def is_otlp(table: Table) -> bool:
    return table.has("resourceSpans") or get(table.records[0][1], "batches.0.resource") is not None


def read_otlp(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    spans = (
        _otlp_span(f"{table.path.name}: trace {text_of(get(span, 'traceId'))}", span)
        for _, cells in table.records
        for resource in objects(get(cells, "resourceSpans", "batches"))
        for scope in objects(get(resource, "scopeSpans", "instrumentationLibrarySpans"))
        for span in objects(scope.get("spans"))
    )
    return by_trace(spans)


def _otlp_span(where: str, span: dict[str, Any]) -> Span:
    attributes = _attributes(span)
    recording = recording_in({k: v for k, v in attributes.items() if FEEDBACK.search(k)}, "")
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
            add_feedback(recording, text_of(details.get("gen_ai.evaluation.name")), score)
        elif name == "exception":
            recording.error = text_of(get(details, "exception.message", "exception.type"))
        else:
            attributes = details | attributes
    if get(span, "status.code") in (2, "STATUS_CODE_ERROR"):
        recording.error = text_of(get(span, "status.message")) or recording.error or "error"
    recording.reply = reply_in(_first(attributes, _OUTPUTS)) or recording.reply
    recording.session = text_of(_first(attributes, ("gen_ai.conversation.id", "session.id")))
    recording.time = text_of(get(span, "startTimeUnixNano")).zfill(_TIME_DIGITS)
    return Span(
        where,
        span | attributes,
        trace=text_of(get(span, "traceId")),
        id=text_of(get(span, "spanId")),
        parent=text_of(get(span, "parentSpanId")),
        kind=text_of(_first(attributes, _KINDS)),
        input=_first(attributes, _INPUTS) or said,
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
    keys = "\n".join(attributes)
    for name in names:
        if name not in keys:  # most are not, and this is far quicker than looking key by key
            continue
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
