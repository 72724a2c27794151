"""JSON Schemas for editors. Write them with `python -m zicato.contract.json_schemas FOLDER`."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from zicato.base.drift import DriftKind
from zicato.contract.entry import ID, JUDGE_NAME, OWN_FIELD, Entry, Header
from zicato.contract.scoring import Scoring

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schemas() -> dict[str, str]:
    """The text of each schema, by file name."""
    found = {"board.schema.json": _board_line(), "scoring.schema.json": _scoring()}
    return {
        name: json.dumps({"$schema": DIALECT, **schema}, indent=2) + "\n"
        for name, schema in found.items()
    }


def _board_line() -> dict[str, Any]:
    """The models' own schema, with the rules that their validators hold."""
    schema = TypeAdapter(Header | Entry).json_schema()
    header, entry, judge = (schema["$defs"][name] for name in ("Header", "Entry", "Judge"))
    header["required"] = ["board_meta"]
    judge["properties"]["name"]["pattern"] = f"^{JUDGE_NAME.pattern}$"
    entry["properties"]["id"]["pattern"] = f"^{ID.pattern}$"
    budget = "wall_clock_budget_seconds"
    entry["properties"]["budget_s"] = entry["properties"][budget]
    entry["required"].remove(budget)
    entry["oneOf"] = [{"required": [budget]}, {"required": ["budget_s"]}]
    entry["allOf"] = [
        {"if": {"properties": {"kind": {"const": kind}}}, "then": {"required": [field]}}
        for field, kind in OWN_FIELD.items()
    ]
    return {"title": "One line of board.jsonl", **schema}


def _scoring() -> dict[str, Any]:
    schema = Scoring.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string"}
    schema["properties"]["per_kind_weights"]["propertyNames"] = {"enum": list(DriftKind)}
    schema["$defs"].pop("DriftKind", None)
    return schema | {"title": "scoring.json"}


if __name__ == "__main__":
    for file, text in schemas().items():
        Path(sys.argv[1], file).write_text(text, encoding="utf-8")
