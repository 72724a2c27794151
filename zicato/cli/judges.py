"""`zicato judges`."""

import click

COMMANDS: list[click.Command] = []
