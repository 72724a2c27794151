"""`apply --interactive`: going through the edits one by one."""

from dataclasses import replace

import click

from zicato.base.text import one_line
from zicato.cli.terminal import Toned, diff_lines, print_lines
from zicato.contract.project import Project
from zicato.reports.figures import with_interval
from zicato.workspace.applying import Choice, prepare
from zicato.workspace.rejecting import reject
from zicato.workspace.store import Workspace

ANSWERS = "y: apply it, n: not now, r: reject it for good, a: apply the rest, q: leave the rest"


def choose(workspace: Workspace, project: Project, choice: Choice) -> Choice:
    """Ask about each edit. Nothing is recorded until the last answer, so Ctrl-C changes nothing."""
    files, change = prepare(workspace, project, choice)
    left_out: set[str] = set()
    reasons: dict[str, str] = {}
    answer = ""
    if change.added:
        print_lines([Toned(ANSWERS, "hint")], err=True)
    for number, record in enumerate(change.added, 1):
        if record.id in left_out:  # it rewrites an edit that was left out
            continue
        if answer not in ("a", "q"):
            lines: list[str] = [Toned(f"\n{number} of {len(change.added)}: {record.id}", "heading")]
            if record.hypothesis:
                lines.append(one_line(record.hypothesis, 400))
            if effect := files.epoch.history.effects.get(record.id, record.prior):
                lines.append(f"Estimated fall in loss: {with_interval(effect)}")
            print_lines([*lines, *diff_lines(record.edit.diff())], err=True)
            answer = click.prompt("Apply it?", type=click.Choice(list("ynraq")), err=True)
        if answer == "r":
            question = "Why? The proposer is told"
            reasons[record.id] = click.prompt(question, default="", show_default=False, err=True)
        if answer in ("n", "r", "q"):
            left_out |= files.known.with_dependants([record.id], files.known.records)
    for id, why in reasons.items():
        reject(workspace, project, [id], why)
    if choice.only is not None:
        return replace(choice, only=[r.id for r in change.added if r.id not in left_out])
    # What was rejected has left the champion, and can no longer be named.
    offered = {
        record.id for record in prepare(workspace, project, replace(choice, without=()))[1].added
    }
    chosen = {record.id for record in change.added} - left_out
    return replace(choice, without=sorted(offered - chosen))
