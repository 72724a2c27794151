"""`epoch new`, `list`, `close` and `gc`."""

from pathlib import Path

import click

from zicato.base.errors import InvalidInput
from zicato.base.redact import redact
from zicato.base.text import count, one_line
from zicato.cli.common import (
    json_option,
    open_project,
    open_workspace,
    print_json,
    print_table,
    say,
    workspace_option,
)


@click.group(epilog="Example: zicato epoch list")
def epoch() -> None:
    """Open, list, close and tidy epochs."""


@epoch.command(epilog='Example: zicato epoch new refunds --goal "Fewer wrong refunds"')
@click.argument("name", required=False)
@click.option("--goal", default="", help="What this epoch is for.")
@workspace_option
@json_option
def new(name: str | None, goal: str, workspace: Path, as_json: bool) -> None:
    """Close the open epoch, and freeze the live files as a new one."""
    from zicato.reports.journal import close_epoch, write_journal
    from zicato.workspace.epochs import check_name, open_epoch
    from zicato.workspace.records import EpochOpened

    store, project = open_project(workspace)
    with store.lock("epoch new"):
        if name is not None:
            check_name(name, store)
        project.check_forbidden()
        if (latest := store.latest()) and not latest.history.closed:
            close_epoch(latest, "a new epoch was asked for")
        opened = open_epoch(store, project, name=name, goal=redact(goal))
        write_journal(opened)
    (start,) = opened.history.all(EpochOpened)
    for conflict in start.conflicts:
        say(f"Not carried: {conflict.why}\n{conflict.diff}", err=True)
    if as_json:
        print_json({"epoch": opened.id, "rolled": start.rolled, "carried": len(start.carried)})
    else:
        say(f"Opened {opened.id}, with {count(len(start.carried), 'edit')} carried into v0.")


@epoch.command("list", epilog="Example: zicato epoch list --json")
@workspace_option
@json_option
def list_epochs(workspace: Path, as_json: bool) -> None:
    """List the epochs, oldest first."""
    rows = [
        {
            "id": found.id,
            "status": "closed" if found.history.closed else "open",
            "champion": found.history.champion,
            "generations": len(found.history.generations),
            "goal": found.info.goal,
        }
        for found in open_workspace(workspace).epochs()
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), ([one_line(str(cell)) for cell in row.values()] for row in rows))
    else:
        say("No epochs yet; `zicato evolve` opens the first.")


@epoch.command(epilog="Example: zicato epoch close")
@workspace_option
@json_option
def close(workspace: Path, as_json: bool) -> None:
    """Close the open epoch, and write its analysis."""
    from zicato.reports.journal import close_epoch

    store = open_workspace(workspace)
    store.epoch()
    with store.lock("epoch close"):
        if (latest := store.epoch()).history.closed:
            raise InvalidInput(f"no epoch is open; {latest.id} is closed already")
        close_epoch(latest, "closed by hand")
    analysis = latest.folder / "analysis.md"
    if as_json:
        print_json({"epoch": latest.id, "analysis": analysis})
    else:
        say(f"Closed {latest.id}; see {analysis}")


@epoch.command(epilog="Example: zicato epoch gc")
@workspace_option
@json_option
def gc(workspace: Path, as_json: bool) -> None:
    """Free the event logs of closed epochs. Losses, journals and generations stay."""
    store = open_workspace(workspace)
    store.epoch()
    files = 0
    size = 0
    with store.lock("epoch gc"):
        for closed in (found for found in store.epochs() if found.history.closed):
            for path in closed.folder.glob("runs/*/*/events.jsonl"):
                files += 1
                size += path.stat().st_size
                path.unlink()
    if as_json:
        print_json({"files": files, "bytes": size})
    else:
        say(f"Freed {size / 2**20:,.1f} MB in {count(files, 'event log')}.")


COMMANDS = [epoch]
