"""The template process. It holds third-party imports, forks every child, and outlives none.

It has no board, client or agent module. When its control socket closes, however that came about,
it kills every process group that it started and removes the trees.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import struct
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

import orjson

from zicato.runner import child

HEADER = struct.Struct("=cQ")  # an operation, then a child's id or the length of what follows
EXIT = struct.Struct("=Qq")  # a child's id and exit code
SPAWN, KILL, PRELOAD = b"s", b"k", b"p"
_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)


def launcher(module: str, paths: list[str], *arguments: str) -> list[str]:
    """The command that runs a module's `main` with exactly this import path."""
    code = f"import sys; sys.path[:] = {paths!a}; from {module} import main; main()"
    return [sys.executable, "-X", "utf8", "-c", code, *arguments]


def adopt_orphans() -> None:
    """Inherit descendants whose parent dies, so that leaving the process group is no escape."""
    if sys.platform == "linux":
        _LIBC.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class Template:
    def __init__(self, control: socket.socket, start: str) -> None:
        self.control, self.start = control, start
        self.forks = start == "fork" or (start == "auto" and sys.platform == "linux")
        self.paths = list(sys.path)
        self.children: dict[int, int] = {}  # id by pid
        self.wake, self.alarm = socket.socketpair()
        self.alarm.setblocking(False)

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.alarm.fileno(), warn_on_full_buffer=False)
        while True:
            ready, _, _ = select.select([self.control, self.wake], [], [])
            if self.wake in ready:
                self.wake.recv(4096)
                self.reap()
            if self.control not in ready:
                continue
            header, fds, _, _ = socket.recv_fds(self.control, HEADER.size, 2)
            if not header:
                return
            operation, number = HEADER.unpack(header)
            if operation == SPAWN:
                self.children[self.spawn(*fds)] = number
                for fd in fds:
                    os.close(fd)
            elif operation == KILL:
                for pid in [pid for pid, id in self.children.items() if id == number]:
                    _kill(pid)
            elif operation == PRELOAD:
                with open(fds[0], "rb") as source:
                    self.preload(orjson.loads(source.read()))

    def spawn(self, channel: int, output: int) -> int:
        if not self.forks:
            moves = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
            os.set_inheritable(channel, True)
            command = launcher(__name__, self.paths, "child", str(channel))
            return os.posix_spawn(command[0], command, os.environ, file_actions=moves, setsid=True)
        if pid := os.fork():
            return pid
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for inherited in (self.control, self.wake, self.alarm):
                inherited.close()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            _be_child(channel)
        finally:
            os._exit(1)

    def preload(self, wanted: dict[str, Any]) -> None:
        """A module that fails here is left for the run to import, and to report."""
        if not self.forks:
            return
        with contextlib.suppress(Exception):
            child.import_shared(wanted.get("shared", ()), wanted["root"])
        before = {name: os.environ.get(name) for name in wanted.get("environment", ())}
        os.environ.update(wanted.get("environment", {}))
        for name in wanted.get("modules", ()):
            with contextlib.suppress(Exception, SystemExit):
                importlib.import_module(name)
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        threaded = threading.active_count() > 1 and self.start == "auto"
        if threaded or child.live_module(wanted["root"], set(wanted["source"])):
            self.forks = False
        signal.signal(signal.SIGCHLD, lambda *_: None)  # in case an import took the signal over
        signal.set_wakeup_fd(self.alarm.fileno(), warn_on_full_buffer=False)
        gc.freeze()  # keeps the collector from copying the shared pages into every child

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = found
                if pid in self.children:
                    with contextlib.suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    self.kill_strays()
                    code = os.waitstatus_to_exitcode(status)
                    self.control.sendall(EXIT.pack(self.children.pop(pid), code))

    def kill_strays(self) -> None:
        """Each child adopts its own orphans, so any that reach us belong to one that has ended."""
        listing = Path(f"/proc/self/task/{os.getpid()}/children")
        with contextlib.suppress(OSError):
            while strays := set(map(int, listing.read_bytes().split())) - self.children.keys():
                for pid in strays:
                    _kill(pid)
                    os.waitpid(pid, 0)

    def shut_down(self) -> None:
        for pid in self.children:
            _kill(pid)
        for pid in self.children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        self.children.clear()
        self.kill_strays()


def _kill(pid: int) -> None:
    for kill in (os.kill, os.killpg):  # a new child may not lead its group yet
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _be_child(channel: int) -> NoReturn:
    adopt_orphans()
    child.serve(channel)
    os._exit(0)


def main() -> None:
    role, fd, *rest = sys.argv[1:]
    del sys.argv[1:]
    if role == "child":
        _be_child(int(fd))
    start, folder = rest
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    control = socket.socket(fileno=int(fd))
    control.set_inheritable(False)
    template = Template(control, start)
    try:
        template.serve()
    finally:
        template.shut_down()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)
