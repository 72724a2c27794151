"""`diff`, `apply`, `reject`, `export` and `rollback`."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from zicato.base.errors import InvalidInput
from zicato.base.text import count
from zicato.cli.common import (
    command_line,
    json_option,
    open_project,
    open_workspace,
    print_json,
    say,
    workspace_option,
)
from zicato.cli.terminal import diff_lines, print_lines

if TYPE_CHECKING:
    from zicato.workspace.applying import Choice
    from zicato.workspace.records import EditRecord
    from zicato.workspace.user_files import FileChange, UserFiles

generation_argument = click.argument("generation", metavar="[GEN]", required=False)
only_option = click.option(
    "--only", metavar="ID", multiple=True, help="Only this edit; repeats, or takes commas."
)
without_option = click.option(
    "--without", metavar="ID", multiple=True, help="All but this edit; repeats, or takes commas."
)


@click.command(epilog="Example: zicato diff v2")
@generation_argument
@only_option
@without_option
@workspace_option
@json_option
def diff(
    generation: str | None,
    only: Sequence[str],
    without: Sequence[str],
    workspace: Path,
    as_json: bool,
) -> None:
    """Show what `apply` would change in your files. GEN defaults to the champion."""
    from zicato.workspace.applying import prepare, tree_diff

    store, project = open_project(workspace)
    standing, change = prepare(store, project, _choice(generation, only, without))
    files = project.surface.files(change.texts)
    text = tree_diff(project.source, files)
    if as_json:
        clashes = [{"diff": lost, "why": why} for lost, why in change.conflicts]
        print_json({"files": list(files), "diff": text, "conflicts": clashes, **_edits(change)})
        return
    if sys.stdout.isatty():
        print_lines(diff_lines(text.replace("\r\n", "\n")) if text else [])
    else:
        click.echo(text.encode(), nl=False)  # exactly, so that it can be used as a patch
    if listing := [*_listed("Adds", change.added), *_listed("Takes out", change.removed)]:
        # `git apply` and `patch` pass over lines that begin with a #.
        print_lines(f"# {line}" for line in listing)
    for lost, why in change.conflicts:
        say(f"Conflict: {why}\n{lost}", err=True)
    if not text and not change.conflicts:
        say(_why_nothing(standing, workspace), err=True)


@click.command(epilog="Example: zicato apply --without 3fa2c1d09b")
@generation_argument
@only_option
@without_option
@click.option("--interactive", "-i", is_flag=True, help="Ask about each edit in turn.")
@workspace_option
@json_option
def apply(
    generation: str | None,
    only: Sequence[str],
    without: Sequence[str],
    interactive: bool,
    workspace: Path,
    as_json: bool,
) -> None:
    """Write a generation's edits into your files, keeping your own changes."""
    from zicato.cli.choosing import choose
    from zicato.reports.journal import write_journal
    from zicato.workspace import applying

    store, project = open_project(workspace)
    store.generation(generation)
    choice = _choice(generation, only, without)
    if interactive:
        choice = choose(store, project, choice)
    standing, change = applying.apply(store, project, choice)
    write_journal(standing.epoch)
    files = list(project.surface.files(change.texts))
    if as_json:
        print_json({"files": files, **_edits(change)})
    elif files:
        print_lines([*_listed("Added", change.added), *_listed("Took out", change.removed)])
        say("\n".join(f"Updated {path}" for path in files))
    else:
        say(f"Nothing to apply. {_why_nothing(standing, workspace)}")


@click.command(epilog='Example: zicato reject 3fa2c1d09b --why "We never promise refunds"')
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--why", metavar="TEXT", default="", help="Your reason, which the proposer is told.")
@click.option(
    "--unless-applied", is_flag=True, help="Only those of the champion's that your files lack."
)
@workspace_option
@json_option
def reject(
    ids: Sequence[str], why: str, unless_applied: bool, workspace: Path, as_json: bool
) -> None:
    """Bar an edit for good, and take it out of the champion."""
    from zicato.reports.journal import write_journal
    from zicato.workspace import applying, rejecting

    store, project = open_project(workspace)
    store.epoch()
    rejected = rejecting.reject(store, project, _ids(ids), why, unless_applied=unless_applied)
    epoch = store.epoch()
    write_journal(epoch)
    unwanted = applying.prepare(store, project, applying.Choice())[0].unwanted
    if as_json:
        print_json(
            {
                "rejected": [record.id for record in rejected],
                "champion": epoch.history.champion,
                "in_files": [record.id for record in unwanted],
            }
        )
        return
    print_lines(list(_listed("Rejected", rejected)) or ["Nothing to reject."])
    say(f"{epoch.history.champion} is the champion.")
    if unwanted:
        left = count(len(unwanted), "barred edit")
        say(f"`{command_line('apply', workspace)}` takes {left} out of your files.")


def _ids(given: Sequence[str]) -> list[str]:
    return [id for group in given for id in group.split(",")]


def _choice(generation: str | None, only: Sequence[str], without: Sequence[str]) -> "Choice":
    from zicato.workspace.applying import Choice

    if only and without:
        raise click.UsageError("give --only or --without, not both")
    return Choice(generation, _ids(only) if only else None, _ids(without))


def _edits(change: "FileChange") -> dict[str, list[dict[str, str]]]:
    def described(records: "Sequence[EditRecord]") -> list[dict[str, str]]:
        return [{"id": r.id, "hypothesis": r.hypothesis, "diff": r.edit.diff()} for r in records]

    return {"edits": described(change.added), "removed": described(change.removed)}


def _listed(verb: str, records: "Sequence[EditRecord]") -> Iterator[str]:
    from zicato.reports.figures import gist

    if records:
        yield f"{verb} {count(len(records), 'edit')}:"
        yield from (f"  {record.id}  {gist(record.edit.diff())}" for record in records)


def _why_nothing(files: "UserFiles", workspace: Path) -> str:
    name = files.generation.name
    if files.pending:
        return f"No new edit was chosen; `{command_line('diff', workspace)}` lists them."
    if declined := [record for record in files.edits if record.id not in files.held]:
        but = f"{count(len(declined), 'edit')} that you removed or rejected"
        return f"Your files have everything in {name} but for {but}."
    if files.named or files.edits:
        return f"Your files already have everything in {name}."
    return f"The champion, {name}, has no promoted edits that your files lack."


@click.command(epilog="Example: zicato export /tmp/champion")
@click.argument("folder", metavar="DIR", type=click.Path())
@generation_argument
@workspace_option
@json_option
def export(folder: str, generation: str | None, workspace: Path, as_json: bool) -> None:
    """Write a generation's source tree to a new or empty folder."""
    from zicato.workspace import applying

    if not generation and re.fullmatch(r"v[0-9]+", folder):  # it would get the champion instead
        raise click.UsageError(f"name the folder first, as in `zicato export DIR {folder}`")
    files = applying.export(open_workspace(workspace), Path(folder), generation)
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
    from zicato.workspace.known_edits import KnownEdits
    from zicato.workspace.rollback import roll_back

    store = open_workspace(workspace)
    store.generation(generation)
    project = None
    with contextlib.suppress(InvalidInput):  # broken files must not stand in the way of a rollback
        _, project = open_project(workspace)
    record, kept = roll_back(store, generation, project)
    write_journal(store.epoch())
    for diff, why in kept:
        say(f"Not undone: {why}\n{diff}", err=True)
    if as_json:
        print_json({"champion": record.to, "banned": record.banned})
    else:
        known = KnownEdits(store.epoch())
        print_lines(list(_listed("Barred", known.in_order(record.banned))) or ["No edit barred."])
        say(f"{record.to} is the champion.")
        say(f"If you had applied them, `{command_line('apply', workspace)}` takes them out.")
        if len(record.banned) > 1:
            say(f"To keep one, use `{command_line('apply --only ID', workspace)}`.")


COMMANDS = [diff, apply, reject, export, rollback]
