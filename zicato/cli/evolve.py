"""`evolve` and `run`."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zicato.base.errors import TryLater, ZicatoError
from zicato.cli.common import json_option, print_json, workspace_option
from zicato.cli.terminal import print_lines

if TYPE_CHECKING:
    from zicato.jobs.options import News
    from zicato.reports.results import EvolveResult
    from zicato.runner.budget import Budget

ROUNDING = 1e-9  # a score that equals --fail-under must pass, however it was summed
POSITIVE = click.IntRange(min=1)


def engine_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--concurrency", type=POSITIVE, help="Runs in flight."),
        click.option("--seed", type=int, default=0, help="Where the runs' seeds start."),
        click.option("--harness-call-llm", metavar="MODEL", help="Use this harness model."),
        click.option("--auxiliary-call-llm", metavar="MODEL", help="Use this auxiliary model."),
        click.option(
            "--executor",
            type=click.Choice(["local", "ray"]),
            default="local",
            help="Where runs happen.",
        ),
        click.option("--ray-address", help="The Ray cluster to join."),
        workspace_option,
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command(epilog="Example: zicato evolve --max-runs 600 --max-usd 5")
@click.option("--max-runs", type=POSITIVE, help="Cap on agent runs.")
@click.option("--max-proposals", type=click.IntRange(min=0), help="Cap on proposals.")
@click.option("--max-usd", type=float, help="Cap on dollars; inf lifts it.")
@click.option("--max-wall-clock-seconds", type=float, help="Cap on time.")
@click.option(
    "--rounds", type=click.IntRange(1, 50), default=1, help="Searches, each with at most one gate."
)
@click.option("--fail-on-regression", is_flag=True, help="Exit 1 if the champion has got worse.")
@click.option("--no-auto-epoch", is_flag=True, help="Fail if the contract has changed.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and spend nothing.")
@engine_options
def evolve(
    workspace: Path,
    as_json: bool,
    no_auto_epoch: bool,
    dry_run: bool,
    fail_on_regression: bool,
    **options: Any,
) -> None:
    """Search for better edits, and promote them if fresh runs agree."""
    from zicato import api
    from zicato.cli.summaries import plan_lines

    options["auto_epoch"] = not no_auto_epoch
    if not dry_run:
        result = evolve_and_tell(workspace, as_json, **options)
        if fail_on_regression and result.regressed:
            raise ZicatoError(f"{result.champion} does worse than it did on earlier nights")
    elif as_json:
        print_json(api.plan(workspace, **options))
    else:
        print_lines(plan_lines(api.plan(workspace, **options)))


def evolve_and_tell(workspace: Path, as_json: bool, **options: Any) -> "EvolveResult":
    from zicato import api
    from zicato.cli.progress import progress
    from zicato.cli.summaries import evolve_lines

    results: list[EvolveResult] = []

    def watch(news: "News", budget: "Budget") -> None:
        if isinstance(news, api.EvolveResult):
            results.append(news)
        show(news, budget)

    try:
        # A proposer or model callable may print, and stdout is for the result alone.
        with progress() as show, contextlib.redirect_stdout(sys.stderr):
            result = api.evolve(workspace, watch=watch, **options)
    finally:
        if as_json and results:
            print_json(results[0])
    if not as_json:
        print_lines(evolve_lines(result, workspace))
    if result.proposer_error and not result.promoted:
        raise ZicatoError(f"the proposer never gave a usable reply: {result.proposer_error}")
    return result


@click.command(epilog="Example: zicato run --tag smoke --fail-under 0.9")
@click.option("--generation", metavar="GEN", help="Measure this instead of the live files.")
@click.option("--entry", "entries", multiple=True, metavar="ID", help="Only this entry; repeats.")
@click.option("--tag", "tags", multiple=True, help="Only entries with this tag; repeats.")
@click.option("--replicates", type=POSITIVE, default=1, help="Runs of each entry.")
@click.option("--max-usd", type=float, help="Cap on dollars; inf lifts it.")
@click.option(
    "--fail-under", type=click.FloatRange(0, 1), help="Exit 1 if the mean score is lower."
)
@engine_options
def run(workspace: Path, as_json: bool, fail_under: float | None, **options: Any) -> None:
    """Measure the agent on the board."""
    from zicato import api
    from zicato.cli.progress import progress
    from zicato.cli.summaries import run_lines

    with progress() as watch, contextlib.redirect_stdout(sys.stderr):
        result = api.run(workspace, watch=watch, **options)
    if as_json:
        print_json(result)
    else:
        print_lines(run_lines(result, workspace))
    if result.not_run:
        left = f"{result.not_run:,} of {result.not_run + result.runs:,} runs"
        raise ZicatoError(f"the dollar cap stopped {left}; raise it with --max-usd")
    if result.unmeasured == result.runs or (result.unmeasured and fail_under is not None):
        why = next(run.abort_reason for run in result.results if run.status == "unmeasured")
        error = TryLater if result.outage else ZicatoError
        raise error(f"{result.unmeasured:,} of {result.runs:,} runs could not be measured: {why}")
    if fail_under is not None and result.score is None:
        raise ZicatoError(
            "--fail-under needs a score, and no entry that was run has an expectation"
        )
    if fail_under is not None and result.score and result.score.value < fail_under - ROUNDING:
        raise ZicatoError(f"the score, {result.score.value:.3f}, is under {fail_under:g}")


COMMANDS = [evolve, run]
