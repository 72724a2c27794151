"""Telling an outage, a refusal and the caller's own mistake apart, without importing any SDK."""

import contextlib
import re
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from zicato.base.errors import Unavailable

ERROR_IN_STREAM = 200  # the status of a reply that fails after it has begun
DETAIL_LENGTH = 300
STALL_FACTOR = 3  # a wait this many times the slowest answered one is taken for a stall

_SDKS = {"anthropic", "openai"}
_REFUSED_STATUSES = (401, 402, 403, 404)
_TRANSIENT_STATUSES = (ERROR_IN_STREAM, 408, 409, 429, 499)
_NO_MORE_SPEND = re.compile(
    "spend_?limit|insufficient_quota|credit balance|usage limit|key limit|billing_hard_limit", re.I
)
# These come as a 400, but no request of this account's or with these settings can succeed.
_BAD_ACCOUNT = re.compile(
    r"(organization|account)_on_hold|organization_type_not_supported|parent_organization_required"
    r"|(organization|account) (has been|is) (disabled|suspended|deactivated|on hold)"
    r"|cmek_(key_disabled|key_network_blocked|not_approved)|claude_code_(key_creator|version_too)"
    r"|inference_geo|(region|retention)_required|region_not_supported|unsupported_region"
    r"|(data|day|zero)[ _]retention|location is not supported|unsupported countries"
    r"|api_key_invalid|model identifier is invalid|on-demand throughput|operationnotsupported",
    re.I,
)
_BAD_PARAMETER = re.compile(
    "unsupported[ _](parameter|value)|unknown[ _]parameter|unrecognized request argument", re.I
)
_FLAGGED_INPUT = re.compile("flagged|moderation|guardrail", re.I)
_ALWAYS_A_MODEL = re.compile(
    r"/chat/completions$|:(stream)?generateContent$|:(stream)?rawPredict$"
    r"|/model/.+/(converse|converse-stream|invoke|invoke-with-response-stream)$",
    re.I,
)
_MAYBE_A_MODEL = re.compile(r"/(messages|responses|completions|embeddings)$")
_VENDORS = re.compile(r"api\.anthropic\.com|api\.openai\.com|.*\.openai\.azure\.com")
_AWS_THROTTLING = re.compile("Throttl|TooManyRequests|RequestLimitExceeded|SlowDown|NotReady", re.I)
_AWS_MODEL_CALLS = ("Converse", "InvokeModel")
_NO_CREDENTIALS = {
    "CredentialsError",  # anthropic
    "NoCredentialsError",  # botocore, and the next two
    "TokenRetrievalError",
    "UnauthorizedSSOTokenError",
    "DefaultCredentialsError",  # google-auth, and the next
    "RefreshError",
}
# Anthropic's Bedrock and Vertex clients raise a plain RuntimeError for these.
_NO_CLOUD_LOGIN = re.compile(
    "Could not resolve (AWS credentials|API token|project_id)|No project_id"
)


@dataclass(frozen=True)
class Failure:
    detail: str
    permanent: bool = False  # a refusal, which waiting will not cure
    retry_after: float = 0.0


class ProviderError(Unavailable):
    """Carries a failure that has been told apart already."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.detail)
        self.failure = failure


def provider_failure(error: BaseException | None) -> Failure | None:
    """The outage or refusal behind an error, however deeply a framework has wrapped it."""
    waiting = [error]
    seen = set()
    while waiting:
        cause = waiting.pop()
        if cause is None or id(cause) in seen:
            continue
        seen.add(id(cause))
        if found := _failure(cause):
            return found
        waiting += [cause.__cause__, cause.__context__, *getattr(cause, "exceptions", ())]
    return None


def status_failure(
    status: int, text: str, retry_after: float = 0.0, url: object = ""
) -> Failure | None:
    """The same for a model's HTTP reply. None: this one request was at fault."""
    detail = f"HTTP {status}: {text[:DETAIL_LENGTH]}"
    if status == 402 and retry_after:  # OpenRouter's credit is held by requests in flight
        return Failure(detail, retry_after=retry_after)
    if _NO_MORE_SPEND.search(text):
        return Failure(detail, permanent=True)
    if status == 403 and (_FLAGGED_INPUT.search(text) or "openrouter.ai" in str(url)):
        return None  # OpenRouter's moderation has stopped this input
    if status in _TRANSIENT_STATUSES or status >= 500:
        return Failure(detail, retry_after=retry_after)
    if status in _REFUSED_STATUSES or _BAD_ACCOUNT.search(text) or _BAD_PARAMETER.search(text):
        return Failure(detail, permanent=True)
    return None


def stream_failure(error: str) -> Failure | None:
    """The same for an error event in a stream."""
    is_bad_request = "invalid_" in error or "validationException" in error
    return status_failure(400 if is_bad_request else ERROR_IN_STREAM, error)


def stall(silence: float, *, least: float, slowest: float) -> Failure | None:
    """A wait is the provider's fault if it is long, and far longer than any that was answered."""
    if silence > max(least, STALL_FACTOR * slowest):
        return Failure(f"the model gave no answer in {silence:.0f} s")
    return None


def is_model_url(url: object, *, from_sdk: bool = False) -> bool:
    """A tool's own request to some other `/messages` must not pass for a model call."""
    parts = urlsplit(str(url))
    if _ALWAYS_A_MODEL.search(parts.path):
        return True
    is_vouched_for = from_sdk or _VENDORS.fullmatch(parts.hostname or "")
    return bool(is_vouched_for and _MAYBE_A_MODEL.search(parts.path))


def requested_wait(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            return float(headers.get(name, "")) * unit
        except ValueError:
            continue
    return 0.0


def _failure(error: BaseException) -> Failure | None:
    if isinstance(error, ProviderError):
        return error.failure
    if isinstance(error, Unavailable):
        return Failure(str(error) or "unavailable")
    text = f"{type(error).__name__}: {error}"
    if _classes(error, "anthropic", "botocore", "google") & _NO_CREDENTIALS:
        return Failure(text, permanent=True)
    if _NO_CLOUD_LOGIN.match(str(error)) and _raised_in_sdk(error):
        return Failure(text, permanent=True)
    if _classes(error, *_SDKS):
        return _sdk_failure(error, text)
    if _classes(error, "botocore"):
        return _aws_failure(error, text)
    if type(error).__module__.startswith("google.genai") and "code" in vars(error):
        return status_failure(int(vars(error)["code"] or 0), text)
    # Once a stream has begun, the SDKs let their HTTP library's errors through unwrapped.
    if "TransportError" in _classes(error, "httpx", "httpx2") and _raised_in_sdk(error):
        return Failure(text)
    return _http_failure(error, text)


def _sdk_failure(error: BaseException, text: str) -> Failure | None:
    classes = _classes(error, *_SDKS)
    if "APIStatusError" in classes:
        response = vars(error)["response"]
        if response.status_code == ERROR_IN_STREAM:
            return stream_failure(text)
        if (body := str(vars(error).get("body") or "")) not in text:  # it has the error's code
            text = f"{text} {body}"
        wait = requested_wait(response.headers)
        return status_failure(response.status_code, text, wait, vars(error)["request"].url)
    if classes & {"APIConnectionError", "APIResponseValidationError", "RetryableError"}:
        return Failure(text)
    if type(error).__name__ == "APIError":  # an error event in an OpenAI stream
        return stream_failure(text)
    return None


def _aws_failure(error: BaseException, text: str) -> Failure | None:
    """A tool may use AWS too, so only a model call's 403 or 404 is a refusal."""
    classes = _classes(error, "botocore")
    if classes & {"ConnectionError", "HTTPClientError"}:
        return Failure(text)
    if "ClientError" not in classes:
        return None
    response = vars(error)["response"]
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") or ERROR_IN_STREAM
    if _AWS_THROTTLING.search(str(response.get("Error", {}).get("Code"))):
        return Failure(text)
    if str(vars(error)["operation_name"]).startswith(_AWS_MODEL_CALLS):
        return stream_failure(text) if status == ERROR_IN_STREAM else status_failure(status, text)
    return None


def _http_failure(error: BaseException, text: str) -> Failure | None:
    """From a plain HTTP library. Any server's 429 is an outage; other statuses only a model's."""
    fields = vars(error)
    if "HTTPError" in _classes(error, "urllib"):
        status = fields["code"]
        url = getattr(error, "filename", "")
        headers = fields["hdrs"] or {}
    elif _classes(error, "requests", "httpx", "httpx2") & {"HTTPError", "HTTPStatusError"}:
        if (response := fields.get("response")) is None:
            return None
        status = response.status_code
        url = response.url
        headers = response.headers
        with contextlib.suppress(RuntimeError):  # a streamed body that was never read
            text = f"{type(error).__name__}: {response.text or error}"
    elif "ClientResponseError" in _classes(error, "aiohttp"):
        status = fields["status"]
        url = fields["request_info"].url
        headers = fields["headers"] or {}
    else:
        return None
    if status == 429 or is_model_url(url):
        return status_failure(status, text, requested_wait(headers), url)
    return None


def _classes(error: BaseException, *packages: str) -> set[str]:
    """The names of those of the error's classes that come from these packages."""
    bases = type(error).__mro__
    return {cls.__name__ for cls in bases if cls.__module__.partition(".")[0] in packages}


def _raised_in_sdk(error: BaseException) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(str(f.f_globals.get("__name__")).partition(".")[0] in _SDKS for f, _ in frames)
