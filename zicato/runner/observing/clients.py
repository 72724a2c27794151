"""Watching the model requests that an agent's own client sends, and holding them to the cap.

The watch is under the SDKs, where each retry is a request of its own. On httpx, which litellm and
the anthropic, openai and google-genai SDKs use, it reads both request and reply. On http.client,
which urllib, requests and boto3 use, it sees only that a request was sent, and its status.
"""

import _thread
import contextlib
import os
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict
from types import ModuleType
from typing import Any

import orjson

from zicato.base.events import Calling, ProviderFailed, Usage
from zicato.models.failures import (
    Failure,
    is_model_url,
    requested_wait,
    stall,
    status_failure,
    stream_failure,
)
from zicato.models.prices import plain_url
from zicato.runner.observing.bodies import ReplyBody, RequestBody
from zicato.runner.observing.patching import when_imported, wrap
from zicato.runner.observing.tally import Tally
from zicato.runner.observing.tool_calls import ToolTraffic
from zicato.sdk.session import ROLE

PROGRESS_SECONDS = 0.25  # between two notices that a stream is alive
MIN_STALL_SECONDS = 2.0  # an agent's own timeout that is shorter says nothing of the provider
POLL_SECONDS = 0.1  # while the cap has no room for a request
IDLE_STREAM_SECONDS = 5.0  # after this, the agent may be holding a stream until a later call ends
_SDK_HEADERS = ("anthropic-version", "x-stainless-lang", "openai-organization")
_REFUSED_OPTION = (400, 403, 422)


def watch_clients(tally: Tally) -> ToolTraffic:
    watch = _Watch(tally)
    for name in ("httpx2", "httpx"):
        when_imported(name, watch.patch_httpx)
    when_imported("http.client", watch.patch_http_client)
    return watch.tools


class _Watch:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self.tools = ToolTraffic(tally)
        self.slowest = 0.0  # the longest wait that ended in an answer
        self.in_flight: set[_Request] = set()
        self._asking = _thread.allocate_lock()
        self._pid = os.getpid()
        self._patched: set[type] = set()
        self._by_connection: weakref.WeakKeyDictionary[Any, _Request] = weakref.WeakKeyDictionary()

    def patch_httpx(self, httpx: ModuleType) -> None:
        if httpx.Client not in self._patched:  # one of the two names can alias the other
            self._patched.add(httpx.Client)
            wrap(httpx.Client, "send", self._send)
            wrap(httpx.AsyncClient, "send", self._send_async)

    def patch_http_client(self, http_client: ModuleType) -> None:
        wrap(http_client.HTTPConnection, "putrequest", self._put_request)
        wrap(http_client.HTTPConnection, "getresponse", self._get_response)
        wrap(http_client.HTTPConnection, "close", self._close)

    def _may_send(self, request: "_Request", *, blocking: bool) -> bool:
        """Ask the coordinator, which ends the run here if the cap is reached."""
        if os.getpid() != self._pid:
            # Processes that the agent forked would take each other's answers off the shared
            # channel. Their spend is checked as it is reported.
            request.begin()
            return True
        with self._asking:
            others = [other for other in self.in_flight.copy() if other.will_end(blocking)]
            if not self.tally.may_request(len(others)):
                return False
            request.begin()
            return True

    def _wait_to_send(self, request: "_Request") -> None:
        while not self._may_send(request, blocking=True):
            time.sleep(POLL_SECONDS)

    def _send(self, send: Any, client: Any, args: Any, options: Any) -> Any:
        request = args[0] if args else options.pop("request")
        if not _calls_a_model(request):
            return send(request, **options)
        call = _HttpxRequest(self, request)
        self._wait_to_send(call)
        with call.guard():
            response = send(call.request, **options)
            if call.falls_back(response):
                response.close()
                response = send(request, **options)
            if response.is_error:
                response.read()
        return call.follow(response)

    async def _send_async(self, send: Any, client: Any, args: Any, options: Any) -> Any:
        import anyio

        request = args[0] if args else options.pop("request")
        if not _calls_a_model(request):
            return await send(request, **options)
        call = _HttpxRequest(self, request)
        while not self._may_send(call, blocking=False):
            await anyio.sleep(POLL_SECONDS)
        with call.guard():
            response = await send(call.request, **options)
            if call.falls_back(response):
                await response.aclose()
                response = await send(request, **options)
            if response.is_error:
                await response.aread()
        return call.follow(response)

    def _put_request(self, put: Any, connection: Any, args: Any, options: Any) -> Any:
        named = dict(zip(("method", "url"), args, strict=False)) | options
        url = _whole_url(connection, named["url"])
        if named["method"] == "POST" and is_model_url(url):
            request = _Request(self, url, b"")
            self._wait_to_send(request)
            self._by_connection[connection] = request
        return put(*args, **options)

    def _get_response(self, get: Any, connection: Any, args: Any, options: Any) -> Any:
        if not (request := self._by_connection.pop(connection, None)):
            return get(*args, **options)
        with request.guard():
            response = get(*args, **options)
        request.end()
        if response.status >= 400:
            request.fail_by_status(response.status, response.reason, response.headers)
        else:
            request.count(Usage())
        return response

    def _close(self, close: Any, connection: Any, args: Any, options: Any) -> Any:
        if request := self._by_connection.pop(connection, None):
            request.end()
            request.fail(Failure(f"the request to {request.url} could not be sent"))
        return close(*args, **options)


class _Request:
    """One request to a model, from its sending to the end of its reply."""

    def __init__(self, watch: _Watch, url: object, content: bytes) -> None:
        self.watch = watch
        self.session = watch.tally.session
        self.url = plain_url(url)
        self.body = RequestBody(self.url, content)
        self.role = ROLE.get()
        self.thread = _thread.get_ident()
        self.sent = time.time_ns()
        self.heard = time.monotonic()
        self.is_answered = False

    def begin(self) -> None:
        self.watch.in_flight.add(self)
        self.heard = time.monotonic()
        self.session.emit(Calling(call=id(self)))

    def will_end(self, blocking: bool) -> bool:
        """Whether it can end while a new request waits for it, blocking this thread or not."""
        if blocking and self.thread == _thread.get_ident():
            return False
        return not self.is_answered or time.monotonic() - self.heard < IDLE_STREAM_SECONDS

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.end()
            silence = time.monotonic() - self.heard
            if isinstance(error, Exception):
                self.fail(Failure(f"{type(error).__name__}: {error}"))
            elif not isinstance(error, GeneratorExit):  # the agent's own timeout has cancelled it
                self.fail(stall(silence, least=MIN_STALL_SECONDS, slowest=self.watch.slowest))
            raise

    def end(self) -> None:
        if self in self.watch.in_flight:
            self.session.emit(Calling(call=id(self), active=False))
            self.watch.in_flight.discard(self)

    def count(self, usage: Usage) -> None:
        usage.role = self.role
        usage.url = self.url
        usage.requested = self.body.model
        usage.model = usage.model or self.body.model
        usage.tools_offered = len(self.body.offered_tools())
        self.watch.tally.count(usage, "wire")

    def fail_by_status(self, status: int, text: str, headers: Any) -> None:
        self.fail(status_failure(status, text, requested_wait(headers), self.url))

    def fail(self, failure: Failure | None) -> None:
        if failure:
            self.session.emit(ProviderFailed(**asdict(failure)))


class _HttpxRequest(_Request):
    """A request whose body and reply can be read."""

    def __init__(self, watch: _Watch, request: Any) -> None:
        super().__init__(watch, request.url, _content(request))
        self.request = _asking_for_usage(request, self.body)
        self.is_altered = self.request is not request
        self.reply: ReplyBody | None = None
        self._is_settled = False
        watch.tools.note_request(self.body)

    def falls_back(self, response: Any) -> bool:
        """A server that refuses the added option gets the request as the agent wrote it."""
        refused = self.is_altered and response.status_code in _REFUSED_OPTION
        if refused:
            self.is_altered = False
        return refused

    def follow(self, response: Any) -> Any:
        if not response.is_success:
            self.end()
            if response.is_error:
                self.fail_by_status(response.status_code, response.text, response.headers)
            return response
        content_type = response.headers.get("content-type", "")
        self.reply = ReplyBody(content_type, hide_usage=self.is_altered)
        self.is_answered = True
        if response.is_closed:
            self._take(response.content)
            self.end()
        else:
            self._tap(response, self.reply)
        return response

    def end(self) -> None:
        self._finish_reading()

    def _tap(self, response: Any, reply: ReplyBody) -> None:
        chunks = response.iter_bytes
        chunks_async = response.aiter_bytes
        close = response.close
        close_async = response.aclose

        def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
            del response.iter_bytes
            with self.guard():
                yield from map(self._take, chunks(chunk_size))
            yield self._finish_reading()

        async def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            del response.aiter_bytes
            with self.guard():
                async with contextlib.aclosing(chunks_async(chunk_size)) as source:
                    async for chunk in source:
                        yield self._take(chunk)
            yield self._finish_reading()

        def close_early() -> None:
            self._settle()
            close()

        async def aclose_early() -> None:
            self._settle()
            await close_async()

        response.iter_bytes = iter_bytes
        response.aiter_bytes = aiter_bytes
        if reply.is_streamed:  # an agent may leave a stream half read
            response.close = close_early
            response.aclose = aclose_early

    def _take(self, chunk: bytes) -> bytes:
        assert self.reply
        silence = time.monotonic() - self.heard
        self.watch.slowest = max(self.watch.slowest, silence)
        if silence > PROGRESS_SECONDS and not self._is_settled:
            self.heard += silence
            self.session.emit(Calling(call=id(self)))
        shown = self.reply.feed(chunk)
        if self.reply.reply.is_complete:  # the SDK may never ask for the next chunk
            self._settle()
        return shown

    def _finish_reading(self) -> bytes:
        """Returns what the agent has not been given yet."""
        rest = self.reply.end() if self.reply else b""
        self._settle()
        return rest

    def _settle(self) -> None:
        if self._is_settled:
            return
        self._is_settled = True
        if self.reply:
            reply = self.reply.reply
            if reply.is_answer or not reply.error:
                self.count(reply.usage(self.body.content, cut_off=self.reply.is_streamed))
            if reply.error:
                self.fail(stream_failure(reply.error))
            elif self.role == "agent":
                self.watch.tools.note_reply(reply.tools, self.body.offered_tools(), self.sent)
        super().end()  # last, so that the coordinator has the cost before the next request asks


def _calls_a_model(request: Any) -> bool:
    from_sdk = any(name in request.headers for name in _SDK_HEADERS)
    return request.method == "POST" and is_model_url(request.url, from_sdk=from_sdk)


def _content(request: Any) -> bytes:
    try:
        return bytes(request.content)
    except RuntimeError:  # httpx's RequestNotRead: the body is itself a stream
        return b""


def _whole_url(connection: Any, target: str) -> str:
    if "://" in target.partition("?")[0]:  # as a proxy is given it
        return target
    scheme = "https" if connection.default_port == 443 else "http"
    host = f"[{connection.host}]" if ":" in connection.host else connection.host
    port = "" if connection.port == connection.default_port else f":{connection.port}"
    return f"{scheme}://{host}{port}{target}"


def _asking_for_usage(request: Any, body: RequestBody) -> Any:
    """OpenAI's chat streams report their tokens only when asked."""
    if not (request.url.path.endswith("/chat/completions") and body.fields.get("stream")):
        return request
    options = body.fields.get("stream_options") or {}
    if options.get("include_usage"):
        return request
    content = orjson.dumps(body.fields | {"stream_options": options | {"include_usage": True}})
    headers = request.headers.copy()
    headers.pop("content-length", None)
    return type(request)(
        "POST", request.url, headers=headers, content=content, extensions=request.extensions
    )
