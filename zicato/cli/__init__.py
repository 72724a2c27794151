"""The `zicato` command. Each command imports what it needs, so that `--help` stays quick."""

import io
import sys

import click

from zicato.cli import board, epoch, evolve, judges, projects, reading, report, shape, taking
from zicato.cli.common import Commands

cli = Commands(
    "zicato",
    help="Improve an LLM agent overnight, and promote only what is really better.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="zicato")(cli)
for module in (projects, evolve, board, epoch, reading, report, taking, shape, judges):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # cron's locale is C
    cli(prog_name="zicato")
