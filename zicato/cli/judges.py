"""`judges eval`, `label` and `init-board`."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from zicato.base.errors import InvalidInput, ZicatoError
from zicato.base.text import count
from zicato.cli.common import (
    json_option,
    open_workspace,
    print_json,
    say,
    workspace_option,
)

if TYPE_CHECKING:
    from zicato.workspace.store import Workspace

F = TypeVar("F", bound=Callable[..., Any])

ROUNDING = 1e-9  # an agreement this close to --min-agreement has reached it

_ANSWERS = {"p": "pass", "f": "fail", "s": "skip", "q": "quit"}


def _split(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> list[str]:
    """An option that repeats also takes commas, unless they are part of a path."""
    words = (w for v in values for w in ([v] if "," in v and Path(v).exists() else v.split(",")))
    return list(dict.fromkeys(filter(None, map(str.strip, words))))


def _many(*names: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*names, multiple=True, callback=_split, **settings)


from_option = _many(
    "--from",
    "sources",
    metavar="core|PLUGIN|PATH",
    default=["core"],
    show_default=True,
    help="A suite, or one eval's file.",
)


@contextlib.contextmanager
def _opened(path: Path) -> "Iterator[Workspace]":
    """With the project's keys and modules at hand, though no zicato.toml is needed."""
    from zicato.base.imports import project_imports
    from zicato.contract.project import project_environment

    workspace = open_workspace(path)
    with project_environment(workspace.root), project_imports(workspace.root):
        yield workspace


@click.group(epilog="Example: zicato judges eval --check")
def judges() -> None:
    """Measure judges against labels, and improve them."""


@judges.command("eval", epilog="Example: zicato judges eval --provider anthropic/claude-haiku-5-5")
@_many(
    "--provider",
    "providers",
    metavar="P",
    help="PROVIDER/MODEL, MODULE:CALLABLE, or a role in zicato.toml such as auxiliary.",
)
@from_option
@_many("--eval", "names", metavar="NAME", help="Only this eval, by full name or file stem.")
@click.option(
    "--runs",
    type=click.IntRange(1, 1000),
    default=3,
    show_default=True,
    help="How often to judge each case.",
)
@click.option("--per-node", is_flag=True, help="Give each node its own request, as evolve does.")
@click.option("--check", is_flag=True, help="Only check the files. Costs nothing.")
@click.option(
    "--min-agreement",
    type=click.FloatRange(0, 1),
    help="Exit with 1 if any rule's agreement is below this fraction.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=32,
    show_default=True,
    help="Requests in flight.",
)
@click.option(
    "--max-usd",
    type=click.FloatRange(0, min_open=True),
    help="Stop at this spend; inf lifts the cap.  [default: 10]",
)
@click.option("--fresh", is_flag=True, help="Start again, rather than resume an unfinished eval.")
@workspace_option
@json_option
def evaluate(
    providers: list[str],
    sources: list[str],
    names: list[str],
    check: bool,
    min_agreement: float | None,
    workspace: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure how well judges agree with labels.

    Options that name something can be repeated, or take a list with commas.
    """
    from zicato.cli.judge_reports import print_reports
    from zicato.cli.progress import display
    from zicato.judge_evals import running, scores
    from zicato.judge_evals.suites import load_evals

    with _opened(workspace) as store:
        evals, problems = load_evals(sources, names, store)
        cases = {eval.name: len(eval.cases) for eval in evals}
        if check and as_json:
            print_json({"cases": cases, "problems": problems})
        if problems:
            raise InvalidInput(*problems)
        if check:
            if not as_json:
                total = count(sum(cases.values()), "case")
                say(f"No problems in {count(len(evals), 'eval')} with {total}.")
            return
        options = running.EvalOptions(**settings)
        # A model callable may print, and stdout is for the report alone.
        with display("requests") as show, contextlib.redirect_stdout(sys.stderr):
            reports = running.evaluate(evals, providers, store, options, show)
    if as_json:
        print_json(scores.as_json(reports))
    else:
        print_reports(reports, options)
    low = [
        f"{report.eval}, {report.provider}, {score.rule_id}: {score.agreement:.1%}"
        for report in reports
        for score in report.scores
        if score.agreement < (min_agreement or 0) - ROUNDING
    ]
    if low:
        raise ZicatoError("\n".join([f"agreement is below {min_agreement:.1%} for", *low]))
    for report in reports:
        if not any("verdict" in one["result"] for run in report.runs for one in run):
            raise ZicatoError(f"{report.provider} gave no verdict at all on {report.eval}")


@judges.command(epilog="Example: zicato judges label evals/support.json5 --limit 20")
@click.argument(
    "file", type=click.Path(dir_okay=False, path_type=Path), default="evals/labels.json5"
)
@click.option("--epoch", help="Whose runs to show.  [default: the latest]")
@_many("--rule", "rules", metavar="NAME", help="A judge or detector.  [default: the board's own]")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many runs.")
@workspace_option
def label(
    file: Path, epoch: str | None, rules: list[str], limit: int | None, workspace: Path
) -> None:
    """Show recorded runs, and write your verdicts to an eval.

    FILE is evals/labels.json5 unless given. Each verdict is saved at once, and a run that has one
    is not shown again. What the judge said is never shown.
    """
    import itertools
    import shlex

    from zicato.cli.judge_reports import print_rule, print_run
    from zicato.cli.views import next_line
    from zicato.judge_evals.labelling import Labelling

    saved = 0
    with _opened(workspace) as store, contextlib.suppress(click.Abort):
        labelling = Labelling(store, file, epoch, rules)
        for node, waiting in itertools.islice(labelling.waiting(), limit):
            print_run(node)
            for rule in waiting:
                print_rule(rule)
                choice = click.Choice([*_ANSWERS, *_ANSWERS.values()], case_sensitive=False)
                typed = click.prompt(
                    "[p]ass, [f]ail, [s]kip, [q]uit", type=choice, show_choices=False
                )
                if (verdict := _ANSWERS[typed[0]]) == "quit":
                    raise click.Abort
                if verdict != "skip":
                    labelling.save(rule, node, verdict)
                    saved += 1
    say(f"\nAdded {count(saved, 'label')} to {file}.")
    if file.exists():
        command = f"judges eval --from {shlex.quote(str(file))}"
        if any(rule.needs_model for rule in labelling.rules):
            command += " --provider auxiliary"
        say(next_line(workspace, command))


@judges.command(
    "init-board",
    epilog="Example: zicato judges init-board inline tuning --provider anthropic/claude-haiku-5-5",
)
@click.argument("name", metavar="EVAL")
@click.argument(
    "directory",
    metavar="[DIR]",
    type=click.Path(file_okay=False, path_type=Path),
    default="judge-tuning",
)
@from_option
@_many("--rule", "rules", metavar="NAME", help="Only this rule.")
@click.option(
    "--provider", metavar="P", default="auxiliary", show_default=True, help="The judge's model."
)
@click.option("--proposer", metavar="P", help="The model that rewords.  [default: the judge's]")
@workspace_option
@json_option
def init_board(
    name: str,
    directory: Path,
    sources: list[str],
    rules: list[str],
    provider: str,
    proposer: str | None,
    workspace: Path,
    as_json: bool,
) -> None:
    """Turn an eval into a project that evolves a judge's wording.

    EVAL is an eval's file, or its name in a suite. DIR is judge-tuning unless given.
    """
    from zicato.cli.views import next_line
    from zicato.judge_evals.running import read_provider
    from zicato.judge_evals.suites import load_evals
    from zicato.judge_evals.tuning import write_project

    with _opened(workspace) as store:
        chosen = ([name], []) if name.endswith(".json5") else (sources, [name])
        evals, problems = load_evals(*chosen, store)
        if len(evals) > 1:
            problems = [f"{name!r} could be {' or '.join(eval.name for eval in evals)}; say which"]
        if problems:
            raise InvalidInput(*problems)
        models = [read_provider(model, store.root) for model in (provider, proposer or provider)]
        entries, files = write_project(evals[0], rules, directory, *models)
    if as_json:
        print_json({"directory": str(directory), "entries": entries, "rules": files})
        return
    say(f"Wrote a board of {count(entries, 'entry', 'entries')} to {directory}.")
    say(f"The wording to evolve is in {', '.join(files.values())}.")
    say(next_line(directory / ".zicato", "evolve"))


COMMANDS = [judges]
