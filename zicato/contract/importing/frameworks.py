"""The eval sets of Google's ADK and of pydantic-evals."""

import re
from collections.abc import Sequence
from typing import Any

from zicato.base.text import one_line
from zicato.contract.importing.messages import content_text
from zicato.contract.importing.rows import (
    ImportOptions,
    Notes,
    Row,
    get,
    mapping,
    objects,
    parts_of,
    text_of,
)
from zicato.contract.tables import Table, as_list


def is_adk(table: Table) -> bool:
    if table.has("eval_cases") or table.has("query", "expected_tool_use"):
        return True
    first = table.records[0][1]
    return (
        table.has("eval_id", "conversation") or get(first, "data.0.expected_tool_use") is not None
    )


def read_adk(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    if table.has("eval_cases"):
        cases = table.under("eval_cases").records
    elif not table.has("query"):
        cases = table.records
    elif options.names_task:
        cases = [(where, cells | {"data": [cells]}) for where, cells in table.records]
    else:  # ADK reads an old .test.json file as the turns of one conversation
        turns = [cells for _, cells in table.records]
        cases = [(table.path.name, turns[-1] | {"data": turns})]
    return [_adk_case(where, case, options, notes) for where, case in cases]


def is_pydantic_evals(table: Table) -> bool:
    return any("inputs" in case for case in objects(get(table.records[0][1], "cases")))


def read_pydantic_evals(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    shared = as_list(get(table.records[0][1], "evaluators"))
    rows = []
    for where, case in table.under("cases").records:
        row = Row(where, case, parts_of(case.get("inputs"), "inputs"))
        for evaluator in [*as_list(case.get("evaluators")), *shared]:
            _take_evaluator(evaluator, row, notes)
        # Where evaluators check the reply, they say whether it has to equal the expected output.
        if case.get("expected_output") is not None and (options.match != "auto" or not row.checks):
            row.answer = case["expected_output"]
            row.answer_name = "expected_output"
        rows.append(row)
    return rows


def _adk_case(where: str, case: dict[str, Any], options: ImportOptions, notes: Notes) -> Row:
    turns = objects(get(case, "conversation", "data"))
    messages = []
    for turn in turns:
        said = get(turn, "user_content.parts", "query")
        messages += [{"role": "user", "content": said}, {"role": "assistant"}]
    row = Row(where, case, {"conversation": messages})
    row.context = dict(mapping(get(case, "session_input.state", "initial_session.state")))
    if row.context:
        notes["A session's initial state is in its entry's context, for the harness to set"] += 1
    if get(case, "final_session_state"):
        notes["Skipped the check of `final_session_state`: zicato has no check like it"] += 1
    rubrics = [rubric for part in (case, *turns) for rubric in objects(get(part, "rubrics"))]
    texts = [text_of(get(rubric, "rubric_content.text_property")) for rubric in rubrics]
    row.rubrics = list(filter(None, texts))
    if scenario := get(case, "conversation_scenario"):
        row.persona = {
            "goal": text_of(get(scenario, "conversation_plan")),
            "constraints": f"Open with exactly this message: {get(scenario, 'starting_prompt')}",
            "stop_when": "The goal is reached, or the agent cannot reach it.",
        }
        return row
    calls = _adk_calls(turns)
    reference = content_text(get(turns, "-1.final_response", "-1.reference"))
    asked_for = options.match != "auto" or options.expected
    if calls or (calls == [] and not reference):
        row.checks = [{"check": "tool_calls", "expected": {"calls": calls, "ordered": True}}]
    if reference and calls and not asked_for:
        notes["The tool calls are checked, and not the final response; see --match"] += 1
    elif reference:
        row.answer = reference
        row.answer_name = "final_response"
    return row


def _adk_calls(turns: Sequence[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """None if the case says nothing of tools."""
    if all(get(turn, "intermediate_data", "expected_tool_use") is None for turn in turns):
        return None
    calls = []
    for turn in turns:
        calls += objects(get(turn, "intermediate_data.tool_uses", "expected_tool_use"))
        for event in objects(get(turn, "intermediate_data.invocation_events")):
            parts = objects(get(event, "content.parts"))
            calls += objects([get(part, "function_call") for part in parts])
    return [
        {"name": get(call, "name", "tool_name"), "args": get(call, "args", "tool_input") or {}}
        for call in calls
    ]


def _take_evaluator(evaluator: Any, row: Row, notes: Notes) -> None:
    """One is written as its name, or as its name with one argument or with an object of them."""
    name, given = next(iter(mapping(evaluator).items()), (text_of(evaluator), None))
    arguments = given if isinstance(given, dict) else {}
    value = get(arguments, "value", "rubric", "criteria") if arguments else given
    match name, value:
        case "EqualsExpected", _:
            if (expected := row.cells.get("expected_output")) is not None:
                row.checks.append({"check": "exact", "expected": expected})
        case "Equals", _ if value is not None:
            row.checks.append({"check": "exact", "expected": value})
        case "Contains", str() | int() | float() if arguments.get("case_sensitive") is False:
            row.checks.append({"check": "regex", "expected": f"(?i){re.escape(str(value))}"})
        case "Contains", str() | int() | float():
            row.checks.append({"check": "expected_text", "expected": str(value)})
        case "LLMJudge" | "GEval", str():
            steps = map(text_of, as_list(arguments.get("evaluation_steps")))
            row.rubrics.append("\n".join([value, *steps]))
        case _:
            notes[f"Skipped the evaluator {one_line(name)!r}: zicato has no check like it"] += 1
