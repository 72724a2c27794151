"""Where a model's commands run: a shell with a deadline, and what it may see and change."""

import contextlib
import functools
import glob
import os
import re
import secrets
import select
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from zicato.base.errors import InvalidInput
from zicato.base.text import one_line
from zicato.shape.tool import PROBE_SECONDS

OUTPUT_KEPT = 200_000  # bytes from each end of a command's output; far more than a model is shown
PIPE_BYTES = 2**16  # what a pipe holds on Linux
MESSAGE_LENGTH = 300  # characters of a program's last words that an error quotes

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib*", "/nix/store")
# Not all of /etc, which holds keys too.
_SETTINGS = ("alternatives", "ld.so*", "passwd", "group", "nsswitch.conf", "localtime", "java*")
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")


@dataclass(frozen=True)
class Sandbox:
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()  # even where they lie inside something that is readable

    def bubblewrap(self) -> list[str]:
        """The start of a command line. The sandbox begins empty, so nothing else is in it."""
        patterns = [*_SYSTEM, *(f"/etc/{name}" for name in _SETTINGS)]
        system = [Path(path) for pattern in patterns for path in glob.glob(pattern)]
        shown = [*system, *(p for p in self._shown() if not _inside(p, system) or self._hides(p))]
        covered = [path for path in self.hidden if path.is_dir() and _inside(path, shown)]
        secrets = [file for path in shown if path not in system for file in path.glob(".env*")]
        mounts = {path: ["--tmpfs"] for path in covered}
        mounts |= {path: ["--ro-bind", str(path)] for path in shown}
        mounts |= {path: ["--bind", str(path)] for path in self.writable}
        mounts |= {path: ["--ro-bind", os.devnull] for path in secrets if path.is_file()}
        command = [shutil.which("bwrap") or "bwrap", *_ISOLATION]
        command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in sorted(mounts):  # a folder comes before what is mounted inside it
            if not (path.is_symlink() and _inside(path.parent, shown)):
                command += [*mounts[path], str(path)]
        return [*command, "--remount-ro", "/"]

    def claude_settings(self, keys: Sequence[str]) -> dict[str, Any]:
        """The same limits for Claude Code's own sandbox, with no way round it."""
        return {
            "sandbox": {
                "enabled": True,
                "failIfUnavailable": True,
                "autoAllowBashIfSandboxed": True,
                "allowUnsandboxedCommands": False,
                "network": {"allowedDomains": [], "strictAllowlist": True},
                "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in keys]},
                "filesystem": {
                    "allowWrite": [str(path) for path in self.writable],
                    "denyRead": [str(path) for path in self.hidden],
                    "allowRead": [str(path) for path in (*self._shown(), *self.writable)],
                },
            }
        }

    def _shown(self) -> list[Path]:
        """The readable paths and their links' targets, but none that holds the user's home."""
        paths = {form for path in self.readable if path.exists() for form in (path, path.resolve())}
        return sorted(path for path in paths if not Path.home().is_relative_to(path))

    def _hides(self, path: Path) -> bool:
        return _inside(path, self.hidden)


def _inside(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def require_sandbox(runtime: str) -> None:
    """Raises InvalidInput unless this machine can confine that runtime's commands."""
    if runtime == "claude" and sys.platform == "darwin":
        return
    if fault := sandbox_fault():
        raise InvalidInput(
            f"a model's shell commands need a sandbox, and {fault}. Install bubblewrap (Linux), "
            "or pass --no-sandbox to let the model run any command with your own rights"
        )


def sandbox_fault() -> str:
    """Why bubblewrap cannot be used here, or nothing if it can."""
    if not shutil.which("bwrap"):
        return "there is no bwrap on PATH"
    command = [*Sandbox().bubblewrap(), "/bin/sh", "-c", ":"]
    tried = subprocess.run(command, capture_output=True, text=True, timeout=PROBE_SECONDS)
    if tried.returncode:
        return f"bwrap does not work here ({one_line(tried.stderr, MESSAGE_LENGTH)})"
    return ""


def last_words(output: IO[bytes]) -> str:
    """The end of what a program wrote to this file, on one line."""
    output.seek(max(0, output.tell() - MESSAGE_LENGTH))
    return one_line(output.read().decode(errors="replace"), MESSAGE_LENGTH)


class ShellResult(NamedTuple):
    status: int | None  # None: it ran out of time
    output: str


class ProcessGroup:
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
        self.stdin = self._popen.stdin
        self._stdout = self._popen.stdout

    def chunks(self, deadline: float) -> Iterator[bytes]:
        """Until it closes its output. Raises TimeoutError."""
        while True:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._stdout], [], [], left)[0]:
                raise TimeoutError
            if not (chunk := self._stdout.read(PIPE_BYTES)):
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
        self._start = functools.partial(ProcessGroup, [*prefix, "bash", "--norc"], cwd, environment)
        self._process: ProcessGroup | None = None

    def run(self, command: str, deadline: float) -> ShellResult:
        if self._process is None:
            self._process = self._start()
        process = self._process
        mark = secrets.token_hex(8)  # printed after the command, with its exit status
        quoted = shlex.quote(command.replace("\0", ""))
        # With these redirections, a `set -x` or an `exec >file` cannot spoil or hide the mark.
        script = f"{{ eval {quoted}; }} 9>&1 >&9 2>&9 </dev/null; {{ echo {mark}:$?:; }} 2>&-\n"
        ending = re.compile(rf"{mark}:(\d+):\n".encode())
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(script.encode(errors="replace"))
        output = b""
        try:
            for chunk in process.chunks(deadline):
                start = max(0, len(output) - 2 * len(mark))  # the mark may straddle two chunks
                output += chunk
                if found := ending.search(output, start):
                    return ShellResult(
                        int(found[1]), output[: found.start()].decode(errors="replace")
                    )
                if len(output) > 2 * OUTPUT_KEPT:
                    output = output[:OUTPUT_KEPT] + output[-OUTPUT_KEPT:]
            status: int | None = process.stop(grace=1)  # the command ended the shell
        except TimeoutError:
            status = None
        self.close()
        return ShellResult(status, output.decode(errors="replace"))

    def close(self) -> None:
        """Ends all that it started. The next command gets a new shell."""
        if self._process:
            self._process.stop()
            self._process = None
