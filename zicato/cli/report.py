"""`report` and `doctor`."""

from pathlib import Path

import click

from zicato.cli.common import json_option, open_workspace, print_json, say, workspace_option
from zicato.cli.reading import epoch_option


@click.command(epilog="Example: zicato report --format markdown --output pull-request.md")
@click.option(
    "--format",
    "form",
    type=click.Choice(["html", "markdown"]),
    default="html",
    help="A page for a browser (the default), or the text of a pull request.",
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
    form: str, output: Path | None, launch: bool, epoch: str | None, workspace: Path, as_json: bool
) -> None:
    """Write the report: is it better, why, and at what cost?"""
    from zicato.contract.project import project_environment
    from zicato.files import write_atomic
    from zicato.reports.html import FILE_NAME, html_text
    from zicato.reports.markdown import pull_request_text
    from zicato.reports.report import gather

    if launch and form != "html":
        raise click.UsageError("--open shows the HTML page; drop it, or drop --format")
    store = open_workspace(workspace)
    holder, chosen = store.busy(), store.epoch(epoch)
    with project_environment(store.root):  # a report is for sharing, so keys must be known to hide
        found = gather(chosen, store.epochs(), holder)
    text = html_text(found, chosen) if form == "html" else pull_request_text(found)
    path = output or (workspace / FILE_NAME if form == "html" else None)
    if path:
        write_atomic(path, text.encode())
    if as_json:
        print_json({"path": path, **vars(found)})
    else:
        say(f"{found.verdict.title}.\nWrote {path}" if path else text.rstrip("\n"))
    if launch and path:
        click.launch(path.absolute().as_uri())


COMMANDS = [report]
