"""Times the handling of users' files: python -m tests.benchmarks.files

The figures are CPU time, that of child processes included, and the best of three.
"""

import json
import os
import tempfile
import time
from pathlib import Path

from tests.support.project import SETTINGS, Project, entry
from zicato.contract.importing import import_entries
from zicato.contract.project import load_project
from zicato.surface.checks import problem
from zicato.surface.edits import apply_edits
from zicato.surface.points import Rules, Surface
from zicato.surface.snapshot import File
from zicato.surface.split import split_proposal
from zicato.workspace.applying import pending
from zicato.workspace.epochs import changed_parts, open_epoch
from zicato.workspace.store import Workspace


def cpu():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def report(label, job, per=1):
    spent = []
    for _ in range(3):
        start = cpu()
        job()
        spent.append(cpu() - start)
    print(f"{label:<60}{1000 * min(spent) / per:>10.2f} ms", flush=True)


def boards(project):
    def schema(n):
        spec = {"type": "object", "properties": {"total": {"const": n}}, "required": ["total"]}
        return {"kind": "json_schema", "spec": spec}

    for label, entries in {
        "1,000 entries": [entry(f"e{n}", f"Task {n}. " * 20, tags=["a"]) for n in range(1000)],
        "1,000 different schemas": [entry(f"e{n}", expectation=schema(n)) for n in range(1000)],
    }.items():
        project.board(*entries)
        project.zicato("epoch", "new")
        report(f"board list, {label}", lambda: project.zicato("board", "list"))
    rows = "".join(f"Where is order {n}?,order_{n % 50}\n" for n in range(10_000))
    table = project.write("t.csv", "text,label\n" + rows)
    board = project.root / "imported.jsonl"

    def import_afresh():
        board.unlink(missing_ok=True)
        import_entries(board, table)

    report("import 10,000 rows", import_afresh)


def trees(project):
    project.write("zicato.toml", SETTINGS.replace('"agent.py",', '"agent.py", "src",'))
    for n in range(5000):
        project.write(f"src/p{n % 100}/m{n}.py", f"VALUE = {n}\n" * 150)
    workspace = Workspace(project.root / ".zicato")
    workspace.path.mkdir()
    report("read a project of 5,000 files", lambda: load_project(workspace.root, workspace.path))
    live = load_project(workspace.root, workspace.path)
    report("open an epoch on it", lambda: open_epoch(workspace, live))
    report("check it for drift", lambda: changed_parts(workspace.epoch(), live))
    report("diff it", lambda: pending(workspace, live))
    parent = workspace.generation()[1].commit
    changed = live.surface.files({"prompt.md": "Another prompt.\n"})
    report("commit a generation", lambda: workspace.generations.commit("b", changed, "", parent))


def edits():
    prose = "".join(f"Rule {n} is about {{name}}. It has a second sentence.\n" for n in range(100))
    added = [f"Handle case number {n} with care.\n" for n in range(60)]
    examples = [json.dumps({"input": f"Task {n}", "output": "a"}) + "\n" for n in range(60)]
    code = "def f(x):\n    return x\n" * 500
    for path, content, lines in (
        ("a.md", prose, added),
        ("a.py", f'{code}# zicato:{"mutable"} id="a.py"\nP = f"""{prose}"""\n', added),
        ("a.jsonl", "".join(examples[:30]), examples[30:]),
    ):
        rules = Rules(mutable=("a.md",), examples=("*.jsonl",))
        surface = Surface({path: File(content.encode())}, rules)
        found = split_proposal(surface, {path: surface.texts[path] + "".join(lines)})

        def mixtures(surface=surface, found=found):
            for n in range(1, 1001):
                chosen = [edit for k, edit in enumerate(found) if n >> k % 10 & 1]
                texts = apply_edits(surface.texts, chosen)
                assert problem(surface, texts, surface.texts) is None
                surface.files(texts)

        report(f"build and check a mixture of {len(found) // 2} edits in {path}", mixtures, 1000)
    surface = Surface({"a.md": File(prose.encode())}, Rules(mutable=("a.md",)))
    reworded = {"a.md": prose.replace("is about", "concerns")}
    report("split a proposal that changes 100 lines", lambda: split_proposal(surface, reworded))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        edits()
        boards(Project(Path(folder, "boards")))
        trees(Project(Path(folder, "trees")))
