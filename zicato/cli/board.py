"""`board list`, `add`, `remove` and `import`. They work on the live board."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zicato.base.errors import InvalidInput
from zicato.base.text import count, one_line
from zicato.cli.common import (
    json_option,
    open_workspace,
    print_json,
    print_table,
    say,
    workspace_option,
)

if TYPE_CHECKING:
    from zicato.contract.board import Board
    from zicato.workspace.store import Workspace

SHOWN_SKIPS = 20


@click.group(epilog="Example: zicato board list")
def board() -> None:
    """List and change the board's entries."""


@board.command("list", epilog="Example: zicato board list --json")
@workspace_option
@json_option
def list_entries(workspace: Path, as_json: bool) -> None:
    """Validate and list the entries. Runs none of the project's code."""
    from zicato.contract.board import read_board
    from zicato.contract.project import read_scoring
    from zicato.contract.settings import read_settings
    from zicato.workspace.carrying import shown_tasks

    store = open_workspace(workspace)
    if not (store.root / "board.jsonl").exists():
        read_settings(store.root)  # says so, if this is no project
    live = read_board(store.root / "board.jsonl")
    fraction = read_scoring(store.root / "scoring.json").holdout_fraction
    holdout = live.holdout(fraction, shown_tasks(store.epochs()))
    differs = note_difference(store, live)
    if as_json:
        entries = [
            e.model_dump(exclude_none=True) | {"holdout": e.id in holdout} for e in live.entries
        ]
        print_json(
            {
                "entries": entries,
                "disable_drift": sorted(live.disable_drift),
                "differs_from_frozen": differs,
            }
        )
        return
    rows = (
        (
            entry.id,
            entry.kind,
            entry.expectation.kind if entry.expectation else "-",
            len(entry.judges),
            f"{entry.weight:g}",
            "held out" if entry.id in holdout else "training",
            one_line(", ".join(entry.tags), 60),
        )
        for entry in live.entries
    )
    print_table(["id", "kind", "expectation", "judges", "weight", "side", "tags"], rows)
    say(f"\n{count(len(live.entries), 'entry', 'entries')}, {len(holdout):,} held out")


@board.command(epilog="Example: zicato board add entry.json")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@workspace_option
@json_option
def add(file: Path, workspace: Path, as_json: bool) -> None:
    """Add the entry or entries in a JSON file, once they and their imports prove valid."""
    from zicato.base.files import read_text
    from zicato.contract.board import add_entries
    from zicato.contract.project import project_environment
    from zicato.contract.tables import json_records

    if str(file).lstrip().startswith("{") and not os.path.exists(file):
        raise InvalidInput("board add takes the path of a JSON file, not the JSON itself")
    if file.suffix.lower() in (".csv", ".tsv"):
        raise InvalidInput("board add takes entries as JSON; for a table, use `board import`")
    store = open_workspace(workspace)
    uncommented = re.sub(r"(?m)^[ \t]*//.*", "", read_text(file))
    if not (records := json_records(uncommented, file.name)):
        raise InvalidInput(f"{file.name}: holds no entry")
    # What the imported code prints is no part of the result.
    with project_environment(store.root), contextlib.redirect_stdout(sys.stderr):
        entries = add_entries(store.root / "board.jsonl", records)
    _tell(store, "added", [entry.id for entry in entries], as_json)


@board.command(epilog="Example: zicato board remove refund_01")
@click.argument("id")
@workspace_option
@json_option
def remove(id: str, workspace: Path, as_json: bool) -> None:
    """Remove an entry."""
    from zicato.contract.board import remove_entry

    store = open_workspace(workspace)
    remove_entry(store.root / "board.jsonl", id)
    _tell(store, "removed", [id], as_json)


@board.command("import", epilog="Example: zicato board import tickets.csv --expected intent")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--input",
    metavar="COLUMN",
    multiple=True,
    help="The tasks, if the name is unusual. Repeat it to join columns; a.b is a nested field.",
)
@click.option(
    "--template", metavar="TEXT", help="Make each task so: '{{passage}} Q: {{question}}'."
)
@click.option("--context", metavar="COLUMN", multiple=True, help="A column for session.context.")
@click.option("--expected", metavar="COLUMN", help="The answers; '' takes none.")
@click.option("--tags", metavar="COLUMNS", multiple=True, help="Columns whose cells become tags.")
@click.option(
    "--match",
    type=click.Choice(
        ["auto", "exact", "any", "contains", "number", "letter", "final", "json", "meaning"]
    ),
    metavar="HOW",
    default="auto",
    help="exact, any, contains, number, letter, final, json or meaning; by default, what fits.",
)
@click.option("--sheet", metavar="NAME", help="The sheet of a spreadsheet.")
@click.option("--trust-replies", is_flag=True, help="Take a log's replies for the right answers.")
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Take N varied tasks; by default 100 of a log, and all of anything else.",
)
@click.option(
    "--max-usd",
    type=click.FloatRange(0, min_open=True),
    metavar="USD",
    help="The most to spend on drafting rubrics for a log.",
)
@click.option(
    "--budget-seconds",
    type=click.IntRange(1, 10**9),
    default=300,
    show_default=True,
    help="Each entry's wall-clock budget.",
)
@click.option(
    "--update", is_flag=True, help="Give tasks on the board the file's answers, tags and --match."
)
@workspace_option
@json_option
def import_rows(
    file: Path, workspace: Path, as_json: bool, max_usd: float | None, **options: Any
) -> None:
    """Add the new tasks of a table, an eval suite, a chat log or traces."""
    from zicato.cli.importing import import_file, import_lines

    if options["template"] and options["input"]:
        raise InvalidInput("--template names its own columns; leave --input out")
    store = open_workspace(workspace)
    result = import_file(store.root, file, max_usd, options)
    for reason in result.skipped[:SHOWN_SKIPS]:
        say(f"Skipped {reason}", err=True)
    for note in result.notes:
        say(note, err=True)
    differs = note_difference(store)
    if as_json:
        print_json(vars(result) | {"differs_from_frozen": differs})
        return
    for line in import_lines(result):
        say(line)


def note_difference(store: "Workspace", live: "Board | None" = None) -> bool:
    """Say so if the live board is not the open epoch's."""
    from zicato.contract.board import read_board

    epoch = store.latest()
    path = store.root / "board.jsonl"
    if not epoch or path.read_bytes() == (epoch.folder / "board.jsonl").read_bytes():
        return False
    try:
        differs = (live or read_board(path)).meaning() != epoch.board.meaning()
    except InvalidInput:
        differs = True
    if differs:
        say(
            f"The board differs from the one frozen in {epoch.id}; evolve will open a new epoch.",
            err=True,
        )
    return differs


def _tell(store: "Workspace", verb: str, ids: list[str], as_json: bool) -> None:
    differs = note_difference(store)
    if as_json:
        print_json({verb: ids, "differs_from_frozen": differs})
    else:
        say(f"{verb.capitalize()} {one_line(', '.join(ids), 300)}.")


COMMANDS = [board]
