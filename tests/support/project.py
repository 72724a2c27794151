"""A project on disk, driven through the real command."""

import json
import os
import subprocess
import sys
import textwrap

from tests.support.forked import run_forked

COMMAND_SECONDS = 240

SETTINGS = """\
[harness]
entrypoint = "agent:run"
source = ["agent.py", "prompt.md"]
mutable = ["prompt.md"]

[proposer]
use = ["proposer:propose"]
"""

# It solves a task once its prompt mentions the task's topic.
AGENT = """\
from pathlib import Path


def run(message, session):
    topic = message.split()[0]
    if topic == "easy" or topic in Path("prompt.md").read_text():
        return "solved"
    session.observe_tool("lookup", {"topic": topic}, error=f"no handler for {topic}")
    return "stuck"
"""

PROPOSER = """\
import re

import zicato


def propose(request):
    if found := re.search(r"no handler for (\\w+)", request.evidence):
        text = request.texts["prompt.md"] + f"Handle {found[1]} with care.\\n"
        return zicato.Proposal({"prompt.md": text}, f"It does not know {found[1]}.")
"""


def entry(id, input="easy task", expects="solved", **fields):
    expectation = {"expectation": {"kind": "expected_text", "spec": expects}} if expects else {}
    base = {"id": id, "kind": "single_turn", "wall_clock_budget_seconds": 60, "input": input}
    return {key: value for key, value in (base | expectation | fields).items() if value is not None}


def clean_environment():
    """No real key or endpoint ever reaches a test."""
    kept = {
        k: v
        for k, v in os.environ.items()
        if not k.startswith(("ANTHROPIC", "OPENAI", "CLAUDE", "PYTHONDONTWRITE"))
    }
    return kept | {"ANTHROPIC_CONFIG_DIR": os.devnull, "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}


class Project:
    """Starts as six entries, half of which one added line each repairs."""

    forked = False  # whether `zicato` skips a command's imports: tests do, and benchmarks must not

    def __init__(self, root):
        self.root = root
        self.env = clean_environment()
        self.write("zicato.toml", SETTINGS)
        self.write("agent.py", AGENT)
        self.write("proposer.py", PROPOSER)
        self.write("prompt.md", "You are a support agent.\n")
        topics = ["easy", "easy", "easy", "refunds", "refunds", "invoices"]
        self.board(*(entry(f"t{n}", f"{topic} task") for n, topic in enumerate(topics)))

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def board(self, *entries):
        self.write("board.jsonl", "".join(json.dumps(item) + "\n" for item in entries))

    def start(self, *arguments):
        command = [sys.executable, "-m", "zicato", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self.root, env=self.env, encoding="utf-8", **pipes)

    def zicato(self, *arguments, code=0):
        words = list(map(str, arguments))
        # Only a new interpreter reads PYTHONPATH.
        if self.forked and self.env.get("PYTHONPATH") == os.environ.get("PYTHONPATH"):
            done = run_forked(words, self.root, self.env, COMMAND_SECONDS)
        else:
            done = self._run_afresh(words)
        assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def _run_afresh(self, words):
        process = self.start(*words)
        try:
            stdout, stderr = process.communicate(timeout=COMMAND_SECONDS)
        finally:
            process.kill()
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def json(self, *arguments, code=0):
        return json.loads(self.zicato(*arguments, "--json", code=code).stdout)

    def losses(self):
        paths = self.root.glob(".zicato/epochs/*/runs/*/*/loss.json")
        return sorted((json.loads(p.read_bytes()) for p in paths), key=lambda loss: loss["run_id"])

    def events(self, run_id):
        (path,) = self.root.glob(f".zicato/epochs/*/runs/*/{run_id}/events.jsonl")
        return [json.loads(line) for line in path.read_bytes().splitlines()]

    def journal(self, type=None):
        paths = self.root.glob(".zicato/epochs/*/journal.jsonl")
        records = [
            json.loads(line) for path in sorted(paths) for line in path.read_bytes().splitlines()
        ]
        return [record for record in records if type in (None, record["type"])]
