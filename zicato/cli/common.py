"""What every command shares: its options, its output and how it fails."""

import contextlib
import errno
import os
import signal
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zicato.base.errors import InvalidInput, ZicatoError
from zicato.base.redact import learn_secrets, redact
from zicato.cli.terminal import print_lines

if TYPE_CHECKING:
    from zicato.contract.project import Project
    from zicato.workspace.store import Workspace

MAX_PROBLEMS = 200
INTERRUPTED = 130  # a shell's exit code after Ctrl-C

workspace_option = click.option(
    "--workspace",
    type=click.Path(file_okay=False, path_type=Path),
    default=".zicato",
    show_default=True,
    help="The workspace; its parent is the project.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Commands(click.Group):
    """Turns errors into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        # Stopped by a scheduler is the same as stopped by Ctrl-C.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:  # nohup ignores SIGHUP
                signal.signal(number, lambda *_: _interrupt())
        try:
            return super().invoke(ctx)
        except ZicatoError as error:
            lines = str(error).split("\n")
            if (more := len(lines) - MAX_PROBLEMS) > 0:
                lines[MAX_PROBLEMS:] = [f"… and {more:,} more"]
            _fail("\n".join(lines), error.exit_code)
        except BrokenPipeError:
            raise
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = "; the disk is full. Nothing recorded is lost: free some space and run again"
            _fail(f"{error}{advice if full else ''}", 1)
        except KeyboardInterrupt:
            _fail("interrupted; nothing recorded is lost", INTERRUPTED)


def _interrupt() -> None:
    import asyncio

    handler = signal.getsignal(signal.SIGINT)
    if callable(handler):
        handler(signal.SIGINT, None)
        return
    # A background job starts with Ctrl-C ignored. Stop it between steps, not inside one.
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise KeyboardInterrupt from None
    loop.call_soon_threadsafe(signal.default_int_handler, signal.SIGINT, None)


def _fail(message: str, code: int) -> None:
    say(f"error: {message}", err=True)
    raise SystemExit(code)


def say(text: str = "", *, err: bool = False) -> None:
    print_lines([text], err=err)


def print_json(value: object) -> None:
    import json

    from pydantic_core import to_jsonable_python

    click.echo(json.dumps(redact(to_jsonable_python(value)), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    say("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))


def open_workspace(path: Path) -> "Workspace":
    """Also learns the project's secrets, so that whatever the command prints is masked."""
    from zicato.contract.project import read_dotenv
    from zicato.workspace.store import Workspace

    workspace = Workspace(path)
    learn_secrets(os.environ, {})
    with contextlib.suppress(InvalidInput):  # the commands that need `.env` report its faults
        learn_secrets({}, read_dotenv(workspace.root))
    return workspace


def open_project(path: Path) -> "tuple[Workspace, Project]":
    from zicato.contract.project import load_project, project_environment

    workspace = open_workspace(path)
    with project_environment(workspace.root):
        return workspace, load_project(workspace.root, workspace.path)


def command_line(command: str, workspace: Path) -> str:
    """A command to suggest, as it must be typed from here."""
    import shlex

    if workspace == Path(".zicato"):
        return f"zicato {command}"
    return f"zicato {command} --workspace {shlex.quote(str(workspace))}"
