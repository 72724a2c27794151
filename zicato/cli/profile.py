"""`profile`: the failure modes, named by a model where the project has one."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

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
from zicato.cli.terminal import Toned, print_lines

if TYPE_CHECKING:
    from zicato.diagnosis.causes import Named
    from zicato.diagnosis.profile import Profile
    from zicato.reports.samples import RunSample
    from zicato.workspace.store import Workspace

SHOWN_ROWS = 25
ENTRIES_WIDTH = 80  # characters


@click.command(epilog="Example: zicato profile --generation v0")
@click.option(
    "--generation", metavar="GEN", help="A generation, or live; default: what was measured last."
)
@click.option("--no-model", is_flag=True, help="Group the failures without a model.")
@click.option(
    "--max-usd", type=click.FloatRange(0, min_open=True), help="Cap on dollars for the model."
)
@workspace_option
@json_option
def profile(
    generation: str | None, no_model: bool, max_usd: float | None, workspace: Path, as_json: bool
) -> None:
    """Rank the failure modes by the loss that they cost."""
    from zicato.cli.views import next_line
    from zicato.diagnosis.profile import profile
    from zicato.reports.samples import sample_of

    opened = open_workspace(workspace)
    sample = sample_of(opened, generation)
    named = None
    try:
        named = None if no_model else _read_by_model(opened, sample, max_usd)
    except InvalidInput as error:  # the records can be read with no key, or while files are edited
        say(f"No model read the runs: {error}", err=True)
    found = profile(named.runs if named else sample.runs, sample.entries)
    if as_json:
        causes = list(named.diagnoses.values()) if named else []
        about = {"epoch": sample.epoch, "candidate": sample.candidate}
        print_json({**about, **vars(found), "causes": causes})
        return
    _print_profile(sample, found)
    step = next_line(workspace, f"show {found.modes[0].example}") if found.modes else "No failures."
    print_lines(["", step])


def _read_by_model(
    workspace: "Workspace", sample: "RunSample", max_usd: float | None
) -> "Named | None":
    """None if the project has no model for it."""
    from zicato.contract.settings import read_settings

    settings = read_settings(workspace.root)
    specs = settings.models.specs()
    if "proposer" not in specs:  # which the auxiliary model is, unless another is named
        return None

    import asyncio

    from zicato.base.imports import project_imports
    from zicato.contract.project import load_project, project_environment
    from zicato.diagnosis.causes import about_agent, name_causes, reader_in, with_causes
    from zicato.models.gateway import Caller, Gateway
    from zicato.reports.costs import cost_text
    from zicato.runner.budget import Budget

    epoch = workspace.epoch(sample.epoch)
    before = with_causes(sample.runs, epoch)
    if not before.unread:
        return before
    budget = Budget.of_dollars(max_usd or settings.budget.usd)
    role = reader_in(specs)

    async def read() -> "Named":
        if sample.candidate == "live":
            surface = load_project(workspace.root, workspace.path, settings).surface
        else:
            surface = epoch.surface(sample.candidate)
        gateway = Gateway({role: specs[role]}, patience=settings.budget.outage_seconds)
        say(f"{specs[role].model} is reading failing runs.", err=True)
        try:
            return await name_causes(
                sample.runs,
                sample.entries,
                epoch,
                gateway,
                budget,
                Caller.outside_runs("proposer", budget.charge, budget.check_call),
                background=about_agent(epoch.brief, surface.texts),
            )
        except InvalidInput as error:  # no cap can hold, since the model has no price
            return with_causes(sample.runs, epoch, str(error))
        finally:
            await gateway.close()

    with project_environment(workspace.root), project_imports(workspace.root):
        named = asyncio.run(read())
    print_lines(_reading_lines(before, named, cost_text(budget.usd, budget.uncounted)), err=True)
    return named


def _reading_lines(before: "Named", after: "Named", cost: str) -> Iterator[str]:
    yield f"It read {count(before.unread - after.unread, 'run')} ({cost})."
    if after.stopped:
        yield Toned(f"It stopped: {one_line(after.stopped, 400)}", "warning")
    if after.unread:
        yield f"Not read, and grouped without it: {count(after.unread, 'failing run')}."


def _print_profile(sample: "RunSample", found: "Profile") -> None:
    from zicato.reports.figures import figure

    title = (
        f"{sample.candidate} in {sample.epoch}: loss {figure(found.loss)}, "
        f"score {figure(found.score, '.1%')}, from {count(found.runs, 'run')} "
        f"of {count(found.entries, 'entry', 'entries')}"
    )
    print_lines([Toned(title, "heading")])
    modes: list[tuple[object, ...]] = []
    for mode in found.modes[:SHOWN_ROWS]:
        label = one_line(mode.mode, 160)
        modes.append((figure(mode.loss), mode.entries, mode.runs, mode.example, label))
        modes.append(("", "", "", "", f"  {_listed(mode.entry_ids)}"))
    _print_part(("loss", "entries", "runs", "example", "failure mode"), modes, len(found.modes))

    tags = sorted(found.tags.items(), key=lambda item: -item[1].loss)[:SHOWN_ROWS]
    rows = [(figure(t.loss), t.entries, figure(t.score, ".1%"), one_line(tag)) for tag, t in tags]
    _print_part(("loss", "entries", "score", "tag"), rows, len(found.tags))

    metrics = [(figure(mean), one_line(key)) for key, mean in found.metrics.items()]
    _print_part(("mean", "metric"), metrics[:SHOWN_ROWS], len(metrics))


def _listed(ids: Sequence[str]) -> str:
    shown = max(1, ENTRIES_WIDTH // (max(map(len, ids)) + 2))
    more = f" and {len(ids) - shown:,} more" if len(ids) > shown else ""
    return ", ".join(ids[:shown]) + more


def _print_part(header: Sequence[str], rows: Sequence[Sequence[object]], total: int) -> None:
    if rows:
        say()
        print_table(header, rows)
    if total > SHOWN_ROWS:
        say(f"… and {total - SHOWN_ROWS:,} more, which --json gives")
