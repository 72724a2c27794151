"""`zicato shape`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zicato.base.errors import InvalidInput, ZicatoError
from zicato.base.text import count
from zicato.cli.common import json_option, open_workspace, print_json, say, workspace_option

if TYPE_CHECKING:
    from zicato.shape.battery import Battery

FILE = click.Path(dir_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _options(*options: Decorator) -> Decorator:
    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _format(default: str) -> Decorator:
    choices = click.Choice(["json", "markdown"])
    return click.option("--format", "form", type=choices, help=f"Default: {default}.")


_battery = click.argument("path", type=FILE, default="agent-shape.toml")
_binary = click.option("--binary", metavar="PATH", help="The program to run as the tool.")
_agents = _options(
    click.option("--model", "models", multiple=True, help="In place of run.models; repeats."),
    click.option(
        "--runtime",
        type=click.Choice(["auto", "claude", "builtin"]),
        help="The agent: Claude Code, or zicato's own on any model.",
    ),
    click.option("--no-sandbox", is_flag=True, help="Let the model run commands with your rights."),
)
_judging = _options(
    click.option("--judge-model", metavar="MODEL", help="In place of judge.model."),
    click.option("--concurrency", type=POSITIVE, help="Trials in flight (default 8)."),
    click.option(
        "--max-usd",
        type=click.FloatRange(0, min_open=True),
        help="Cap on dollars (default 10); inf lifts it.",
    ),
)
_reporting = _options(
    click.option("--output", type=FILE, help="Write to this file instead of stdout."),
    click.option("--show-holdout", is_flag=True, help="Show hold-out tasks, not only totals."),
    workspace_option,
    json_option,
)


@click.group(epilog="Example: zicato shape run agent-shape.toml --dry-run")
def shape() -> None:
    """Measure how well agents can use a command-line tool."""


@shape.command(epilog="Example: zicato shape run agent-shape.toml --n 3 --output before.json")
@_battery
@click.option("--tuning-only", is_flag=True, help="Leave out the hold-out tasks.")
@click.option("--holdout-only", is_flag=True, help="Run only the hold-out tasks, and show them.")
@click.option("--task", "tasks", multiple=True, metavar="ID", help="Only this task; repeats.")
@click.option("--n", type=POSITIVE, help="Trials of each task on each model.")
@click.option("--subject", metavar="NAME", help="Stop unless this is the battery's subject.")
@click.option("--checkpoint", type=FILE, help="Keep the judged trials in this file.")
@click.option("--fresh", is_flag=True, help="Reuse no earlier trial.")
@click.option("--dry-run", is_flag=True, help="Print the plan, and spend nothing.")
@_options(_binary, _agents, _judging, _format("markdown, or json for an --output *.json"))
@_reporting
def run(path: Path, workspace: Path, **given: Any) -> None:
    """Run a battery, going on from the trials already paid for."""
    from zicato.cli import shape_reports
    from zicato.cli.progress import progress
    from zicato.shape.battery import SECTIONS
    from zicato.shape.running import BatteryOptions, BatteryRun

    if given["tuning_only"] and given["holdout_only"]:
        raise click.UsageError("give at most one of --tuning-only and --holdout-only")
    sections = [name for name in SECTIONS if given[f"{name}_only"]] or SECTIONS
    given["show_holdout"] |= given["holdout_only"]
    shape_reports.guard_output(given["output"], path, given["checkpoint"])
    with _opened(path, workspace, given) as battery:
        if given["subject"] not in (None, name := battery.config.subject.name):
            raise InvalidInput(f"--subject is {given['subject']!r}, but {path} is for {name!r}")
        options = BatteryOptions(
            sections=sections,
            sandbox=not given["no_sandbox"],
            **{key: given[key] for key in ("tasks", "max_usd", "checkpoint", "fresh")},
        )
        job = BatteryRun(battery, open_workspace(workspace), options)
        if given["dry_run"]:
            shape_reports.print_plan(job.dry_run(), given["as_json"] or given["form"] == "json")
            return
        # A model callable may print, and stdout is for the report alone.
        with progress() as watch, contextlib.redirect_stdout(sys.stderr):
            outcome = job.run(watch)
    shape_reports.conclude(outcome, given, "markdown")


@shape.command(epilog="Example: zicato shape check agent-shape.toml")
@_options(_battery, _binary, workspace_option, json_option)
def check(path: Path, workspace: Path, as_json: bool, **given: Any) -> None:
    """Check a battery against its tool, and spend nothing."""
    from zicato.shape.check import check as check_battery

    with _opened(path, workspace, given) as battery:
        found = check_battery(battery)
    for warning in found.warnings[len(battery.warnings) :]:
        say(f"warning: {warning}", err=True)
    if as_json:
        print_json(found)
    else:
        say(f"{found.subject}: {found.tuning} tuning and {found.holdout} hold-out tasks")
        if found.binary:
            say(f"{found.binary}: {', '.join(found.commands) or 'its help lists no commands'}")
    if found.problems:
        raise ZicatoError("\n".join(found.problems))


@shape.command(epilog="Example: zicato shape render before.json")
@click.argument("report", type=FILE)
@_reporting
def render(report: Path, **given: Any) -> None:
    """Turn a saved JSON report, ours or jig's, into Markdown."""
    from zicato.cli import shape_reports
    from zicato.shape.markdown import render_report
    from zicato.shape.report import read_report

    shape_reports.guard_output(given["output"], report)
    saved = read_report(report)
    shape_reports.deliver(saved, render_report(saved, given["show_holdout"]), given, "markdown")


@shape.command(epilog="Example: zicato shape compare before.json after.json --fail-on-regression")
@click.argument("before", type=FILE)
@click.argument("after", type=FILE)
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help="Exit 1 on a fall beyond noise, and 2 if the reports are not comparable.",
)
@_reporting
def compare(before: Path, after: Path, fail_on_regression: bool, **given: Any) -> None:
    """Show what changed between two JSON reports, with intervals."""
    from zicato.cli import shape_reports
    from zicato.shape import compare as comparing
    from zicato.shape.markdown import render_comparison
    from zicato.shape.report import read_report

    shape_reports.guard_output(given["output"], before, after)
    found = comparing.compare(read_report(before), read_report(after))
    page = render_comparison(found, given["show_holdout"])
    shape_reports.deliver(found, page, given, "markdown")
    if fail_on_regression and found.reasons:
        raise InvalidInput(f"the reports are not comparable: {'; '.join(found.reasons)}")
    if fail_on_regression and found.regressions:
        raise ZicatoError(f"regression: {'; '.join(found.regressions)}")


@shape.command(epilog="Example: zicato shape rejudge --from old.jsonl --to new.jsonl")
@_battery
@click.option("--from", "source", type=FILE, required=True, help="A checkpoint, ours or jig's.")
@click.option("--to", "target", type=FILE, required=True, help="The checkpoint to add to.")
@_options(_judging, _format("json"), _reporting)
def rejudge(path: Path, source: Path, target: Path, workspace: Path, **given: Any) -> None:
    """Score stored trials again, with today's rubric and judge."""
    from zicato.cli import shape_reports
    from zicato.shape import running

    shape_reports.guard_output(given["output"], path, source, target)
    with _opened(path, workspace, given) as battery, contextlib.redirect_stdout(sys.stderr):
        outcome = running.rejudge(
            battery, open_workspace(workspace), source, target, given["max_usd"]
        )
    shape_reports.conclude(outcome, given, "json")


@shape.command("init-board", epilog="Example: zicato shape init-board --mutable help.txt")
@_battery
@click.option(
    "--mutable",
    multiple=True,
    metavar="FILE",
    help="A file to evolve, from the battery's folder; repeats. Default: subject.skill.",
)
@_options(_agents, workspace_option, json_option)
def init_board(path: Path, workspace: Path, as_json: bool, **given: Any) -> None:
    """Make a battery a project, so that evolve rewrites the help."""
    from zicato.cli.common import command_line
    from zicato.shape import board

    with _opened(path, workspace, given) as battery:
        files, texts = board.init_board(battery, given["mutable"], not given["no_sandbox"])
    if as_json:
        print_json({"files": files, "mutable": texts, "entries": len(battery.tasks)})
        return
    say(f"Wrote {', '.join(file.name for file in files)} in {battery.root}.")
    say(f"evolve will rewrite {', '.join(texts)}, on {count(len(battery.tasks), 'task')}.")
    say(f"Next: {command_line('evolve --dry-run', path.parent / '.zicato')}")


@contextlib.contextmanager
def _opened(path: Path, workspace: Path, given: dict[str, Any]) -> "Iterator[Battery]":
    from zicato.base.imports import project_imports
    from zicato.contract.project import project_environment
    from zicato.shape.battery import read_battery

    binary = given.get("binary")
    if binary and Path(binary).is_file():  # as typed, it starts from here
        binary = str(Path(binary).absolute())
    run = {key: given.get(key) for key in ("n", "runtime", "concurrency")}
    battery = read_battery(
        path,
        binary or "",
        run=run | {"models": given.get("models") or None},
        judge={"model": given.get("judge_model")},
    )
    for warning in battery.warnings:
        say(f"warning: {warning}", err=True)
    with (
        project_environment(open_workspace(workspace).root),
        project_environment(battery.root),
        project_imports(battery.root),
    ):
        yield battery


COMMANDS = [shape]
