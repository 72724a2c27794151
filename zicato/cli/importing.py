"""`board import` in a project: with its prompt's variables, and its model to draft rubrics."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput, TryLater, Unavailable
from zicato.base.files import read_text
from zicato.base.text import count, one_line
from zicato.cli.common import say
from zicato.contract.board import read_board
from zicato.contract.importing import MODEL_WRITTEN, Imported, import_entries
from zicato.contract.importing.rows import Row, listed
from zicato.contract.project import project_environment, unfilled
from zicato.contract.settings import Settings, read_settings
from zicato.surface.prompts import Prompt, read_prompt

CHECKS = {
    "exact": "the reply is the answer",
    "any_of": "the reply is one of the answers",
    "contains": "the reply holds the answer",
    "contains_any": "the reply holds one of the answers",
    "number": "the reply ends on the right number",
    "letter": "the reply chooses the right option",
    "final_answer": "the reply concludes with the answer",
    "json_equal": "the reply is the same JSON",
    "meaning": "the auxiliary model compares the reply with the answer",
    "rubric": "the auxiliary model applies the entry's rubric",
    "tool_calls": "the agent makes the expected calls",
    "all_of": "the run passes each of several checks",
    "expected_text": "the reply holds a text",
    "regex": "the reply matches a pattern",
    "json_schema": "the reply is JSON that fits a schema",
    "none": "only drift counts",
}


def import_file(
    root: Path, file: Path, max_usd: float | None, options: Mapping[str, Any]
) -> Imported:
    settings = read_settings(root) if (root / "zicato.toml").exists() else None
    path = settings.harness.prompt if settings else None
    prompt = read_prompt(path, read_text(root / path)) if path else None
    draft = None
    if settings and settings.models.auxiliary:
        draft = functools.partial(_draft, root, settings, max_usd)
    with project_environment(root):
        result = import_entries(root / "board.jsonl", file, draft=draft, prompt=prompt, **options)
    if result.wordy:
        result.notes.append(
            "The answers are sentences, so only a reply in the same words will pass. To accept "
            "a paraphrase, import again with `--match meaning --update`."
        )
    if path and prompt and prompt.variables:
        result.notes += _on_variables(root, path, prompt)
    return result


def import_lines(result: Imported) -> Iterator[str]:
    answers = repr(result.expected_column) if result.expected_column else "none"
    if not result.expected_column and result.checks.keys() - {"none"}:
        answers = "in the checks"
    tasks = one_line(listed(result.task_columns), 300)
    yield f"Read as {result.shape}. Tasks: {tasks}. Answers: {answers}."
    for name, number in result.checks.items():
        yield f"Check for {count(number, 'entry', 'entries')}: {name} ({CHECKS[name]})."
    updated = f" and updated {len(result.updated):,}" if result.updated else ""
    yield (
        f"Added {count(len(result.added), 'entry', 'entries')}{updated}; "
        f"{result.known:,} there already, {len(result.skipped):,} skipped."
    )


def _on_variables(root: Path, path: str, prompt: Prompt) -> list[str]:
    entries = read_board(root / "board.jsonl").entries
    if problems := unfilled(path, prompt, entries):
        return [f"No run can start yet. {problem}." for problem in problems]
    names = one_line(listed(sorted(prompt.variables)), 300)
    if prompt.jinja or any(prompt.is_filled_by("".join(e.script[:1]), e.context) for e in entries):
        return [f"The entries fill the variables of {path}: {names}."]
    return [f"No entry gives {names}, so {path} is sent with those braces as they are."]


def _draft(root: Path, settings: Settings, max_usd: float | None, rows: Sequence[Row]) -> None:
    import asyncio

    from zicato.base.imports import project_imports
    from zicato.models.gateway import Gateway
    from zicato.reports.costs import cost_text
    from zicato.runner.budget import Budget
    from zicato.runner.drafting import draft_rubrics

    brief = read_text(root / "brief.md") if (root / "brief.md").exists() else ""
    if not brief.strip():
        raise InvalidInput(
            "rubrics are drafted from brief.md, so say there what the agent is for; "
            "or give --trust-replies, or --expected '' to import the tasks with no check"
        )
    spec = settings.models.specs()["auxiliary"]
    budget = Budget.of_dollars(max_usd or settings.budget.usd)

    async def ask() -> None:
        gateway = Gateway({"auxiliary": spec}, patience=settings.budget.outage_seconds)
        say(f"{spec.model} is drafting {count(len(rows), 'rubric')} from brief.md.", err=True)
        try:
            await draft_rubrics(rows, brief, gateway, budget)
        finally:
            await gateway.close()

    try:
        with project_imports(root):
            asyncio.run(ask())
    except Unavailable as error:
        raise TryLater(f"{error}; import again to go on") from error
    finally:
        if drafted := sum(bool(row.rubrics) for row in rows):
            cost = cost_text(budget.usd, budget.uncounted)
            say(
                f"It drafted {count(drafted, 'rubric')} ({cost}). No recorded reply was taken for "
                f"an answer. Review the entries tagged {MODEL_WRITTEN} in board.jsonl.",
                err=True,
            )
