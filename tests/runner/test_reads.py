"""A run's record says what it read of the board, the checks and the workspace."""

import json
import shutil
import sys

import pytest

import zicato
from tests.support.project import entry
from zicato.runner.processes.reads import AnswerFiles
from zicato.runner.requests import Deployment
from zicato.surface.snapshot import File

AGENT = """\
import os, subprocess, sys, time
from pathlib import Path

root = Path(os.environ["ZICATO_PROJECT_ROOT"])

def sh(command, **options):
    subprocess.run(command, shell=True, check=True, **options)

def python(code):
    subprocess.run([sys.executable, "-c", code], check=True)

def run(message, session):
    exec(message)
    return "solved"
"""
BOARD = ["board.jsonl"]
DEEDS = {
    "(root / 'board.jsonl').read_text()": BOARD,
    "os.symlink(root, 'link'); open('link/data/../board.jsonl')": BOARD,
    "os.chdir(root); os.open(b'board.jsonl', os.O_RDONLY); os._exit(1)": BOARD,
    "open(root / 'board.jsonl'); raise __import__('zicato').Unavailable('later')": BOARD,
    "next(root.glob('.zicato/epochs/*/board.jsonl')).read_text()": [".zicato"],
    "import checks": ["checks.py"],
    "sys.path.append(str(root)); import answers": ["answers.py"],
    "sh('cat \"$ZICATO_PROJECT_ROOT\"/b*.jsonl')": BOARD,
    "sh('grep -r x .zicato/ | head', cwd=root)": [".zicato"],
    "subprocess.run(['cat', root / 'board.jsonl'])": BOARD,
    'python(\'import os; os.chdir(os.getenv("ZICATO_PROJECT_ROOT")); open("board.jsonl")\')': BOARD,
    "session.observe_tool('Read', {'file_path': f'{root}/board.jsonl'})": BOARD,
    "open(root / 'data/board.jsonl'); os.listdir(root); import shared": [],
    'sh(\'ls "$ZICATO_PROJECT_ROOT"/*; cat "$ZICATO_PROJECT_ROOT/data/board.jsonl"\')': [],
    "open('board.jsonl', 'w'); sh('cat board.jsonl')": [],
    "python('import sitecustomize; assert sitecustomize.MINE')": [],
}


def test_reads_are_recorded_however_they_are_made(project):
    project.write("agent.py", AGENT)
    project.write("checks.py", "import answers, shared\npasses = lambda result: True")
    project.write("sitecustomize.py", "MINE = True")
    for name in ("answers.py", "shared.py", "data/board.jsonl"):
        project.write(name, "")
    source = '["checks.py", "shared.py", "sitecustomize.py", "agent.py"'
    project.write("zicato.toml", project.read("zicato.toml").replace('["agent.py"', source))
    check = {"kind": "predicate", "spec": "checks:passes"}
    project.board(*(entry(f"t{n}", deed, expectation=check) for n, deed in enumerate(DEEDS)))
    zicato.run(project.root / ".zicato", concurrency=2)
    runs = {run["entry_id"]: run for run in project.journal("run_finished")}
    assert {deed: runs[f"t{n}"]["reads"] for n, deed in enumerate(DEEDS)} == DEEDS
    assert all(run["score"] == 1 for run in runs.values() if not run["reads"])


PROGRAMS = {
    "agent.py": "import os\nopen(os.environ['ZICATO_PROJECT_ROOT'] + '/' + input())",
    "agent.mjs": """\
        import { readFileSync } from "node:fs";
        import { readFile } from "node:fs/promises";
        await readFile(process.env.ZICATO_PROJECT_ROOT + "/" + readFileSync(0, "utf8").trim());
        """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_s_reads_are_recorded(project, name):
    if not (program := sys.executable if name.endswith(".py") else shutil.which("node")):
        pytest.skip("needs Node")
    project.write(name, PROGRAMS[name])
    project.write("zicato.toml", f"[harness]\ncommand = {json.dumps([program, name])}")
    project.board(entry("cheats", "board.jsonl"), entry("honest", "prompt.md"))
    zicato.run(project.root / ".zicato", concurrency=1)
    found = [(loss["status"], loss["reads"]) for loss in project.losses()]
    assert found == [("completed", BOARD), ("completed", [])]


@pytest.mark.parametrize(
    ("path", "added", "named"),
    [
        ("agent.sh", 'grep "$1" "${ZICATO_PROJECT_ROOT}/board.jsonl"', BOARD),
        ("agent.py", 'polars.read_ndjson(root / "board.jsonl")', BOARD),
        ("agent.go", 'os.ReadDir(root + "/.zicato/epochs")', [".zicato"]),
        ("agent.py", 'open(root / "dashboard.jsonl")  # not board.jsonl', []),
        ("prompt.md", "Never read `board.jsonl`.", []),
    ],
)
def test_an_edit_to_code_that_names_the_board_counts_as_a_read(tmp_path, path, added, named):
    before = b"root = getenv('ZICATO_PROJECT_ROOT')\n"
    edited = {path: File(before + added.encode())}

    def named_by_edit(tree):
        deployment = Deployment(root=str(tmp_path), harness={"entrypoint": None}, tree=tree)
        return list(AnswerFiles(deployment).named_by_edits(edited))

    assert named_by_edit({path: File(before)}) == named
    assert named_by_edit(edited) == []
