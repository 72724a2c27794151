"""The commands that only read."""

from pathlib import Path

import click

from zicato.base.text import one_line
from zicato.cli.common import (
    json_option,
    open_project,
    open_workspace,
    print_json,
    print_table,
    say,
    workspace_option,
)
from zicato.cli.profile import profile
from zicato.cli.terminal import Toned, print_lines

SHOWN_LENGTH = 4000

epoch_option = click.option("--epoch", metavar="EPOCH", help="An earlier epoch, by id or name.")


@click.command(epilog="Example: zicato journal --epoch e0")
@epoch_option
@workspace_option
@json_option
def journal(epoch: str | None, workspace: Path, as_json: bool) -> None:
    """Tell what an epoch tried, and what each gate decided."""
    from zicato.cli.views import journal_lines
    from zicato.reports.journal import notes

    found = open_workspace(workspace).epoch(epoch)
    if as_json:
        print_json({"epoch": found.id, "goal": found.info.goal, "records": found.history.records})
    else:
        title = Toned(f"Journal of {found.id}\n", "heading")
        print_lines([title, *journal_lines(list(notes(found.history)))][:-1])


@click.command(epilog="Example: zicato show r000012")
@click.argument("run_id", metavar="RUN")
@workspace_option
@json_option
def show(run_id: str, workspace: Path, as_json: bool) -> None:
    """Show a run's conversation, tool calls and drifts. An entry's id gives its latest run."""
    from zicato.base.events import Usage, only
    from zicato.cli.views import run_heading, step_lines
    from zicato.reports.conversation import expects, find_run, recorded_steps
    from zicato.reports.samples import entries_for
    from zicato.workspace.diagnoses import Diagnoses

    epoch, run = find_run(open_workspace(workspace), run_id)
    events = epoch.journal.events(run)
    told = recorded_steps(epoch, run)
    diagnosis = Diagnoses(epoch).of(run)
    if as_json:
        details = {"steps": told, "events": events, "cause": diagnosis}
        print_json({"epoch_id": epoch.id, **dict(run), **details})
        return
    absent = "No events: `zicato epoch gc` freed them, or the run had only just begun."
    body = step_lines(told, SHOWN_LENGTH) if events else [absent]
    wanted = expects(entries_for(epoch, run).get(run.entry_id))
    print_lines([*run_heading(epoch.id, run, wanted, diagnosis, only(Usage, events)), "", *body])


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
    if not points:
        say("No mutation points. List a file under `mutable` in zicato.toml, or put a comment")
        say('`zicato:mutable id="NAME"` above a Python string in a file under `source`.')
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


COMMANDS = [journal, show, profile, mutations]
