"""The demo's agent on real customers' messages: python tests/benchmarks/banking77.py FOLDER

FOLDER holds train.csv and test.csv of Banking77 (PolyAI, CC BY 4.0). The agent starts from the
names of 16 card intents, evolves on 10 training messages of each, and is scored on the test split.
"""

import argparse
import csv
import json
import random
import runpy
import shutil
import sys
import tempfile
from importlib.resources import files
from pathlib import Path
from statistics import fmean

import zicato
from zicato.cli import cli

INTENTS, MESSAGES = 16, 10

TOOLS = """
TOOLS = [Tool(name, name.replace("_", " "), "Done.") for name in {names!r}]
"""


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_project(root, intents, train, seed):
    shutil.copytree(files("zicato_examples") / "support_demo", root, dirs_exist_ok=True)
    with (root / "tools.py").open("a") as tools:
        tools.write(TOOLS.format(names=intents))
    rng, lines = random.Random(seed), []
    for number, intent in enumerate(intents):
        messages = [row["text"] for row in train if row["category"] == intent]
        for n, text in enumerate(rng.sample(messages, MESSAGES)):
            entry = {
                "id": f"intent{number}_{n}",
                "kind": "single_turn",
                "wall_clock_budget_seconds": 30,
                "input": text,
                "expected": intent,
                "expectation": {"kind": "predicate", "spec": "checks:right_tool"},
            }
            lines.append(json.dumps(entry) + "\n")
    (root / "board.jsonl").write_text("".join(lines))


def accuracy(root, test):
    rank_tools = runpy.run_path(str(root / "agent.py"))["rank_tools"]
    return fmean(rank_tools(row["text"])[0].name == row["category"] for row in test)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="picks the board and seeds the search")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the project")
    options = parser.parse_args()
    train, test = read(options.folder / "train.csv"), read(options.folder / "test.csv")
    names = sorted({row["category"] for row in train})
    intents = [name for name in names if "card" in name and "top" not in name][:INTENTS]
    test = [row for row in test if row["category"] in intents]

    with tempfile.TemporaryDirectory() as temporary:
        root = (options.keep or Path(temporary)).resolve()
        root.mkdir(exist_ok=True)
        write_project(root, intents, train, options.seed)
        sys.path.insert(0, str(root))
        before = accuracy(root, test)
        result = zicato.evolve(root / ".zicato", seed=options.seed)
        if result.promoted:
            cli(["apply", "--workspace", str(root / ".zicato")], standalone_mode=False)
        after = accuracy(root, test)
    print(f"test split ({len(test)} messages): {before:.1%} before, {after:.1%} after")
    print(f"{len(result.changes)} examples, {result.runs} runs, {result.seconds:.0f} s")
    print(f"{result.stop_reason}: {result.detail}")


if __name__ == "__main__":
    main()
