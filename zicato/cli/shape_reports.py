"""What `zicato shape` prints, or writes to `--output`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from zicato.base.errors import InvalidInput
from zicato.base.redact import redact
from zicato.base.text import count
from zicato.cli.common import print_json, say
from zicato.cli.terminal import labelled, print_lines
from zicato.reports.costs import cap_text, cost_text
from zicato.shape.markdown import render_report

if TYPE_CHECKING:
    from zicato.shape.judging import BatteryOutcome


def guard_output(output: Path | None, *inputs: Path | None) -> None:
    if output and output.resolve() in [path.resolve() for path in inputs if path]:
        raise InvalidInput(f"--output would overwrite {output}, which this command reads")


def deliver(value: object, markdown: str, given: dict[str, Any], default: str) -> None:
    """Print or write the result in the form that the options, or the output's suffix, ask for."""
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


def conclude(outcome: "BatteryOutcome", given: dict[str, Any], default: str) -> None:
    report = outcome.report
    deliver(report, render_report(report, given["show_holdout"]), given, default)
    say(f"The judged trials are in {outcome.checkpoint}", err=True)
    if outcome.error:
        raise outcome.error
    if report.unmeasured:
        say(f"warning: {report.unmeasured_note()}", err=True)


def print_plan(plan: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(plan)
        return
    sandbox = "on" if plan["sandbox"] else "off"
    if plan["sandbox_fault"]:
        sandbox = f"none, so it would refuse: {plan['sandbox_fault']}"
    cost = cost_text(plan["estimated_usd"], plan["uncounted"])
    rows = [
        ("Tool", plan["binary"]),
        ("Tasks", f"{len(plan['tasks'])}, each {count(plan['n'], 'time')} on each model"),
        *(("Model", f"{model} ({runtime})") for model, runtime in plan["runtimes"].items()),
        ("Trials", "{trials:,}: {to_run:,} to run and {to_judge:,} to judge".format_map(plan)),
        ("At once", str(plan["concurrency"])),
        ("Sandbox", sandbox),
        ("Cost", f"roughly {cost}" if plan["estimated_usd"] else cost),
        ("Cap", cap_text(plan["max_usd"], plan["uncounted"])),
    ]
    print_lines(labelled(rows))
