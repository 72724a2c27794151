"""Processes with a deadline: one that is read as it prints, and a shell that keeps its state."""

import contextlib
import functools
import os
import re
import secrets
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

KEPT = 200_000  # bytes from each end of a command's output


class Outcome(NamedTuple):
    status: int | None  # None: it ran out of time
    output: str


class Process:
    """A process group whose output is read against the clock, even while it prints nothing."""

    def __init__(
        self,
        command: Sequence[str],
        cwd: Path,
        environment: Mapping[str, str],
        stderr: int | IO[bytes] = subprocess.STDOUT,
    ) -> None:
        self._popen = subprocess.Popen(
            command,
            cwd=cwd,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
            start_new_session=True,
        )
        assert self._popen.stdin and self._popen.stdout
        self.stdin, self._stdout = self._popen.stdin, self._popen.stdout

    def chunks(self, deadline: float) -> Iterator[bytes]:
        """Until it closes its output. Raises TimeoutError."""
        while True:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._stdout], [], [], left)[0]:
                raise TimeoutError
            if not (chunk := self._stdout.read(2**16)):
                return
            yield chunk

    def lines(self, deadline: float) -> Iterator[bytes]:
        rest = b""
        for chunk in self.chunks(deadline):
            *whole, rest = (rest + chunk).split(b"\n")
            yield from whole
        yield rest

    def stop(self, grace: float = 0) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(grace)
        with contextlib.suppress(OSError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self.stdin.close()
        self._stdout.close()
        return self._popen.wait()


class Shell:
    """One bash for many commands, so that `cd`, variables and background jobs last."""

    def __init__(self, prefix: Sequence[str], cwd: Path, environment: Mapping[str, str]) -> None:
        self._start = functools.partial(Process, [*prefix, "bash", "--norc"], cwd, environment)
        self._process: Process | None = None

    def run(self, command: str, deadline: float) -> Outcome:
        process = self._process = self._process or self._start()
        mark, output = secrets.token_hex(8), b""
        quoted = shlex.quote(command.replace("\0", ""))
        # With these redirections, a `set -x` or an `exec >file` cannot spoil or hide the mark.
        script = f"{{ eval {quoted}; }} 9>&1 >&9 2>&9 </dev/null; {{ echo {mark}:$?:; }} 2>&-\n"
        ending = re.compile(rf"{mark}:(\d+):\n".encode())
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(script.encode(errors="replace"))
        try:
            for chunk in process.chunks(deadline):
                output += chunk
                if found := ending.search(output, max(0, len(output) - len(chunk) - 32)):
                    return Outcome(int(found[1]), output[: found.start()].decode(errors="replace"))
                if len(output) > 2 * KEPT:
                    output = output[:KEPT] + output[-KEPT:]
            status: int | None = process.stop(grace=1)  # the command ended the shell
        except TimeoutError:
            status = None
        self.close()
        return Outcome(status, output.decode(errors="replace"))

    def close(self) -> None:
        """Ends all that it started. The next command gets a new shell."""
        process, self._process = self._process, None
        if process:
            process.stop()
