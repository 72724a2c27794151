"""The three optimisers. Each takes a task and a budget of runs, and returns the texts it chose."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.field import mailbox

CHECKOUT = Path(__file__).resolve().parents[3]
PLAIN_ROUNDS = 3
GEPA_PROPOSALS = 60  # more than 1,200 runs have ever bought; with every run cached it would not end

AGENT = """\
from pathlib import Path

from tests.benchmarks.field import {agent}


def run(message, session):
    files = {{name: Path(name).read_text() for name in {names}}}
    return {agent}.answer(files, message, session.seed, **{options})
"""
SETTINGS = """\
[harness]
entrypoint = "agent:run"
source = {source}
mutable = {mutable}
examples = {examples}
preload = ["tests.benchmarks.field.{agent}"]
concurrency = 2

[models]
proposer = {{ model = "tests.benchmarks.field.mailbox:ask", timeout_seconds = 3600 }}
"""


def with_zicato(task, runs, root):
    """Through the command line, with default settings. Also gives what `evolve` printed."""
    _write_project(task, root)

    def zicato(*words):
        command = [sys.executable, "-m", "zicato", *map(str, words)]
        environment = os.environ | {"PYTHONPATH": str(CHECKOUT)}
        return subprocess.check_output(command, cwd=root, env=environment, text=True)

    def texts_of(generation, folder):
        zicato("export", folder, generation)
        return {name: (folder / name).read_text() for name in task.editable}

    result = json.loads(zicato("evolve", "--json", "--max-runs", runs))
    promoted = texts_of(result["champion"], root.with_name("promoted"))
    return promoted, texts_of(result["best"], root.with_name("best")), result


def with_gepa(task, runs, seed):
    """`optimize_anything` with its defaults and its cache; half of the board validates."""
    from gepa import optimize_anything as gepa

    single = task.editable[0] if len(task.editable) == 1 else None
    paid = []

    def as_texts(candidate):
        return {single: candidate} if single else candidate

    def evaluate(candidate, example):
        message, right = example
        reply = task.answer(as_texts(candidate), message)
        paid.append(message)
        return float(reply == right), {"Input": message, "Reply": reply, "Right answer": right}

    engine = gepa.EngineConfig(
        max_metric_calls=runs,
        max_candidate_proposals=GEPA_PROPOSALS,
        parallel=False,
        seed=seed,
        cache_evaluation=True,
        cache_evaluation_storage="memory",
    )
    reflection = gepa.ReflectionConfig(reflection_lm=lambda prompt: mailbox.ask("", prompt))
    half = len(task.board) // 2
    result = gepa.optimize_anything(
        task.files[single] if single else {name: task.files[name] for name in task.editable},
        evaluator=evaluate,
        dataset=task.board[:half],
        valset=task.board[half:],
        objective="Give the right answer to every input.",
        background=task.brief,
        config=gepa.GEPAConfig(engine=engine, reflection=reflection),
    )
    return as_texts(result.best_candidate), len(paid)


def with_plain_loop(task):
    """Show every failure on four fifths of the board, revise, and keep it if better. No gate."""
    cases = task.board[: 4 * len(task.board) // 5]

    def failures(texts):
        replies = [(case, task.answer(texts, case[0])) for case in cases]
        return [f"- {q!r}: gave {got}, should be {a}" for (q, a), got in replies if got != a]

    texts = {name: task.files[name] for name in task.editable}
    wrong = failures(texts)
    runs = len(cases)
    for _ in range(PLAIN_ROUNDS):
        if not wrong:
            break
        shown = "\n".join(f"{name}:\n```\n{text}```" for name, text in texts.items())
        listed = "\n".join(wrong)
        reply = mailbox.ask(
            "",
            f"Improve an agent by rewriting its files.\n\n{task.brief}\n{shown}\n\n"
            f"It gets {len(wrong)} of {len(cases)} tasks wrong:\n{listed}\n\n"
            "Work out why, and rewrite the files so that it does better on new tasks. Draw on your "
            "own knowledge too, even where nothing failed. Copy no task, except as a worked "
            "example. Reply with each whole file in a ``` block of its own, in the same order.",
        )
        blocks = re.findall(r"^```\w*\n(.*?)^```", reply, re.S | re.M)
        revised = texts | dict(zip(texts, blocks, strict=False))
        still_wrong = failures(revised)
        runs += len(cases)
        if len(still_wrong) < len(wrong):
            texts = revised
            wrong = still_wrong
    return texts, runs


def _write_project(task, root):
    check = {"kind": "predicate", "spec": "checks:same"}
    entries = [
        {"id": f"case{number}", "kind": "single_turn", "budget_s": 300, "expectation": check}
        | {"input": message, "expected": answer}
        for number, (message, answer) in enumerate(task.board)
    ]
    examples = [name for name in task.editable if name.startswith("examples")]
    files = task.files | {
        "agent.py": AGENT.format(agent=task.agent, names=list(task.files), options=task.options),
        "checks.py": "def same(result):\n    return result.final_output == result.expected\n",
        "brief.md": task.brief,
        "board.jsonl": "".join(json.dumps(entry) + "\n" for entry in entries),
        "zicato.toml": SETTINGS.format(
            agent=task.agent,
            source=json.dumps(["agent.py", *task.files]),
            mutable=json.dumps([name for name in task.editable if name not in examples]),
            examples=json.dumps(examples),
        ),
    }
    root.mkdir(parents=True)
    for name, text in files.items():
        (root / name).write_text(text)
