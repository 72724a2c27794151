"""Telling a provider's failure from the caller's own mistake, without importing any SDK."""

import traceback
from dataclasses import dataclass

from zicato.errors import Unavailable

_SDKS = {"anthropic", "openai"}
_NO_MORE_SPEND = (
    "spendlimit",
    "spend_limit",
    "insufficient_quota",
    "credit balance",
    "usage limit",
)


@dataclass(frozen=True)
class Failure:
    detail: str
    permanent: bool = False
    retry_after: float = 0.0


def provider_failure(error: BaseException | None) -> Failure | None:
    """The outage or refusal behind an error, however deeply a framework has wrapped it."""
    waiting, seen = [error], set()
    while waiting:
        cause = waiting.pop()
        if cause is None or id(cause) in seen:
            continue
        seen.add(id(cause))
        if found := _failure(cause):
            return found
        waiting += [cause.__cause__, cause.__context__, *getattr(cause, "exceptions", ())]
    return None


def status_failure(status: int, text: str, retry_after: float = 0.0) -> Failure | None:
    """The same for an HTTP reply. None: the request itself was at fault."""
    detail = f"HTTP {status}: {text[:300]}"
    if status in (401, 402, 403, 404) or any(sign in text.lower() for sign in _NO_MORE_SPEND):
        return Failure(detail, permanent=True)
    if status in (200, 408, 409, 429, 499) or status >= 500:  # 200: an error inside a stream
        return Failure(detail, retry_after=retry_after)
    return None


def stall(silence: float, *, least: float, slowest: float) -> Failure | None:
    """A wait is the provider's fault if it is long, and far longer than any that was answered."""
    if silence > max(least, 3 * slowest):
        return Failure(f"the model gave no answer in {silence:.0f} s")
    return None


def _failure(error: BaseException) -> Failure | None:
    if isinstance(error, Unavailable):
        return getattr(error, "failure", None) or Failure(str(error) or "unavailable")
    names = {cls.__name__ for cls in type(error).__mro__ if cls.__module__.split(".")[0] in _SDKS}
    text = f"{type(error).__name__}: {error}"
    if "APIStatusError" in names:
        response = vars(error)["response"]
        return status_failure(response.status_code, text, requested_wait(response.headers))
    if names & {"APIConnectionError", "APIResponseValidationError", "RetryableError"}:
        return Failure(text)
    if type(error).__module__.startswith("google.genai") and "code" in vars(error):
        return status_failure(int(vars(error)["code"] or 0), text)
    if "CredentialsError" in names:
        return Failure(text, permanent=True)
    if names and type(error).__name__ == "APIError":  # an error event in an OpenAI stream
        return status_failure(200, text)
    return Failure(text) if _broken_stream(error) else None


def _broken_stream(error: BaseException) -> bool:
    """Once a stream has begun, the SDKs let their HTTP library's errors through unwrapped."""
    kinds = [cls.__name__ for cls in type(error).__mro__ if cls.__module__.startswith("httpx")]
    frames = traceback.walk_tb(error.__traceback__)
    packages = {str(frame.f_globals.get("__name__")).split(".")[0] for frame, _ in frames}
    return "TransportError" in kinds and bool(packages & _SDKS)


def requested_wait(headers: dict[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return float(headers[name]) * unit
        except (KeyError, ValueError):
            continue
    return 0.0
