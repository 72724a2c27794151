"""One trial, as a harness, with its two agents: Claude Code, and a small one on any model.

`shape run` runs it, and so do the projects that `init-board` writes, which name `run` and `score`.
"""

import concurrent.futures
import contextlib
import json
import os
import re
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from zicato.base.drift import DriftKind
from zicato.base.errors import Unavailable
from zicato.base.events import Event, GradingFailed, Noted, Reasoning, ToolObserved
from zicato.base.files import read_text
from zicato.base.text import clip, one_line
from zicato.models.failures import stall
from zicato.runner.harnesses.claude_stream import ClaudeFailed, ClaudeStream
from zicato.runner.processes.clock import OutOfTime
from zicato.sdk.plugins import RunResult
from zicato.sdk.session import Session
from zicato.shape.battery import TrialSettings
from zicato.shape.fixture import TrialFolder, Unmeasurable, fixture, private_workdir
from zicato.shape.measure import commands_in, measure
from zicato.shape.records import Measurements, Trial
from zicato.shape.sandbox import MESSAGE_LENGTH, ProcessGroup, last_words, require_sandbox
from zicato.shape.tool import Tool, full_path, locate

MODULE = __name__
ENTRYPOINT = f"{MODULE}:run"
# `shape run` adds these to the context, to save each trial the work of finding them again.
LOCATED = "located"  # the tool
KNOWN_HELP = "known_help"  # the pages of its help that earlier trials have read

# jig's example rubric, for a task that was done.
GRADE_AT_FIRST_TRY = 1.0
GRADE_AFTER_A_MISTAKE = 0.5
GRADE_WITHOUT_THE_TOOL = 0.25

# In characters.
OUTPUT_SHOWN = 10_000  # of each command, to the built-in agent: a few screens
OUTPUT_STORED = 4000  # of each command, as much as a run's events keep
STREAM_STORED = 2_000_000  # of Claude Code's own output, which is kept for debugging
ANSWER_LIMIT = 30_000  # Linux allows a variable 128 kB, and a character takes up to 4 bytes

SYSTEM = """\
You do a task for the user in a bash shell, where the `{tool}` command is installed.

To run a command, end your reply with it between tags, like this: <shell>pwd</shell>
You are then shown its output. Run one command in each reply. A reply without the tags is your \
final answer."""

_COMMAND = re.compile(r"<shell>(.*?)(?:</shell>|\Z)|\A\s*```(?:bash|sh)\n(.*?)```\s*\Z", re.S)
_FOR_CLAUDE = re.compile(r"(ANTHROPIC|CLAUDE_CODE_USE|AWS|GOOGLE|CLOUD_ML|VERTEX|NODE_EXTRA)_\w+")
_SANDBOX_ERROR = re.compile(r"Exit code \d+\s+(?:bwrap|sandbox-exec|apply-seccomp): ")
_RECORD = "trial.json"
_SHELL_STARTED = "shell-started"  # a file that each of Claude Code's commands leaves


@dataclass
class AgentTranscript:
    """Filled in as the agent works, so that a timeout loses none of it."""

    commands: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    answer: str = ""
    turns: int = 0
    ending: Literal["completed", "max_turns", "timeout"] = "completed"
    reported_usd: float | None = None
    stream: str = ""


def run(message: str, session: Session) -> str:
    context = dict(session.context)
    located = context.pop(LOCATED, None)
    known_help = json.loads(context.pop(KNOWN_HELP, "{}"))
    settings = TrialSettings.model_validate(context)
    root = Path(os.environ["ZICATO_PROJECT_ROOT"])
    tree = Path.cwd()
    if settings.sandbox and not located:
        require_sandbox(settings.runtime)
    folder = TrialFolder(
        Tool(**json.loads(located))
        if located
        else locate(settings.binary, root, settings.readable),
        root=root,
        tree=tree,
        scratch=session.scratch,
        workdir=private_workdir(settings, root, tree, session.scratch),
        confined=settings.sandbox,
        strip_env=settings.strip_env,
        keep_env=settings.keep_env,
    )
    folder.help.known |= known_help
    warnings: list[str] = []
    try:
        with fixture(settings, folder, warnings):
            trial, stream = _attempt(message, settings, folder, session)
    except Unmeasurable as error:
        if not located:
            raise Unavailable(str(error)) from None
        # Reported as an outage, it would make all of the battery's other trials wait.
        session.emit(GradingFailed(detail=str(error)))
        return ""
    pages = dict(folder.help.known.items() - known_help.items())
    notes = {"trial": trial.model_dump(), "warnings": warnings, "stream": stream, "help": pages}
    session.emit(Noted(data=notes))
    (session.scratch / _RECORD).write_text(trial.model_dump_json(), encoding="utf-8")
    if trial.timed_out:
        raise OutOfTime(f"over its timeout of {settings.timeout_seconds:g} s")
    return trial.final_text


def score(result: RunResult) -> tuple[float, dict[str, float]]:
    """A board's predicate, with no judge in it: jig's four grades, from what was measured."""
    trial = Trial.model_validate_json((result.scratch / _RECORD).read_bytes())
    measured = trial.measured
    assert measured
    used = any(call.kind == "ok" for call in measured.calls)
    done = measured.verified
    if done is None:
        done = not trial.is_error and (used or bool(measured.fallbacks))
    if not done:
        grade = 0.0
    elif measured.fallbacks or not used:
        grade = GRADE_WITHOUT_THE_TOOL
    elif measured.first_try:
        grade = GRADE_AT_FIRST_TRY
    else:
        grade = GRADE_AFTER_A_MISTAKE
    return grade, {"first_try": float(measured.first_try), "completed": float(done)}


def _attempt(
    prompt: str, settings: TrialSettings, folder: TrialFolder, session: Session
) -> tuple[Trial, str]:
    skill = ""
    if settings.skill:
        skill = read_text(folder.own_copy(str(full_path(settings.skill, folder.root))))
    agent = _claude_agent if settings.runtime == "claude" else _builtin_agent
    started = time.monotonic()
    transcript = agent(prompt, skill, settings, folder, session)
    seconds = time.monotonic() - started
    folder.reset()
    measured = _measure(transcript, settings, folder)
    for name in (*measured.invented_commands, *measured.invented_flags):
        session.drift(DriftKind.CAPABILITY_MISMATCH, "warning", f"`{name}` does not exist")
    for command in measured.fallbacks[:1]:
        session.drift(DriftKind.CUSTOM, "warning", f"went round the tool with `{command}`")
    completed = transcript.ending == "completed"
    trial = Trial(
        bash_commands=transcript.commands,
        assistant_texts=transcript.texts,
        num_turns=transcript.turns,
        cost_usd=transcript.reported_usd,
        duration_ms=round(1000 * seconds),
        terminal_reason=transcript.ending,
        is_error=not completed,
        completed_under_turn_cap=completed and transcript.turns <= settings.turn_cap,
        final_text=transcript.answer,
        timed_out=transcript.ending == "timeout",
        prompt=prompt,
        bash_outputs=[clip(output, OUTPUT_STORED) for output in transcript.outputs],
        measured=measured,
        runtime=settings.runtime,
    )
    return trial, transcript.stream


def _measure(
    transcript: AgentTranscript, settings: TrialSettings, folder: TrialFolder
) -> Measurements:
    calls = folder.calls()
    verified = None
    # This comes before the help is read, since a tool may act on a command despite --help.
    if settings.verify:
        answer = shlex.quote(clip(transcript.answer, ANSWER_LIMIT))
        check = f"(export ZICATO_ANSWER={answer}\n{settings.verify}\n)"
        verified = folder.run(check, time.monotonic() + settings.fixture_seconds).status == 0
    found = measure(
        transcript.commands,
        transcript.outputs,
        calls,
        folder.help,
        folder.tool.name,
        settings.allowed,
    )
    return found.model_copy(update={"verified": verified})


def _builtin_agent(
    prompt: str, skill: str, settings: TrialSettings, folder: TrialFolder, session: Session
) -> AgentTranscript:
    transcript = AgentTranscript()
    deadline = time.monotonic() + settings.timeout_seconds
    system = f"{SYSTEM.format(tool=folder.tool.name)}\n\n{skill}".strip()
    messages = [{"role": "user", "content": prompt}]
    slowest = 0.0
    while transcript.turns < settings.max_turns:
        asked = time.monotonic()
        reply = _chat(session, system, messages, deadline)
        waited = time.monotonic() - asked
        if reply is None:
            if failure := stall(waited, least=settings.timeout_seconds / 2, slowest=slowest):
                raise Unavailable(failure.detail)
            transcript.ending = "timeout"
            return transcript
        transcript.turns += 1
        slowest = max(slowest, waited)
        if not (found := _COMMAND.search(reply)):
            transcript.answer = reply.strip()
            transcript.texts.append(transcript.answer)
            return transcript
        if thought := reply[: found.start()].strip():
            transcript.texts.append(thought)
            session.reason(thought)
        command = (found[1] or found[2] or "").strip()
        status, output = folder.run(command, deadline)
        shown = clip(output, OUTPUT_SHOWN) or "(no output)"
        if status != 0:
            shown = f"Exit code {status}\n{shown}" if status else f"Timed out\n{shown}"
        transcript.commands.append(command)
        transcript.outputs.append(shown)
        session.observe_tool("Bash", {"command": command}, shown)
        if status is None:
            transcript.ending = "timeout"
            return transcript
        messages += [
            {"role": "assistant", "content": reply[: found.end()]},
            {"role": "user", "content": shown},
        ]
    transcript.ending = "max_turns"
    return transcript


def _chat(
    session: Session, system: str, messages: list[dict[str, str]], deadline: float
) -> str | None:
    """The model's reply, or None at the deadline."""
    reply: concurrent.futures.Future[str] = concurrent.futures.Future()

    def ask() -> None:
        try:
            reply.set_result(session.chat(system, messages))
        except Exception as error:
            reply.set_exception(error if isinstance(error, Unavailable) else Unmeasurable(error))

    threading.Thread(target=ask, daemon=True).start()
    try:
        return reply.result(deadline - time.monotonic())
    except TimeoutError:
        return None


def _claude_agent(
    prompt: str, skill: str, settings: TrialSettings, folder: TrialFolder, session: Session
) -> AgentTranscript:
    transcript = AgentTranscript()
    deadline = time.monotonic() + settings.timeout_seconds
    failed: list[str] = []  # the output of each command that did not succeed

    def emit(event: Event) -> None:
        if isinstance(event, Reasoning):
            transcript.texts.append(event.text)
        elif isinstance(event, ToolObserved) and event.tool_name == "Bash":
            with contextlib.suppress(ValueError, LookupError, TypeError):
                transcript.commands.append(str(json.loads(event.args_preview)["command"]))
                transcript.outputs.append(event.error_message or event.result_preview)
                if event.error_message or event.result_preview.startswith("Exit code "):
                    failed.append(transcript.outputs[-1])
        session.emit(event)

    stream = ClaudeStream(Session(emit=emit))
    with tempfile.TemporaryFile() as errors:
        command = _claude_command(prompt, skill, settings, folder)
        process = ProcessGroup(
            command, folder.workdir, _claude_environment(settings, folder), errors
        )
        process.stdin.close()
        try:
            for line in process.lines(deadline):
                stream.feed(line)
                if len(transcript.stream) < STREAM_STORED:
                    transcript.stream += line.decode(errors="replace") + "\n"
                if stream.turns > settings.max_turns:
                    transcript.ending = "max_turns"
                    break
        except TimeoutError:
            transcript.ending = "completed" if stream.result else "timeout"
        finally:
            process.stop()
        complaint = last_words(errors)
    transcript.turns = min(stream.turns, settings.max_turns)
    transcript.reported_usd = stream.result.get("total_cost_usd")
    try:
        transcript.answer = stream.finish()
        transcript.texts.append(transcript.answer)
    except ClaudeFailed as error:
        if stream.result.get("subtype") == "error_max_turns":
            transcript.ending = "max_turns"
        elif transcript.ending == "completed":
            raise Unmeasurable(f"claude failed: {error} {complaint}".strip()) from None
    if transcript.ending == "timeout" and not transcript.turns:
        raise Unavailable(f"claude gave no answer in {settings.timeout_seconds:g} s {complaint}")
    _require_no_denial(stream.result.get("permission_denials") or (), folder.tool.name)
    _require_working_shell(failed, len(transcript.commands), folder)
    return transcript


def _require_no_denial(denials: Sequence[Any], tool: str) -> None:
    """A call of the tool that Claude Code denied might have worked, so the trial shows nothing.

    Any other command that it denied is the agent's own misstep, and the trial still counts.
    """
    for denial in denials:
        match denial:
            case {"tool_input": {"command": str(line)}}:
                if any(command.program == tool for command in commands_in(line)):
                    raise Unmeasurable(f"Claude Code denied permission to run `{one_line(line)}`")
            case {"tool_name": "Bash"}:
                raise Unmeasurable("Claude Code denied permission to run a command")


def _require_working_shell(failed: Sequence[str], commands: int, folder: TrialFolder) -> None:
    """Claude Code goes on to a final answer even if its sandbox cannot run a single command."""
    started = (folder.call_log / _SHELL_STARTED).exists() or folder.calls()
    never_ran = not started and len(failed) == commands
    for output in failed:
        if never_ran or _SANDBOX_ERROR.match(output):
            said = one_line(output, MESSAGE_LENGTH)
            raise Unmeasurable(f"Claude Code could not run the agent's commands: {said}")


def _claude_command(
    prompt: str, skill: str, settings: TrialSettings, folder: TrialFolder
) -> list[str]:
    if not (claude := shutil.which("claude")):
        raise Unmeasurable("there is no `claude` on PATH")
    command = [claude, "-p", "--output-format", "stream-json", "--verbose", "--bare"]
    command += ["--model", settings.model, "--max-turns", str(settings.max_turns)]
    # Whatever is not allowed below is denied. The default mode depends on the version.
    command += ["--permission-mode", "dontAsk"]
    # Only Bash goes through its sandbox, and settings files in a fixture could turn that off.
    command += ["--tools", "Bash", "--setting-sources", "", "--strict-mcp-config"]
    if settings.sandbox:  # these settings allow a command only if it runs in the sandbox
        command += ["--settings", json.dumps(folder.sandbox.claude_settings(_claude_keys(folder)))]
    else:
        command += ["--allowedTools", "Bash"]
    if skill:
        command += ["--append-system-prompt", skill]
    return [*command, "--no-session-persistence", "--", prompt]


def _claude_environment(settings: TrialSettings, folder: TrialFolder) -> dict[str, str]:
    own = {
        name: value
        for name, value in os.environ.items()
        if name in _claude_keys(folder) or name.lower().endswith("_proxy")
        if name not in settings.strip_env
    }
    # Claude Code sources this file before each command, with its sandbox or without.
    preamble = folder.shims / ".environment"
    preamble.write_text(
        f"unset CLAUDE_ENV_FILE {' '.join(_claude_keys(folder))}\n"
        f'export PATH={shlex.quote(str(folder.shims))}:"$PATH"\n'
        f"true 2>/dev/null >{shlex.quote(str(folder.call_log / _SHELL_STARTED))} || true\n"
    )
    path = os.pathsep.join([folder.environment["PATH"], os.environ["PATH"]])
    return folder.environment | own | {"CLAUDE_ENV_FILE": str(preamble), "PATH": path}


def _claude_keys(folder: TrialFolder) -> list[str]:
    """What Claude Code needs in order to reach its provider, and its commands must not get."""
    return [n for n in os.environ if _FOR_CLAUDE.fullmatch(n) and n not in folder.environment]
