"""`compare`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zicato.base.errors import TryLater, ZicatoError
from zicato.cli.common import print_json, print_table, say
from zicato.cli.evolve import POSITIVE, engine_options
from zicato.cli.terminal import Toned, print_lines

if TYPE_CHECKING:
    from zicato.comparing.result import Comparison

TONES = {"worse": "bad", "better": "good", "no_worse": "good", "unclear": "warning"}


@click.command(epilog="Example: zicato compare origin/main --fail-on-regression")
@click.argument("base")
@click.argument("other", default="live")
@click.option("--model", metavar="MODEL", help="Run OTHER on this harness model.")
@click.option("--fail-on-regression", is_flag=True, help="Exit 1 if OTHER is worse.")
@click.option(
    "--margin",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The fall in score that is too small to matter; default 0.05.",
)
@click.option("--entry", "entries", multiple=True, metavar="ID", help="Only this entry; repeats.")
@click.option("--tag", "tags", multiple=True, help="Only entries with this tag; repeats.")
@click.option("--max-runs", type=POSITIVE, help="Cap on the runs of both sides together.")
@click.option("--max-usd", type=float, help="Cap on dollars.")
@click.option("--max-wall-clock-seconds", type=float, help="Cap on time.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown"]),
    default="text",
    help="Plain text, or Markdown for a pull request.",
)
@engine_options
def compare(
    base: str,
    other: str,
    fail_on_regression: bool,
    form: str,
    workspace: Path,
    as_json: bool,
    **options: Any,
) -> None:
    """Test whether one version of the agent is worse or better than another.

    BASE and OTHER are each `live`, a generation or a git ref. OTHER defaults to `live`.
    """
    from zicato import api
    from zicato.cli.progress import progress
    from zicato.comparing import wording

    given = {name: value for name, value in options.items() if value is not None}
    with progress() as watch, contextlib.redirect_stdout(sys.stderr):
        result = api.compare(base, other, workspace, watch=watch, **given)
    if as_json:
        print_json(result)
    elif form == "markdown":
        say(wording.markdown_text(result))
    else:
        _print(result)
    if result.incomplete and (fail_on_regression or not result.pairs):
        raise (TryLater if result.outage else ZicatoError)(result.incomplete)
    if result.regressed and fail_on_regression:
        raise ZicatoError(wording.title(result))


def _print(result: "Comparison") -> None:
    from zicato.comparing import wording

    title = Toned(f"{wording.title(result)}.", TONES[result.verdict])
    print_lines([title, *wording.remarks(result), ""])
    if result.pairs:
        print_table(wording.FIGURES_HEADER, wording.figure_rows(result))
        print_lines(["", Toned(wording.entries_title(result), "heading")])
    if result.worse:
        print_table(wording.ENTRIES_HEADER, wording.entry_rows(result))
    print_lines(wording.footer(result))


COMMANDS = [compare]
