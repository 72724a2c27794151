"""Progress on stderr: a live line on a terminal, and plain log lines anywhere else."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from zicato.base.logs import log
from zicato.base.text import one_line
from zicato.cli.summaries import plan_lines
from zicato.cli.terminal import print_lines
from zicato.jobs.options import News
from zicato.reports.costs import cost_text
from zicato.runner.budget import Budget
from zicato.search.plan import Plan
from zicato.workspace.records import (
    GateClosed,
    GateOpened,
    LeaderChosen,
    ProposalFinished,
    RunFinished,
)

LOG_EVERY = 30  # seconds


@contextlib.contextmanager
def progress() -> Iterator[Callable[[News, Budget], None]]:
    with display() as show:
        warned: set[str] = set()
        tried: set[frozenset[str]] = set()  # proposals often come to the same edits

        def watch(news: News, budget: Budget) -> None:
            match news:
                case Plan():
                    print_lines(plan_lines(news), err=True)
                case RunFinished():
                    show(news.purpose, budget)
                    why = one_line(news.abort_reason, 200)
                    cause = why.partition(":")[0]
                    if news.status == "unmeasured" and not news.interrupted and cause not in warned:
                        warned.add(cause)
                        log.warning("a run could not be measured", entry=news.entry_id, why=why)
                case ProposalFinished():
                    edits = frozenset(edit.id for edit in news.edits)
                    if edits and edits not in tried:
                        tried.add(edits)
                        idea = one_line(news.hypothesis, 200)
                        log.info("trying a revision", edits=len(news.edits), idea=idea)
                    for refusal in news.refused:
                        log.info("refused an edit", why=one_line(refusal.why, 200))
                case LeaderChosen():
                    for draft in news.drafts:
                        fate = "kept a revision" if draft.kept else "dropped a revision"
                        log.info(fate, repaired=draft.repaired, broke=draft.broke, of=draft.entries)
                case GateOpened():
                    log.info("at the gate", challenger=news.challenger, pairs=len(news.pairs))
                case GateClosed():
                    log.info(news.decision, challenger=news.challenger, why=news.reason)

        yield watch


@contextlib.contextmanager
def display(unit: str = "runs") -> Iterator[Callable[[str, Budget], None]]:
    if not sys.stderr.isatty():
        logged = time.monotonic()

        def note(phase: str, budget: Budget) -> None:
            nonlocal logged
            if time.monotonic() - logged > LOG_EVERY:
                logged = time.monotonic()
                log.info(phase, **{unit: budget.finished}, spent=_spent(budget))

        yield note
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        "{task.description}",
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        unit + "  {task.fields[spent]}",
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as live:
        task = live.add_task("starting", total=None, spent="")

        def update(phase: str, budget: Budget) -> None:
            total = budget.expected or budget.caps.runs
            spent = _spent(budget)
            live.update(
                task, description=phase, completed=budget.finished, total=total, spent=spent
            )

        yield update


def _spent(budget: Budget) -> str:
    return cost_text(budget.usd, budget.uncounted) if budget.usd else ""
