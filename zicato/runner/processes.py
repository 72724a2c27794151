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
from pathlib import Path
from typing import Any

import orjson

from zicato.errors import ZicatoError
from zicato.runner.template import EXIT, HEADER, KILL, PRELOAD, SPAWN, launcher
from zicato.runner.wire import encode

MAX_MESSAGE = 32 * 2**20
OUTPUT_KEPT = 4000  # bytes, from the end


class Child:
    """A process group. Its printed output is drained, and only the end is kept."""

    def __init__(
        self,
        processes: "Processes",
        id: int,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        output: int,
    ) -> None:
        self._processes, self._id, self._output = processes, id, output
        self._reader, self._writer = streams
        self._tail = b""
        self.exited: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        os.set_blocking(output, False)
        asyncio.get_running_loop().add_reader(output, self._drain)

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def send(self, message: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self) -> dict[str, Any] | None:
        """None once it has gone, or says something that is not a message."""
        try:
            message = orjson.loads(await self._reader.readline())
        except (ValueError, OSError):
            return None
        return message if isinstance(message, dict) else None

    async def stop(self) -> int:
        """Kill the whole group, and return the exit code once it is dead."""
        try:
            if not self.exited.done():
                self._processes.tell(KILL, self._id)
            return await asyncio.shield(self.exited)
        finally:
            if self._output >= 0:
                self._drain()
                asyncio.get_running_loop().remove_reader(self._output)
                os.close(self._output)
                self._output = -1
                self._writer.transport.abort()

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(self._output, 2**16):
                self._tail = (self._tail + data)[-OUTPUT_KEPT:]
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
        with theirs:
            self._template = subprocess.Popen(
                launcher(
                    launcher.__module__,
                    paths,
                    "template",
                    str(theirs.fileno()),
                    start,
                    str(self.folder),
                ),
                cwd=self.folder,
                env=os.environ | {"ZICATO_PROJECT_ROOT": str(root)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._children: dict[int, Child] = {}
        self._ids = itertools.count()
        self._unread = b""
        self.lost = False
        asyncio.get_running_loop().add_reader(self._control, self._read_exits)

    def preload(self, wanted: dict[str, Any]) -> None:
        with tempfile.TemporaryFile(dir=self.folder) as file:
            file.write(encode(wanted))
            file.seek(0)
            self.tell(PRELOAD, 0, file.fileno())

    async def spawn(self, job: dict[str, Any]) -> Child:
        ours, theirs = socket.socketpair()
        with theirs:
            streams = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE)
            self.check()
            read_end, write_end = os.pipe()
            id = next(self._ids)
            child = self._children[id] = Child(self, id, streams, read_end)
            self.tell(SPAWN, id, theirs.fileno(), write_end)
            os.close(write_end)
        child.send(job)
        return child

    def check(self) -> None:
        if self.lost:
            raise ZicatoError(
                "the process that starts runs has died; if an import crashes it, "
                'set start = "spawn" under [harness] in zicato.toml'
            )

    def tell(self, operation: bytes, number: int, *fds: int) -> None:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # _read_exits sees it too
            socket.send_fds(self._control, [HEADER.pack(operation, number)], fds)

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._control)
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._template.wait, 1)

    def _read_exits(self) -> None:
        try:
            data = self._control.recv(2**16)
        except ConnectionResetError:
            data = b""
        if not data:
            self.lost = True
            asyncio.get_running_loop().remove_reader(self._control)
            for id in list(self._children):
                self._children.pop(id).exited.set_result(-signal.SIGKILL)
        self._unread += data
        whole = len(self._unread) - len(self._unread) % EXIT.size
        for id, code in EXIT.iter_unpack(self._unread[:whole]):
            self._children.pop(id).exited.set_result(code)
        self._unread = self._unread[whole:]
