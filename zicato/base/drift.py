"""The vocabulary of drift: ways in which a run goes wrong, and in which a tool says so."""

import re
from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any


class DriftSeverity(StrEnum):
    INFO = auto()
    WARNING = auto()
    CRITICAL = auto()


class DriftKind(StrEnum):
    """The detectors find some of these. A harness can report any with `Session.drift`."""

    AGENT_REFUSAL = auto()
    AGENT_TRANSFER = auto()
    AMBIGUOUS_INTENT = auto()
    BLOCKED = auto()
    CAPABILITY_MISMATCH = auto()
    CONFABULATION_RISK = auto()
    CONTEXT_PRESSURE = auto()
    CUSTOM = auto()
    GOAL_DRIFT = auto()
    GOAL_UNREACHABLE = auto()
    HALLUCINATION_SUSPECTED = auto()
    HUMAN_INTERVENTION_REQUIRED = auto()
    INTENT_DIVERGENCE = auto()
    JUSTIFIED_DEVIATION = auto()
    LLM_CALL_TIMEOUT = auto()
    LOOPING_REASONING = auto()
    LOOPING_TOOL_CALL = auto()
    MODEL_REFUSAL = auto()
    NEW_WORK_DISCOVERED = auto()
    OFF_TOPIC = auto()
    PLAN_DIVERGENCE = auto()
    REASONING_CLUSTER_TIGHTENING = auto()
    REFINE_VALIDATION_FAILED = auto()
    REPEATED_FAILURE = auto()
    RESOURCE_EXHAUSTED = auto()
    RUNAWAY_DELEGATION = auto()
    SAFETY_CONCERN = auto()
    SCHEMA_VIOLATION = auto()
    SELF_REPORTED_STUCK = auto()
    STOPPED_EARLY = auto()
    TASK_FAILED_FATAL = auto()
    TASK_FAILED_RECOVERABLE = auto()
    TASK_TIMEOUT = auto()
    TOO_MANY_STEPS = auto()
    TOOL_ERROR = auto()
    UNCERTAIN_PROGRESS = auto()
    UNEXPECTED_OUTPUT = auto()
    USER_CANCEL = auto()
    USER_PAUSE = auto()
    USER_STEER = auto()
    WRONG_AGENT = auto()


_FAILED = {"error", "errored", "fail", "failed", "failure"}
# How a message that reports an error begins. A title such as "Error handling" does not fit.
_ERROR_OPENING = r"""(?x)
    (?:[❌⚠🚫]\ufe0f?\s*|\*\*)?
    (?: (?i: (?:(?:tool|api|http|sql|database|server|internal|internal\ server|validation|network
                |connection|execution|runtime|syntax|request|unexpected|unknown|fatal|mcp)\ )?
             (?:error|exception|failed|failure|fatal)
             (?:\ code:?\ -?\d+|\ -?\d{3,}|\ ?\([^)\n]{1,40}\)|\[\w+\])?
             (?:\*\*)?\ ?(?:[:!]|[-\u2013\u2014]\ |\.?\Z) )
      | (?:\w+\.)*[A-Z]\w*(?:Error|Exception)(?::|\(['"]|\Z)
      | ERROR\ (?![A-Z]+\b) | (?i:\[error\]|<(?:tool_use_)?error>)
      | Traceback\ \(most\ recent\ call\ last\)
      | (?:Error|Exception)\ (?:while|when|during|occurred|from|in\ (?:tool|call)\w*
            |(?!handling|logging|reporting|tracking|checking|correcting|monitoring)[a-z]+ing)\b
      | (?i:an?\ (?:\w+\ )?(?:error|exception)\ (?:has\ )?occurred)
        (?:[:.,]|\ (?:while|when|during)|\Z)
      | (?:HTTP(?:/[\d.]+)?\ [45]\d\d\b|[45]\d\d\ (?:Client|Server)\ Error)
      | (?:错误|錯誤|エラー|오류|Fehler|Erreur|Erro|Errore|Ошибка)\ ?[:\uff1a]
    )"""
# These begin ordinary sentences too, so they count only in a result of one short line.
_FAILURE_LINE = r"""(?x)
    (?!.*\b(?:I|my)\b)  # a person's words, such as a ticket's
    (?: (?:Failed|Unable)\ to\ | Could\ not\ | (?:Permission|Access)\ denied\b
      | [45]\d\d:?\ (?:Bad\ |Unauthorized|Forbidden|Not\ Found|Too\ Many|Internal|Service|Gateway)
      | (?:Request|Operation|Tool(?:\ call|\ execution)?|Execution)\ (?:failed|timed\ out)\b
    ).{0,300}"""
_NO_ERROR = r"(?i)\w+:\s*(?:none|null|false|0|no)\s*(?:[,;|\n]|\.?\Z)"


def failure_in(result: object) -> str:
    """The failure that a tool returned instead of raising, if any."""
    import orjson

    if isinstance(result, str):
        try:
            result = orjson.loads(result)
        except ValueError:
            return _failure_in_words(str(result))
    match result:
        case str():
            return _failure_in_words(result)
        case [{"type": "text", "text": str(text)}]:  # MCP's content
            return _failure_in_words(text)
        case Mapping():
            return _failure_in_fields(result)
    return ""


def _failure_in_words(text: str) -> str:
    text = text.strip()
    reported = re.match(_ERROR_OPENING, text) or re.fullmatch(_FAILURE_LINE, text)
    return text if reported and not re.match(_NO_ERROR, text) else ""


def _failure_in_fields(result: Mapping[Any, Any]) -> str:
    if result.get("error"):
        return as_text(result["error"])
    flagged = result.get("isError") is True or result.get("is_error") is True
    refused = result.get("ok") is False or result.get("success") is False
    if flagged or refused or str(result.get("status")).lower() in _FAILED:
        return as_text(result)
    if result.keys() in ({"result"}, {"output"}):  # how frameworks wrap a tool's plain value
        (value,) = result.values()
        return _failure_in_words(value) if isinstance(value, str) else ""
    return ""


def as_text(value: object) -> str:
    """A tool's arguments or result in the ledger: text as it is, and the rest as JSON."""
    import orjson

    if isinstance(value, str):
        return value
    try:
        options = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
        return orjson.dumps(value, default=repr, option=options).decode()
    except TypeError:
        return repr(value)
