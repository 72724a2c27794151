"""promptfoo's tests: a CSV with `__expected` columns, a list of tests, or a whole config."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from zicato.base.errors import InvalidInput
from zicato.base.files import read_text
from zicato.base.text import one_line
from zicato.contract.importing.rows import (
    ImportOptions,
    Notes,
    Row,
    get,
    mapping,
    objects,
    tags_in,
    text_of,
)
from zicato.contract.reply_schemas import check_schema
from zicato.contract.tables import Table, as_list, read_table, table_of
from zicato.surface.documents import as_text, parse_yaml, unpacked
from zicato.surface.placeholders import is_jinja
from zicato.surface.prompts import fill_jinja

MAX_COMBINATIONS = 1000  # of one test's list variables; more is a slip

_RUBRICS = ("llm-rubric", "g-eval", "model-graded-closedqa")
_FACTUAL = ("factuality", "model-graded-factuality")
# The types of promptfoo 0.121. In a cell, any other text is an answer that the reply must equal.
_TYPES = (
    r"equals|regex|starts-with|i?contains(?:-[a-z]+)?|is-(?:json|html|sql|xml|refusal|valid-[a-z-]+)"
    r"|[a-z]+-rubric|model-graded-[a-z]+|factuality|g-eval|similar(?::(?:cosine|dot|euclidean))?"
    r"|javascript|python|ruby|webhook|cost|latency|levenshtein|perplexity(?:-score)?|bleu|gleu"
    r"|meteor|rouge-n|classifier|moderation|guardrails|pi|finish-reason|word-count|skill-used"
    r"|tool-call-f1|(?:answer|conversation)-relevance|context-(?:faithfulness|recall|relevance)"
    r"|trajectory:[a-z-]+|trace-(?:error-spans|span-count|span-duration)|select-best|max-score"
)
_CELL = re.compile(rf"((?:not-)?(?:{_TYPES}|grade|fn|eval))(?:\([\d.]+\))?(?::(.*))?", re.S)
_OLD_NAMES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_TEXT_FILES = (".txt", ".md", ".json", ".yaml", ".yml", ".csv", ".html", ".xml", ".sql")


def fits(table: Table) -> bool:
    if any(map(_is_assertion, table.columns)) or table.has("vars") or table.has("assert"):
        return True
    is_config = table.has("prompts") or table.has("providers") or table.has("defaultTest")
    tests = [test for _, cells in table.records[:1] for test in objects(get(cells, "tests"))]
    return table.has("tests") and (is_config or any({"vars", "assert"} & t.keys() for t in tests))


def read(table: Table, options: ImportOptions, notes: Notes) -> list[Row]:
    config = table.records[0][1] if table.has("tests") else {}
    default = config.get("defaultTest") or {}
    if isinstance(default, str):
        default = mapping(_loaded(default, table.path))
    if config.get("scenarios"):
        notes["promptfoo's `scenarios` are left out"] = 0
    rows = []
    for where, test in _tests(table):
        settings = mapping(get(default, "options")) | mapping(test.get("options"))
        given = test.get("vars")
        given = _loaded(given, table.path) if isinstance(given, str) else given
        variables = mapping(get(default, "vars")) | mapping(given)
        shared = [] if settings.get("disableDefaultAsserts") else objects(get(default, "assert"))
        assertions = list(_flattened([*shared, *objects(test.get("assert"))], config))
        if test.get("threshold") is not None:
            notes["A test's `threshold` is left out, so all of its assertions must pass"] += 1
        for name in ("prefix", "suffix"):
            if settings.get(name):
                notes[f"A test's `{name}` is left out; put it in the prompt"] += 1
        for values in _combinations(variables, settings, where):
            row = Row(where, test, {}, tags=tags_in(get(test, "metadata.tags")))
            rows.append(row)
            try:
                row.task = {name: _resolved(value, table.path) for name, value in values.items()}
            except InvalidInput as error:
                row.skipped = str(error)
            for assertion in assertions:
                try:
                    _take(settings | assertion, row, table.path)
                except (ValueError, TypeError, InvalidInput) as error:
                    kind = one_line(text_of(get(assertion, "type", "$ref")))
                    notes[f"Skipped the assertion {kind!r}: {one_line(str(error), 200)}"] += 1
    return rows


def _is_assertion(column: str) -> bool:
    return column.strip().lower().startswith("__expected")


def _tests(table: Table, within: Sequence[Path] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    if not table.has("tests"):
        is_list = table.has("vars") or table.has("assert")
        for where, cells in table.records:
            yield where, cells if is_list else _from_cells(cells)
        return
    for number, test in enumerate(as_list(get(table.records[0][1], "tests")), 1):
        if not isinstance(test, str):
            yield from table_of(table.path, [(f"{table.path.name}: test {number}", test)]).records
            continue
        for path in _files(test, table.path):
            if path in within:
                raise InvalidInput(f"{table.path.name}: its tests lead back to {path.name}")
            inner = read_table(path, lambda row: any(map(_is_assertion, row)))
            yield from _tests(inner, [*within, path])


def _from_cells(cells: dict[str, Any]) -> dict[str, Any]:
    """A row of CSV, as the test that promptfoo makes of it."""
    assertions = [
        _from_cell(text_of(cell))
        for name, cell in cells.items()
        if _is_assertion(name) and text_of(cell)
    ]
    metadata = {
        name.removeprefix("__metadata:").removesuffix("[]"): cell
        for name, cell in cells.items()
        if name.startswith("__metadata:")
    }
    return {
        "vars": {name: cell for name, cell in cells.items() if not name.startswith("__")},
        "assert": assertions,
        "metadata": metadata,
        "description": cells.get("__description"),
        "threshold": cells.get("__threshold") or None,
        "options": {"prefix": cells.get("__prefix"), "suffix": cells.get("__suffix")},
    }


def _from_cell(text: str) -> dict[str, Any]:
    if text.startswith("file://") and re.search(r"\.(?:[cm]?[jt]s|py|rb)\b", text):
        return {"type": "python" if ".py" in text else "javascript"}
    if not (found := _CELL.fullmatch(text)):
        return {"type": "equals", "value": text}
    return {"type": _OLD_NAMES.get(found[1], found[1]), "value": (found[2] or "").strip() or None}


def _flattened(assertions: Sequence[dict[str, Any]], config: Any) -> Iterator[dict[str, Any]]:
    for assertion in assertions:
        if isinstance(pointer := assertion.get("$ref"), str):
            assertion = (
                mapping(get(config, pointer.removeprefix("#/").replace("/", "."))) or assertion
            )
        if assertion.get("type") == "assert-set" and assertion.get("threshold") in (None, 1):
            yield from _flattened(objects(assertion.get("assert")), {})
        elif assertion.get("weight") != 0:  # promptfoo lets such an assertion pass
            yield assertion


def _combinations(
    variables: dict[str, Any], settings: dict[str, Any], where: str
) -> Iterator[dict[str, Any]]:
    """promptfoo runs a test once for each text in a list variable."""
    expands = not settings.get("disableVarExpansion")
    choices = [
        value
        if expands and value and isinstance(value, list) and type(value[0]) is str
        else [value]
        for value in variables.values()
    ]
    if math.prod(map(len, choices)) > MAX_COMBINATIONS:
        raise InvalidInput(f"{where}: its lists make over {MAX_COMBINATIONS:,} tests")
    return (dict(zip(variables, values, strict=True)) for values in itertools.product(*choices))


def _files(reference: str, beside: Path) -> list[Path]:
    """Only data files in the config's folder: a borrowed config must not read any other."""
    name = reference.removeprefix("file://")
    folder = beside.parent.resolve()
    inside = name and not Path(name).is_absolute() and ".." not in Path(name).parts
    found = [path.resolve() for path in sorted(folder.glob(name))] if inside else []
    kinds = (*_TEXT_FILES, ".jsonl", ".tsv", ".xlsx")
    if not found or not all(p.is_relative_to(folder) and p.suffix in kinds for p in found):
        raise InvalidInput(f"{one_line(reference)!r} is not a data file in {beside.name}'s folder")
    return found


def _loaded(reference: str, beside: Path) -> Any:
    path, *others = _files(reference, beside)
    if others:
        raise InvalidInput(f"{one_line(reference)!r} matches several files; name one")
    text = read_text(path)
    if path.suffix not in (".yaml", ".yml"):
        return unpacked(text) if path.suffix == ".json" else text.strip()
    try:
        return next(iter(parse_yaml(text)), None)
    except ValueError as error:
        raise InvalidInput(f"{path.name}: not valid YAML: {error}") from None


def _resolved(value: Any, beside: Path) -> Any:
    is_reference = isinstance(value, str) and value.startswith("file://")
    return _loaded(value, beside) if is_reference else value


def _filled(value: Any, variables: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    return fill_jinja(value, variables) if isinstance(value, str) and is_jinja(value) else value


def _take(assertion: dict[str, Any], row: Row, beside: Path) -> None:
    """Add an assertion to a row's grading. ValueError says why it cannot be."""
    whole = text_of(assertion.get("type")).lower()
    kind = whole.removeprefix("not-")
    negated = kind != whole
    if kind not in (*_CHECKS, *_RUBRICS, *_FACTUAL):
        raise ValueError("zicato has no check like it")
    if assertion.get("transform") or assertion.get("postprocess"):
        raise ValueError("it checks the result of a `transform`")
    value = _filled(_resolved(assertion.get("value"), beside), row.task)
    if kind != "is-json" and (value == [] or not as_text(value)):
        raise ValueError("it has no value")
    if kind in _CHECKS:
        checks = _CHECKS[kind](value)
        if negated and len(checks) > 1:
            checks = [{"check": "all_of", "expected": checks}]
        row.checks += [check | {"not": True} if negated else check for check in checks]
        return
    rubric = "\n".join(map(text_of, as_list(value)))
    if kind in _FACTUAL:
        rubric = f"The reply agrees with this, and contradicts none of it: {rubric}"
    row.rubrics.append(f"The reply must not meet this description: {rubric}" if negated else rubric)


def _check(name: str, expected: Any) -> list[dict[str, Any]]:
    return [{"check": name, "expected": expected}]


def _items(value: Any) -> list[str]:
    if isinstance(value, list):
        return list(map(as_text, value))
    cells = next(csv.reader([" ".join(as_text(value).split("\n"))], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _holds(texts: Sequence[str], flags: str = "") -> list[dict[str, Any]]:
    """Any of these texts, anywhere. promptfoo's `contains` finds a part of a word too."""
    if len(texts) == 1 and not flags:
        return _check("expected_text", texts[0])
    return _check("regex", flags + "|".join(re.escape(t).replace("\\ ", " ") for t in texts))


def _regex(value: Any) -> list[dict[str, Any]]:
    pattern = re.sub(r"\(\?<(?=[A-Za-z_])", "(?P<", as_text(value))  # JavaScript's named groups
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"Python cannot read its pattern: {error}") from None
    return _check("regex", pattern)


def _is_json(value: Any) -> list[dict[str, Any]]:
    schema = next(iter(parse_yaml(value)), None) if isinstance(value, str) else value
    check_schema(schema or {})
    return _check("json_schema", schema or {})


def _tools_used(value: Any) -> list[dict[str, Any]]:
    if not all(isinstance(name, str) and "*" not in name for name in as_list(value)):
        raise ValueError("only plain names of tools can be checked")
    return _check("tool_calls", {"calls": as_list(value), "extra_calls": True})


_CHECKS: dict[str, Callable[[Any], list[dict[str, Any]]]] = {
    "equals": lambda value: _check(
        "exact", value if isinstance(value, dict | list) else as_text(value)
    ),
    "contains": lambda value: _holds([as_text(value)]),
    "icontains": lambda value: _holds([as_text(value)], "(?i)"),
    "contains-any": lambda value: _holds(_items(value)),
    "icontains-any": lambda value: _holds(_items(value), "(?i)"),
    "contains-all": lambda value: [_holds([item])[0] for item in _items(value)],
    "icontains-all": lambda value: [_holds([item], "(?i)")[0] for item in _items(value)],
    "starts-with": lambda value: _holds([as_text(value)], r"\A\s*"),
    "regex": _regex,
    "is-json": _is_json,
    "trajectory:tool-used": _tools_used,
}
