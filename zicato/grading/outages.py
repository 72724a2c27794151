"""Telling a predicate's own network trouble from a fault that the agent's work caused in it."""

import errno
import traceback

from zicato.models.failures import provider_failure

# By name, so that no library has to be imported: the standard library's, then those of requests,
# httpx, urllib3, aiohttp and botocore.
_UNREACHABLE = {
    *("ConnectionError", "gaierror", "SSLError", "IncompleteRead", "BadStatusLine"),
    *("Timeout", "ChunkedEncodingError", "RetryError"),
    *("NetworkError", "TimeoutException", "RemoteProtocolError", "ProxyError"),
    *("MaxRetryError", "ReadTimeoutError", "ProtocolError"),
    *("ClientConnectionError", "ClientPayloadError", "HTTPClientError"),
}
_NO_ROUTE = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
_NETWORK_PACKAGES = {"socket", "ssl", "http", "urllib", "aiohttp"}
# Any other 4xx may be about what the agent did, such as a record that it never made.
_NOT_SERVED = {401, 402, 403, 407, 408, 429}


def is_outage(error: BaseException) -> bool:
    return provider_failure(error) is not None or _is_network_error(error, set())


def _is_network_error(error: BaseException, seen: set[int]) -> bool:
    seen.add(id(error))
    names = {cls.__name__ for cls in type(error).__mro__}
    if (status := _http_status(error, names)) is not None:
        return status in _NOT_SERVED or status >= 500
    if isinstance(error, TimeoutError | BrokenPipeError):  # a time limit or a pipe raises them too
        frames = traceback.walk_tb(error.__traceback__)
        packages = {str(frame.f_globals.get("__name__")).split(".")[0] for frame, _ in frames}
        return bool(packages & _NETWORK_PACKAGES)
    if names & _UNREACHABLE or getattr(error, "errno", None) in _NO_ROUTE:
        return True
    if "URLError" in names:  # its reason is text where the URL itself is bad
        return isinstance(vars(error)["reason"], OSError)
    behind = [error.__cause__, error.__context__, *getattr(error, "exceptions", ())]
    return any(_is_network_error(e, seen) for e in behind if e and id(e) not in seen)


def _http_status(error: BaseException, names: set[str]) -> int | None:
    if not names & {"HTTPError", "HTTPStatusError", "ClientResponseError"}:
        return None
    fields = vars(error)
    status = getattr(fields.get("response"), "status_code", None)
    status = status or fields.get("code") or fields.get("status")
    return status if isinstance(status, int) else None
