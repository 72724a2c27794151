"""The supervisor's side of the template process and its children."""

import asyncio
import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

import orjson

from zicato.base.errors import ZicatoError
from zicato.base.redact import redact
from zicato.runner.processes.read_hook import ROOT_VARIABLE
from zicato.runner.processes.removal import remove
from zicato.runner.processes.template import (
    EXIT,
    HEADER,
    KILL,
    PRELOAD,
    SPAWN,
    kill_group,
    launcher,
)
from zicato.runner.processes.wire import encode

MAX_MESSAGE = 32 * 2**20
READ_BYTES = 2**16  # as much as a pipe holds
OUTPUT_KEPT = 3500  # characters, from the end
_TAIL_BYTES = 8 * OUTPUT_KEPT  # up to 4 bytes a character, and as much again for masks to shorten
IMPORT_SECONDS = 300
# Together these keep an interrupted command within its target of stopping in 2 s.
INTERRUPT_SECONDS = 0.3
CLOSE_SECONDS = 1


def is_cancelling() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


# onnxruntime's telemetry starts a thread at import, after which no run could be forked.
_QUIET_LIBRARIES = {"ORT_DISABLE_TELEMETRY": "1"}


class Child:
    """A process group. Its printed output is drained, and only the end is kept."""

    def __init__(
        self,
        processes: "Processes",
        id: int,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        output: int,
    ) -> None:
        self._processes = processes
        self._id = id
        self._output = output
        self._reader, self._writer = streams
        self._tail = b""
        self.pid = 0  # until it has said hello
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        os.set_blocking(output, False)
        asyncio.get_running_loop().add_reader(output, self._drain)

    @property
    def output(self) -> str:
        return redact(self._tail.decode(errors="replace"))[-OUTPUT_KEPT:]

    def send(self, message: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self) -> dict[str, Any] | None:
        """None once it has gone, or says something that is not a message."""
        try:
            if not self.pid:
                self.pid = orjson.loads(await self._reader.readline())["pid"]
                self._processes.close_sent(self._id)
            message = orjson.loads(await self._reader.readline())
        except (ValueError, OSError):
            return None
        return message if isinstance(message, dict) else None

    async def receive_within(self, seconds: float) -> dict[str, Any] | None:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(self.receive(), seconds)
        return None

    async def stop(self) -> int:
        """Kill the whole group, and return the exit code once it is dead."""
        try:
            if not self.exited.done():
                self._processes.kill(self._id)
                # The template may be deep in an import, and an interrupt cannot wait for that.
                timeout = INTERRUPT_SECONDS if is_cancelling() else None
                await asyncio.wait([self.exited], timeout=timeout)
            return self.exited.result() if self.exited.done() else -signal.SIGKILL
        finally:
            if self._output >= 0:
                self._drain()
                asyncio.get_running_loop().remove_reader(self._output)
                os.close(self._output)
                self._output = -1
                self._writer.transport.abort()

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._output, READ_BYTES):
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
            else:
                asyncio.get_running_loop().remove_reader(self._output)


class Processes:
    """Starts children through a template, which also removes `folder` when it ends."""

    def __init__(self, root: Path, start: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="zicato-")).resolve()
        self._control, theirs = socket.socketpair()
        # The project is left off the path: a run must find its agent in the candidate's tree.
        paths = [os.path.abspath(path) for path in sys.path]
        paths = [path for path in paths if Path(path) not in (root, root / "src")]
        arguments = ["template", str(theirs.fileno()), start, str(self.folder)]
        with theirs:
            self._template = subprocess.Popen(
                launcher(launcher.__module__, paths, *arguments),
                cwd=self.folder,
                env=_QUIET_LIBRARIES | os.environ | {ROOT_VARIABLE: str(root)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._children: dict[int, Child] = {}
        self._ids = itertools.count()
        self._unread = b""
        self._outbox: deque[tuple[bytes, tuple[int, ...]]] = deque()
        self._sent: dict[int, tuple[int, ...]] = {}  # descriptors, by their child or preload
        self._importing: dict[int, asyncio.TimerHandle] = {}
        self._fault = ""
        self._control.setblocking(False)
        asyncio.get_running_loop().add_reader(self._control, self._read_exits)

    def preload(self, wanted: dict[str, Any]) -> None:
        with tempfile.TemporaryFile(dir=self.folder) as file:
            file.write(encode(wanted))
            file.seek(0)
            id = next(self._ids)
            loop = asyncio.get_running_loop()
            self._importing[id] = loop.call_later(IMPORT_SECONDS, self._give_up)
            self._tell(PRELOAD, id, os.dup(file.fileno()))

    async def spawn(self, job: dict[str, Any]) -> Child:
        ours, theirs = socket.socketpair()
        with theirs:
            streams = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE)
            self.check()
            read_end, write_end = os.pipe()
            id = next(self._ids)
            child = Child(self, id, streams, read_end)
            self._children[id] = child
            self._tell(SPAWN, id, theirs.detach(), write_end)
        child.send(job)
        return child

    def kill(self, id: int) -> None:
        if self._importing and (pid := self._children[id].pid):
            kill_group(pid)  # a deadline does not wait for the template
        self._tell(KILL, id)

    def close_sent(self, id: int) -> None:
        """Close descriptors that have arrived. macOS may drop one that is closed on its way."""
        for fd in self._sent.pop(id, ()):
            os.close(fd)

    def check(self) -> None:
        if self._fault:
            raise ZicatoError(self._fault)

    async def close(self) -> None:
        self._disconnect()
        self._control.close()
        self._template.terminate()
        self._kill_children()
        with contextlib.suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._template.wait, CLOSE_SECONDS)
        # If it is slow but not importing, it is removing large trees, and will finish by itself.
        if self._template.returncode or self._importing:
            self._template.kill()
            remove(self.folder)

    def _tell(self, operation: bytes, id: int, *fds: int) -> None:
        """Never blocks, however busy the template is. It takes over the descriptors."""
        if fds:
            self._sent[id] = fds
        self._outbox.append((HEADER.pack(operation, id), fds))
        if len(self._outbox) == 1:
            self._flush()

    def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        while self._outbox:
            header, fds = self._outbox[0]
            try:
                socket.send_fds(self._control, [header], fds)
            except BlockingIOError:
                loop.add_writer(self._control, self._resume)
                return
            except ConnectionError:  # _read_exits sees it too
                pass
            self._outbox.popleft()

    def _resume(self) -> None:
        asyncio.get_running_loop().remove_writer(self._control)
        self._flush()

    def _disconnect(self) -> None:
        asyncio.get_running_loop().remove_reader(self._control)
        asyncio.get_running_loop().remove_writer(self._control)
        for timer in self._importing.values():
            timer.cancel()
        self._outbox.clear()
        for id in list(self._sent):
            self.close_sent(id)

    def _give_up(self) -> None:
        self._fault = f"the agent's imports did not finish in {IMPORT_SECONDS} s"
        self._template.kill()

    def _kill_children(self) -> None:
        while self._children:
            _, child = self._children.popitem()
            if child.pid:
                kill_group(child.pid)
            child.exited.set_result(-signal.SIGKILL)

    def _read_exits(self) -> None:
        try:
            data = self._control.recv(READ_BYTES)
        except ConnectionResetError:
            data = b""
        if not data:
            self._fault = self._fault or (
                "the process that starts runs has died; if an import crashes it, "
                'set start = "spawn" under [harness] in zicato.toml'
            )
            self._disconnect()
            self._kill_children()
        self._unread += data
        whole = len(self._unread) - len(self._unread) % EXIT.size
        for id, code in EXIT.iter_unpack(self._unread[:whole]):
            self.close_sent(id)
            if id in self._importing:
                self._importing.pop(id).cancel()
            else:
                self._children.pop(id).exited.set_result(code)
        self._unread = self._unread[whole:]
