"""`zicato shape`."""

import click

COMMANDS: list[click.Command] = []
