"""A support agent. It calls the tool whose description and examples are nearest in meaning."""

import json
from pathlib import Path

import numpy as np
from encoder import embed
from tools import TOOLS, Tool, ToolError

import zicato

EXAMPLES = Path(__file__).with_name("examples.jsonl")
TRIES = 2


def rank_tools(message: str) -> list[Tool]:
    """Every tool, the likeliest first."""
    vectors = {tool.name: embed(tool.description) for tool in TOOLS}
    for line in filter(str.strip, EXAMPLES.read_text(encoding="utf-8").split("\n")):
        example = json.loads(line)
        vectors[example["output"]] = vectors[example["output"]] + embed(example["input"])
    meaning = embed(message)
    likeness = {name: meaning @ vector / np.linalg.norm(vector) for name, vector in vectors.items()}
    return sorted(TOOLS, key=lambda tool: -likeness[tool.name])


def run(message: str, session: zicato.Session) -> str:
    for tool in rank_tools(message)[:TRIES]:
        try:
            return tool(session.context.get("order", "none"))
        except ToolError:
            continue
    return "Sorry, I could not help with that."
