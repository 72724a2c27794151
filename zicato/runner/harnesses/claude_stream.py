"""Reading what Claude Code prints under `--output-format stream-json`."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import orjson

from zicato.base.events import Handoff, ProviderFailed, Usage
from zicato.models.failures import DETAIL_LENGTH, Failure, ProviderError, status_failure
from zicato.models.prices import price
from zicato.models.replies import STOPS
from zicato.sdk.session import Session

Fields = Mapping[str, Any]

_DELEGATES = ("Agent", "Task")
_MISMATCHES = ("No such tool available", "InputValidationError")
# Claude Code's names for an API error: those that waiting will not cure, and two with a status.
_REFUSALS = (
    "account_on_hold",
    "authentication_failed",
    "billing_error",
    "cloud_credential_error",
    "model_not_found",
    "oauth_org_not_allowed",
)
_STATUSES = {"invalid_request": 400, "rate_limit": 429}
# A message and the closing totals spell the same counts differently.
_COUNTS = {
    "input_tokens": ("input_tokens", "inputTokens"),
    "output_tokens": ("output_tokens", "outputTokens"),
    "cache_read_tokens": ("cache_read_input_tokens", "cacheReadInputTokens"),
    "cache_write_tokens": ("cache_creation_input_tokens", "cacheCreationInputTokens"),
}


class ClaudeFailed(Exception):
    """Claude Code stopped without an answer, and no provider is to blame."""


class ClaudeStream:
    """One conversation. `feed` it each line as it comes, and call `finish` when the program ends.

    Events are reported at once, so a run that is killed keeps its tool calls and its spend.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.init: Fields = {}  # the opening line: session_id, model, claude_code_version
        self.result: Fields = {}  # the closing line: subtype, num_turns, total_cost_usd
        self.turns = 0  # model replies of the main agent
        self.text = ""  # the last thing that the main agent said
        self._narration = ""
        self._error = ""
        self._calls: dict[str, tuple[Fields, str]] = {}
        self._agents: dict[str | None, str] = defaultdict(str)
        self._messages: set[str] = set()
        self._counted: dict[str, Counter[str]] = defaultdict(Counter)  # since the program began
        self._earlier: Counter[str] = Counter()  # by the programs that this one resumes
        self._usd = 0.0
        self._earlier_usd = 0.0
        self._has_unpriced = False

    def feed(self, line: str | bytes) -> None:
        """Lines that are not JSON objects, or are of an unknown type, are skipped."""
        try:
            fields = orjson.loads(line)
        except ValueError:
            return
        match fields:
            case {"type": "system", "subtype": "init"}:
                self.init = fields
                self.result = {}
                self.text = ""
                self._earlier += _total(self._counted)
                self._earlier_usd = self._usd
                self._counted.clear()
            case {"type": "system", "subtype": "api_retry"}:
                error = str(fields.get("error"))
                if failure := _failure(fields.get("error_status"), error, error):
                    self.session.emit(ProviderFailed(**asdict(failure)))
            case {"type": "assistant", "error": str(error)}:  # a notice, not a model's reply
                self._error = error
            case {"type": "assistant", "message": dict(message)}:
                self._assistant(message, fields.get("parent_tool_use_id"))
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._tool_result(block)
            case {"type": "result"}:
                self.result = fields
                self._settle_usage()

    def finish(self) -> str:
        """The reply. Raises Unavailable after an API error, and ClaudeFailed after any other."""
        for call, agent in self._calls.values():
            error = "the call never returned"
            self.session.observe_tool(
                call["name"], call.get("input"), None, error, agent_name=agent
            )
        self._calls.clear()
        self._narration = ""
        result = self.result
        if not result:
            raise ClaudeFailed("the output ended with no stream-json `result` line")
        reply = str(result.get("result") or "")
        if not result.get("is_error") and result.get("subtype", "success") == "success":
            if (structured := result.get("structured_output")) is not None:
                return orjson.dumps(structured).decode()
            return reply or self.text
        detail = reply or "; ".join(map(str, result.get("errors") or [result.get("subtype")]))
        status = result.get("api_error_status") or _STATUSES.get(self._error)
        from_api = (
            self._error in ("server_error", "unknown", *_REFUSALS)
            or result.get("terminal_reason") == "api_error"
            or detail.startswith("API Error")
        )
        if (status or from_api) and (failure := _failure(status, self._error, detail)):
            raise ProviderError(failure)
        raise ClaudeFailed(detail)

    def _assistant(self, message: Fields, parent: str | None) -> None:
        self._error = ""
        # One reply may come as several lines, each of which repeats its usage.
        if (id := message.get("id", "")) not in self._messages:
            if id:
                self._messages.add(id)
            if parent is None:
                self.turns += 1
            model = message.get("model") or self.init.get("model", "")
            self._count(model, _tokens(message.get("usage") or {}), message.get("stop_reason"))
        for block in message.get("content") or ():
            match block:
                case {"type": "thinking", "thinking": str(text)} if text:
                    self.session.reason(text)
                case {"type": "text", "text": str(text)} if parent is None and text.strip():
                    self.text = text
                    self._narration = text
                case {"type": "tool_use", "id": str(id), "name": str(name)}:
                    if self._narration:  # only now is it known not to be the reply
                        self.session.reason(self._narration)
                        self._narration = ""
                    self._calls[id] = block, self._agents[parent]
                    if name in _DELEGATES:
                        self._agents[id] = (block.get("input") or {}).get("subagent_type") or name
                        self.session.emit(Handoff(agent_name=self._agents[id]))

    def _tool_result(self, block: object) -> None:
        if not isinstance(block, dict) or block.get("tool_use_id") not in self._calls:
            return
        call, agent = self._calls.pop(block["tool_use_id"])
        text = block.get("content") or ""
        if isinstance(text, list):
            text = "\n".join(part.get("text") or f"[{part.get('type')}]" for part in text)
        # A shell command that exits non-zero, such as a failing test, is the tool working.
        failed = bool(block.get("is_error")) and not text.startswith("Exit code ")
        self.session.observe_tool(
            call["name"],
            call.get("input"),
            result=None if failed else text,
            error=(text or "failed") if failed else None,
            agent_name=agent,
            mismatch=failed and any(sign in text[:100] for sign in _MISMATCHES),
        )

    def _settle_usage(self) -> None:
        """Add what the closing totals hold beyond the messages, whose output counts are early."""
        own = {self.init.get("model", ""): self.result.get("usage") or {}}
        totals = {
            model: _tokens(usage) for model, usage in (self.result.get("modelUsage") or own).items()
        }
        missing = _total(totals) - _total(self._counted)
        includes_earlier = missing >= self._earlier and bool(self._counted)  # from before a resume
        if includes_earlier:
            missing -= self._earlier
        for model, total in totals.items():
            extra = (total - self._counted[model]) & missing
            missing -= extra
            self._count(model, extra, self.result.get("stop_reason"))
        # Claude Code knows the price of a model that is newer than the price table.
        if self._has_unpriced and (usd := self.result.get("total_cost_usd")) is not None:
            counted = self._usd if includes_earlier else self._usd - self._earlier_usd
            self._emit(Usage(usd=max(0.0, usd - counted)))

    def _count(self, model: str, tokens: Counter[str], stop: str | None) -> None:
        if not tokens.total():
            return
        self._counted[model] += tokens
        counts: dict[str, Any] = dict(tokens)
        usage = Usage(**counts, stop=STOPS.get(stop or "", "end"))
        usage.model = model.partition("[")[0]  # as in claude-opus-5-6[1m]
        usage.input_tokens += usage.cache_read_tokens + usage.cache_write_tokens
        self._emit(usage)

    def _emit(self, usage: Usage) -> None:
        usd = price(usage) if usage.usd is None else usage.usd
        self._has_unpriced |= usd is None
        self._usd += usd or 0.0
        self.session.emit(usage)


def _tokens(usage: Fields) -> Counter[str]:
    counts = {name: sum(usage.get(key) or 0 for key in keys) for name, keys in _COUNTS.items()}
    by_lifetime = usage.get("cache_creation") or {}
    counts["cache_write_1h_tokens"] = by_lifetime.get("ephemeral_1h_input_tokens") or 0
    return Counter(counts)


def _total(by_model: Mapping[str, Counter[str]]) -> Counter[str]:
    return sum(by_model.values(), Counter())


def _failure(status: int | None, error: str, detail: str) -> Failure | None:
    if error in _REFUSALS:
        return Failure(f"{error}: {detail[:DETAIL_LENGTH]}", permanent=True)
    return status_failure(status, detail) if status else Failure(detail[:DETAIL_LENGTH])
