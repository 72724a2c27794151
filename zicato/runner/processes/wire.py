"""JSON lines over a socket, as a child process speaks them."""

import itertools
import json
import os
import threading
from typing import Any

import orjson

_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


def encode(message: Any) -> bytes:
    try:
        return orjson.dumps(message, default=str, option=_OPTIONS)
    except TypeError:  # a lone surrogate or a huge integer, from the user's code
        text = json.dumps(message, ensure_ascii=False, skipkeys=True, default=_plain)
        return text.encode(errors="replace") + b"\n"


def _plain(value: object) -> object:
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


class Channel:
    """Safe to use from many threads at once."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, True)
        os.set_inheritable(fd, False)
        self._lines = os.fdopen(fd, "rb")
        self._out = os.fdopen(fd, "wb", closefd=False)
        self._sending = threading.Lock()
        self._turn = threading.Condition()
        self._reading = False
        self._answers: dict[int, dict[str, Any]] = {}
        self._ids = itertools.count()

    def send(self, message: dict[str, Any]) -> None:
        with self._sending:
            self._out.write(encode(message))
            self._out.flush()

    def receive(self) -> dict[str, Any]:
        if not (line := self._lines.readline()):
            raise SystemExit
        return dict(orjson.loads(line))

    def request(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send and wait for the answer. One waiting thread reads on behalf of all."""
        id = next(self._ids)
        self.send({**message, "id": id})
        while True:
            with self._turn:
                self._turn.wait_for(lambda: id in self._answers or not self._reading)
                if id in self._answers:
                    return self._answers.pop(id)
                self._reading = True
            try:
                answer = self.receive()
                self._answers[answer["id"]] = answer
            finally:
                with self._turn:
                    self._reading = False
                    self._turn.notify_all()
