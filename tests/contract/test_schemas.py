import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tests.support.project import entry
from zicato.contract.board import parse_board
from zicato.contract.json_schemas import schemas
from zicato.surface.points import Rules, Surface
from zicato.surface.snapshot import File

DOCS = Path(__file__).parents[2] / "docs"


def shown(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return text.split(f"```{language}\n")[1].split("```")[0].encode()


def test_the_examples_in_the_docs_are_valid():
    assert len(parse_board(shown("BOARD-FORMAT.md", "jsonl")).entries) == 3
    surface = Surface({"agent.py": File(shown("mutation-points.md", "python"))}, Rules())
    assert list(surface.texts) == ["system", "lookup_description", "normalise"]


@pytest.mark.parametrize("name", schemas())
def test_the_published_schemas_are_current(name):
    published = (DOCS / "schemas" / name).read_text(encoding="utf-8")
    assert published == schemas()[name], "run: python -m zicato.contract.json_schemas docs/schemas"
    Draft202012Validator.check_schema(json.loads(published))


@pytest.mark.parametrize(
    ("name", "value", "valid"),
    [
        ("board", entry("a"), True),
        ("board", entry("a", wall_clock_budget_seconds=None, budget_s=5), True),
        ("board", {"board_meta": True, "disable_drift": ["user_steer"]}, True),
        ("board", entry("a", wall_clock_budget_seconds=None), False),
        ("board", entry("a", None), False),
        ("board", entry("a/b"), False),
        ("board", entry("a", expectations=[]), False),
        ("board", {}, False),
        ("scoring", {"$schema": "s.json", "regression_test_command": "pytest -q"}, True),
        ("scoring", {"per_kind_weights": {"nope": 1}}, False),
        ("scoring", {"pass_weight": -1}, False),
    ],
)
def test_the_schemas_agree_with_the_loader(name, value, valid):
    schema = json.loads(schemas()[f"{name}.schema.json"])
    assert Draft202012Validator(schema).is_valid(value) == valid
