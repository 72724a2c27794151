"""The commands that only read."""

from pathlib import Path

import click

from zicato.cli.common import json_option, open_project, print_json, print_table, workspace_option
from zicato.text import one_line


@click.command(epilog="Example: zicato mutations")
@workspace_option
@json_option
def mutations(workspace: Path, as_json: bool) -> None:
    """List the mutation points in the live files."""
    points = open_project(workspace)[1].surface.points.values()
    if as_json:
        fields = ("id", "sort", "path", "text", "locked")
        print_json([{field: getattr(point, field) for field in fields} for point in points])
        return
    rows = (
        (
            p.id,
            p.sort,
            p.path,
            len(p.text),
            f"locked: {p.locked}" if p.locked else one_line(p.text, 50),
        )
        for p in points
    )
    print_table(["id", "sort", "file", "size", "text"], rows)


COMMANDS = [mutations]
