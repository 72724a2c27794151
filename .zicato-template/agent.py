"""A stand-in agent that needs no key: it sends a ticket where the most similar example went.

Put your own agent in `run`. To ask the harness model of zicato.toml instead, write

    return session.call_llm_sync(Path("prompt.md").read_text(), message)
"""

import json
import re
from pathlib import Path

import zicato

EXAMPLES = Path(__file__).with_name("examples.jsonl")


def words(text: str) -> set[str]:
    return set(re.findall(r"\w{5,}", text.lower()))


@zicato.tool  # records each call, and any error, for judges and the proposer to see
def find_similar(ticket: str) -> dict[str, str]:
    lines = EXAMPLES.read_text(encoding="utf-8").split("\n")
    examples: list[dict[str, str]] = [json.loads(line) for line in lines if line.strip()]
    return max(examples, key=lambda example: len(words(ticket) & words(example["input"])))


def run(message: str, session: zicato.Session) -> str:
    return find_similar(message)["output"]
