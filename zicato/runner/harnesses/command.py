"""An agent that is a program, in the protocols `text`, `jsonl` and `claude`."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput, TryLater, Unavailable, nearest
from zicato.base.events import Handoff
from zicato.runner.harnesses.claude_stream import ClaudeFailed, ClaudeStream
from zicato.runner.observing.tally import parsed
from zicato.runner.processes.wire import encode
from zicato.sdk.session import Session

MAX_OUTPUT = 16 * 2**20  # bytes of a reply or a line
READ_BYTES = 2**16  # as much as a pipe holds
ERRORS_KEPT = 1000  # bytes from the end of stderr, for the message when it fails
_MEMORY_FILES = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")


class ProgramFailed(Exception):
    pass


class Program:
    """A child in the run's process group, so the run's deadline ends it too."""

    def __init__(self, command: Sequence[str], message: str | None = None) -> None:
        """With a `message`, that is the whole of its input."""
        self.name = Path(command[0]).name
        with tempfile.TemporaryFile() as file:
            file.write((message or "").encode())
            file.seek(0)
            stdin = subprocess.PIPE if message is None else file
            self._process = subprocess.Popen(
                command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        self._complaints = b""
        self._relay = threading.Thread(target=self._relay_errors, daemon=True)
        self._relay.start()

    def send(self, message: Mapping[str, Any]) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # its exit code will say why
            self._process.stdin.write(encode(message))
            self._process.stdin.flush()

    def read(self) -> bytes:
        assert self._process.stdout
        return self._within_limit(self._process.stdout.read(MAX_OUTPUT + 1))

    def lines(self) -> Iterator[bytes]:
        assert self._process.stdout
        while line := self._process.stdout.readline(MAX_OUTPUT + 1):
            yield self._within_limit(line)

    def wait(self) -> None:
        """Raises unless it ends well."""
        if code := self._process.wait():
            self._relay.join(1)
            said = self._complaints.decode(errors="replace").strip()
            error = Unavailable if code == TryLater.exit_code else ProgramFailed
            raise error(f"{self.name} exited with code {code}" + (f": {said}" if said else ""))

    def _within_limit(self, data: bytes) -> bytes:
        if len(data) > MAX_OUTPUT:
            raise ProgramFailed(f"{self.name} wrote over the limit of {MAX_OUTPUT >> 20} MB")
        return data

    def _relay_errors(self) -> None:
        assert self._process.stderr
        while data := os.read(self._process.stderr.fileno(), READ_BYTES):
            self._complaints = (self._complaints + data)[-ERRORS_KEPT:]
            os.write(2, data)


def open_command(harness: Mapping[str, Any], session: Session) -> Callable[[str], str]:
    os.environ["ZICATO_RUN_SEED"] = str(session.seed)
    protocols = {"text": _text, "jsonl": _jsonl, "claude": _claude}
    return protocols[harness["protocol"]](harness["command"], session)


def _text(command: list[str], session: Session) -> Callable[[str], str]:
    def answer(message: str) -> str:
        # A shell's `read` fails on a last line that has no end.
        program = Program(command, message.removesuffix("\n") + "\n")
        reply = program.read()
        program.wait()
        return reply.decode(errors="replace").rstrip("\r\n")

    return answer


def _jsonl(command: list[str], session: Session) -> Callable[[str], str]:
    program = Program(command)

    def unavailable(reason: str = "") -> None:
        raise Unavailable(reason)

    def call_llm(user: str, system: str = "", model: str = "") -> None:
        program.send({"type": "completion", "text": session.call_llm_sync(system, user, model)})

    handlers: dict[str, Callable[..., str | None]] = {
        "reply": lambda text: text,
        "tool": session.observe_tool,
        "reasoning": session.reason,
        "drift": session.drift,
        "usage": session.record_usage,
        "handoff": lambda agent_name: session.emit(Handoff(agent_name=str(agent_name))),
        "call_llm": call_llm,
        "unavailable": unavailable,
    }

    def answer(message: str) -> str:
        about = {"context": session.context, "seed": session.seed, "scratch": session.scratch}
        program.send({"type": "turn", "message": message, "history": session.history, **about})
        for line in program.lines():
            fields = parsed(line)
            if not isinstance(fields, dict) or "type" not in fields:  # its own logging
                sys.stdout.write(line.decode(errors="replace"))
                continue
            if (kind := str(fields.pop("type"))) not in handlers:
                raise ProgramFailed(f"unknown line type {kind!r}{nearest(kind, handlers)}")
            try:
                result = handlers[kind](**fields)
            except (TypeError, ValueError) as error:
                cause = str(error).rpartition("() ")[2]
                raise ProgramFailed(f"a bad {kind} line: {cause}") from None
            if kind == "reply":
                return result  # type: ignore[return-value]  # the caller checks that it is text
        program.wait()
        raise ProgramFailed(f'{program.name} ended with no {{"type": "reply", "text": …}} line')

    return answer


def _claude(command: list[str], session: Session) -> Callable[[str], str]:
    os.environ.pop("CLAUDECODE", None)  # it refuses to start inside another Claude Code
    # Runs reuse folders, so one run's notes would reach the next.
    os.environ["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "1"
    if Path(command[0]).name == "claude" and not any("stream-json" in word for word in command):
        command = [*command, "--print", "--output-format", "stream-json", "--verbose"]
    stream = ClaudeStream(session)

    def answer(message: str) -> str:
        earlier = stream.init.get("session_id")
        stream.result = {}
        program = Program([*command, *(["--resume", earlier] if earlier else [])], message)
        for line in program.lines():
            stream.feed(line)
        try:
            reply = stream.finish()
        except ClaudeFailed:
            if not stream.result:
                program.wait()
            raise
        with contextlib.suppress(ProgramFailed):
            program.wait()  # until it has saved the conversation
        return reply

    return answer


def check_command(harness: Mapping[str, Any], source: Collection[str], root: Path) -> None:
    """Refuse, before any run, a command that cannot start or that edits would never reach."""
    command = harness["command"]
    problems = [
        f"{word!r} is the live file, which edits never reach; write it relative to the project"
        for word in command
        if os.path.isabs(word) and os.path.relpath(os.path.realpath(word), root) in source
    ]
    for index, word in enumerate(command[:2]):
        is_path = index > 0 or "/" in word
        outside = not os.path.isabs(word) and os.path.normpath(word) not in source
        if is_path and outside and os.path.isfile(root / word):
            problems.append(f"runs see only harness.source; add {word!r} to it")
    if not shutil.which(root / command[0] if "/" in command[0] else command[0]):
        hint = "; give each word as an item of the list" if " " in command[0] else ""
        problems.append(f"{command[0]!r} is not installed, or not executable{hint}")
    if harness["protocol"] == "claude":
        problems += _claude_problems(command, source)
    if problems:
        raise InvalidInput(*(f"zicato.toml: harness.command: {text}" for text in problems))


def _claude_problems(command: Sequence[str], source: Collection[str]) -> Iterator[str]:
    if not any(path.endswith("CLAUDE.md") or path.startswith(".claude/") for path in source):
        return
    for flag in {"--bare", "--safe-mode"}.intersection(command):
        yield f"under {flag} Claude Code skips CLAUDE.md and skills; remove it"
    temporary = Path(tempfile.gettempdir()).resolve()
    for folder in (temporary, *temporary.parents):
        for name in _MEMORY_FILES:
            if os.path.exists(folder / name):
                yield (
                    f"Claude Code would read {folder / name} beside the candidate's files; "
                    f"set TMPDIR to a folder outside {folder}"
                )
