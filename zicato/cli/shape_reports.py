"""What `zicato shape` prints, or writes to `--output`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from zicato.cli.common import print_json, say
from zicato.cli.terminal import labelled, print_lines
from zicato.errors import InvalidInput, TryLater, ZicatoError
from zicato.redact import redact
from zicato.reports.figures import dollars
from zicato.shape.render import render_report
from zicato.shape.report import Report
from zicato.text import count

if TYPE_CHECKING:
    from zicato.shape.sitting import Sitting


def guard_output(output: Path | None, *inputs: Path | None) -> None:
    if output and output.resolve() in [path.resolve() for path in inputs if path]:
        raise InvalidInput(f"--output would overwrite {output}, which this command reads")


def deliver(value: object, markdown: str, given: dict[str, Any], default: str) -> None:
    output = given["output"]
    by_suffix = {".json": "json", ".md": "markdown"}.get(output.suffix) if output else None
    form = "json" if given["as_json"] else given.get("form") or by_suffix or default
    if output:
        text = to_json(value, indent=2).decode() + "\n" if form == "json" else markdown
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(redact(text), encoding="utf-8")
    elif form == "json":
        print_json(value)
    else:
        say(markdown.rstrip())


def conclude(report: Report, sitting: "Sitting", given: dict[str, Any], default: str) -> None:
    deliver(report, render_report(report, given["show_holdout"]), given, default)
    say(f"The judged trials are in {sitting.checkpoint.path}", err=True)
    if sitting.stopped:
        raise sitting.stopped
    if lost := report.unmeasured:
        message = f"{count(len(lost), 'trial')} could not be measured: {lost[0].reason}"
        if not report.cells:
            raise (TryLater if sitting.outage else ZicatoError)(message)
        say(f"warning: {message}", err=True)


def tell_plan(plan: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    unpriced = f", and no price for {', '.join(plan['unpriced'])}" if plan["unpriced"] else ""
    sandbox = plan["sandbox_fault"] and f"none, so it would refuse: {plan['sandbox_fault']}"
    rows = [
        ("Tool", plan["binary"]),
        ("Tasks", f"{len(plan['tasks'])}, each {count(plan['n'], 'time')} on each model"),
        *(("Model", f"{model} ({runtime})") for model, runtime in plan["runtimes"].items()),
        ("Trials", "{trials:,}: {to_run:,} to run and {to_judge:,} to judge".format_map(plan)),
        ("At once", str(plan["concurrency"])),
        ("Sandbox", sandbox or ("on" if plan["sandbox"] else "off")),
        ("Cost", f"roughly {dollars(plan['estimated_usd'])}{unpriced}"),
        ("Cap", dollars(plan["max_usd"])),
    ]
    print_lines(labelled(rows))
