"""`status`."""

from pathlib import Path

import click

from zicato.cli.common import json_option, open_workspace, print_json, workspace_option
from zicato.cli.terminal import print_lines


@click.command(epilog="Example: watch zicato status")
@workspace_option
@json_option
def status(workspace: Path, as_json: bool) -> None:
    """Show the champion, a running evolve and unapplied edits."""
    from zicato.cli.status_lines import status_lines
    from zicato.reports.status import status

    found = status(open_workspace(workspace))
    if as_json:
        print_json(found)
    else:
        print_lines(status_lines(found, workspace))


COMMANDS = [status]
