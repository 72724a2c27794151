"""The commands that only read."""

from pathlib import Path

import click

from zicato.cli.common import (
    json_option,
    open_project,
    open_workspace,
    print_json,
    print_table,
    say,
    workspace_option,
)
from zicato.cli.terminal import Toned, print_lines
from zicato.text import count, one_line

SHOWN_LENGTH = 4000
SHOWN_ROWS = 25

epoch_option = click.option("--epoch", metavar="EPOCH", help="An earlier epoch, by id or name.")


@click.command(epilog="Example: watch zicato status")
@workspace_option
@json_option
def status(workspace: Path, as_json: bool) -> None:
    """Show the champion, a running evolve and unapplied edits."""
    from zicato.cli.views import status_lines
    from zicato.reports.status import status

    found = status(open_workspace(workspace))
    if as_json:
        print_json(found)
    else:
        print_lines(status_lines(found, workspace))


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
        print_json({"epoch": found.id, "goal": found.info.goal, "records": found.outline.records})
    else:
        title = Toned(f"Journal of {found.id}\n", "heading")
        print_lines([title, *journal_lines(list(notes(found.outline)))][:-1])


@click.command(epilog="Example: zicato show r000012")
@click.argument("run_id", metavar="RUN")
@workspace_option
@json_option
def show(run_id: str, workspace: Path, as_json: bool) -> None:
    """Show a run's conversation, tool calls and drifts. An entry's id gives its latest run."""
    from zicato.cli.views import run_heading, step_lines
    from zicato.reports.conversation import expects, find_run, recorded_steps
    from zicato.reports.samples import entries_for

    epoch, run = find_run(open_workspace(workspace), run_id)
    events = epoch.journal.events(run)
    told = recorded_steps(epoch, run)
    if as_json:
        print_json({"epoch_id": epoch.id, **dict(run), "steps": told, "events": events})
        return
    absent = "No events: `zicato epoch gc` freed them, or the run had only just begun."
    body = step_lines(told, SHOWN_LENGTH) if events else [absent]
    wanted = expects(entries_for(epoch, run).get(run.entry_id))
    print_lines([*run_heading(epoch.id, run, wanted), "", *body])


@click.command(epilog="Example: zicato profile --generation v0")
@click.option(
    "--generation", metavar="GEN", help="A generation, or live; default: what was measured last."
)
@workspace_option
@json_option
def profile(generation: str | None, workspace: Path, as_json: bool) -> None:
    """Rank the failure modes by the loss that they cost."""
    from zicato.cli.views import next_line
    from zicato.reports.figures import figure
    from zicato.reports.samples import sample_of
    from zicato.search.profile import profile

    sample = sample_of(open_workspace(workspace), generation)
    found = profile(sample.runs, sample.entries)
    if as_json:
        print_json({"epoch": sample.epoch, "candidate": sample.candidate, **vars(found)})
        return
    title = (
        f"{sample.candidate} in {sample.epoch}: loss {figure(found.loss)}, "
        f"score {figure(found.score, '.1%')}, from {count(found.runs, 'run')} "
        f"of {count(found.entries, 'entry', 'entries')}"
    )
    print_lines([Toned(title, "heading")])
    tables: dict[tuple[str, ...], list[tuple[object, ...]]] = {
        ("loss", "entries", "runs", "example", "failure mode"): [
            (figure(mode.loss), mode.entries, mode.runs, mode.example, one_line(mode.mode))
            for mode in found.modes
        ],
        ("loss", "entries", "score", "tag"): [
            (figure(part.loss), part.entries, figure(part.score, ".1%"), one_line(tag))
            for tag, part in sorted(found.tags.items(), key=lambda item: -item[1].loss)
        ],
        ("mean", "metric"): [(figure(mean), one_line(key)) for key, mean in found.metrics.items()],
    }
    for header, rows in tables.items():
        if rows:
            say()
            print_table(header, rows[:SHOWN_ROWS])
        if len(rows) > SHOWN_ROWS:
            say(f"… and {len(rows) - SHOWN_ROWS:,} more, which --json gives")
    step = next_line(workspace, f"show {found.modes[0].example}") if found.modes else "No failures."
    print_lines(["", step])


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


COMMANDS = [status, journal, show, profile, mutations]
