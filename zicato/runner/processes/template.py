"""The template process. It holds third-party imports, forks every child, and outlives none.

It has no board, client or agent module. When its control socket closes, however that came about,
it kills every process group that it started and removes the trees.

Each run pays for the memory that it inherits, so what only some agents need is imported on demand.
That goes most of all for `threading` and `random`, which run code of their own after every fork.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import orjson

from zicato.runner.observing import frameworks
from zicato.runner.processes import child
from zicato.runner.processes.origins import holds_agent
from zicato.runner.processes.randomness import noting_generators
from zicato.runner.processes.removal import remove

HEADER = struct.Struct("=cQ")  # an operation, then the id of a child or a preload
EXIT = struct.Struct("=Qq")  # the id of what has ended, and its exit code
SPAWN = b"s"
KILL = b"k"
PRELOAD = b"p"
_SET_PARENT_DEATH_SIGNAL = 1  # options of Linux's prctl
_SET_CHILD_SUBREAPER = 36
_ALLOCATOR_THREAD = "jemalloc_bg_thd"  # as in pyarrow; jemalloc is built to survive a fork
_THREAD_EXIT_SECONDS = 0.05  # a thread that has been joined stays listed for a moment
_LIBC = ctypes.CDLL(None)


def launcher(module: str, paths: list[str], *arguments: str) -> list[str]:
    """The command that runs a module's `main` with exactly this import path."""
    code = f"import sys; sys.path[:] = {paths!a}; from {module} import main; main()"
    return [sys.executable, "-X", "utf8", "-c", code, *arguments]


def _bind_to_family(on_parent_death: signal.Signals) -> None:
    """Get this signal when the parent dies, and adopt the orphans of all descendants.

    A process that leaves its run's group then still ends up where it is found and killed.
    """
    if sys.platform == "linux":
        _LIBC.prctl(_SET_PARENT_DEATH_SIGNAL, int(on_parent_death), 0, 0, 0)
        _LIBC.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class Template:
    def __init__(self, control: socket.socket, start: str, folder: str) -> None:
        self.control = control
        self.start = start
        self.folder = folder
        self.forks = start == "fork" or (start == "auto" and sys.platform == "linux")
        self.paths = list(sys.path)
        self.children: dict[int, int] = {}  # id by pid
        self.wake, self.alarm = socket.socketpair()
        self.alarm.setblocking(False)

    def take_signals(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self.shut_down())  # even in a slow import
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.alarm.fileno(), warn_on_full_buffer=False)

    def serve(self) -> None:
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
                    kill_group(pid)
            elif operation == PRELOAD:
                with open(fds[0], "rb") as source:
                    self.preload(orjson.loads(source.read()))
                self.control.sendall(EXIT.pack(number, 0))

    def spawn(self, channel: int, output: int) -> int:
        if not self.forks:
            moves = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
            os.set_inheritable(channel, True)
            command = launcher(__name__, self.paths, "child", str(channel))
            # The child starts its own session: some builds of Python cannot have that done here.
            return os.posix_spawn(command[0], command, os.environ, file_actions=moves)
        if pid := os.fork():
            return pid
        try:
            for number in (signal.SIGTERM, signal.SIGCHLD):
                signal.signal(number, signal.SIG_DFL)
            signal.set_wakeup_fd(-1)
            for inherited in (self.control, self.wake, self.alarm):
                inherited.close()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            _be_child(channel)
        finally:
            os._exit(1)

    def preload(self, wanted: dict[str, Any]) -> None:
        if not self.forks:
            return
        gc.disable()  # imports make little garbage, and looking for it takes much of their time
        _import_for_runs(wanted)
        gc.enable()
        has_agent = holds_agent(wanted["root"], wanted["source"], wanted["own_modules"])
        if has_agent or (self.start == "auto" and _has_threads()):
            self.forks = False
        self.take_signals()  # in case an import took them over
        child.warm_up()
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
        with contextlib.suppress(OSError):
            while strays := _child_pids() - self.children.keys():
                for pid in strays:
                    kill_group(pid)
                    os.waitpid(pid, 0)

    def shut_down(self) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for pid in self.children:
            kill_group(pid)
        for pid in self.children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        self.children.clear()
        self.kill_strays()
        remove(self.folder)
        os._exit(0)


def _child_pids() -> set[int]:
    """Only Linux lists them."""
    with open(f"/proc/self/task/{os.getpid()}/children", "rb", buffering=0) as listing:
        return set(map(int, listing.read().split()))


def _import_for_runs(wanted: dict[str, Any]) -> None:
    """A module that fails here is left for the run to import, and to report."""
    with noting_generators([*wanted["shared"], *wanted["modules"]]):
        with contextlib.suppress(Exception):
            child.import_shared(wanted["shared"], wanted["root"])
        with _variables(wanted["environment"]):
            for name in wanted["modules"]:
                with contextlib.suppress(Exception, SystemExit):
                    importlib.import_module(name)
            frameworks.warm()


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _has_threads() -> bool:
    """Whether a fork would lack threads that its libraries count on, native ones included."""
    if not _other_threads():
        return False
    # Some libraries, such as numpy's OpenBLAS, stop their threads for a fork, and are safe.
    if not (pid := os.fork()):
        os._exit(0)
    time.sleep(_THREAD_EXIT_SECONDS)
    os.kill(pid, signal.SIGKILL)  # it may be stuck on the lock of a thread that it lacks
    os.waitpid(pid, 0)
    return bool(_other_threads())


def _other_threads() -> list[str]:
    names = []
    for thread in Path("/proc/self/task").glob("*"):
        if thread.name != str(os.getpid()):
            with contextlib.suppress(OSError):  # it has ended
                names.append(os.fsdecode((thread / "comm").read_bytes()).strip())
    return [name for name in names if name != _ALLOCATOR_THREAD]


def kill_group(pid: int) -> None:
    for kill in (os.kill, os.killpg):  # a new child may not lead its group yet
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)


def _be_child(channel: int) -> NoReturn:
    os.setsid()
    _bind_to_family(signal.SIGKILL)
    child.serve(channel)
    os._exit(0)


def main() -> None:
    role, fd, *rest = sys.argv[1:]
    del sys.argv[1:]
    if role == "child":
        _be_child(int(fd))
    os.environ.pop("OLDPWD", None)  # where the user's shell was is no business of a run's
    control = socket.socket(fileno=int(fd))
    control.set_inheritable(False)
    template = Template(control, *rest)
    template.take_signals()
    _bind_to_family(signal.SIGTERM)
    try:
        template.serve()
    finally:
        template.shut_down()
