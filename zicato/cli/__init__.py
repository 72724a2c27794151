"""The `zicato` command. Each command imports what it needs, so that `--help` stays quick."""

import atexit
import gc
import io
import re
import sys

import click

from zicato.cli import (
    applying,
    board,
    compare,
    epoch,
    evolve,
    judges,
    projects,
    reading,
    report,
    shape,
    status,
)
from zicato.cli.common import Commands

GC_THRESHOLD = 50_000  # new objects between two collections; Python's own is 700 to 2,000
SECTIONS = {
    "Start": ("demo", "init", "board", "mutations", "doctor"),
    "Measure and improve": ("run", "compare", "evolve", "epoch", "shape", "judges"),
    "Read": ("status", "report", "journal", "profile", "show"),
    "Take the result": ("diff", "apply", "reject", "export", "rollback"),
}


class Zicato(Commands):
    """Lists the commands in the order of their use."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rest = dict(self.commands)
        width = max(map(len, rest))
        for title, names in [*SECTIONS.items(), ("Other", tuple(rest))]:
            if listed := [(name, rest.pop(name)) for name in names if name in rest]:
                with formatter.section(title):
                    formatter.write_dl([(n.ljust(width), c.short_help or "") for n, c in listed])


def _polish(command: click.Command) -> None:
    """Click would cut a long summary off, and wrap an example so that it cannot be pasted."""
    summary = re.split(r"(?<=[.?])\s", " ".join((command.help or "").split()))[0]
    command.short_help = command.short_help or summary
    command.epilog = command.epilog and f"\b\n{command.epilog}"
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            _polish(inner)


cli = Zicato(
    "zicato",
    help="Improve an LLM agent overnight, and promote only what is really better.",
    epilog="Example: zicato demo",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="zicato")(cli)
for module in (
    projects,
    evolve,
    compare,
    board,
    epoch,
    reading,
    status,
    report,
    applying,
    shape,
    judges,
):
    for command in module.COMMANDS:
        cli.add_command(command)
_polish(cli)


def main() -> None:
    # Imports and records are long-lived, so collecting often, or on the way out, only costs time.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # cron's locale is C
    cli(prog_name="zicato")
