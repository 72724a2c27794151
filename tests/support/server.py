"""A scripted model on loopback that speaks both the Anthropic and the OpenAI API."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Say:
    """A reply. `blocks` are extra Anthropic content blocks; `logprobs` is OpenAI's list."""

    text: str = ""
    stop: str | None = None
    blocks: list = field(default_factory=list)
    logprobs: list | None = None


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
        self.script, self.requests = script, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "dummy-anthropic-key",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "dummy-openai-key",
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
        reply = self.server.script(body)
        if isinstance(reply, str | dict):
            reply = Say(reply if isinstance(reply, str) else json.dumps(reply))
        if isinstance(reply, Say):
            shape = _anthropic if "/messages" in self.path else _openai
            self._send(200, shape(reply, body["model"]), {})
        elif reply.status:
            self._send(reply.status, {"type": "error", "error": reply.error}, reply.headers)
        else:
            self.close_connection = True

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
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    about = {"id": "c1", "object": "chat.completion", "created": 0, "model": model}
    return about | {"choices": [choice], "usage": usage}
