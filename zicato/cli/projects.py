"""`init` and `demo`: the commands that write a project."""

import click

COMMANDS: list[click.Command] = []
