"""Watching the requests that an agent's own anthropic or openai client sends.

The watch is on httpx, under both SDKs, where each retry is a request of its own.
"""

import contextlib
import functools
import re
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Any

import orjson

from zicato.events import Calling, ProviderFailed
from zicato.models.failures import Failure, requested_wait, stall, status_failure
from zicato.runner.observing.importing import when_imported
from zicato.runner.observing.replies import Reply
from zicato.runner.observing.tally import Tally, parsed

CHAT = "/chat/completions"
PROGRESS_SECONDS = 0.25
MIN_STALL_SECONDS = 2.0
_MODEL_PATH = re.compile(r"(/(messages|responses|completions|embeddings|invoke)|[rR]awPredict)$")
_SDK_HEADERS = ("anthropic-version", "x-stainless-lang", "openai-organization")
_REFUSED_OPTION = (400, 403, 422)


def watch_clients(tally: Tally) -> None:
    watch = _Watch(tally)
    for name in ("httpx2", "httpx"):
        when_imported(name, watch.patch)


@dataclass
class _Watch:
    tally: Tally
    slowest: float = 0.0  # the longest wait that ended in an answer

    def patch(self, httpx: ModuleType) -> None:
        send, send_async = httpx.Client.send, httpx.AsyncClient.send
        if getattr(send, "watch", None) is self:  # one of the two names can alias the other
            return

        @functools.wraps(send)
        def watched(client: Any, request: Any, **options: Any) -> Any:
            if not _calls_a_model(request):
                return send(client, request, **options)
            call = _Call(self, request)
            with call.guard():
                response = send(client, call.request, **options)
                if call.falls_back(response):
                    response.close()
                    response = send(client, request, **options)
                if response.is_error:
                    response.read()
            return call.follow(response)

        @functools.wraps(send_async)
        async def watched_async(client: Any, request: Any, **options: Any) -> Any:
            if not _calls_a_model(request):
                return await send_async(client, request, **options)
            call = _Call(self, request)
            with call.guard():
                response = await send_async(client, call.request, **options)
                if call.falls_back(response):
                    await response.aclose()
                    response = await send_async(client, request, **options)
                if response.is_error:
                    await response.aread()
            return call.follow(response)

        vars(watched)["watch"] = self
        httpx.Client.send, httpx.AsyncClient.send = watched, watched_async


class _Call:
    """One request, from its sending to the end of its reply."""

    def __init__(self, watch: _Watch, request: Any) -> None:
        self.watch, self.session = watch, watch.tally.session
        self.request = _asking_for_usage(request)
        self.altered = self.request is not request
        self.reply: Reply | None = None
        self.over = False
        self.heard = time.monotonic()
        self.session.emit(Calling(call=id(self)))

    def falls_back(self, response: Any) -> bool:
        """A server that refuses the added option gets the request as the agent wrote it."""
        refused = self.altered and response.status_code in _REFUSED_OPTION
        self.altered &= not refused
        return refused

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._end()
            silence = time.monotonic() - self.heard
            if isinstance(error, Exception):
                self._fail(Failure(f"{type(error).__name__}: {error}"))
            elif not isinstance(error, GeneratorExit):  # the agent's own timeout has cancelled it
                self._fail(stall(silence, least=MIN_STALL_SECONDS, slowest=self.watch.slowest))
            raise

    def follow(self, response: Any) -> Any:
        if not response.is_success:
            self._end()
            if response.is_error:
                wait = requested_wait(response.headers)
                self._fail(status_failure(response.status_code, response.text, wait))
            return response
        streamed = "event-stream" in response.headers.get("content-type", "")
        self.reply = Reply(streamed=streamed, hide_usage=self.altered)
        if response.is_closed:
            self._take(response.content)
            self._end()
        else:
            self._tap(response, self.reply)
        return response

    def _tap(self, response: Any, reply: Reply) -> None:
        chunks, chunks_async = response.iter_bytes, response.aiter_bytes
        close, close_async = response.close, response.aclose

        def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
            del response.iter_bytes
            with self.guard():
                yield from map(self._take, chunks(chunk_size))
            yield self._end()

        async def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
            del response.aiter_bytes
            with self.guard():
                async with contextlib.aclosing(chunks_async(chunk_size)) as source:
                    async for chunk in source:
                        yield self._take(chunk)
            yield self._end()

        def close_early() -> None:
            self._settle()
            close()

        async def aclose_early() -> None:
            self._settle()
            await close_async()

        response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
        if reply.streamed:  # an agent may leave a stream half read
            response.close, response.aclose = close_early, aclose_early

    def _take(self, chunk: bytes) -> bytes:
        assert self.reply
        silence = time.monotonic() - self.heard
        self.watch.slowest = max(self.watch.slowest, silence)
        if silence > PROGRESS_SECONDS and not self.over:
            self.heard += silence
            self.session.emit(Calling(call=id(self)))
        shown = self.reply.feed(chunk)
        if self.reply.complete:  # the SDK may never ask for the next chunk
            self._settle()
        return shown

    def _end(self) -> bytes:
        rest = self.reply.end() if self.reply else b""
        self._settle()
        return rest

    def _settle(self) -> None:
        if self.over:
            return
        self.over = True
        self.session.emit(Calling(call=id(self), active=False))
        if self.reply:
            self.watch.tally.count(self.reply.usage(), "wire")
            if error := self.reply.error:
                self._fail(status_failure(400 if "invalid_" in error else 200, error))

    def _fail(self, failure: Failure | None) -> None:
        if failure:
            self.session.emit(ProviderFailed(**asdict(failure)))


def _calls_a_model(request: Any) -> bool:
    """A tool's own request to some other `/messages` must not pass for one."""
    if request.method != "POST":
        return False
    path = request.url.path
    from_sdk = any(name in request.headers for name in _SDK_HEADERS)
    return bool(path.endswith(CHAT) or (from_sdk and _MODEL_PATH.search(path)))


def _asking_for_usage(request: Any) -> Any:
    """OpenAI's chat streams report their tokens only when asked."""
    has_body = request.url.path.endswith(CHAT) and hasattr(request, "_content")
    body = parsed(request.content) if has_body else None
    if not isinstance(body, dict) or not body.get("stream"):
        return request
    options = body.get("stream_options") or {}
    if options.get("include_usage"):
        return request
    body["stream_options"] = options | {"include_usage": True}
    headers = request.headers.copy()
    headers.pop("content-length", None)
    content, extensions = orjson.dumps(body), request.extensions
    return type(request)(
        "POST", request.url, headers=headers, content=content, extensions=extensions
    )
