"""`diff`, `apply`, `export` and `rollback`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from zicato.cli.common import (
    command_line,
    json_option,
    open_project,
    open_workspace,
    print_json,
    say,
    workspace_option,
)
from zicato.text import count

if TYPE_CHECKING:
    from zicato.workspace.store import Workspace

generation_argument = click.argument("generation", metavar="[GEN]", required=False)


@click.command(epilog="Example: zicato diff v2")
@generation_argument
@workspace_option
@json_option
def diff(generation: str | None, workspace: Path, as_json: bool) -> None:
    """Show what `apply` would change in your files. GEN defaults to the champion."""
    from zicato.workspace.taking import pending, tree_diff

    store, project = open_project(workspace)
    files, conflicts = pending(store, project, generation)
    text = tree_diff(project.source, files)
    if as_json:
        clashes = [{"diff": lost, "why": why} for lost, why in conflicts]
        print_json({"files": list(files), "diff": text, "conflicts": clashes})
        return
    if sys.stdout.isatty():
        say(text.replace("\r\n", "\n").rstrip("\n"))
    else:
        click.echo(text.encode(), nl=False)  # exactly, so that it can be used as a patch
    for lost, why in conflicts:
        say(f"Conflict: {why}\n{lost}", err=True)
    if not text and not conflicts:
        say(_why_nothing(store, generation), err=True)


@click.command(epilog="Example: zicato apply")
@generation_argument
@workspace_option
@json_option
def apply(generation: str | None, workspace: Path, as_json: bool) -> None:
    """Write a generation's edits into your files, keeping your own changes."""
    from zicato.reports.journal import write_journal
    from zicato.workspace import taking

    store, project = open_project(workspace)
    store.generation(generation)
    files = taking.apply(store, project, generation)
    write_journal(store.generation(generation)[0])
    if as_json:
        print_json({"files": files})
    elif files:
        say("\n".join(f"Updated {path}" for path in files))
    else:
        say(f"Nothing to apply. {_why_nothing(store, generation)}")


def _why_nothing(store: "Workspace", name: str | None) -> str:
    epoch, generation = store.generation(name)
    if name or epoch.outline.champion_edits():
        return f"Your files already have everything in {generation.name}."
    return f"The champion, {generation.name}, has no promoted edits."


@click.command(epilog="Example: zicato export /tmp/champion")
@click.argument("folder", metavar="DIR", type=click.Path())
@generation_argument
@workspace_option
@json_option
def export(folder: str, generation: str | None, workspace: Path, as_json: bool) -> None:
    """Write a generation's source tree to a new or empty folder."""
    from zicato.workspace import taking

    if not generation and re.fullmatch(r"v[0-9]+", folder):  # it would get the champion instead
        raise click.UsageError(f"name the folder first, as in `zicato export DIR {folder}`")
    files = taking.export(open_workspace(workspace), Path(folder), generation)
    if as_json:
        print_json({"files": files})
    else:
        say(f"Wrote {count(len(files), 'file')} to {folder}.")


@click.command(epilog="Example: zicato rollback v0")
@generation_argument
@workspace_option
@json_option
def rollback(generation: str | None, workspace: Path, as_json: bool) -> None:
    """Restore an earlier champion: by default, the one before this."""
    from zicato.reports.journal import write_journal
    from zicato.workspace.rollback import roll_back

    store = open_workspace(workspace)
    store.generation(generation)
    record, kept = roll_back(store, generation)
    write_journal(store.epoch())
    for diff, why in kept:
        say(f"Not undone: {why}\n{diff}", err=True)
    if as_json:
        print_json({"champion": record.to, "banned": record.banned})
    else:
        say(f"{record.to} is the champion; {count(len(record.banned), 'edit')} barred.")
        say(f"If you had applied them, `{command_line('apply', workspace)}` takes them out.")


COMMANDS = [diff, apply, export, rollback]
