"""A scripted model on loopback, in Anthropic's and OpenAI's APIs as each cloud serves them."""

import base64
import contextlib
import json
import os
import struct
import threading
import time
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Loopback needs no certificates, and each new client would spend 25 ms on reading their bundle.
NO_CERTIFICATES = {"SSL_CERT_FILE": "", "SSL_CERT_DIR": os.devnull}


@dataclass
class Say:
    """A reply. `blocks` are Anthropic's content blocks, whose tool calls OpenAI's API gets too."""

    text: str = ""
    stop: str | None = None
    blocks: list = field(default_factory=list)
    logprobs: list | None = None  # OpenAI's list
    model: str | None = None  # that answers, if not the one that was asked for
    fields: dict = field(default_factory=dict)  # in place of the reply's own, such as its usage
    pause: float = 0.0  # seconds before each event of a stream
    events: int | None = None  # after so many, a stream breaks off


@dataclass
class Fail:
    """An HTTP error; with no status, a dropped connection."""

    status: int | None = None
    headers: dict = field(default_factory=dict)
    error: dict = field(default_factory=lambda: {"type": "api_error", "message": "scripted"})


class ScriptedServer(ThreadingHTTPServer):
    """`script` gets each request's body, and returns text, a dict (sent as JSON), Say or Fail."""

    request_queue_size = 512

    def __init__(self, script=lambda body: "ok"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests = []
        self.heads = []  # the path and headers of each request
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-openai-key",
            **NO_CERTIFICATES,
        }
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        self.server.heads.append((self.path, self.headers))
        reply = self.server.script(body)
        if isinstance(reply, str | dict):
            reply = Say(reply if isinstance(reply, str) else json.dumps(reply))
        if isinstance(reply, Say):
            self._say(reply, body)
        elif reply.status:
            self._send(reply.status, {"type": "error", "error": reply.error}, reply.headers)
        else:
            self.close_connection = True

    def _say(self, reply, body):
        is_chat = "/chat/completions" in self.path
        shape = _openai if is_chat else _anthropic
        whole = shape(reply, reply.model or body.get("model", "")) | reply.fields
        if self.path.endswith("/invoke-with-response-stream"):
            frames = map(aws_frame, _anthropic_events(whole))
            self._stream(reply, "application/vnd.amazon.eventstream", frames)
        elif body.get("stream"):
            events = _openai_events(whole, body) if is_chat else _anthropic_events(whole)
            self._stream(reply, "text/event-stream", map(_sse, events))
        else:
            self._send(200, whole, {})

    def _stream(self, reply, content_type, parts):
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.send_header("content-type", content_type)
            self.send_header("connection", "close")
            self.end_headers()
            for part in list(parts)[: reply.events]:
                time.sleep(reply.pause)
                self.wfile.write(part)

    def _send(self, status, payload, headers):
        data = json.dumps(payload).encode()
        headers = {"content-type": "application/json", "content-length": len(data), **headers}
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def _anthropic(reply, model):
    text = [{"type": "text", "text": reply.text}] if reply.text else []
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": text + reply.blocks,
        "stop_reason": reply.stop or "end_turn",
        "usage": {"input_tokens": 100, "output_tokens": 20},
    }


def _openai(reply, model):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": reply.text},
        "finish_reason": reply.stop or "stop",
        "logprobs": reply.logprobs and {"content": reply.logprobs},
    }
    calls = [
        {
            "id": block["id"],
            "type": "function",
            "function": {"name": block["name"], "arguments": json.dumps(block["input"])},
        }
        for block in reply.blocks
        if block["type"] == "tool_use"
    ]
    if calls:
        choice["message"]["tool_calls"] = calls
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    about = {"id": "c1", "object": "chat.completion", "created": 0, "model": model}
    return about | {"choices": [choice], "usage": usage}


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _anthropic_events(message):
    usage = message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    for index, block in enumerate(message["content"]):
        deltas = []
        if block["type"] == "text":
            deltas = [{"type": "text_delta", "text": half} for half in _halves(block["text"])]
            block = block | {"text": ""}
        elif block["type"] == "tool_use":
            halves = _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
            block = block | {"input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {key: message.get(key) for key in ("stop_reason", "stop_details")}
    spent = {"output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": ending, "usage": spent}
    yield {"type": "message_stop"}


def _openai_events(completion, body):
    (choice,) = completion["choices"]
    message = choice["message"]
    about = completion | {"object": "chat.completion.chunk", "usage": None}
    deltas = [{"role": "assistant", "content": half} for half in _halves(message["content"] or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        start, rest = _halves(call["function"]["arguments"])
        function = call["function"] | {"arguments": start}
        deltas.append({"tool_calls": [call | {"index": index, "function": function}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    for delta in deltas:
        yield about | {"choices": [{"index": 0, "delta": delta}]}
    ending = {key: choice[key] for key in ("index", "finish_reason", "logprobs")}
    yield about | {"choices": [ending | {"delta": {}}]}
    if "stream_options" in body:
        yield about | {"choices": [], "usage": completion["usage"]}
    yield "[DONE]"


def _sse(event):
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_frame(event):
    """One event of Bedrock's binary stream."""
    named = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack("!BH", 7, len(value)) + value  # 7: a string
        for name, value in named.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    lengths = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack("!I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack("!I", zlib.crc32(frame))
