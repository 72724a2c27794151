"""The two agents that can sit a trial: Claude Code, and a small one on any model."""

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
from dataclasses import dataclass, field
from typing import Literal

from zicato.errors import Unavailable
from zicato.events import Event, Reasoning, ToolObserved
from zicato.models.failures import stall
from zicato.runner.claude_stream import ClaudeFailed, ClaudeStream
from zicato.session import Session
from zicato.shape.fixture import Unmeasurable
from zicato.shape.plan import Plan
from zicato.shape.shell import Process
from zicato.shape.stage import Stage
from zicato.text import clip, one_line

OUTPUT_SHOWN = 10_000
STREAM_KEPT = 2_000_000

SYSTEM = """\
You do a task for the user in a bash shell, where the `{tool}` command is installed.

To run a command, end your reply with it between tags, like this: <shell>pwd</shell>
You are then shown its output. Run one command in each reply. A reply without the tags is your \
final answer. You have {turns} replies in all, the final answer included."""

_COMMAND = re.compile(r"<shell>(.*?)(?:</shell>|\Z)|\A\s*```(?:bash|sh)\n(.*?)```\s*\Z", re.S)
_FOR_CLAUDE = re.compile(r"(ANTHROPIC|CLAUDE_CODE_USE|AWS|GOOGLE|CLOUD_ML|VERTEX|NODE_EXTRA)_\w+")


@dataclass
class Transcript:
    """Filled in as the agent works, so that a timeout loses none of it."""

    commands: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    answer: str = ""
    turns: int = 0
    ending: Literal["completed", "max_turns", "timeout"] = "completed"
    reported_usd: float | None = None
    stream: str = ""


def builtin_agent(
    prompt: str, skill: str, plan: Plan, stage: Stage, session: Session
) -> Transcript:
    work, deadline = Transcript(), time.monotonic() + plan.timeout_seconds
    system = f"{SYSTEM.format(tool=stage.tool.name, turns=plan.turn_cap)}\n\n{skill}".strip()
    messages = [{"role": "user", "content": prompt}]
    slowest = 0.0
    while work.turns < plan.turn_cap:
        asked = time.monotonic()
        reply = _chat(session, system, messages, deadline)
        waited = time.monotonic() - asked
        if reply is None:
            if failure := stall(waited, least=plan.timeout_seconds / 2, slowest=slowest):
                raise Unavailable(failure.detail)
            work.ending = "timeout"
            return work
        work.turns, slowest = work.turns + 1, max(slowest, waited)
        if not (found := _COMMAND.search(reply)):
            work.answer = reply.strip()
            work.texts.append(work.answer)
            return work
        if thought := reply[: found.start()].strip():
            work.texts.append(thought)
            session.reason(thought)
        command = (found[1] or found[2] or "").strip()
        status, output = stage.run(command, deadline)
        shown = clip(output, OUTPUT_SHOWN) or "(no output)"
        if status != 0:
            shown = f"Exit code {status}\n{shown}" if status else f"Timed out\n{shown}"
        work.commands.append(command)
        work.outputs.append(shown)
        session.observe_tool("Bash", {"command": command}, shown)
        if status is None:
            work.ending = "timeout"
            return work
        messages += [
            {"role": "assistant", "content": reply[: found.end()]},
            {"role": "user", "content": shown},
        ]
    work.ending = "max_turns"
    return work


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


def claude_agent(prompt: str, skill: str, plan: Plan, stage: Stage, session: Session) -> Transcript:
    work, deadline = Transcript(), time.monotonic() + plan.timeout_seconds

    def emit(event: Event) -> None:
        if isinstance(event, Reasoning):
            work.texts.append(event.text)
        elif isinstance(event, ToolObserved) and event.tool_name == "Bash":
            with contextlib.suppress(ValueError, LookupError, TypeError):
                work.commands.append(str(json.loads(event.args_preview)["command"]))
                work.outputs.append(event.error_message or event.result_preview)
        session.emit(event)

    stream = ClaudeStream(Session(emit=emit))
    with tempfile.TemporaryFile() as errors:
        command = _claude_command(prompt, skill, plan, stage)
        process = Process(command, stage.workdir, _claude_environment(plan, stage), errors)
        process.stdin.close()
        try:
            for line in process.lines(deadline):
                stream.feed(line)
                if len(work.stream) < STREAM_KEPT:
                    work.stream += line.decode(errors="replace") + "\n"
                if stream.turns > plan.turn_cap:
                    work.ending = "max_turns"
                    break
        except TimeoutError:
            work.ending = "completed" if stream.result else "timeout"
        finally:
            process.stop()
        errors.seek(max(0, errors.tell() - 300))
        complaint = one_line(errors.read().decode(errors="replace"), 300)
    work.turns = min(stream.turns, plan.turn_cap)
    work.reported_usd = stream.result.get("total_cost_usd")
    try:
        work.answer = stream.finish()
        work.texts.append(work.answer)
    except ClaudeFailed as error:
        if stream.result.get("subtype") == "error_max_turns":
            work.ending = "max_turns"
        elif work.ending == "completed":
            raise Unmeasurable(f"claude failed: {error} {complaint}".strip()) from None
    if work.ending == "timeout" and not work.turns:
        raise Unavailable(f"claude gave no answer in {plan.timeout_seconds:g} s {complaint}")
    return work


def _claude_command(prompt: str, skill: str, plan: Plan, stage: Stage) -> list[str]:
    if not (claude := shutil.which("claude")):
        raise Unmeasurable("there is no `claude` on PATH")
    command = [claude, "-p", "--output-format", "stream-json", "--verbose", "--bare"]
    command += ["--model", plan.model, "--max-turns", str(plan.turn_cap)]
    # Its other tools do not pass through its sandbox, and a fixture's own settings could lift it.
    command += ["--tools", "Bash", "--setting-sources", "", "--strict-mcp-config"]
    if plan.sandbox:  # only commands that it has sandboxed are then allowed
        command += ["--settings", json.dumps(stage.sandbox.claude_settings(_keys(stage)))]
    else:
        command += ["--allowedTools", "Bash"]
    if skill:
        command += ["--append-system-prompt", skill]
    return [*command, "--no-session-persistence", "--", prompt]


def _claude_environment(plan: Plan, stage: Stage) -> dict[str, str]:
    own = {
        name: value
        for name, value in os.environ.items()
        if name in _keys(stage) or name.lower().endswith("_proxy")
        if name not in plan.strip_env
    }
    # Claude Code sources this file before each command, with its sandbox or without.
    preamble, shims = stage.shims / ".environment", shlex.quote(str(stage.shims))
    keys = " ".join(_keys(stage))
    preamble.write_text(f'unset CLAUDE_ENV_FILE {keys}\nexport PATH={shims}:"$PATH"\n')
    path = os.pathsep.join([stage.environment["PATH"], os.environ["PATH"]])
    return stage.environment | own | {"CLAUDE_ENV_FILE": str(preamble), "PATH": path}


def _keys(stage: Stage) -> list[str]:
    """What Claude Code needs in order to reach its provider, and its commands must not get."""
    return [n for n in os.environ if _FOR_CLAUDE.fullmatch(n) and n not in stage.environment]
