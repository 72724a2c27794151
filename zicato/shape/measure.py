"""From a trial's commands and logged calls to its figures."""

import re
import shlex
from collections.abc import Collection, Sequence

from zicato.shape.classify import Call, Manual, classify
from zicato.shape.fallbacks import Command, commands_in, raw_uses
from zicato.shape.records import LoggedCall, Measured
from zicato.text import one_line


def measure(
    lines: Sequence[str],
    outputs: Sequence[str],
    logged: Sequence[Call],
    manual: Manual,
    tool: str,
    allowed: Collection[str] = (),
) -> Measured:
    """A first try succeeds if the first call that is not for help works, before any fallback."""
    commands: list[Command] = []
    calls = list(logged)
    for line, output in zip(lines, outputs, strict=True):
        for command in commands_in(line):
            if command.program == tool and (call := _unlogged(command, output, logged)):
                calls.insert(sum(earlier.program == tool for earlier in commands), call)
            commands.append(command)
    findings = [classify(call, manual) for call in calls]
    raw = raw_uses(commands, tool, allowed)
    first = next((i for i, finding in enumerate(findings) if finding.kind != "help"), None)
    before_raw = sum(command.program == tool for command in commands[: raw[0]]) if raw else None

    def invented(kind: str) -> list[str]:
        found = (name for finding in findings if finding.kind == kind for name in finding.invented)
        return [one_line(f"{tool} {name}") for name in found]

    return Measured(
        calls=[
            LoggedCall(args=list(call.args), status=call.status, kind=finding.kind)
            for call, finding in zip(calls, findings, strict=True)
        ],
        first_try=first is not None
        and findings[first].kind == "ok"
        and (before_raw is None or first < before_raw),
        invented_commands=invented("invented_command"),
        invented_flags=invented("invented_flag"),
        fallbacks=[one_line(shlex.join(commands[index].words), 200) for index in raw],
    )


def _unlogged(command: Command, output: str, logged: Sequence[Call]) -> Call | None:
    """A call by the tool's full path misses the shim, and only its line's result is known."""
    args = command.words[1:]
    if "/" not in command.words[0] or any(call.args == args for call in logged):
        return None
    failed = re.match(r"Exit code (\d+)", output)
    return Call(args, int(failed[1]) if failed else 0, output if failed else "")
