"""`report`, `doctor` and `completion`."""

import contextlib
import math
import sys
from pathlib import Path

import click

from zicato.cli.common import json_option, open_workspace, print_json, say, workspace_option
from zicato.cli.reading import epoch_option
from zicato.cli.terminal import print_lines
from zicato.reports import REPORT_FILE


@click.command(epilog="Example: zicato report --format markdown --output pull-request.md")
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "markdown"]),
    help="A page, or the text of a pull request. The default is html, unless the output is a .md.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write here. By default HTML goes to report.html in the workspace, Markdown to stdout.",
)
@click.option("--open", "launch", is_flag=True, help="Open the page in your browser.")
@epoch_option
@workspace_option
@json_option
def report(
    form: str | None,
    output: Path | None,
    launch: bool,
    epoch: str | None,
    workspace: Path,
    as_json: bool,
) -> None:
    """Write the report: is it better, why, and at what cost?"""
    from zicato.base.files import write_atomic
    from zicato.contract.project import project_environment
    from zicato.reports.html import html_text
    from zicato.reports.markdown import pull_request_text
    from zicato.reports.report import gather

    form = form or ("markdown" if output and output.suffix.lower() == ".md" else "html")
    if launch and form != "html":
        raise click.UsageError("--open shows the HTML page; drop it, or drop --format")
    store = open_workspace(workspace)
    holder = store.busy()
    chosen = store.epoch(epoch)
    with project_environment(store.root):  # a report is for sharing, so keys must be known to hide
        found = gather(chosen, store.epochs(), holder)
    text = html_text(found, chosen) if form == "html" else pull_request_text(found)
    path = output or (workspace / REPORT_FILE if form == "html" else None)
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(text.encode())  # it may be a pipe or a link, and must stay one
    elif path:
        write_atomic(path, text.encode())
    if as_json:
        print_json({"path": path, **vars(found)})
    else:
        title = (found.verdict.alarm or found.verdict).title
        say(f"{title}.\nWrote {path}" if path else text.rstrip("\n"))
    if launch and path:
        click.launch(path.absolute().as_uri())


@click.command(epilog="Example: zicato doctor --gain 0.05")
@click.option(
    "--gain",
    type=click.FloatRange(min=0.001),
    default=0.1,
    show_default=True,
    help="The fall in loss that you hope for; 0.1 is about ten points of score.",
)
@workspace_option
@json_option
def doctor(gain: float, workspace: Path, as_json: bool) -> None:
    """Find what would waste a night, without spending anything.

    It imports the agent and its checks, but makes no run and calls no model. It exits 2 if it
    finds something that would stop an evolve.
    """
    from zicato.base.errors import InvalidInput
    from zicato.cli.views import finding_lines
    from zicato.jobs.evolve import dry_run
    from zicato.jobs.options import Options
    from zicato.reports.doctor.project import examine

    if not math.isfinite(gain):
        raise click.BadParameter("must be a finite number", param_hint="--gain")
    store = open_workspace(workspace)
    with contextlib.redirect_stdout(sys.stderr):  # the project's modules may print as they load
        findings = examine(store, lambda found: dry_run(store, found, Options()), gain)
    healthy = all(finding.level != "error" for finding in findings)
    if as_json:
        print_json({"ok": healthy, "findings": findings})
    else:
        print_lines(finding_lines(findings))
    if not healthy:
        raise SystemExit(InvalidInput.exit_code)


@click.command(epilog='Example: eval "$(zicato completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@workspace_option
@click.pass_context
def completion(context: click.Context, shell: str, workspace: Path) -> None:
    """Print the script that gives a shell tab completion."""
    from click.shell_completion import get_completion_class

    if script := get_completion_class(shell):
        click.echo(script(context.find_root().command, {}, "zicato", "_ZICATO_COMPLETE").source())


COMMANDS = [report, doctor, completion]
