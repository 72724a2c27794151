"""JSON lines over a socket, as a child process speaks them."""

import _thread
import itertools
import json
import os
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
    """Safe to use from many threads at once.

    Its locks come from `_thread`, since a template that imports `threading` forks more slowly.
    """

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, True)
        os.set_inheritable(fd, False)
        self._fd = fd
        self._lines = open(fd, "rb")  # noqa: SIM115  # it stays open as long as the process lives
        self._sending = _thread.allocate_lock()
        self._state = _thread.allocate_lock()  # guards the next two
        self._is_reading = False
        self._sleepers: list[_thread.LockType] = []
        self._answers: dict[int, dict[str, Any]] = {}
        self._ids = itertools.count()

    def send(self, message: dict[str, Any]) -> None:
        unsent = encode(message)
        with self._sending:
            while unsent:
                unsent = unsent[os.write(self._fd, unsent) :]

    def receive(self) -> dict[str, Any]:
        if not (line := self._lines.readline()):
            raise SystemExit
        return dict(orjson.loads(line))

    def request(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send and wait for the answer. One waiting thread reads on behalf of all."""
        id = next(self._ids)
        self.send({**message, "id": id})
        while True:
            alarm = _thread.allocate_lock()
            with self._state:
                if id in self._answers:
                    return self._answers.pop(id)
                must_sleep = self._is_reading
                self._is_reading = True
                if must_sleep:
                    alarm.acquire()
                    self._sleepers.append(alarm)
            if must_sleep:
                alarm.acquire()  # blocks until the reading thread releases it
            else:
                self._read_answer()

    def _read_answer(self) -> None:
        """Wakes the other threads, since the answer may be theirs or one of them must read next."""
        try:
            answer = self.receive()
            self._answers[answer["id"]] = answer
        finally:
            with self._state:
                self._is_reading = False
                while self._sleepers:
                    self._sleepers.pop().release()
